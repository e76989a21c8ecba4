-- Max pooling to a given size, and undoing max pooling.
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fold = require("luagrad.internal.fold")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")

---@class luagrad.Ops
local ops = {}

local ADAPTIVE_OPTIONS = { return_indices = check.boolean }

--- Positions along an axis that make its windows equal and apart: a short one repeats its last.
---@param from integer
---@param to integer
---@param device string
---@return luagrad.Tensor
local function even_windows(from, to, device)
  local ends = engine.iota(to, device):to("float64"):unsqueeze(2) * from
  local before, last = ((ends - from) / to):floor(), (ends / to):ceil()
  local divisor, rest = from, to
  while rest > 0 do
    divisor, rest = rest, divisor % rest
  end
  -- An exported file needs a formula, and the divisor is at least 1.
  local longest = math.ceil((from + to - (modes.current().exports and 1 or divisor)) / to)
  return (before + engine.iota(longest, device)):minimum(last):to("int64"):flatten()
end

---@param rank integer
---@param x any
---@param size any
---@param options any
---@return luagrad.Tensor
---@return luagrad.Tensor?
local function adaptive(rank, x, size, options)
  options = check.options(options, ADAPTIVE_OPTIONS)
  axes.check_images(x, rank)
  local sizes, image = axes.sizes(size, "size", rank, 1), { unpack(x.shape, x.ndim - rank + 1) }
  if dims.count(image) == 0 then fail("images of shape %s have no pixels", x.shape) end
  local exports = modes.current().exports
  local function spread(pixels)
    return fold(pixels, rank, function(y, axis)
      if sizes[axis] == 1 or image[axis] % sizes[axis] == 0 and not exports then return y end
      return y:index_select(axis - rank - 1, even_windows(image[axis], sizes[axis], x.device))
    end)
  end
  local even, window = spread(x), {}
  for axis = 1, rank do
    window[axis] = even:size(axis - rank - 1) / sizes[axis]
  end
  local y, positions = lg[("max_pool%dd"):format(rank)](even, window, options)
  if not positions then return y end
  local sources = spread(engine.iota(dims.count(image), x.device):reshape(image))
  return y, engine.index_select(sources:flatten(), 1, positions)
end

--- The largest in each of `size` windows, which overlap where `size` does not divide the length.
--- ```lua
--- print(lg.adaptive_max_pool1d(lg.rand(1, 2, 5), 3).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x length; the batch may be left out
---@param size integer|integer[]
---@param options? { return_indices?: boolean } As for `max_pool1d`
---@return luagrad.Tensor
---@return luagrad.Tensor? indices
function ops.adaptive_max_pool1d(x, size, options) return adaptive(1, x, size, options) end

--- `adaptive_max_pool1d` for images.
--- ```lua
--- print(lg.adaptive_max_pool2d(lg.rand(1, 2, 5, 5), 3).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x height x width; the batch may be left out
---@param size integer|integer[]
---@param options? { return_indices?: boolean }
---@return luagrad.Tensor
---@return luagrad.Tensor? indices
function ops.adaptive_max_pool2d(x, size, options) return adaptive(2, x, size, options) end

--- `adaptive_max_pool1d` for volumes.
--- ```lua
--- print(lg.adaptive_max_pool3d(lg.rand(1, 2, 5, 5, 5), 3).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x depth x height x width; the batch may be left out
---@param size integer|integer[]
---@param options? { return_indices?: boolean }
---@return luagrad.Tensor
---@return luagrad.Tensor? indices
function ops.adaptive_max_pool3d(x, size, options) return adaptive(3, x, size, options) end

local UNPOOL_OPTIONS = { stride = true, padding = true, output_size = true }

---@class luagrad.UnpoolOptions Each size is one number, or a list with one for each axis
---@field stride? integer|integer[] The pooling's; the window's size unless given
---@field padding? integer|integer[] The pooling's
---@field output_size? integer[] The shape that was pooled, or its end. The least possible unless
--- given

---@param rank integer
---@param x any
---@param indices any
---@param size any
---@param options any
---@return luagrad.Tensor
local function unpool(rank, x, indices, size, options)
  options = check.options(options, UNPOOL_OPTIONS)
  axes.check_images(x, rank)
  if check.tensor(indices, "indices").shape ~= x.shape then
    fail("the input has shape %s, but the indices %s", x.shape, indices.shape)
  end
  local taps = axes.sizes(size, "size", rank, 1)
  local stride = axes.sizes(options.stride or size, "stride", rank, 1)
  local padding = axes.sizes(options.padding or 0, "padding", rank, 0)
  local given, first, image = options.output_size, x.ndim - rank + 1, {}
  if type(given) == "table" and #given == x.ndim then given = { unpack(given, first) } end
  given = type(given) ~= "nil" and axes.sizes(given, "output_size", rank, 1)
  for axis = 1, rank do
    local least = (x:size(axis - rank - 1) - 1) * stride[axis] + taps[axis] - 2 * padding[axis]
    image[axis] = given and given[axis] or math.max(least, 0)
    if given and math.abs(image[axis] - least) >= stride[axis] then
      fail("an output_size of %.0f does not pool to %d", image[axis], x:size(axis - rank - 1))
    end
  end
  local zeros = dims.constant(x, dims.splice(x.shape, first, x.ndim, { dims.count(image) }), 0)
  local y = zeros:scatter(-1, indices:flatten(first), x:flatten(first))
  return dims.reshape(y, first, first, image)
end

--- Puts each value of a max pooling back where it came from, among zeros.
--- ```lua
--- local y, indices = lg.tensor({ { 1, 5, 4, 2 } }):max_pool1d(2, { return_indices = true })
--- print(lg.max_unpool1d(y, indices, 2))
--- ```
---@param x luagrad.Tensor Batch x channels x length; the batch may be left out
---@param indices luagrad.Tensor From the pooling's `return_indices`
---@param size integer|integer[] The pooling's window
---@param options? luagrad.UnpoolOptions
---@return luagrad.Tensor
function ops.max_unpool1d(x, indices, size, options) return unpool(1, x, indices, size, options) end

--- `max_unpool1d` for images.
--- ```lua
--- local y, indices = lg.rand(1, 4, 4):max_pool2d(2, { return_indices = true })
--- print(lg.max_unpool2d(y, indices, 2))
--- ```
---@param x luagrad.Tensor Batch x channels x height x width; the batch may be left out
---@param indices luagrad.Tensor
---@param size integer|integer[]
---@param options? luagrad.UnpoolOptions
---@return luagrad.Tensor
function ops.max_unpool2d(x, indices, size, options) return unpool(2, x, indices, size, options) end

--- `max_unpool1d` for volumes.
--- ```lua
--- local y, indices = lg.rand(1, 4, 4, 4):max_pool3d(2, { return_indices = true })
--- print(lg.max_unpool3d(y, indices, 2).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x depth x height x width; the batch may be left out
---@param indices luagrad.Tensor
---@param size integer|integer[]
---@param options? luagrad.UnpoolOptions
---@return luagrad.Tensor
function ops.max_unpool3d(x, indices, size, options) return unpool(3, x, indices, size, options) end

define.ops(ops)
