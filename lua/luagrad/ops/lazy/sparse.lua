-- Makes sparse tensors.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local new = require("luagrad.sparse.tensor").new
local shapes = require("luagrad.internal.shape")

---@class luagrad.Functions
local functions = {}
---@class luagrad.Methods
local methods = {}

local OPTIONS = { dtype = true, device = true, requires_grad = check.boolean }

---@param x any
---@param name string
---@param device string
---@return luagrad.Tensor
local function as_positions(x, name, device)
  if type(x) == "table" then x = lg.tensor(x, { dtype = "int64" }) end
  if check.FLOATS[check.tensor(x, name).dtype] or x.dtype == "bool" then
    fail("%s must hold integers, not %s", name, x.dtype)
  end
  return x:to("int64"):to(device)
end

---@param find_indices fun(values: luagrad.Tensor): luagrad.Tensor
---@param values any
---@param size any
---@param options any
---@return luagrad.SparseTensor
local function make(find_indices, values, size, options)
  options = check.options(options, OPTIONS)
  if type(values) == "table" then
    values = lg.tensor(values, options)
  else
    values = check.tensor(values, "values"):to(options.dtype or values.dtype)
    values = values:to(options.device or values.device)
    if options.requires_grad and not values.requires_grad then
      values = values:detach()
      values.requires_grad = true
    end
  end
  if values.ndim == 0 then fail("values must have a row for each entry") end
  local indices = find_indices(values)
  if indices.ndim ~= 2 or #indices == 0 or indices:size(2) ~= #values then
    fail("indices of shape %s do not fit values of shape %s", indices.shape, values.shape)
  end
  local shape = {}
  for dim = 1, #indices + values.ndim - 1 do
    local given = size and check.whole(check.list(size, "size")[dim], "each size", 0)
    shape[dim] = dim > #indices and values:size(dim - #indices + 1)
      or given
      or #values > 0 and indices[dim]:max():item()
      or 0
    if dim <= #indices then
      local is_outside = indices[dim]:lt(1):logical_or(indices[dim]:gt(shape[dim]))
      engine.check_none(
        is_outside,
        "sparse tensor",
        "an index is out of range: counting starts at 1"
      )
    end
  end
  if size and not shapes.equal(size, shape) then
    fail("size %s does not fit values of shape %s", shapes.format(size), values.shape)
  end
  return new(indices, values, shape)
end

--- A sparse tensor from the coordinates of its entries, in any order. Repeats add up.
--- ```lua
--- print(lg.sparse_coo_tensor({ { 1, 2 }, { 3, 1 } }, { 5, 7 }, { 2, 3 }):to_dense())
--- ```
---@param indices luagrad.Tensor|table A row of positions for each sparse dimension
---@param values luagrad.Tensor|table One for each column of `indices`
---@param size? integer[] Just large enough unless given
---@param options? luagrad.MakeOptions
---@return luagrad.SparseTensor
function functions.sparse_coo_tensor(indices, values, size, options)
  return make(
    function(x) return as_positions(indices, "indices", x.device) end,
    values,
    size,
    options
  )
end

--- A sparse matrix from its entries, row after row.
--- ```lua
--- print(lg.sparse_csr_tensor({ 1, 2, 3 }, { 3, 1 }, { 5, 7 }, { 2, 3 }):to_dense())
--- ```
---@param crow_indices luagrad.Tensor|table Where each row starts, and then one past the last entry
---@param col_indices luagrad.Tensor|table
---@param values luagrad.Tensor|table
---@param size? integer[] Just large enough unless given
---@param options? luagrad.MakeOptions
---@return luagrad.SparseTensor
function functions.sparse_csr_tensor(crow_indices, col_indices, values, size, options)
  local height
  local function find_indices(x)
    local starts = as_positions(crow_indices, "crow_indices", x.device)
    local columns = as_positions(col_indices, "col_indices", x.device)
    if starts.ndim ~= 1 or #starts == 0 or columns.ndim ~= 1 then
      fail("crow_indices and col_indices must be vectors, the first not empty")
    end
    height = #starts - 1
    local is_bad = starts:diff():lt(0):any():logical_or(starts[1]:ne(1))
    local message = "crow_indices must ascend from 1 to one past the number of entries"
    engine.check_none(is_bad:logical_or(starts[-1]:ne(#columns + 1)), "sparse_csr_tensor", message)
    local rows = lg.searchsorted(starts, engine.iota(#columns, x.device), { right = true }) - 1
    return lg.stack({ rows, columns }, 1)
  end
  local matrix = make(find_indices, values, size, options)
  if size and size[1] ~= height then fail("crow_indices has %d rows, not %d", height, size[1]) end
  return new(matrix:indices(), matrix:values(), { height, unpack(matrix.shape, 2) })
end

--- The elements that are not 0, as a sparse tensor. It reads a value.
--- ```lua
--- print(lg.eye(3):to_sparse())
--- ```
---@param x luagrad.Tensor
---@return luagrad.SparseTensor
function methods.to_sparse(x)
  if engine.ndim(x) == 0 then fail("a 0-d tensor has no dimensions") end
  return new(x:nonzero():t():contiguous(), x[x:ne(0)], x.shape)
end

--- `x` itself, for code that may also be given a sparse tensor, such as a `.grad`.
--- ```lua
--- print(lg.eye(2):to_dense())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function methods.to_dense(x) return check.tensor(x, "x") end

define.functions(functions)
define.methods(methods)
