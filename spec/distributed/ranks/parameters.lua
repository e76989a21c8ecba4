-- Unusual parameters, and changes to them in the midst of training, beside one process.
local helper = dofile("spec/helper.lua")
local lg = require("luagrad")
local distributed, holds, raises = lg.distributed, helper.holds, helper.raises

distributed.init()
local rank, size = distributed.rank(), distributed.size()

local function variable(shape, dtype)
  return lg.randn(shape or { 2 }, { requires_grad = true, dtype = dtype })
end

-- Each returns the tensors to compare. `optimizer(parameters)` makes one, and
-- `stepper(optimizer, f)` makes a step on the mean over the ranks of f(rank, ...).
local CASES = {}

-- Only the rank `user` uses `a`, and none does if that is 0.
local function branching(a, b)
  return function(r, user) return (r == user and a * b or b):sum() * r end
end

function CASES.kinds(optimizer, stepper)
  local tied, wide, empty = variable(), variable({}, "float64"), variable({ 0, 2 })
  local turned = lg.randn(2, 3):t()
  turned.requires_grad = true
  local all = { tied, wide, empty, turned, tied }
  stepper(
    optimizer(all),
    function(r) return (tied * turned * tied * wide * r):sum() + empty:sum() end
  )()
  return { tied.grad, wide.grad, turned.grad }
end

function CASES.freezing(optimizer, stepper)
  local a, b = variable(), variable()
  a.requires_grad = false
  local step = stepper(optimizer({ a, b }), branching(a, b))
  step(1)
  a.requires_grad = true
  step(1)
  return { a, b }
end

function CASES.two_optimizers(optimizer, stepper)
  local a, b = variable(), variable()
  local step = stepper(optimizer({ a, b }), branching(a, b))
  step(0)
  optimizer({ a, b })
  step(0)
  step(1)
  return { a, b }
end

function CASES.assigned_gradient(optimizer, stepper)
  local a, b = variable(), variable()
  local own = optimizer({ a, b })
  stepper(own, branching(a, b))(0)
  a.grad = lg.ones(2)
  own:step()
  return { a, b }
end

function CASES.dropped_head(optimizer, stepper)
  local model = { trunk = variable(), head = variable() }
  optimizer(model)
  model.head = variable()
  if rank == 1 then helper.settled_bytes() end
  stepper(optimizer({ model.head }), function(r) return lg.sum(model.trunk * model.head * r) end)()
  return { model.trunk.grad, model.head }
end

local ADAM = { lr = 0.1, weight_decay = 0.3 }
local function adam(parameters) return lg.optim.AdamW(parameters, ADAM) end
local function parallel_adam(parameters) return distributed.data_parallel(adam(parameters)) end

function CASES.sparse(optimizer, stepper)
  local layer, gain = lg.nn.Embedding(9, 2, { sparse = true }), variable()
  local ids = lg.tensor({ { 3, 5, 3 }, { 5, 1, 7 }, { 2, 2, 9 } }, { dtype = "int64" })
  local step = stepper(
    optimizer({ layer.weight, gain }),
    function(r, shift) return (layer(ids[(r + shift) % 3 + 1]) * gain):sin():sum() end
  )
  step(0)
  step(1)
  return { layer.weight, gain, layer.weight.grad:values():sum() }
end

function CASES.hooked(optimizer, stepper)
  local a, b = variable(), variable()
  a:register_hook(function(grad) return grad * 3 end)
  stepper(optimizer({ a, b }), branching(a, b))(1)
  return { a.grad, b.grad }
end

local function stepper_of(wrap, first, last)
  return function(optimizer, f)
    return wrap(function(...)
      optimizer:zero_grad()
      local loss = 0
      for r = first, last do
        loss = loss + f(r, ...) / (last - first + 1)
      end
      loss:backward()
      optimizer:step()
    end)
  end
end

local function eagerly(f) return f end
local NAMES =
  { "kinds", "freezing", "two_optimizers", "assigned_gradient", "dropped_head", "sparse", "hooked" }
for _, name in ipairs(NAMES) do
  lg.seed(1)
  local expected = CASES[name](adam, stepper_of(eagerly, 1, size))
  for _, wrap in ipairs({ eagerly, lg.compile }) do
    lg.seed(1)
    local found = CASES[name](parallel_adam, stepper_of(wrap, rank, rank))
    local ok, problem = pcall(lg.tree_map, holds, found, expected)
    assert(ok, name .. ": " .. tostring(problem))
  end
end

-- The ranks may look up different numbers of rows, or none.
local layer, other = lg.nn.Embedding(9, 1, { sparse = true }), variable()
parallel_adam({ layer.weight, other })
for _, lists in ipairs({ { { 4 }, { 8, 4, 8 } }, { { 4 } } }) do
  layer:zero_grad()
  local ids = lists[rank] and lg.tensor(lists[rank], { dtype = "int64" })
  lg.backward(other:sum() + (ids and layer(ids):sum() or 0))
  holds(layer.weight.grad:indices(), lists[2] and { 4, 8 } or 4)
  holds(layer.weight.grad:values() * size, lists[2] and { 2, 2 } or 1)
end

-- The sum of these would overflow.
local half = variable({}, "float16")
parallel_adam({ half })
for _, create_graph in ipairs({ false, true }) do
  half.grad = nil
  lg.backward(half * 60000, nil, { create_graph = create_graph })
  holds(half.grad, 60000)
end

-- A pass that has yielded does not take another's averages for its own.
local a, b = variable(), variable()
distributed.data_parallel(adam({ a, b }), { bucket_bytes = 1 })
local pause = lg.custom_op({
  name = "pause",
  forward = function(x) return x * 1 end,
  backward = function(grad)
    coroutine.yield()
    return grad
  end,
})
local passes = {}
for i = 1, 2 do
  passes[i] = coroutine.wrap(function() lg.sum((pause(a) + b) * i):backward() end)
  passes[i]()
end
raises(passes[1], "another backward pass")
passes[2]()
holds(b.grad, { 2, 2 })
print("all checks passed")
