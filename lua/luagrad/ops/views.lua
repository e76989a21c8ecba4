-- Other shapes for the same elements.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local elements = require("luagrad.internal.elements")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor

---@class luagrad.Ops
local ops = {}

local NO_OPTIONS = {}

---@param x any
---@param name string
---@param ... any
---@return integer[]
local function list_after(x, name, ...)
  check.tensor(x, "x")
  local list, options = check.sizes(name, ...)
  check.options(options, NO_OPTIONS)
  -- Dropped in silence, it would turn x:reshape(-1, x.shape[-1]) into x:reshape(-1).
  if type((...)) == "number" and type(options) == "nil" and #list < select("#", ...) then
    check.refuse(nil, "each entry of " .. name, "a whole number")
  end
  return list
end

--- The same elements in another shape: a view if the strides allow, else a copy. One size may be
--- -1, for what is left.
--- ```lua
--- print(lg.range(1, 6):reshape(2, -1))
--- ```
---@param x luagrad.Tensor
---@param ... integer|luagrad.Shape The shape, as a list or size by size
---@return luagrad.Tensor
function ops.reshape(x, ...) return engine.reshape(x, list_after(x, "shape", ...)) end

--- A view that repeats `x` along new leading dimensions and those of size 1. A size of -1 keeps
--- that dimension.
--- ```lua
--- print(lg.range(1, 3):expand({ 2, 3 }))
--- ```
---@param x luagrad.Tensor
---@param ... integer|luagrad.Shape The shape, as a list or size by size
---@return luagrad.Tensor
function ops.expand(x, ...) return engine.expand(x, list_after(x, "shape", ...)) end

--- A view with the dimensions in the order given.
--- ```lua
--- print(lg.zeros(2, 3, 4):permute({ 3, 1, 2 }).shape)
--- ```
---@param x luagrad.Tensor
---@param ... integer|integer[] The dimensions, as a list or one by one
---@return luagrad.Tensor
function ops.permute(x, ...) return engine.permute(x, list_after(x, "dims", ...)) end

--- A view with two dimensions swapped.
--- ```lua
--- print(lg.zeros(2, 3, 4):transpose(1, -1).shape)
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param other_dim integer
---@return luagrad.Tensor
function ops.transpose(x, dim, other_dim) return engine.transpose(x, dim, other_dim) end

--- The transpose of a matrix, as a view. A vector stays as it is.
--- ```lua
--- print(lg.eye(2, 3):t())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.t(x)
  local ndim = engine.ndim(x)
  if ndim > 2 then fail("shape %s has more than 2 dimensions; use transpose", x.shape) end
  return ndim == 2 and engine.transpose(x, 1, 2) or x
end

--- A view with a new dimension of size 1, which becomes dimension `dim`.
--- ```lua
--- print(lg.zeros(3):unsqueeze(1).shape)
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@return luagrad.Tensor
function ops.unsqueeze(x, dim) return engine.unsqueeze(x, dim) end

--- A view of `length` positions along `dim`, from `first`. If that is a tensor of one integer, a
--- compiled function needs no new trace when it changes.
--- ```lua
--- print(lg.range(1, 6):narrow(1, 2, 3))
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param first integer|luagrad.Tensor
---@param length integer
---@return luagrad.Tensor
function ops.narrow(x, dim, first, length)
  if is_tensor(first) then return engine.narrow_from(x, dim, first, length) end
  return engine.narrow(x, dim, first, length)
end

--- A view of one position along `dim`, without that dimension.
--- ```lua
--- print(lg.eye(3):select(2, -1))
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param position integer
---@return luagrad.Tensor
function ops.select(x, dim, position) return engine.select(x, dim, position) end

--- A copy of the positions along `dim` that `index` lists.
--- ```lua
--- print(lg.eye(3):index_select(1, lg.tensor({ 3, 1 }, { dtype = "int64" })))
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param index luagrad.Tensor|integer[]
---@return luagrad.Tensor
function ops.index_select(x, dim, index)
  if type(index) == "table" then
    local positions = check.list(index, "index", check.whole)
    index = elements.from_nested(positions, "int64", engine.device_of(x))
  end
  return engine.index_select(x, dim, index)
end

define.ops(ops)
