-- Collectives over trees. The tensors of one dtype and device travel together.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local is_tensor = require("luagrad.internal.handle").is_tensor
local modes = require("luagrad.internal.modes")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

---@class luagrad.distributed
local distributed = {}

--- The leaves in groups, each with its `places` among all leaves, and the whole tree's signature.
---@param value luagrad.Tree
---@return { places: integer[], [integer]: luagrad.Tensor }[]
---@return integer
local function sort_leaves(value)
  local groups, count, signature = {}, 0, 0
  tree.map(value, function(x, path)
    local kind, text = x.dtype .. x.device, tree.format_path(path) .. x.dtype .. tostring(x.shape)
    for i = 1, #text do
      signature = world.sign(signature, text:byte(i))
    end
    if not groups[kind] then
      groups[kind] = { places = {} }
      groups[#groups + 1] = groups[kind]
    end
    count = count + 1
    table.insert(groups[kind], x)
    table.insert(groups[kind].places, count)
  end)
  return groups, signature
end

---@param run fun(tensors: luagrad.Tensor[], signature: integer, ...): luagrad.Tensor[]
---@param value luagrad.Tree
---@param ... any
---@return luagrad.Tree
local function exchange(run, value, ...)
  if type(value) ~= "table" and not is_tensor(value) then
    check.refuse(value, "the tree", "a tensor or a table of them; lg.tensor makes one of a number")
  end
  world.join()
  local groups, signature = sort_leaves(value)
  if #groups == 0 then engine.world_barrier(signature) end
  local leaves = {}
  for _, group in ipairs(groups) do
    local places = group.places
    group.places = nil
    for i, result in ipairs(run(group, signature, ...)) do
      -- One op made them all, so all have a history if any has.
      -- A replay would not number the call, by which the ranks pair its gradient.
      if result.requires_grad then modes.note_lua_rule() end
      local is_constant = result.requires_grad and not group[i].requires_grad
      leaves[places[i]] = is_constant and engine.without_graph(result) or result
    end
  end
  return tree.rebuild(value, leaves)
end

--- Gives every rank the sum over the ranks of each tensor, in its own dtype. The gradient is the
--- sum of the ranks' gradients, so every rank must run the backward pass.
--- ```lua
--- local totals = lg.distributed.all_reduce({ right = lg.tensor(41), seen = lg.tensor(50) })
--- print(totals.right / totals.seen)
--- ```
---@param value luagrad.Tree
---@return luagrad.Tree
function distributed.all_reduce(value) return exchange(engine.world_all_reduce, value) end

--- Gives every rank each tensor of all the ranks, stacked: row `r` is rank `r`'s. It is
--- differentiable, as `all_reduce` is.
--- ```lua
--- print(lg.distributed.all_gather(lg.tensor({ 1, 2, 3 })).shape)
--- ```
---@param value luagrad.Tree
---@return luagrad.Tree
function distributed.all_gather(value) return exchange(engine.world_all_gather, value) end

--- Gives every rank copies of the tensors of one rank, with no derivative. The others pass a tree
--- of the same shapes and dtypes.
--- ```lua
--- print(lg.distributed.broadcast(lg.randn(2)))
--- ```
---@param value luagrad.Tree
---@param source? integer The rank to copy from: 1 unless given
---@return luagrad.Tree
function distributed.broadcast(value, source)
  return exchange(engine.world_broadcast, value, type(source) == "nil" and 1 or source)
end

--- Waits until every rank has called it.
--- ```lua
--- lg.distributed.barrier()
--- ```
function distributed.barrier()
  world.join()
  engine.world_barrier(1)
end

return distributed
