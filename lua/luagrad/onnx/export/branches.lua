-- Finds the sizes that a function singles out, as in `length == 77`, by concolic testing (Godefroid
-- et al., 2005). Each trace lists the numbers that it compared. Where the two sides of a comparison
-- move with a size, the secant method finds the size at which they meet, and that is traced too.
local fail = require("luagrad.internal.errors").fail
local pairs = require("luagrad.internal.pairs")

--- A number, and the number that it was compared with or the table that it was looked up in.
---@class luagrad.export.Comparison
---@field [1] number
---@field [2] number|table
---@field is_equality? boolean
---@field path? table

-- A file whose function waits for a size beyond this refuses such sizes.
local MAX_SIZE = 2 ^ 24
local MAX_STEPS, MAX_TRIES = 48, 64
-- In comparisons, where a trace counts for some too.
local MAX_WORK, TRACE_WORK = 2 ^ 22, 2 ^ 9
-- The steps to a second point. The far ones are for a number that changes seldom, like a quotient.
local NEAR, FAR = { 1, -1, 2 }, { 1, -1, 2, 16, 256, 4096, 65536 }

---@param comparison luagrad.export.Comparison
---@return number
local function gap_of(comparison)
  local a, b = comparison[1], comparison[2]
  return type(b) == "number" and a - b or a
end

--- The values of the gap at which a comparison has an outcome of its own.
---@param comparison luagrad.export.Comparison
---@return number[]
local function targets_of(comparison)
  local other, keys = comparison[2], {}
  if type(other) == "number" then return { 0 } end
  for key in pairs(other) do
    keys[#keys + 1] = type(key) == "number" and key or nil
  end
  table.sort(keys)
  return keys
end

--- Gives each comparison its `path`, a node that is shared by those reached by the same outcomes.
---@param sample luagrad.export.Sample
---@param path table The root
local function follow(sample, path)
  for _, comparison in ipairs(sample.comparisons) do
    local gap, other = gap_of(comparison), comparison[2]
    local outcome = gap > 0 and "above" or gap < 0 and "below" or "equal"
    if type(other) == "table" then outcome = type(rawget(other, gap)) end
    path.gap, path[outcome] = path.gap or gap, path[outcome] or {}
    path.varies = path.varies or gap ~= path.gap
    comparison.path, path = path, path[outcome]
  end
end

---@class luagrad.export.Search
---@field sampler luagrad.export.Sampler
---@field root table
---@field queue luagrad.export.Sample[] Those whose comparisons are to be pursued
---@field is_queued table<luagrad.export.Sample, boolean>
---@field work integer
local Search = {}
Search.__index = Search

---@param from integer[]
---@param move luagrad.export.Move
---@param count integer
---@return luagrad.export.Sample?
function Search:at(from, move, count)
  local sample = self.sampler:along(from, move, count)
  local first = sample and sample.comparisons[1]
  if sample and first and not first.path then
    follow(sample, self.root)
    self.work = self.work + TRACE_WORK + #sample.comparisons
  end
  if self.work > MAX_WORK then
    local text = "the function singles out too many sizes of %s. Give it a max"
    fail(text, self.sampler.dims[move.lead].text)
  end
  return sample
end

---@param sample? luagrad.export.Sample
function Search:enqueue(sample)
  if not sample or self.is_queued[sample] then return end
  self.queue[#self.queue + 1], self.is_queued[sample] = sample, true
end

--- Traces the sizes along a move at which the sample's comparison `index` changes its outcome.
---@param sample luagrad.export.Sample
---@param index integer
---@param move luagrad.export.Move
---@return boolean? is_moved Whether the move changes its gap
function Search:pursue(sample, index, move)
  local own, from, sampler = sample.comparisons[index], sample.sizes, self.sampler
  local dim = sampler.dims[move.lead]
  local function size_at(count) return from[move.lead] + count * move.steps[move.lead] end
  local function gap_at(count)
    local other = self:at(from, move, count)
    local found = other and other.comparisons[index]
    return found and found.path == own.path and gap_of(found) or nil
  end
  local function solve(target, x1)
    local x0, y0, y1 = 0, gap_of(own), assert(gap_at(x1))
    local last = sampler:count_to(from, move, math.max(MAX_SIZE, dim.size))
    for _ = 1, MAX_STEPS do
      local x = x1 + (target - y1) * (x1 - x0) / (y1 - y0)
      if x ~= x or math.abs(x) == math.huge then break end
      if x > last and x1 == last then dim.max = math.min(dim.max, size_at(last)) end
      x = sampler:count_to(from, move, size_at(math.min(x, last)))
      -- An earlier comparison may turn away before this one is reached.
      while x ~= x1 and not gap_at(x) do
        self:enqueue(self:at(from, move, x))
        x = x1 + math.modf((x - x1) / 2)
      end
      if x == x1 then break end
      x0, y0, x1, y1 = x1, y1, x, assert(gap_at(x))
    end
    for count = x1 - 1, x1 + 1 do
      self:enqueue(self:at(from, move, count))
    end
  end
  for _, count in ipairs(own.path.varies and FAR or NEAR) do
    local gap = gap_at(count)
    if gap and gap ~= gap_of(own) then
      for _, target in ipairs(targets_of(own)) do
        solve(target, count)
      end
      return true
    end
  end
end

--- The moves taken two at a time, which keep `height == width` true.
---@param moves luagrad.export.Move[]
---@return luagrad.export.Move[]
local function diagonals_of(moves)
  local diagonals = {}
  for i, move in ipairs(moves) do
    for j = i + 1, #moves do
      local steps = setmetatable({}, {
        __index = function(_, dim) return (move.steps[dim] or 0) + (moves[j].steps[dim] or 0) end,
      })
      diagonals[#diagonals + 1] = { lead = move.lead, steps = steps, tried = {} }
    end
  end
  return diagonals
end

---@param sampler luagrad.export.Sampler
---@param moves luagrad.export.Move[]
return function(sampler, moves)
  local self = { sampler = sampler, root = {}, queue = {}, is_queued = {}, work = 0 }
  setmetatable(self, Search)
  for _, sample in ipairs(sampler.list) do
    follow(sample, self.root)
    self:enqueue(sample)
  end
  local diagonals, unsolved = diagonals_of(moves), {}
  for _, sample in ipairs(self.queue) do
    local is_tied = false
    for index, comparison in ipairs(sample.comparisons) do
      local path = comparison.path --[[@as table]]
      if not path.tries or unsolved[path] and path.tries < MAX_TRIES then
        local moved = {}
        for _, move in ipairs(moves) do
          moved[#moved + 1] = self:pursue(sample, index, move) and move or nil
        end
        for _, move in ipairs(is_tied and diagonals or {}) do
          self:pursue(sample, index, move)
        end
        path.tries, path.is_joint = (path.tries or 0) + 1, path.is_joint or #moved > 1
        -- A product may pass over a value along one line, and meet it along another.
        local is_missed = comparison.is_equality and path.above and path.below and not path.equal
        unsolved[path] = is_missed and path.is_joint and (moved[1] or unsolved[path]) or nil
      end
      is_tied = is_tied or path.is_joint and gap_of(comparison) == 0
    end
  end
  for path, move in pairs(unsolved) do
    if not path.equal then
      local text = "the function has an == that depends on %s and on another, and no sizes were "
        .. "found at which it holds. Give inputs of such sizes"
      fail(text, sampler.dims[move.lead].text)
    end
  end
end
