-- The composites that read patches and points of images, as composites.lua describes.
local lg = require("luagrad.internal.api")

---@type table<string, fun(node: any): function>
local images = {}

function images.unfold(node)
  local window = node.options
  return function(x)
    local rank, widths = #window.kernel, {}
    for dim = 1, x.ndim do
      local padding = window.padding[dim - x.ndim + rank] or 0
      widths[dim] = { padding, padding }
    end
    x = x:pad(widths)
    -- Taps x grid, from 0.
    local positions = lg.zeros({ 1, 1 }, { dtype = "int64" })
    for axis, taps in ipairs(window.kernel) do
      local size, stride, dilation =
        x:size(axis - rank - 1), window.stride[axis], window.dilation[axis]
      local starts = lg.range(0, size - (taps - 1) * dilation - 1, stride)
      local own = lg.range(0, taps - 1):reshape(taps, 1, 1) * dilation + starts
      positions = (positions:unsqueeze(2):unsqueeze(4) * size + own):flatten(3):flatten(1, 2)
    end
    return x:flatten(-rank):index_select(-1, positions + 1)
  end
end

---@param options table
---@param at luagrad.Tensor In pixels
---@param size integer
---@return luagrad.Tensor
local function inside(options, at, size)
  if options.padding == "zeros" then return at end
  if options.padding == "reflection" then
    local low = options.units == "edges" and -0.5 or 0
    local span = lg.full({}, size - 1 - 2 * low, { dtype = at.dtype }):maximum(1)
    at = span + low - ((at - low):abs() % (2 * span) - span):abs()
  end
  return lg.where(at:le(0), 0, lg.where(at:ge(size - 1), size - 1, at))
end

--- The pixels along one axis around each coordinate, from 0, and their weights.
---@param options table
---@param at luagrad.Tensor ... x 1
---@param size integer
---@return luagrad.Tensor pixels ... x taps
---@return luagrad.Tensor weights
local function taps_of(options, at, size)
  if options.units == "edges" then at = (at + 1) * size / 2 - 0.5 end
  if options.units == "corners" then at = (at + 1) * (size - 1) / 2 end
  if options.mode ~= "cubic" then at = inside(options, at, size) end
  local pixels = options.mode == "nearest" and at:round() or at:floor()
  local t, weights = at - pixels, nil
  if options.mode == "cubic" then
    local d, a = lg.cat({ 1 + t, t, 1 - t, 2 - t }, -1), -0.75
    local near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    weights = lg.where(lg.tensor({ false, true, true, false }, { dtype = "bool" }), near, far)
    pixels = inside(options, pixels + lg.range(-1, 2), size)
  elseif options.mode == "linear" then
    pixels, weights = pixels + lg.range(0, 1), lg.cat({ 1 - t, t }, -1)
  end
  local is_outside = pixels:lt(0):logical_or(pixels:ge(size))
  pixels = lg.where(is_outside:logical_or(pixels:isnan()), 0, pixels):to("int64")
  return pixels, lg.where(is_outside, 0, weights or t * 0 + 1)
end

function images.sample(node)
  local options, rank = node.options, #node.options.orders
  return function(x, points)
    local positions, weights
    for axis = rank, 1, -1 do
      local at, size = points:narrow(-1, axis, 1), x:size(-1 - axis)
      local function weigh(along) return (select(2, taps_of(options, along, size))) end
      for _ = 1, options.orders[axis] do
        local lower = weigh
        weigh = function(along) return (select(2, lg.jvp(lower, along, lg.ones_like(along)))) end
      end
      local pixels, own = taps_of(options, at, size), weigh(at)
      positions = positions and (positions:unsqueeze(-1) * size + pixels:unsqueeze(-2)):flatten(-2)
        or pixels
      weights = weights and (weights:unsqueeze(-1) * own:unsqueeze(-2)):flatten(-2) or own
    end
    local flat, index = x:flatten(-1 - rank, -2), positions:flatten(-2):unsqueeze(-1) + 1
    local shape = { unpack(index.shape) }
    shape[#shape] = x:size(-1)
    local values = flat:gather(-2, index:expand(shape)):unflatten(-2, { -1, weights:size(-1) })
    weights = weights:unsqueeze(-1)
    return lg.where(weights:eq(0), 0, values * weights):sum(-2)
  end
end

return images
