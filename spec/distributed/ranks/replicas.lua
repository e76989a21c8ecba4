-- Ranks that begin differently end with one model.
local helper = dofile("spec/helper.lua")
local lg = require("luagrad")
local distributed, nn, optim, holds = lg.distributed, lg.nn, lg.optim, helper.holds

distributed.init()
local rank, size = distributed.rank(), distributed.size()
local mean = (size + 1) / 2
lg.seed(rank)

local function are_alike(tree)
  lg.tree_map(function(x) holds(x, distributed.broadcast(x), 0) end, tree)
end

local Net = nn.module("Net")
function Net:init()
  for _, name in ipairs(rank == 1 and { "u", "v" } or { "v", "u" }) do
    self[name] = lg.full({ 1 }, rank == 1 and name == "u" and 10 or 20)
  end
  self.features = nn.buffer(lg.randn(1):expand({ 2 }))
  self.frozen = lg.randn({ 1 }, { requires_grad = false })
  self.norm = nn.BatchNorm1d(1, { momentum = 1, affine = false })
end

for _, wrap in ipairs({ function(f) return f end, lg.compile }) do
  -- Rank 1 alone has stepped, and lists its parameters in another order.
  local model = Net()
  local optimizer = optim.SGD({ model }, { lr = rank, momentum = rank == 1 and 0.5 or 0 })
  if rank == 1 then
    model.u.grad = lg.full({ 1 }, 4)
    optimizer:step()
  end
  distributed.data_parallel(optimizer)
  local step = wrap(function(x)
    optimizer:zero_grad()
    lg.sum(model.norm(x) * 0 + model.v * rank):backward()
    model.u.grad = lg.zeros(1)
    optimizer:step()
  end)
  step(lg.tensor({ { 0 }, { 2 * rank } }))
  holds(lg.cat({ model.u, model.v, model.norm.running_mean }), { 4, 20 - 2 * mean, mean })
  are_alike(model:state_dict())

  -- A layer that is not training is left alone.
  model:eval().norm.running_mean:fill_(rank)
  step(lg.zeros(2, 1))
  holds(model.norm.running_mean, rank)
end

local odd = Net()
odd.features = nn.buffer(lg.zeros(rank))
helper.raises(function() distributed.data_parallel(optim.SGD(odd)) end, '"features"', "in rank 2")

-- LBFGS searches by the mean loss, though each closure gives its rank's own.
local point = lg.randn({ 2 }, { requires_grad = true })
local searcher = optim.LBFGS({ point }, { line_search_fn = "strong_wolfe" })
distributed.data_parallel(searcher):step(function()
  searcher:zero_grad()
  local loss = lg.sum((point - 2 * rank) ^ 2)
  loss:backward()
  return loss
end)
holds(point, { 2 * mean, 2 * mean }, 1e-4)
are_alike(point)
print("all checks passed")
