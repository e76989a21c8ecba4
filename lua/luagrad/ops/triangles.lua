-- The triangles and diagonals of matrices.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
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

--- `x` where `compare(column, row + offset)` holds, and 0 elsewhere.
---@param x luagrad.Tensor
---@param compare fun(a: luagrad.Tensor, b: luagrad.Tensor): luagrad.Tensor
---@param offset? integer
---@return luagrad.Tensor
local function keep(x, compare, offset)
  local shape = dims.require(x, "x", 2)
  local rows, columns =
    engine.iota(shape[#shape - 1], x.device), engine.iota(shape[#shape], x.device)
  return lg.where(compare(columns, dims.append(rows + check_offset(offset), 1)), x, false)
end

--- A copy with zeros above a diagonal of the last two dimensions.
--- ```lua
--- print(lg.ones(3, 3):tril())
--- ```
---@param x luagrad.Tensor
---@param offset? integer How far above the main diagonal the last one kept is; 0 unless given
---@return luagrad.Tensor
function ops.tril(x, offset) return keep(x, lg.le, offset) end

--- A copy with zeros below a diagonal of the last two dimensions.
--- ```lua
--- print(lg.ones(3, 3):triu(1))
--- ```
---@param x luagrad.Tensor
---@param offset? integer How far above the main diagonal the first one kept is; 0 unless given
---@return luagrad.Tensor
function ops.triu(x, offset) return keep(x, lg.ge, offset) end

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
  local top, left = math.max(-check_offset(offset), 0), math.max(check_offset(offset), 0)
  local length = math.min(shape[row_dim] - top, shape[column_dim] - left)
  if length <= 0 then
    top, left, length = 0, 0, 0
  end
  local matrices = x:movedim({ row_dim, column_dim }, { -2, -1 })
  return engine.diagonal(matrices:narrow(-2, top + 1, length):narrow(-1, left + 1, length))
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
  local last, gap = #shape, math.abs(check_offset(offset))
  local size = shape[last] + gap
  if gap > 0 then
    local zeros = dims.constant(x, dims.splice(shape, last, last, { gap }), 0)
    x = engine.cat(offset > 0 and { zeros, x } or { x, zeros }, last)
  end
  local rows = engine.expand(x:unsqueeze(last), dims.splice(shape, last, last, { size, size }))
  return keep(rows, lg.eq, offset)
end

--- For a list, the matrix with it on a diagonal. For a matrix, a copy of a diagonal.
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
