-- Seeded programs of views and writes, each with a functional form that has neither.
--
-- A program is a list of steps over numbered tensors. In the functional form a tensor is a list of
-- positions in a flat base, a read is a gather, and a write makes a new base with a scatter.
local engine = require("luagrad.internal.engine")
local lg = require("luagrad")

-- stylua: ignore
local VIEWS = {
  select = function(x, s) return x:select(s.dim, s.first) end,
  narrow = function(x, s) return x:narrow(s.dim, s.first, s.length) end,
  stride = function(x, s) return engine.slice(x, s.dim, s.first, x:size(s.dim), 2) end,
  flip = function(x, s) return engine.slice(x, s.dim, -1, 1, -1) end,
  transpose = function(x, s) return x:transpose(1, s.dim) end,
  unsqueeze = function(x, s) return x:unsqueeze(s.dim) end,
  unbind = function(x, s) return x:unbind(s.dim)[s.first] end,
  flatten = function(x) return x:reshape(-1) end,
  diagonal = function(x) return x:diagonal() end,
}
local VIEW_NAMES = {
  "select",
  "narrow",
  "stride",
  "flip",
  "transpose",
  "unsqueeze",
  "unbind",
  "flatten",
  "diagonal",
}

local function positions(list, like)
  return lg.tensor(list, { dtype = "int64", device = like.device })
end

local function mask(x) return lg.range(1, x:numel(), { device = x.device }):reshape(x.shape) % 3 end

-- The write, and the value that it leaves in its target. A factor is cloned, since it is saved.
-- stylua: ignore
local WRITES = {
  copy = { function(x, v) x:copy_(v) end, function(x, v) return v:expand(x.shape) end },
  fill = { function(x) x:fill_(0.5) end, function(x) return lg.full_like(x, 0.5) end },
  add = { function(x, v) x:add_(v) end, lg.add },
  sub = { function(x, v) x:sub_(v, { alpha = 2 }) end, function(x, v) return x - 2 * v end },
  mul = { function(x, v) x:mul_(v:clone():cos()) end, function(x, v) return x * v:cos() end },
  div = {
    function(x, v) x:div_(v:clone():sin() + 2) end,
    function(x, v) return x / (v:sin() + 2) end,
  },
  mask = {
    function(x, v) x[mask(x):eq(1)] = v:sum() end,
    function(x, v) return lg.where(mask(x):eq(1), v:sum(), x) end,
  },
  put = {
    function(x, v) x[positions({ #x, 1 }, x)] = v:expand(x.shape)[1] end,
    function(x, v)
      local rows = x:unbind(1)
      rows[1] = v:expand(x.shape)[1]
      rows[#x] = rows[1]
      return lg.stack(rows, 1)
    end,
  },
}
local WRITE_NAMES = { "copy", "fill", "add", "sub", "mul", "div", "mask", "put" }

--- `x` itself if it fits `shape`, so that a source may overlap its target.
local function fitted(x, shape)
  if x.shape == shape or x.ndim == 0 then return x end
  local picks = {}
  for i = 1, lg.zeros(shape):numel() do
    picks[i] = (i * 5) % x:numel() + 1
  end
  return x:reshape(-1):index_select(1, positions(picks, x)):reshape(shape)
end

local function base(x, step)
  local placement = { dtype = x.dtype, device = x.device }
  if step.op == "zeros" then return lg.zeros(step.shape, placement) end
  return step.op == "shift" and x + 1 or fitted(x, step.shape):clone():sin():transpose(1, -1) * 2
end

local function take_step(tensors, step)
  local x = tensors[step.from]
  if WRITES[step.op] then
    local target = tensors[step.to]
    WRITES[step.op][1](target, fitted(x, target.shape))
  else
    tensors[#tensors + 1] = (VIEWS[step.op] or base)(x, step)
  end
end

local function total(tensors)
  local sum = 0
  for i, x in ipairs(tensors) do
    sum = sum + (x * (0.1 * i) + mask(x)):sin():sum()
  end
  return sum
end

local function in_place(steps, x)
  local tensors = { x }
  for _, step in ipairs(steps) do
    take_step(tensors, step)
  end
  return total(tensors)
end

local function functional(steps, input)
  local places = {}
  local function add(x)
    local all = lg.range(1, x:numel(), { dtype = "int64", device = x.device })
    places[#places + 1] = { base = { x:reshape(-1) }, at = all:reshape(x.shape) }
  end
  local function read(place)
    return place.base[1]:index_select(1, place.at:reshape(-1)):reshape(place.at.shape)
  end
  add(input)
  for _, step in ipairs(steps) do
    local from, to = places[step.from], places[step.to]
    if VIEWS[step.op] then
      places[#places + 1] = { base = from.base, at = VIEWS[step.op](from.at, step) }
    elseif WRITES[step.op] then
      local value = WRITES[step.op][2](read(to), fitted(read(from), to.at.shape))
      to.base[1] = to.base[1]:scatter(1, to.at:reshape(-1), value:reshape(-1))
    else
      add(base(read(from), step))
    end
  end
  for i, place in ipairs(places) do
    places[i] = read(place)
  end
  return total(places)
end

local SHAPES = { { 3, 3 }, { 2, 3, 2 }, { 5 }, { 4, 3 } }

--- Gives the steps, and the two forms as functions of a { 3, 4 } tensor.
return function(seed, length)
  local state = seed * 7919 + 1
  local function pick(count)
    state = state * 16807 % 2147483647
    return math.floor(state / 64) % count + 1
  end
  local steps, tensors = {}, { lg.ones(3, 4) }
  local function propose()
    local step, kind = { from = pick(#tensors) }, #tensors < 2 and 1 or pick(8)
    local x = tensors[step.from]
    if kind == 1 then
      step.op, step.shape = ({ "zeros", "shift", "mix" })[pick(3)], SHAPES[pick(#SHAPES)]
    elseif kind <= 4 then
      if x.ndim == 0 or x.ndim > 3 then return end
      step.op, step.dim = VIEW_NAMES[pick(#VIEW_NAMES)], pick(x.ndim)
      step.first = pick(x:size(step.dim))
      step.length = pick(x:size(step.dim) - step.first + 1)
      if step.op == "diagonal" and x.ndim ~= 2 then return end
      if engine.storage_id(VIEWS[step.op](x, step)) ~= engine.storage_id(x) then return end
    else
      step.op, step.to = WRITE_NAMES[pick(#WRITE_NAMES)], pick(#tensors)
      local target = tensors[step.to]
      if engine.storage_id(target) == engine.storage_id(tensors[1]) then return end
      if step.op == "put" and target.ndim == 0 then return end
    end
    return step
  end
  while #steps < length do
    local step = propose()
    if step then take_step(tensors, step) end
    steps[#steps + 1] = step
  end
  return steps,
    function(x) return in_place(steps, x) end,
    function(x) return functional(steps, x) end
end
