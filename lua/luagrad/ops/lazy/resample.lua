-- Resizing images, one axis at a time: each new position is a weighted sum of a few old ones.
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local fold = require("luagrad.internal.fold")
local formulas = require("luagrad.internal.formulas")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")

--- A sampler works on one position, or on a tensor of them all for a file that serves any size.
---@param of_number function
---@param name string The method that does the same
---@return function
local function either(of_number, name)
  return function(a, ...) return (type(a) == "number" and of_number or a[name])(a, ...) end
end

local abs, floor, ceil =
  either(math.abs, "abs"), either(math.floor, "floor"), either(math.ceil, "ceil")
local max, min = either(math.max, "maximum"), either(math.min, "minimum")

---@param a any
---@param b any
---@param if_less any
---@param otherwise any
---@return any
local function on_less(a, b, if_less, otherwise)
  if type(a) ~= "number" then return lg.where(a:lt(b), if_less, otherwise) end
  return a < b and if_less or otherwise
end

---@class luagrad.Ops
local ops = {}

-- Positions are listed in Lua, so an axis has a limit.
local LONGEST = 2 ^ 24
-- PyTorch's CPU picks positions in another way for images whose new sides add up to no more.
local SMALL_IMAGE = 128

---@class luagrad.Axis
---@field dim integer
---@field from integer
---@field to integer
---@field step number Old positions for each new one
---@field corners? boolean
---@field single boolean Nearest positions are worked out in float32

---@alias luagrad.Sampler fun(axis: luagrad.Axis, i: any, tap: any): any, any

--- Where the centre of new position `i` falls among the old ones. All count from 0 here.
---@param axis luagrad.Axis
---@param i integer
---@return number
local function centre(axis, i)
  if not axis.corners then return (i + 0.5) * axis.step - 0.5 end
  return axis.to > 1 and i * (axis.from - 1) / (axis.to - 1) or 0
end

local single = ffi.new("float[1]")

---@param value any
---@return any # Rounded to float32
local function rounded(value)
  if type(value) ~= "number" then return value:to("float32"):to("float64") end
  single[0] = value
  return single[0]
end

--- The old position under `at`. It rounds as PyTorch does, which decides those on a boundary.
---@param axis luagrad.Axis
---@param at number
---@return integer
local function under(axis, at)
  return floor(rounded(at * (axis.single and rounded(axis.step) or axis.step)))
end

---@type luagrad.Sampler
local function nearest(axis, i) return under(axis, i), 1 end

---@type luagrad.Sampler
local function nearest_exact(axis, i) return under(axis, i + 0.5), 1 end

---@type luagrad.Sampler
local function linear(axis, i, tap)
  local at = max(centre(axis, i), 0)
  return floor(at) + tap, 1 - abs(floor(at) + tap - at)
end

--- Keys' cubic, with PyTorch's constant.
---@type luagrad.Sampler
local function cubic(axis, i, tap)
  local at, a = centre(axis, i), -0.75
  local position = floor(at) + tap - 1
  local d = abs(position - at)
  local near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
  return position, on_less(d, 1, near, far)
end

---@type luagrad.Sampler
local function area(axis, i, tap)
  local first = floor(i * axis.from / axis.to)
  local count = ceil((i + 1) * axis.from / axis.to) - first
  return first + min(tap, count - 1), on_less(tap, count, 1 / count, 0)
end

--- The old positions, from 1, and their weights: for each of `count` taps, at each new position.
---@param x luagrad.Tensor
---@param axis luagrad.Axis
---@param sample luagrad.Sampler
---@param first integer
---@param count integer
---@return any positions A list, or a tensor
---@return any weights
local function sample_all(x, axis, sample, first, count)
  local positions, weights = {}, {}
  local function clamped(at, ...) return min(max(at, 0), axis.from - 1) + 1, ... end
  if modes.current().exports then
    local exact = { dtype = "float64", device = x.device }
    local taps = lg.range(first, first + count - 1, exact):unsqueeze(2)
    local own = setmetatable({ step = lg.full({}, axis.step, exact) }, { __index = axis })
    positions, weights = clamped(sample(own, lg.range(0, axis.to - 1, exact), taps))
    return positions:flatten(), lg.is_tensor(weights) and weights:flatten()
  end
  for tap = first, first + count - 1 do
    for i = 0, axis.to - 1 do
      local position, weight = clamped(sample(axis, i, tap))
      positions[#positions + 1], weights[#positions + 1] = position, weight
    end
  end
  return positions, weights
end

-- A tap with no weight must not turn an infinity into NaN.
local add_tap = fused("interpolate", "sum x weight", "sum + times(x, weight)")

---@param x luagrad.Tensor
---@param axis luagrad.Axis
---@param sample luagrad.Sampler
---@param taps integer
---@return luagrad.Tensor
local function resample(x, axis, sample, taps)
  local dim = axis.dim
  -- A round takes one tap, or as many as make a quarter of the input.
  local together = modes.current().exports and taps or max(floor(axis.from / axis.to / 4), 1)
  return fold(nil, math.ceil(taps / together), function(sum, round)
    local first = (round - 1) * together
    local count = min(together, taps - first)
    local positions, weights = sample_all(x, axis, sample, first, count)
    local picked = x:index_select(dim, lg.tensor(positions, { dtype = "int64", device = x.device }))
    if taps == 1 then return picked end
    local factors = lg.tensor(weights, { dtype = x.dtype, device = x.device })
    factors = dims.append(factors, x.ndim - dim)
    if count == 1 and sum then return add_tap(sum, picked, factors) end
    local part = engine.map2(formulas.times, picked, factors)
    if count > 1 then part = part:unflatten(dim, { count, axis.to }):sum(dim) end
    return sum and sum + part or part
  end)
end

local MODES = {
  nearest = { sample = nearest, taps = 1 },
  ["nearest-exact"] = { sample = nearest_exact, taps = 1 },
  linear = { sample = linear, taps = 2, rank = 1 },
  bilinear = { sample = linear, taps = 2, rank = 2 },
  trilinear = { sample = linear, taps = 2, rank = 3 },
  bicubic = { sample = cubic, taps = 4, rank = 2 },
  area = { sample = area },
}

---@param x luagrad.Tensor
---@param sizes integer[] For the last dimensions
---@param mode table
---@param corners? boolean
---@param factors? number[]
---@return luagrad.Tensor
local function resize(x, sizes, mode, corners, factors)
  local averages, order = mode.taps ~= 1, {}
  if averages and not check.FLOATS[x.dtype] then fail("averaging needs floats, not %s", x.dtype) end
  for i = #sizes, 1, -1 do
    local dim = x.ndim - #sizes + i
    local from, to = x:size(dim), check.whole(sizes[i], "each new size", 1, LONGEST)
    if from == 0 or from > LONGEST then fail("cannot resize dimension %d of %s", dim, x.shape) end
    local is_small = #sizes == 2 and sizes[1] + sizes[2] <= SMALL_IMAGE
    -- Where PyTorch sees a plain copy or doubling, it sets the given factor aside.
    local is_plain = mode.sample == linear and to == from
      or mode.sample == nearest and is_small and (to == from or to == 2 * from)
    local axis = {
      dim = dim,
      from = from,
      to = to,
      corners = corners,
      single = is_small or x.dtype ~= "float64",
    }
    axis.step = factors and not is_plain and 1 / factors[i] or from / to
    -- The axes that shrink go first, so that no stage is larger than both ends.
    table.insert(order, to < from and not modes.current().exports and 1 or #order + 1, axis)
  end
  -- A channels-last image stays so, and each position is then one run of memory.
  local is_last = x.ndim == #sizes + 2 and engine.is_channels_last(x)
  local y = fold(is_last and x:movedim(2, -1) or x, #order, function(stage, i)
    local axis = order[i]
    if is_last then axis.dim = axis.dim - 1 end
    if averages and x.dtype ~= "float64" then stage = stage:to("float32") end
    return resample(stage, axis, mode.sample, mode.taps or math.ceil(axis.from / axis.to) + 1)
  end)
  return (is_last and y:movedim(-1, 2) or y):to(x.dtype)
end

local OPTIONS = {
  mode = { "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area" },
  align_corners = check.boolean,
  scale_factor = true,
}

---@class luagrad.InterpolateOptions
---@field mode? "nearest"|"nearest-exact"|"linear"|"bilinear"|"trilinear"|"bicubic"|"area"
---@field align_corners? boolean Line up the centres of the outermost positions, and not their edges
---@field scale_factor? number|number[] In place of `size`

--- Resizes all but the first two dimensions, as PyTorch does. `mode` is "nearest" unless given.
--- ```lua
--- print(lg.interpolate(lg.rand(1, 1, 2, 2), { 3, 4 }, { mode = "bilinear" }))
--- ```
---@param x luagrad.Tensor Batch x channels x one or more dimensions
---@param size? integer|integer[]
---@param options? luagrad.InterpolateOptions
---@return luagrad.Tensor
function ops.interpolate(x, size, options)
  size, options = check.before_options(size, options, OPTIONS)
  local rank, name = check.tensor(x, "x").ndim - 2, options.mode or "nearest"
  local mode, factor = MODES[name], options.scale_factor
  if rank < 1 or rank ~= (mode.rank or rank) then
    fail(
      "mode %s needs %s dimensions, not shape %s",
      name,
      mode.rank and mode.rank + 2 or "3 or more",
      x.shape
    )
  end
  if options.align_corners and not mode.rank then fail("mode %s has no corners to align", name) end
  if (type(size) == "nil") == (type(factor) == "nil") then
    fail("give either a size or a scale_factor")
  end
  if type(size) ~= "nil" then
    return resize(x, axes.sizes(size, "size", rank), mode, options.align_corners)
  end
  if type(factor) == "table" and #factor ~= rank then
    fail("scale_factor needs %d entries", rank)
  end
  local sizes, factors = {}, {}
  for i = 1, rank do
    factors[i] = check.number(type(factor) == "table" and factor[i] or factor, "scale_factor", 0)
    sizes[i] = floor(x:size(i + 2) * factors[i])
  end
  return resize(x, sizes, mode, options.align_corners, factors)
end

---@param rank integer
---@param x any
---@param size any
---@return luagrad.Tensor
local function adaptive_average(rank, x, size)
  axes.check_images(x, rank)
  local sizes, window, pooled = axes.sizes(size, "size", rank), {}, {}
  for axis = 1, rank do
    pooled[axis] = axis - rank - 1
    window[axis] = x:size(pooled[axis]) / sizes[axis]
    if window[axis] < 1 or window[axis] % 1 ~= 0 then return resize(x, sizes, MODES.area) end
  end
  if dims.count(sizes) == 1 then return x:mean(pooled, { keepdim = true }) end
  return lg[("avg_pool%dd"):format(rank)](x, window)
end

--- `adaptive_avg_pool2d` for sequences.
--- ```lua
--- print(lg.adaptive_avg_pool1d(lg.rand(1, 2, 5), 1).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x length; the batch may be left out
---@param size integer|integer[]
---@return luagrad.Tensor
function ops.adaptive_avg_pool1d(x, size) return adaptive_average(1, x, size) end

--- Averages each image down to `size`, with windows that overlap where it does not divide.
--- ```lua
--- print(lg.adaptive_avg_pool2d(lg.rand(1, 2, 5, 5), 1).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x height x width; the batch may be left out
---@param size integer|integer[]
---@return luagrad.Tensor
function ops.adaptive_avg_pool2d(x, size) return adaptive_average(2, x, size) end

--- `adaptive_avg_pool2d` for volumes.
--- ```lua
--- print(lg.adaptive_avg_pool3d(lg.rand(1, 2, 5, 5, 5), 1).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x depth x height x width; the batch may be left out
---@param size integer|integer[]
---@return luagrad.Tensor
function ops.adaptive_avg_pool3d(x, size) return adaptive_average(3, x, size) end

define.ops(ops)
