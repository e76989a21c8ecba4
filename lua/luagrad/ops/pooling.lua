-- Pooling with a sliding window.
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")

---@class luagrad.Ops
local ops = {}

---@class luagrad.PoolOptions Each size is one number, or a list with one for each axis
---@field stride? integer|integer[] The window's size unless given
---@field padding? integer|integer[] On both sides, up to half of the window
---@field ceil_mode? boolean Keep a last window that overhangs the image

---@class luagrad.MaxPoolOptions: luagrad.PoolOptions
---@field dilation? integer|integer[] The spacing of a window's elements
---@field return_indices? boolean Also give each maximum's row-major position in its image, from 1

---@class luagrad.AvgPoolOptions: luagrad.PoolOptions
---@field count_include_pad? boolean Whether padding counts in the mean; true unless given

local MAX_OPTIONS = {
  stride = true,
  padding = true,
  ceil_mode = check.boolean,
  dilation = true,
  return_indices = check.boolean,
}
local AVG_OPTIONS =
  { stride = true, padding = true, ceil_mode = check.boolean, count_include_pad = check.boolean }

---@param rank integer
---@param x any
---@param size any
---@param options table
---@return integer[] size
---@return integer[] stride
---@return integer[] padding
local function window(rank, x, size, options)
  axes.check_images(x, rank)
  return axes.three(size, "size", rank),
    axes.three(options.stride, "stride", rank, size),
    axes.three(options.padding, "padding", rank, 0)
end

---@param rank integer
---@param x any
---@param size any
---@param options any
---@return luagrad.Tensor
---@return luagrad.Tensor? indices
local function maximum(rank, x, size, options)
  options = check.options(options, MAX_OPTIONS)
  local taps, stride, padding = window(rank, x, size, options)
  local dilation = axes.three(options.dilation, "dilation", rank, 1)
  local pool = options.return_indices and engine.max_pool_with_positions or engine.max_pool
  local y, positions = pool(x, rank, taps, stride, padding, dilation, options.ceil_mode)
  if not positions then return y end
  return y, positions:to("int64")
end

---@param rank integer
---@param x any
---@param size any
---@param options any
---@return luagrad.Tensor
local function average(rank, x, size, options)
  options = check.options(options, AVG_OPTIONS)
  local taps, stride, padding = window(rank, x, size, options)
  local counts_padding = options.count_include_pad ~= false
  return engine.avg_pool(x, rank, taps, stride, padding, options.ceil_mode, counts_padding)
end

--- The largest in each window, or NaN if any is. At a tie the gradient goes to the first.
--- ```lua
--- print(lg.max_pool1d(lg.rand(1, 1, 4), 2))
--- ```
---@param x luagrad.Tensor Batch x channels x length; the batch may be left out
---@param size integer|integer[]
---@param options? luagrad.MaxPoolOptions
---@return luagrad.Tensor
---@return luagrad.Tensor? indices
function ops.max_pool1d(x, size, options) return maximum(1, x, size, options) end

--- The largest in each window, or NaN if any is. At a tie the gradient goes to the first.
--- ```lua
--- print(lg.max_pool2d(lg.rand(1, 1, 4, 4), 2))
--- ```
---@param x luagrad.Tensor Batch x channels x height x width; the batch may be left out
---@param size integer|integer[]
---@param options? luagrad.MaxPoolOptions
---@return luagrad.Tensor
---@return luagrad.Tensor? indices
function ops.max_pool2d(x, size, options) return maximum(2, x, size, options) end

--- The largest in each window, or NaN if any is. At a tie the gradient goes to the first.
--- ```lua
--- print(lg.max_pool3d(lg.rand(1, 1, 4, 4, 4), 2))
--- ```
---@param x luagrad.Tensor Batch x channels x depth x height x width; the batch may be left out
---@param size integer|integer[]
---@param options? luagrad.MaxPoolOptions
---@return luagrad.Tensor
---@return luagrad.Tensor? indices
function ops.max_pool3d(x, size, options) return maximum(3, x, size, options) end

--- The mean of each window.
--- ```lua
--- print(lg.avg_pool1d(lg.rand(1, 1, 4), 2))
--- ```
---@param x luagrad.Tensor Batch x channels x length; the batch may be left out
---@param size integer|integer[]
---@param options? luagrad.AvgPoolOptions
---@return luagrad.Tensor
function ops.avg_pool1d(x, size, options) return average(1, x, size, options) end

--- The mean of each window.
--- ```lua
--- print(lg.avg_pool2d(lg.rand(1, 1, 4, 4), 2))
--- ```
---@param x luagrad.Tensor Batch x channels x height x width; the batch may be left out
---@param size integer|integer[]
---@param options? luagrad.AvgPoolOptions
---@return luagrad.Tensor
function ops.avg_pool2d(x, size, options) return average(2, x, size, options) end

--- The mean of each window.
--- ```lua
--- print(lg.avg_pool3d(lg.rand(1, 1, 4, 4, 4), 2))
--- ```
---@param x luagrad.Tensor Batch x channels x depth x height x width; the batch may be left out
---@param size integer|integer[]
---@param options? luagrad.AvgPoolOptions
---@return luagrad.Tensor
function ops.avg_pool3d(x, size, options) return average(3, x, size, options) end

define.ops(ops)
