-- What composite ops share for working with dimensions. Those here are positive.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")

local dims = {}

--- Checks `x` and one of its dimensions, which is `default` if nil.
---@param x any
---@param dim any
---@param default? integer
---@return integer
function dims.one(x, dim, default)
  local ndim = check.tensor(x, "x").ndim
  return check.dim(type(dim) == "nil" and default or dim, ndim)
end

--- Checks `x` and a dimension or a list of distinct ones. Nil is all of them.
---@param x any
---@param given any
---@return integer[]
function dims.list(x, given)
  local ndim, list, seen = check.tensor(x, "x").ndim, {}, {}
  if type(given) == "nil" then
    for dim = 1, ndim do
      list[dim] = dim
    end
    return list
  end
  for i, dim in ipairs(type(given) == "table" and check.list(given, "dim") or { given }) do
    dim = check.dim(dim, ndim)
    if seen[dim] then fail("dimension %d is listed twice", dim) end
    list[i], seen[dim] = ndim > 0 and dim or nil, true
  end
  return list
end

--- Checks that `x` is a tensor with a number of dimensions, and returns its shape.
---@param x any
---@param name string
---@param least integer
---@param most? integer
---@return luagrad.Shape
function dims.require(x, name, least, most)
  local shape = check.tensor(x, name).shape
  if #shape < least or #shape > (most or #shape) then
    local wanted = not most and "at least " .. least or most > least and least .. " or " .. most
    local plural = (most or least) == 1 and "" or "s"
    fail("%s must have %s dimension%s, not shape %s", name, wanted or least, plural, shape)
  end
  return shape
end

--- The product of the sizes from `first` to `last`.
---@param shape integer[]
---@param first? integer
---@param last? integer
---@return integer
function dims.count(shape, first, last)
  local count = 1
  for dim = first or 1, last or #shape do
    count = count * (shape[dim] or 1)
  end
  return count
end

--- A copy of a list, with `middle` in place of the entries from `first` to `last`.
---@param list integer[]
---@param first integer
---@param last integer
---@param middle integer[]
---@return integer[]
function dims.splice(list, first, last, middle)
  local result = { unpack(list, 1, first - 1) }
  for _, value in ipairs(middle) do
    result[#result + 1] = value
  end
  for i = last + 1, #list do
    result[#result + 1] = list[i]
  end
  return result
end

--- The lists, one after another.
---@param ... any[]
---@return any[]
function dims.join(...)
  local all = {}
  for _, list in ipairs({ ... }) do
    all = dims.splice(all, #all + 1, #all, list)
  end
  return all
end

--- Gives the dimensions from `first` to `last` new sizes.
---@param x luagrad.Tensor
---@param first integer
---@param last integer
---@param sizes integer[]
---@return luagrad.Tensor
function dims.reshape(x, first, last, sizes)
  return engine.reshape(x, dims.splice(x.shape, first, last, sizes))
end

--- Adds `count` dimensions of size 1 at the end, so that `x` broadcasts along earlier ones.
---@param x luagrad.Tensor
---@param count integer
---@return luagrad.Tensor
function dims.append(x, count)
  local shape = x.shape
  for _ = 1, count do
    shape[#shape + 1] = 1
  end
  return engine.reshape(x, shape)
end

--- A view with the positions along `dim` in reverse order.
---@param x luagrad.Tensor
---@param dim integer
---@return luagrad.Tensor
function dims.reverse(x, dim) return x.shape[dim] > 1 and engine.slice(x, dim, -1, 1, -1) or x end

--- One value in any shape, with the dtype and device of `like`.
---@param like luagrad.Tensor
---@param shape integer[]
---@param value number|boolean
---@return luagrad.Tensor
function dims.constant(like, shape, value)
  return engine.expand(lg.full({}, value, { dtype = like.dtype, device = like.device }), shape)
end

return dims
