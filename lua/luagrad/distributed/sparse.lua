-- Averages a sparse gradient: the ranks exchange the rows that they have touched.
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local gradient = require("luagrad.sparse.gradient")
local lg = require("luagrad.internal.api")
local world = require("luagrad.distributed.world")

local ABSENT, DENSE = -1, math.huge

--- The most rows that any rank has. A trace cannot ask, so there the ranks must have as many.
---@param p luagrad.Tensor
---@param signature integer
---@return number
local function most_rows(p, signature)
  local own = engine.has_sparse_grad(p) and engine.grad(p):size(2)
    or engine.has_grad(p) and DENSE
    or ABSENT
  if not engine.has_values(p) then return own end
  local count = lg.tensor(own, { dtype = "float64" })
  return engine.world_all_gather({ count }, signature)[1]:max():item()
end

---@param p luagrad.Tensor
---@param signature integer The same in every rank
return define.op("backward", function(p, signature)
  local count = most_rows(p, signature)
  if count == ABSENT then return end
  if count == DENSE then
    local own = p.grad and p.grad:to_dense() or lg.zeros_like(p)
    p.grad = engine.world_all_reduce({ own / world.size }, signature)[1]
    return
  end
  local packed = lg.zeros({ 1, count, 1 + p:size(2) }, { dtype = "float64", device = p.device })
  if engine.has_grad(p) then packed:narrow(2, 1, engine.grad(p):size(2)):copy_(engine.grad(p)) end
  local ids, rows = gradient.unpack(engine.world_all_gather({ packed[1] }, signature)[1])
  -- The padding has the id 0, and must not make another row count as touched.
  if count > 0 then ids = lg.where(ids:eq(0), ids:max(), ids) end
  engine.set_sparse_grad(p, ids, rows / world.size)
end)
