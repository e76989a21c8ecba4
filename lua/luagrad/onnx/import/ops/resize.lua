-- Resize, one axis at a time: each new position is a weighted sum of a few old ones.
local FLOATS = require("luagrad.internal.check").FLOATS
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local fused = require("luagrad.internal.fused")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")
local types = require("luagrad.onnx.import.types")

---@class luagrad.onnx.Axis
---@field dim integer
---@field from integer
---@field to integer
---@field scale number
---@field low number The ends of the region of interest, from 0 to 1
---@field high number

---@param value number
---@return number
local function single(value) return ffi.new("float[1]", value)[0] end

---@param i luagrad.Tensor
---@param axis luagrad.onnx.Axis
---@return luagrad.Tensor
local function half_pixel(i, axis) return (i + 0.5) / axis.scale - 0.5 end

-- Where new positions fall among the old ones. All count from 0.
---@type table<string, fun(i: luagrad.Tensor, axis: luagrad.onnx.Axis): luagrad.Tensor>
local COORDINATES = {
  half_pixel = half_pixel,
  half_pixel_symmetric = function(i, axis)
    return half_pixel(i, axis) + (1 - axis.to / single(axis.from * axis.scale)) * axis.from / 2
  end,
  pytorch_half_pixel = function(i, axis) return axis.to > 1 and half_pixel(i, axis) or i end,
  align_corners = function(i, axis) return i * (axis.from - 1) / math.max(axis.to - 1, 1) end,
  asymmetric = function(i, axis) return i / axis.scale end,
  tf_half_pixel_for_nn = function(i, axis) return (i + 0.5) / axis.scale end,
  tf_crop_and_resize = function(i, axis)
    local length, first = (axis.high - axis.low) * (axis.from - 1), axis.low * (axis.from - 1)
    return (axis.to > 1 and i * length / (axis.to - 1) or i + length / 2) + first
  end,
}

local NEAREST = {
  round_prefer_floor = function(at) return (at - 0.5):ceil() end,
  round_prefer_ceil = function(at) return (at + 0.5):floor() end,
  floor = lg.floor,
  ceil = lg.ceil,
}

-- A tap's weight at the distance `d`. The second is Keys' cubic.
local FILTERS = {
  linear = fused("resize", "d a", "maximum(1 - d, 0)"),
  cubic = fused(
    "resize",
    "d a",
    [[where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (((d - 5) * d + 8) * d -
      4), 0))]]
  ),
}
-- A tap with no weight must not turn an infinity into NaN.
local add_tap = fused("resize", "sum x weight", "sum + times(x, weight)")

---@param a table
---@param x luagrad.Tensor
---@param axis luagrad.onnx.Axis
---@param at luagrad.Tensor
---@return luagrad.Tensor
local function resample(a, x, axis, at)
  local function pick(positions)
    return x:index_select(axis.dim, positions:clamp(0, axis.from - 1):to("int64") + 1)
  end
  if a.mode == "nearest" then
    return pick(NEAREST[a.nearest_mode or axis.scale < 1 and "ceil" or "floor"](at))
  end
  local shrink = (a.antialias or 0) ~= 0 and math.min(axis.scale, 1) or 1
  local radius = math.ceil((a.mode == "cubic" and 2 or 1) / shrink)
  local taps = at:floor() + (op.iota(2 * radius, x.device, 1) - (radius - 1))
  local weights = FILTERS[a.mode]((taps - at):abs() * shrink, a.cubic_coeff_a or 0)
  if (a.exclude_outside or 0) ~= 0 then weights = weights * taps:ge(0) * taps:lt(axis.from) end
  weights = op.spread((weights / weights:sum(1)):to(x.dtype), x.ndim - axis.dim)
  local sum = 0 ---@type luagrad.Operand
  for tap = 1, 2 * radius do
    sum = add_tap(sum, pick(taps[tap]), weights[tap])
  end
  return sum --[[@as luagrad.Tensor]]
end

---@param a table
---@param x luagrad.Tensor
---@return luagrad.onnx.Axis[]
local function axes_of(a, x)
  local dims, axes, common = op.dims(a.axes, x.ndim), {}, nil
  local sizes = a.sizes and a.sizes[1] and op.sized(a.sizes, #dims, "sizes")
  local scales = sizes or op.sized(a.scales, #dims, "scales")
  local is_cropped = a.coordinate_transformation_mode == "tf_crop_and_resize"
  local roi = is_cropped and a.roi and a.roi[1] and op.sized(a.roi, 2 * #dims, "roi") or {}
  local choose = sizes
    and ({ not_larger = math.min, not_smaller = math.max })[a.keep_aspect_ratio_policy]
  for i, dim in ipairs(dims) do
    local axis = { dim = dim, from = x:size(dim), low = roi[i] or 0, high = roi[#dims + i] or 1 }
    axis.scale = sizes and (sizes[i] == axis.from and 1 or sizes[i] / axis.from) or scales[i]
    if not (axis.scale >= 0 and axis.scale < math.huge) then
      fail("it cannot scale by %s", axis.scale)
    end
    axis.to = sizes and sizes[i] or math.floor(single(axis.from * axis.scale))
    axes[i], common = axis, choose and choose(common or axis.scale, axis.scale)
  end
  for _, axis in ipairs(common and axes or {}) do
    axis.scale, axis.to = common, math.floor(common * axis.from + 0.5)
  end
  return axes
end

---@param a table
---@param x luagrad.Tensor
---@return luagrad.Tensor
local function resize(a, x)
  -- Before opset 11 there was one way to place and round positions.
  local mode = a.opset < 11 and "asymmetric" or a.coordinate_transformation_mode
  if a.opset < 11 then a.nearest_mode = false end
  local is_rounded = a.mode ~= "nearest" and not FLOATS[x.dtype]
  -- A channels-last image stays so, and each position is then one run of memory.
  local is_last = x.ndim > 2 and engine.is_channels_last(x)
  local y, outside = is_rounded and x:to("float64") or x, {}
  y = is_last and y:movedim(2, -1) or y
  for _, axis in ipairs(axes_of(a, x)) do
    if is_last and axis.dim > 1 then axis.dim = axis.dim == 2 and x.ndim or axis.dim - 1 end
    if axis.scale ~= 1 or axis.low ~= 0 or axis.high ~= 1 then
      -- ONNX Runtime's rounding to float32 decides the nearest position at a boundary.
      local new = op.iota(axis.to, x.device):to(a.mode == "nearest" and "float32" or "float64")
      local at = COORDINATES[mode](new, axis)
      y = axis.to == 0 and y:narrow(axis.dim, 1, 0) or resample(a, y, axis, at)
      if mode == "tf_crop_and_resize" then
        table.insert(
          outside,
          op.spread(at:lt(0):logical_or(at:gt(axis.from - 1)), x.ndim - axis.dim)
        )
      end
    end
  end
  for _, mask in ipairs(outside) do
    y = y:masked_fill(mask, a.extrapolation_value)
  end
  y = is_last and y:movedim(-1, 2) or y
  return is_rounded and y:round():clamp(types.range(x.dtype)):to(x.dtype) or y
end

op("Upsample", "x scales:list | mode=nearest/linear scales:list", resize)
op(
  "Resize",
  [[x roi:list? scales:list? sizes:list? | antialias=0 axes:list cubic_coeff_a=-0.75
  exclude_outside=0 extrapolation_value=0 keep_aspect_ratio_policy=stretch/not_larger/not_smaller
  mode=nearest/linear/cubic nearest_mode=round_prefer_floor/round_prefer_ceil/floor/ceil
  coordinate_transformation_mode=half_pixel/half_pixel_symmetric/pytorch_half_pixel/]]
    .. "align_corners/asymmetric/tf_half_pixel_for_nn/tf_crop_and_resize",
  function(a, x)
    -- In opset 10 the scales came second.
    if a.opset < 11 then a.scales = a.roi end
    return resize(a, x)
  end
)
