-- Tensors that store only some of their elements, as coordinates and values.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local shapes = require("luagrad.internal.shape")

--- A tensor in COO form. It is a tree of two tensors, so transforms and `lg.compile` take it.
---@class luagrad.SparseTensor
---@field shape luagrad.Shape That of the dense tensor
---@field is_sparse true An ordinary tensor has no such field
---@field private _indices luagrad.Tensor A row of positions for each of the first dimensions
---@field private _values luagrad.Tensor The other dimensions, for each column of those
local SparseTensor = {}
local METATABLE = { __index = SparseTensor }

---@param self any
---@return string
function METATABLE.__tostring(self)
  local values = self._values
  return ("sparse %s %s with %d entries"):format(values.dtype, self.shape, #values)
end

---@param indices luagrad.Tensor
---@param values luagrad.Tensor
---@param shape integer[]
---@return luagrad.SparseTensor
local function new(indices, values, shape)
  local self = { _indices = indices, _values = values, shape = shapes.new({ unpack(shape) }) }
  self.is_sparse = true
  return setmetatable(self, METATABLE)
end

--- The entries' positions among those of the sparse dimensions, in row-major order.
---@param self any
---@return luagrad.Tensor
local function flat_positions(self)
  local positions = self._indices[1]
  for dim = 2, #self._indices do
    positions = (positions - 1) * self.shape[dim] + self._indices[dim]
  end
  return positions
end

--- Sums the rows of `values` into `count` rows.
---@param values luagrad.Tensor
---@param positions luagrad.Tensor
---@param count integer
---@return luagrad.Tensor
local function sum_into(values, positions, count)
  local zeros = dims.constant(values, { count, unpack(values.shape, 2) }, 0)
  return zeros:scatter_add(1, dims.append(positions, values.ndim - 1):expand(values.shape), values)
end

--- The int64 positions of the entries, with a row for each sparse dimension.
--- ```lua
--- print(lg.eye(2):to_sparse():indices())
--- ```
---@return luagrad.Tensor
function SparseTensor:indices() return self._indices end

--- The values of the entries.
--- ```lua
--- print(lg.eye(2):to_sparse():values())
--- ```
---@return luagrad.Tensor
function SparseTensor:values() return self._values end

--- An ordinary tensor, with zeros between the entries.
--- ```lua
--- print(lg.eye(2):to_sparse():to_dense())
--- ```
---@return luagrad.Tensor
function SparseTensor:to_dense()
  local count = dims.count(self.shape, 1, #self._indices)
  return sum_into(self._values, flat_positions(self), count):reshape(self.shape)
end

--- The same tensor with its entries in row-major order, and repeats summed. It reads a value.
--- ```lua
--- print(lg.sparse_coo_tensor({ { 2, 1, 2 } }, { 1, 2, 3 }, { 2 }):coalesce():values())
--- ```
---@return luagrad.SparseTensor
function SparseTensor:coalesce()
  if #self._values == 0 then return self end
  local sorted, order = flat_positions(self):sort(1)
  local is_first = sorted:ne(sorted:roll(1, 1))
  is_first[1] = true
  local firsts = order[is_first]
  local values = sum_into(self._values[order], is_first:cumsum(1), #firsts)
  return new(self._indices:index_select(2, firsts), values, self.shape)
end

--- Converts the values to a dtype, or moves both tensors to a device.
--- ```lua
--- print(lg.eye(2):to_sparse():to("float64"))
--- ```
---@param target string
---@return luagrad.SparseTensor
function SparseTensor:to(target)
  local values = self._values:to(target)
  return new(self._indices:to(values.device), values, self.shape)
end

---@param a any
local function check_matrix(a)
  if #a.shape ~= 2 or #a._indices ~= 2 then
    fail("expected a matrix with both dimensions sparse, not %s", tostring(a))
  end
end

--- The transpose of a matrix.
--- ```lua
--- print(lg.eye(2, 3):to_sparse():t())
--- ```
---@return luagrad.SparseTensor
function SparseTensor:t()
  check_matrix(self)
  return new(self._indices:flip(1), self._values, { self.shape[2], self.shape[1] })
end

--- The product of a matrix with a dense vector, matrix or batch of matrices. It has gradients for
--- that and for the values, and its time and memory follow the number of entries.
--- ```lua
--- print(lg.eye(2):to_sparse():matmul(lg.tensor({ 3, 4 })))
--- ```
---@param dense luagrad.Tensor
---@return luagrad.Tensor
function SparseTensor:matmul(dense)
  check_matrix(self)
  local dim = math.max(check.tensor(dense, "the dense tensor").ndim - 1, 1)
  if dense.ndim == 0 or dense:size(dim) ~= self.shape[2] then
    fail("cannot multiply shapes %s and %s", self.shape, dense.shape)
  end
  local moved, indices = dense:movedim(dim, 1), self._indices
  local matrix = moved:reshape(#moved, dims.count(moved.shape, 2, moved.ndim))
  local y = engine.sparse_matmul(indices[1], indices[2], self._values, matrix, self.shape[1])
  return y:reshape({ self.shape[1], unpack(moved.shape, 2) }):movedim(1, dim)
end

define.object(SparseTensor, "_indices")

---@param value any
---@return boolean
local function is_sparse(value) return getmetatable(value) == METATABLE end

return { new = new, is_sparse = is_sparse }
