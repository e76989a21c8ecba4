-- Whether the gradient of a data-parallel parameter counts.
--
-- A parameter that no rank has used must be left alone by optimizers, as in one process. A trace
-- cannot know what the other ranks used. So in a trace, a parameter that this rank did not use gets
-- a gradient anyway, along with a gate: a tensor that says whether to apply it.
local engine = require("luagrad.internal.engine")
local handle = require("luagrad.internal.handle")
local scope = require("luagrad.internal.scope")
local watch = require("luagrad.internal.watch")

---@class luagrad.Gate
---@field parameter luagrad.Tensor A handle of its own
---@field counts luagrad.Tensor
---@field in_force boolean
---@field is_sparse? boolean Its gradient is sent apart from the buckets

local gates = { made = 0 }
---@type table<number, luagrad.Gate?>
local by_key = setmetatable({}, { __mode = "v" })

--- The parameter's gate, which lasts for as long as the caller holds it. Call this outside any
--- trace, since a tensor made in one would not outlive it.
---@param p luagrad.Tensor
---@return luagrad.Gate
function gates.attach(p)
  local gate = by_key[handle.key(p)]
  if gate then return gate end
  local counts = scope.keep(engine.full({}, 1, "bool", p.device))
  gate = { parameter = scope.keep(handle.copy(p)), counts = counts, in_force = false }
  gate.is_sparse = handle.sparse[p]
  by_key[handle.key(p)], gates.made = gate, gates.made + 1
  return gate
end

--- Traces that have asked about this gate are then stale.
---@param gate luagrad.Gate
function gates.enforce(gate) watch.write(gate, "in_force", true) end

--- The tensor that says whether the gradient counts, if that is in doubt.
---@param p luagrad.Tensor
---@return luagrad.Tensor?
function gates.find(p)
  local gate = watch.read(gates, "made") > 0 and by_key[handle.key(p)]
  return gate and watch.read(gate, "in_force") and gate.counts or nil
end

--- For a parameter that has got a true gradient.
---@param p luagrad.Tensor
function gates.open(p)
  local counts = gates.find(p)
  if counts then counts:fill_(true) end
end

return gates
