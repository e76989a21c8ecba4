-- Traces a function at many sizes of its dynamic dimensions.
local fail = require("luagrad.internal.errors").fail
local follow_branches = require("luagrad.onnx.export.branches")
local sizes = require("luagrad.onnx.export.sizes")

--- A dimension that may vary.
---@class luagrad.export.Dim
---@field slot integer Which of the tensors it belongs to
---@field dim integer
---@field size integer In the example
---@field min integer
---@field max number
---@field name? string
---@field text string For messages

--- A trace at one size for each of those.
---@class luagrad.export.Sample
---@field sizes integer[]
---@field program luagrad.export.Program
---@field comparisons luagrad.export.Comparison[]
---@field outline string[]
---@field key string Equal for equal outlines
---@field varied? integer The dimension that it was made to try
---@field is_small boolean

--- Dimensions that must change together, and by how much each does in one step.
---@alias luagrad.export.Move { lead: integer, steps: table<integer, integer>, tried: integer[] }

-- Below this, sizes are often special: 1 broadcasts, and a shift by 2 may leave nothing.
local ORDINARY = 4
local MAX_SUBSET_DIMS, MAX_BOUNDARIES, CHEAP_OPS = 6, 3, 300
local NEAR, SMALL = { 1, 2, 3, -1, 5, -2, 7, 12 }, { 3, 2, 1 }
local LARGE = { 64, 127, 1025, 8191, 2 ^ 18 + 3 }
-- For graphs that are quick to trace: all sizes up to DENSE, and those that programs single out.
local DENSE, ROUND =
  40, { 50, 63, 65, 100, 128, 129, 200, 224, 256, 500, 512, 1000, 1024, 2048, 4096 }

--- Gives a program or the function's error, and adds to the list what the function compares.
---@alias luagrad.export.Tracer fun(sizes: integer[], comparisons: table): table?, string?

---@class luagrad.export.Sampler
---@field dims luagrad.export.Dim[]
---@field trace luagrad.export.Tracer
---@field known table<string, luagrad.export.Sample|false>
---@field list luagrad.export.Sample[]
---@field problem? string The latest error of the function
---@field base integer[]
---@field seed integer
local Sampler = {}
Sampler.__index = Sampler

--- Nothing if the function does not take these sizes.
---@param at integer[]
---@param least? integer
---@return luagrad.export.Sample?
function Sampler:at(at, least)
  local is_small = false
  for i, dim in ipairs(self.dims) do
    local is_allowed = at[i] >= math.max(dim.min, least or 1) and at[i] <= dim.max
    if not is_allowed and at[i] ~= self.base[i] then return nil end
    is_small = is_small or at[i] < ORDINARY
  end
  local name = table.concat(at, " ")
  if self.known[name] == nil then
    local comparisons = {}
    local program, problem = self.trace(at, comparisons)
    self.known[name], self.problem = false, problem or self.problem
    if program then
      local sample =
        { sizes = at, program = program, comparisons = comparisons, is_small = is_small }
      sample.outline = sizes.outline(program)
      sample.key = table.concat(sample.outline, "\n")
      self.known[name], self.list[#self.list + 1] = sample, sample
    end
  end
  return self.known[name] or nil
end

---@param from integer[]
---@param steps table<integer, integer>
---@param count number
---@return integer[]
local function moved(from, steps, count)
  local at = {}
  for i, size in ipairs(from) do
    at[i] = size + (steps[i] or 0) * count
  end
  return at
end

---@param a integer
---@param b integer
---@return integer
local function gcd(a, b) return b == 0 and a or gcd(b, a % b) end

--- The least step by which these dimensions can change, by equal amounts or in proportion.
---@param group integer[]
---@return luagrad.export.Move?
function Sampler:move_of(group)
  local common, equal, proportional = 0, {}, {}
  for _, i in ipairs(group) do
    common = gcd(self.base[i], common)
  end
  for _, i in ipairs(group) do
    equal[i], proportional[i] = 1, self.base[i] / math.max(common, 1)
  end
  for _, unit in ipairs({ equal, common > 0 and proportional or nil }) do
    local function takes(count)
      local up, down = moved(self.base, unit, count), moved(self.base, unit, -count)
      return self:at(up) and count or self:at(down, 2) and -count
    end
    local whole = math.max(self.base[group[1]] / unit[group[1]], 1)
    if takes(1) or takes(2) or takes(whole) or whole % 2 == 0 and takes(whole / 2) then
      for step = 1, math.max(whole, 2) do
        local count = (step <= 2 or whole % step == 0) and takes(step)
        if count then
          local steps = {}
          for _, i in ipairs(group) do
            steps[i] = unit[i] * step
          end
          return { lead = group[1], steps = steps, tried = { 0, count / step } }
        end
      end
    end
  end
end

--- The groups with `first` to try, smallest first: any of a few dimensions, or else likely ones.
---@param first integer
---@param others integer[]
---@return integer[][]
function Sampler:groups_with(first, others)
  local groups = { { first } }
  if #others < MAX_SUBSET_DIMS then
    for _, other in ipairs(others) do
      for i = 1, #groups do
        groups[#groups + 1] = { unpack(groups[i]) }
        table.insert(groups[#groups], other)
      end
    end
    for i, group in ipairs(groups) do
      group.rank = #group * #groups + i
    end
    table.sort(groups, function(a, b) return a.rank < b.rank end)
    return groups
  end
  local alike, equal, own = { first }, { first }, self.dims[first]
  for _, i in ipairs(others) do
    equal[#equal + 1] = self.dims[i].size == own.size and i or nil
    alike[#alike + 1] = self.dims[i].size == own.size and self.dims[i].dim == own.dim and i or nil
  end
  -- One more may be a sum, as a mask's length is that of a cache and of the new tokens.
  groups = { alike, equal }
  for _, i in ipairs(others) do
    groups[#groups + 1] = self.dims[i].size ~= own.size and { i, unpack(alike) } or nil
  end
  return groups
end

--- Finds which dimensions change alone, and which only with others.
---@return luagrad.export.Move[]
function Sampler:find_moves()
  local moves, is_alone, is_moved = {}, {}, {}
  for i in ipairs(self.dims) do
    is_alone[i] = self:move_of({ i })
    moves[#moves + 1] = is_alone[i]
  end
  for first, dim in ipairs(self.dims) do
    if not is_alone[first] and not is_moved[first] then
      local problem, others, move = self.problem, {}, nil
      for i in ipairs(self.dims) do
        others[#others + 1] = i ~= first and not is_alone[i] and i or nil
      end
      for _, group in ipairs(self:groups_with(first, others)) do
        move = move or self:move_of(group)
      end
      if not move then fail("%s cannot vary: %s", dim.text, problem or "its range has one size") end
      for i in ipairs(self.dims) do
        is_moved[i] = is_moved[i] or move.steps[i]
      end
      moves[#moves + 1] = move
    end
  end
  return moves
end

--- The base, with each move but one taken by a count that is known to work.
---@param moves luagrad.export.Move[]
---@param except luagrad.export.Move
---@return integer[]
function Sampler:scattered(moves, except)
  local at = self.base
  for _, move in ipairs(moves) do
    self.seed = self.seed * 48271 % 2147483647
    if move ~= except then at = moved(at, move.steps, move.tried[self.seed % #move.tried + 1]) end
  end
  return at
end

---@param from integer[]
---@param move luagrad.export.Move
---@param count integer
---@return luagrad.export.Sample?
function Sampler:along(from, move, count)
  local sample = self:at(moved(from, move.steps, count))
  if sample then sample.varied = sample.varied or move.lead end
  return sample
end

--- How many steps take the lead dimension nearest to `size`, within its range.
---@param from integer[]
---@param move luagrad.export.Move
---@param size number
---@return integer
function Sampler:count_to(from, move, size)
  local dim, step = self.dims[move.lead], move.steps[move.lead]
  local function count(to) return (to - from[move.lead]) / step end
  local nearest = math.min(math.floor(count(size) + 0.5), math.floor(count(dim.max)))
  return math.max(nearest, math.ceil(count(dim.min)))
end

--- Goes up to large sizes. Where the ops change on the way, or the function starts to fail, it
--- looks for the very size, by bisection.
---@param from integer[]
---@param move luagrad.export.Move
function Sampler:climb(from, move)
  local function outcome(count) return (self:along(from, move, count) or {}).key end
  local low, boundaries, first = 0, 0, self:along(from, move, 0)
  local ops = #(first or self.list[1]).outline
  for _, size in ipairs({ 2 * from[move.lead] + 1, unpack(LARGE) }) do
    local high = self:count_to(from, move, size)
    if high > low then
      local sample, below, above = self:along(from, move, high), low, high
      if outcome(low) ~= outcome(high) and boundaries < MAX_BOUNDARIES then
        while above - below > 1 do
          local middle = math.floor((below + above) / 2)
          local is_same = outcome(middle) == outcome(low)
          below, above = is_same and middle or below, is_same and above or middle
        end
        boundaries = boundaries + 1
      end
      -- A Lua loop over the size would take ever longer to trace.
      if sample and #sample.outline > 2 * ops + 10 then return end
      low = high
    end
  end
end

--- Whether two traces that differ in the move's size have the same ops.
---@param move luagrad.export.Move
---@return boolean
function Sampler:ever_agrees(move)
  local size_of = {}
  for _, sample in ipairs(self.list) do
    local size = sample.sizes[move.lead]
    if (size_of[sample.key] or size) ~= size then return true end
    size_of[sample.key] = size
  end
  return false
end

---@param moves luagrad.export.Move[]
function Sampler:explore(moves)
  for _, count in ipairs(NEAR) do
    for _, move in ipairs(moves) do
      local sample = self:along(self:scattered(moves, move), move, count)
      if sample and sample.sizes[move.lead] >= ORDINARY then
        -- Small sizes have served to get here.
        if self.base[move.lead] + move.steps[move.lead] * move.tried[1] < ORDINARY then
          table.remove(move.tried, 1)
        end
        table.insert(move.tried, count)
      end
    end
  end
  local least, steady = self.base, {}
  for _, move in ipairs(moves) do
    local function try(size)
      local from = self:scattered(moves, move)
      return self:along(from, move, self:count_to(from, move, size))
    end
    for _, size in ipairs(SMALL) do
      try(size)
    end
    least = moved(least, move.steps, self:count_to(least, move, 1))
    if self:ever_agrees(move) then
      steady[#steady + 1] = move
      self:climb(self:scattered(moves, move), move)
      if #self.list[#self.list].outline * #moves < CHEAP_OPS then
        for i = ORDINARY, DENSE + #ROUND do
          try(ROUND[i - DENSE] or i)
        end
      end
    end
  end
  self:at(least)
  follow_branches(self, steady)
end

---@param dims luagrad.export.Dim[]
---@param trace luagrad.export.Tracer
---@return luagrad.export.Sample[] # The example's is first
return function(dims, trace)
  local self = { dims = dims, trace = trace, known = {}, list = {}, base = {}, seed = 1 }
  setmetatable(self, Sampler)
  local wider = {}
  for i, dim in ipairs(dims) do
    self.base[i], wider[i] = dim.size, dim.size < 2 and math.min(3, dim.max) or dim.size
  end
  if not self:at(self.base) then error(self.problem, 0) end
  -- A size of 1 broadcasts, and would hide that two dimensions must agree.
  if self:at(wider) then self.base = wider end
  self:explore(self:find_moves())
  return self.list
end
