-- Finds the sizes that a function singles out, as in `length == 77`, by concolic testing (Godefroid
-- et al., 2005). Each trace lists the numbers that it compared. Where the two sides of a comparison
-- move with a size, the secant method finds the size at which they meet, and that is traced too.
local fail = require("luagrad.internal.errors").fail
local pairs = require("luagrad.internal.pairs")

--- A number, and the number that it was compared with or the table that it was looked up in.
---@alias luagrad.export.Comparison { [1]: number, [2]: number|table, path: table? }

local MAX_SIZE, MAX_TRACES, MAX_STEPS = 2 ^ 24, 2 ^ 13, 48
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

---@param sampler luagrad.export.Sampler
---@param moves luagrad.export.Move[]
return function(sampler, moves)
  local root, queue, is_queued, traces = {}, {}, {}, #sampler.list
  local function place(sample)
    local first = sample and sample.comparisons[1]
    if first and not first.path then follow(sample, root) end
    return sample
  end
  local function enqueue(sample)
    if place(sample) and not is_queued[sample] then
      queue[#queue + 1], is_queued[sample] = sample, true
    end
  end

  --- Traces the sizes along a move at which the sample's comparison `index` changes its outcome.
  local function pursue(sample, index, move)
    local own, from, dim = sample.comparisons[index], sample.sizes, sampler.dims[move.lead]
    local function gap_at(count)
      if #sampler.list > traces + MAX_TRACES then
        local text = "the function singles out over %d sizes of %s. Give it a min or a max"
        fail(text, MAX_TRACES, dim.text)
      end
      local other = place(sampler:along(from, move, count))
      local found = other and other.comparisons[index]
      return found and found.path == own.path and gap_of(found) or nil
    end
    local function solve(target, x1)
      local x0, y0, y1 = 0, gap_of(own), gap_at(x1)
      local last = sampler:count_to(from, move, math.max(MAX_SIZE, dim.size))
      for _ = 1, MAX_STEPS do
        local x = x1 + (target - y1) * (x1 - x0) / (y1 - y0)
        if y1 == y0 or x ~= x or math.abs(x) == math.huge then break end
        if x > last and x1 == last then
          dim.max = math.min(dim.max, from[move.lead] + last * move.steps[move.lead])
        end
        x =
          sampler:count_to(from, move, from[move.lead] + math.min(x, last) * move.steps[move.lead])
        -- An earlier comparison may turn away before this one is reached.
        while x ~= x1 and not gap_at(x) do
          enqueue(sampler:along(from, move, x))
          x = x1 + math.modf((x - x1) / 2)
        end
        if x == x1 then break end
        x0, y0, x1, y1 = x1, y1, x, gap_at(x)
      end
      for count = x1 - 1, x1 + 1 do
        enqueue(sampler:along(from, move, count))
      end
    end
    for _, count in ipairs(own.path.varies and FAR or NEAR) do
      local gap = gap_at(count)
      if gap and gap ~= gap_of(own) then
        for _, target in ipairs(targets_of(own)) do
          solve(target, count)
        end
        return
      end
    end
  end

  for _, sample in ipairs(sampler.list) do
    enqueue(sample)
  end
  for _, sample in ipairs(queue) do
    for index, comparison in ipairs(sample.comparisons) do
      for _, move in ipairs(comparison.path.is_pursued and {} or moves) do
        pursue(sample, index, move)
      end
      comparison.path.is_pursued = true
    end
  end
end
