-- Reductions and scans.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

---@class luagrad.Ops
local ops = {}

--- One dimension, a list of them, or nil for all. It may be left out before the options.
---@alias luagrad.Dims integer|table|nil

---@class luagrad.ReduceOptions
---@field keepdim? boolean Leave each reduced dimension with size 1
---@field dtype? luagrad.Dtype Convert to this first

local REDUCE_OPTIONS = { keepdim = check.boolean, dtype = check.dtype }
local SCAN_OPTIONS = { dtype = check.dtype }
local LINEAR_SCAN_OPTIONS = { reverse = check.boolean }

---@param reduction function
---@param x luagrad.Tensor
---@param dim luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
local function reduce(reduction, x, dim, options)
  dim, options = check.before_options(dim, options, REDUCE_OPTIONS)
  return reduction(options.dtype and engine.cast(x, options.dtype) or x, dim, options.keepdim)
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function flat(x) return engine.reshape(x, { engine.numel(x) }) end

---@param cumulate function
---@param x luagrad.Tensor
---@param dim? integer|table
---@param options? { dtype?: luagrad.Dtype }
---@return luagrad.Tensor
local function scan(cumulate, x, dim, options)
  dim, options = check.before_options(dim, options, SCAN_OPTIONS)
  if options.dtype then x = engine.cast(x, options.dtype) end
  if type(dim) == "nil" then return cumulate(flat(x), 1) end
  return cumulate(x, dim)
end

--- The sum over `dim`, or over all elements.
--- ```lua
--- print(lg.ones(2, 3):sum(2))
--- ```
---@param x luagrad.Tensor
---@param dim? luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
function ops.sum(x, dim, options) return reduce(engine.sum, x, dim, options) end

--- The mean over `dim`, or over all elements.
--- ```lua
--- print(lg.rand(2, 3):mean({ 1, 2 }, { keepdim = true }))
--- ```
---@param x luagrad.Tensor
---@param dim? luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
function ops.mean(x, dim, options) return reduce(engine.mean, x, dim, options) end

--- The product over `dim`, or over all elements. Its derivatives are exact at zeros.
--- ```lua
--- print(lg.range(1, 5):prod())
--- ```
---@param x luagrad.Tensor
---@param dim? luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
function ops.prod(x, dim, options) return reduce(engine.prod, x, dim, options) end

--- The largest value over `dim`, or over all elements. It is NaN if any value is, and ties
--- share the gradient equally.
--- ```lua
--- print(lg.rand(2, 3):max(2))
--- ```
---@param x luagrad.Tensor
---@param dim? luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
function ops.max(x, dim, options) return reduce(engine.max, x, dim, options) end

--- The smallest value over `dim`, or over all elements. It is NaN if any value is, and ties
--- share the gradient equally.
--- ```lua
--- print(lg.rand(2, 3):min(2))
--- ```
---@param x luagrad.Tensor
---@param dim? luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
function ops.min(x, dim, options) return reduce(engine.min, x, dim, options) end

--- The position of the largest value over `dim`, or over all elements.
--- At a tie it is the first, and a NaN counts as largest.
--- ```lua
--- print(lg.rand(2, 3):argmax(2))
--- ```
---@param x luagrad.Tensor
---@param dim? luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
function ops.argmax(x, dim, options) return reduce(engine.argmax, x, dim, options) end

--- The position of the smallest value over `dim`, or over all elements.
--- At a tie it is the first, and a NaN counts as smallest.
--- ```lua
--- print(lg.rand(2, 3):argmin(2))
--- ```
---@param x luagrad.Tensor
---@param dim? luagrad.Dims
---@param options? luagrad.ReduceOptions
---@return luagrad.Tensor
function ops.argmin(x, dim, options) return reduce(engine.argmin, x, dim, options) end

--- The running sum along `dim`, or of the flattened tensor.
--- ```lua
--- print(lg.tensor({ 3, 1, 5, 2 }):cumsum(1))
--- ```
---@param x luagrad.Tensor
---@param dim? integer
---@param options? { dtype?: luagrad.Dtype } Convert to `dtype` first
---@return luagrad.Tensor
function ops.cumsum(x, dim, options) return scan(engine.cumsum, x, dim, options) end

--- The running product along `dim`, or of the flattened tensor. Its derivatives of every order
--- are exact at zeros.
--- ```lua
--- print(lg.tensor({ 3, 1, 5, 2 }):cumprod(1))
--- ```
---@param x luagrad.Tensor
---@param dim? integer
---@param options? { dtype?: luagrad.Dtype } Convert to `dtype` first
---@return luagrad.Tensor
function ops.cumprod(x, dim, options) return scan(engine.cumprod, x, dim, options) end

--- The recurrence `y[i] = a[i] * y[i - 1] + b[i]` along `dim`, with `y[1] = b[1]`. With `reverse`
--- it is `y[i] = a[i] * y[i + 1] + b[i]`. Without `dim`, both are flattened.
--- ```lua
--- print(lg.linear_scan(lg.full({ 4 }, 0.5), lg.ones(4), 1))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param dim? integer
---@param options? { reverse?: boolean }
---@return luagrad.Tensor
function ops.linear_scan(a, b, dim, options)
  dim, options = check.before_options(dim, options, LINEAR_SCAN_OPTIONS)
  if type(dim) ~= "nil" then return engine.linear_scan(a, b, dim, options.reverse) end
  if check.tensor(a, "a").shape ~= check.tensor(b, "b").shape then
    fail("without a dimension the shapes must be equal, but they are %s and %s", a.shape, b.shape)
  end
  return engine.linear_scan(flat(a), flat(b), 1, options.reverse)
end

define.ops(ops)
