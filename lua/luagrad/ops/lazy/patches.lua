-- Moving the pixels of windows into channels, and back.
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local windows = require("luagrad.internal.windows")

---@class luagrad.Ops
local ops = {}

local OPTIONS = { stride = true, padding = true, dilation = true }

---@param rank integer
---@param size any
---@param options any
---@return integer[] size
---@return integer[] stride
---@return integer[] padding
---@return integer[] dilation
local function window_of(rank, size, options)
  options = check.options(options, OPTIONS)
  return axes.three(size, "kernel_size", rank),
    axes.three(options.stride, "stride", rank, 1),
    axes.three(options.padding, "padding", rank, 0),
    axes.three(options.dilation, "dilation", rank, 1)
end

--- How many axes an image has, which a list of sizes tells.
---@param size any
---@return integer
local function rank_of(size)
  if type(size) ~= "table" then return 2 end
  return math.min(math.max(#size, 1), 3)
end

--- PyTorch's method `unfold`.
---@param x luagrad.Tensor
---@param dim any
---@param size any
---@param step any
---@return luagrad.Tensor
local function unfold_dimension(x, dim, size, step)
  dim = dims.one(x, dim)
  local shape, strides, stride = dims.require(x, "x", 1), {}, 1
  local count = windows.slide({ shape[dim] }, size, { stride = check.whole(step, "step", 1) }).grid
  for each = #shape, 1, -1 do
    strides[each], stride = stride, stride * shape[each]
  end
  strides[#shape + 1], strides[dim] = strides[dim], strides[dim] * step
  return engine.as_strided(x, dims.join(dims.splice(shape, dim, dim, count), { size }), strides, 0)
end

--- Copies each window of the images to a column (im2col). The result is batch x (channels * the
--- window's elements) x windows. Images have two axes, unless `kernel_size` lists another number.
---
--- With numbers, `x:unfold(dim, size, step)` is PyTorch's method, which gives a view: `dim` counts
--- the windows along it, and a new last dimension holds each window.
--- ```lua
--- print(lg.unfold(lg.rand(1, 3, 8, 8), 3, { padding = 1 }).shape, lg.range(1, 5):unfold(1, 3, 2))
--- ```
---@param x luagrad.Tensor Batch x channels x height x width; the batch may be left out
---@param kernel_size integer|integer[]
---@param options? luagrad.WindowOptions|integer
---@param step? integer
---@return luagrad.Tensor
function ops.unfold(x, kernel_size, options, step)
  if type(options) == "number" or type(step) ~= "nil" then
    return unfold_dimension(x, kernel_size, check.whole(options, "size", 1), step)
  end
  local rank = rank_of(kernel_size)
  axes.check_images(x, rank)
  return engine.unfold(x, rank, window_of(rank, kernel_size, options)):flatten(-3, -2)
end

--- The transpose of `unfold` (col2im): it puts each column back in its window, and adds where
--- windows overlap.
--- ```lua
--- print(lg.fold(lg.ones(1, 4, 4), { 3, 3 }, 2))
--- ```
---@param x luagrad.Tensor Batch x (channels * the window's elements) x windows, or with no batch
---@param output_size integer|integer[] The images', of two axes unless it lists another number
---@param kernel_size integer|integer[]
---@param options? luagrad.WindowOptions
---@return luagrad.Tensor
function ops.fold(x, output_size, kernel_size, options)
  local shape, rank = dims.require(x, "x", 2, 3), rank_of(output_size)
  local taps = dims.count(axes.sizes(kernel_size, "kernel_size", rank, 1))
  local rows = #shape - 1
  if shape[rows] % taps ~= 0 then
    fail("the %d rows of shape %s do not divide into windows of %.0f", shape[rows], shape, taps)
  end
  local columns = dims.reshape(x, rows, rows, { shape[rows] / taps, taps })
  local image = axes.three(output_size, "output_size", rank)
  return engine.fold(columns, rank, image, window_of(rank, kernel_size, options))
end

--- Splits the last three dimensions into five, puts those in `order`, and joins them into three.
---@param x luagrad.Tensor
---@param split integer[]
---@param order integer[]
---@param joined integer[]
---@return luagrad.Tensor
local function rearrange(x, split, order, joined)
  local first = x.ndim - 2
  local moved = dims.reshape(x, first, first + 2, split):movedim(order, { -5, -4, -3, -2, -1 })
  return dims.reshape(
    moved:is_contiguous() and moved:clone() or moved:contiguous(),
    first,
    first + 4,
    joined
  )
end

--- Makes each `factor ^ 2` channels a square of pixels in one channel (depth to space).
--- ```lua
--- print(lg.rand(1, 8, 3, 3):pixel_shuffle(2).shape)
--- ```
---@param x luagrad.Tensor ... x channels x height x width
---@param factor integer
---@return luagrad.Tensor
function ops.pixel_shuffle(x, factor)
  local shape, r = dims.require(x, "x", 3), check.whole(factor, "factor", 1)
  local c, h, w = unpack(shape, #shape - 2)
  if c % r ^ 2 ~= 0 then fail("%d channels do not divide into squares of %.0f x %.0f", c, r, r) end
  c = c / r ^ 2
  return rearrange(x, { c, r, r, h, w }, { -5, -2, -4, -1, -3 }, { c, h * r, w * r })
end

--- The inverse of `pixel_shuffle` (space to depth).
--- ```lua
--- print(lg.rand(1, 2, 6, 6):pixel_unshuffle(2).shape)
--- ```
---@param x luagrad.Tensor ... x channels x height x width
---@param factor integer
---@return luagrad.Tensor
function ops.pixel_unshuffle(x, factor)
  local shape, r = dims.require(x, "x", 3), check.whole(factor, "factor", 1)
  local c, h, w = unpack(shape, #shape - 2)
  if h % r ~= 0 or w % r ~= 0 then
    fail("%d x %d pixels do not divide into squares of %.0f x %.0f", h, w, r, r)
  end
  h, w = h / r, w / r
  return rearrange(x, { c, h, r, w, r }, { -5, -3, -1, -4, -2 }, { c * r * r, h, w })
end

define.ops(ops)
