-- The triangles and diagonals of matrices.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")

---@class luagrad.Ops
local ops = {}
---@class luagrad.Methods
local methods = {}

---@param offset any
---@return integer
local function check_offset(offset)
  return type(offset) == "nil" and 0 or check.whole(offset, "offset")
end

local keep_in_order = fused("tril", "x low high", "where(low <= high, x, 0)")

--- `x` on one side of a diagonal, and 0 on the other.
---@param x luagrad.Tensor
---@param is_lower boolean
---@param offset? integer
---@return luagrad.Tensor
local function triangle(x, is_lower, offset)
  local shape = dims.require(x, "x", 2)
  local height, width = shape[#shape - 1], shape[#shape]
  offset = math.max(-height, math.min(check_offset(offset), width))
  local low = dims.append(engine.iota(height, x.device) + offset, 1)
  local high = engine.iota(width, x.device)
  if is_lower then
    low, high = high, low
  end
  -- One pass will do where the dtype holds the positions exactly.
  local dtype = x.dtype
  if dtype == "float64" or dtype == "float32" and height + width <= 2 ^ 24 then
    return keep_in_order(x, engine.cast(low, dtype), engine.cast(high, dtype))
  end
  return lg.where(low:le(high), x, false)
end

--- A copy with zeros above a diagonal of the last two dimensions.
--- ```lua
--- print(lg.ones(3, 3):tril())
--- ```
---@param x luagrad.Tensor
---@param offset? integer The highest diagonal that is kept; 0, the main one, unless given
---@return luagrad.Tensor
function ops.tril(x, offset) return triangle(x, true, offset) end

--- A copy with zeros below a diagonal of the last two dimensions.
--- ```lua
--- print(lg.ones(3, 3):triu(1))
--- ```
---@param x luagrad.Tensor
---@param offset? integer The lowest diagonal that is kept; 0, the main one, unless given
---@return luagrad.Tensor
function ops.triu(x, offset) return triangle(x, false, offset) end

--- A view of a diagonal, which replaces two dimensions and comes last.
--- ```lua
--- print(lg.tensor({ { 1, 2 }, { 3, 4 } }):diagonal())
--- ```
---@param x luagrad.Tensor
---@param offset? integer How far above the main diagonal; 0 unless given
---@param row_dim? integer 1 unless given
---@param column_dim? integer 2 unless given
---@return luagrad.Tensor
function ops.diagonal(x, offset, row_dim, column_dim)
  local shape = dims.require(x, "x", 2)
  row_dim, column_dim = dims.one(x, row_dim, 1), dims.one(x, column_dim, 2)
  if row_dim == column_dim then fail("dimension %d is listed twice", row_dim) end
  local top, left = math.max(-check_offset(offset), 0), math.max(check_offset(offset), 0)
  local length = math.min(shape[row_dim] - top, shape[column_dim] - left)
  if length <= 0 then
    top, left, length = 0, 0, 0
  end
  if length < shape[row_dim] then x = engine.narrow(x, row_dim, top + 1, length) end
  if length < shape[column_dim] then x = engine.narrow(x, column_dim, left + 1, length) end
  local is_last = row_dim == #shape - 1 and column_dim == #shape
  return engine.diagonal(is_last and x or x:movedim({ row_dim, column_dim }, { -2, -1 }))
end

--- Square matrices that have the last dimension of `x` on a diagonal, and zeros elsewhere.
--- ```lua
--- print(lg.ones(2, 3):diag_embed().shape)
--- ```
---@param x luagrad.Tensor
---@param offset? integer How far above the main diagonal; 0 unless given
---@return luagrad.Tensor
function ops.diag_embed(x, offset)
  local shape = dims.require(x, "x", 1)
  offset = check_offset(offset)
  local last, length = #shape, shape[#shape]
  local size = length + math.abs(offset)
  local function zeros(...) return dims.constant(x, dims.splice(shape, last, last, { ... }), 0) end
  -- Row-major, `size` zeros lie between one element of a diagonal and the next.
  local flat = engine.cat({ dims.append(x, 1), zeros(length, size) }, -1):flatten(last)
  if offset ~= 0 then
    flat = engine.cat(
      { zeros(offset > 0 and offset or -offset * size), flat, zeros(size * math.max(offset, 0)) },
      -1
    )
  end
  return dims.reshape(flat:narrow(last, 1, size * size), last, last, { size, size })
end

--- For a vector, a matrix with it on a diagonal. For a matrix, a copy of a diagonal.
--- ```lua
--- print(lg.tensor({ 1, 2 }):diag(), lg.eye(2):diag())
--- ```
---@param x luagrad.Tensor
---@param offset? integer How far above the main diagonal; 0 unless given
---@return luagrad.Tensor
function ops.diag(x, offset)
  if #dims.require(x, "x", 1, 2) == 1 then return ops.diag_embed(x, offset) end
  return engine.clone(ops.diagonal(x, offset))
end

--- The sum of a matrix's diagonal. It is only a method, since `lg.trace` makes a graph.
--- ```lua
--- print(lg.eye(3):trace())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function methods.trace(x)
  dims.require(x, "x", 2, 2)
  return ops.diagonal(x):sum()
end

define.ops(ops)
define.methods(methods)
