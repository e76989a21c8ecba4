-- The sparse gradient of an embedding's weight. src/sparse.h says how the engine packs it.
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local sparse_tensor = require("luagrad.sparse.tensor")

local gradient = {}

--- The ids in a packed gradient, and a view of its rows.
---@param packed luagrad.Tensor
---@return luagrad.Tensor ids
---@return luagrad.Tensor rows
function gradient.unpack(packed)
  local matrix = packed:flatten(1, 2)
  return matrix:select(2, 1):to("int64"), matrix:narrow(2, 2, matrix:size(2) - 1)
end

--- The elements of a gradient that may not be 0, each once, as a view.
---@param p luagrad.Tensor
---@return luagrad.Tensor?
function gradient.elements(p)
  if not engine.has_sparse_grad(p) then return p.grad end
  return (select(2, gradient.unpack(engine.grad(p))))
end

--- The ids, and the whole gradient of the row that each names. So a repeat has the same values.
---@param p luagrad.Tensor
---@return luagrad.Tensor ids
---@return luagrad.Tensor rows
function gradient.rows(p)
  local ids, rows = gradient.unpack(engine.grad(p))
  if #ids == 0 then return ids, rows end
  return ids, rows:index_select(1, lg.where(ids:eq(ids[1]), 1, engine.iota(#ids, ids.device)))
end

--- What `p.grad` gives: a copy, with no repeats unless the ids cannot be read.
---@type fun(p: luagrad.Tensor): luagrad.SparseTensor
gradient.read = define.op("grad", function(p)
  local ids, rows = gradient.unpack(engine.grad(p))
  if #ids > 0 and engine.has_values(ids) then
    local count = ids:ne(ids[1]):sum():item() + 1
    ids, rows = ids:narrow(1, 1, count), rows:narrow(1, 1, count)
  end
  return sparse_tensor.new(ids:unsqueeze(1), rows:to(p.dtype):clone(), p.shape)
end)

---@param p luagrad.Tensor
---@param value any
function gradient.write(p, value)
  if not sparse_tensor.is_sparse(value) then return engine.set_grad(p, value) end
  if value.shape ~= p.shape or #value:indices() ~= 1 then
    fail(
      "a sparse gradient must have whole rows of shape %s, and this is %s",
      p.shape,
      tostring(value)
    )
  end
  engine.set_sparse_grad(p, value:indices()[1], value:values())
end

return gradient
