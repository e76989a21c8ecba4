-- Data-parallel training beside one process that has every rank's data.
local helper = dofile("spec/helper.lua")
local lg = require("luagrad")
local distributed, holds, nn = lg.distributed, helper.holds, lg.nn

distributed.init()
local rank, size = distributed.rank(), distributed.size()
local device = helper.device == "cpu" and "cpu" or distributed.local_device()
local STEPS = device == "cpu" and 30 or 6

lg.seed(1)
local data = { lg.randn(60, 6):to(device), lg.randint(1, 3, { 60 }):to(device) }

local function make_model(seed)
  lg.seed(seed)
  local model = { trunk = nn.Sequential({ nn.Linear(6, 8), nn.Tanh() }):to(device) }
  for _, name in ipairs({ "head", "spare", "unused" }) do
    model[name] = nn.Linear(8, 3):to(device)
  end
  return model
end

local function loss_of(model, x, y, head)
  return lg.cross_entropy(model[head or "head"](model.trunk(x)), y)
end

local function rows(x, part, parts) return x:narrow(1, (part - 1) * #x / parts + 1, #x / parts) end

-- Each leaves gradients on the model. `backward(f)` differentiates the mean over the ranks of
-- f(x, y, rank), and `hold(f)` calls f under no_sync.
local CASES = {}

function CASES.plain(model, backward)
  backward(function(x, y) return loss_of(model, x, y) end)
end

function CASES.clipping(model, backward)
  backward(function(x, y) return 50 * loss_of(model, x, y) end)
  lg.optim.clip_grad_norm(model, 0.5)
end

-- Weight decay and Adam's count would show an update of a head that no rank has used.
function CASES.unused(model, backward, _, phase)
  backward(function(x, y, r) return loss_of(model, x, y, r == phase and "spare" or "head") end)
end

function CASES.accumulation(model, backward, hold, phase)
  hold(
    backward,
    function(x, y, r) return loss_of(model, x / 2, y, r == phase and "spare" or "head") end
  )
  backward(function(x, y) return loss_of(model, x, y) end)
  backward(function(x, y) return loss_of(model, -x, y) end)
end

function CASES.checkpoint(model, backward)
  backward(function(x, y) return lg.cross_entropy(model.head(lg.checkpoint(model.trunk)(x)), y) end)
end

local function train(case, in_parallel, wrap)
  local model = make_model(in_parallel and rank or 1)
  local optimizer = lg.optim.AdamW(model, { lr = 0.01, weight_decay = 0.3 })
  if in_parallel then
    assert(distributed.data_parallel(optimizer, { bucket_bytes = 100 }) == optimizer)
  end
  local step = wrap(function(x, y, phase)
    local function backward(f)
      if in_parallel then return f(x, y, rank):backward() end
      local loss = 0
      for r = 1, size do
        loss = loss + f(rows(x, r, size), rows(y, r, size), r) / size
      end
      loss:backward()
    end
    optimizer:zero_grad()
    case(model, backward, distributed.no_sync, phase)
    optimizer:step()
  end)
  for i = 1, STEPS do
    local x, y =
      lg.data.batches(data, { size = 12, shuffle = true, seed = i, shard = in_parallel })()
    step(x, y, case == CASES.plain and 0 or i % 3)
  end
  return optimizer:parameters(), model
end

local function eagerly(f) return f end
for _, name in ipairs({ "plain", "clipping", "unused", "accumulation", "checkpoint" }) do
  local expected = train(CASES[name], false, eagerly)
  for _, wrap in ipairs({ eagerly, lg.compile }) do
    local parameters, model = train(CASES[name], true, wrap)
    for i, p in ipairs(parameters) do
      local ok, problem = pcall(holds, p, expected[i])
      assert(
        ok,
        ("%s, %s, parameter %d: %s"):format(
          name,
          wrap == eagerly and "eager" or "compiled",
          i,
          problem
        )
      )
      assert(lg.equal(p, distributed.broadcast(p)), "the ranks have drifted apart")
    end
    assert(wrap ~= eagerly or model.unused.weight.grad == nil)
  end
end

-- A compiled pass follows data_parallel and no_sync around it.
local mean = (size + 1) / 2
local function variable(dtype)
  return lg.ones({ 2 }, { requires_grad = true, device = device, dtype = dtype })
end
local w = variable()
local pass = lg.compile(function()
  w.grad = nil
  lg.sum(w * rank):backward()
end)
pass()
local optimizer = distributed.data_parallel(lg.optim.SGD({ w }))
pass()
holds(w.grad, { mean, mean })
distributed.no_sync(pass)
holds(w.grad, { rank, rank })

-- So does one that is given the parameter, after it has been traced for another tensor.
local of_argument = lg.compile(function(v) lg.sum(v * rank):backward() end)
for _, case in ipairs({ { variable(), rank }, { w, mean }, { variable(), rank } }) do
  case[1].grad = nil
  of_argument(case[1])
  holds(case[1].grad, { case[2], case[2] })
end
distributed.no_sync(pass)

-- Later groups, other dtypes, and a gradient that stays the same tensor.
local half, wide, held = variable("bfloat16"), variable("float64"), w.grad
optimizer:add_group({ params = { half, wide } })
lg.sum((w + half + wide) * rank):backward()
holds(held, { 2 * mean, 2 * mean })
holds(half.grad, { mean, mean })
holds(wide.grad, { mean, mean })

-- A pass that reaches no such parameter, and lg.gradients, are a rank's own affair.
if rank == 1 then
  variable():sum():backward()
  holds(lg.gradients({ w:sum() }, { w })[1], { 1, 1 })
end

-- With create_graph, the average is differentiable.
optimizer:zero_grad()
lg.sum(w ^ 3 * rank):backward({ create_graph = true })
holds(w.grad, { 3 * mean, 3 * mean })
holds(lg.gradients({ w.grad:sum() }, { w })[1], { 6 * rank, 6 * rank })

-- A collective inside the model, which only some ranks' gradients wait for.
local a, b = variable(), variable()
distributed.data_parallel(lg.optim.SGD({ a, b }), { bucket_bytes = 1 })
local early = rank == 1 and b * 2 or 0
lg.sum(early + distributed.all_reduce(a * rank)):backward()
holds(a.grad, { size * mean, size * mean })
holds(b.grad, { 2 / size, 2 / size })

-- LBFGS finds the least of the ranks' mean loss, and a loss scaler skips in all ranks or in none.
local point = variable()
local searcher = distributed.data_parallel(lg.optim.LBFGS({ point }))
searcher:step(function()
  searcher:zero_grad()
  local loss = lg.sum((point - 2 * rank) ^ 2)
  loss:backward()
  return distributed.all_reduce(loss:detach()) / size
end)
holds(point, { 2 * mean, 2 * mean }, 1e-4)
optimizer = distributed.data_parallel(lg.optim.SGD({ point }, { lr = 1 }))
local scaler = lg.optim.GradScaler()
for _, overflows in ipairs({ rank == size, false }) do
  optimizer:zero_grad()
  scaler:scale(lg.sum(point * (overflows and math.huge or rank))):backward()
  scaler:step(optimizer)
  scaler:update()
end
holds(point, { mean, mean }, 1e-4)

-- No gradient or bucket is left behind, and a model that is dropped is freed.
helper.device = device
local function bytes_after(case)
  train(case, true, eagerly)
  -- Compiled loops hold on to closures.
  jit.flush()
  return helper.settled_bytes()
end
assert(bytes_after(CASES.plain) >= bytes_after(CASES.unused), "memory was left behind")

if size > 1 then
  -- The last parameter's bucket has left before the first one's gradient is calculated: the other
  -- ranks' barrier meets it, and not the barrier in this rule.
  local meet = lg.custom_op({
    name = "meet",
    forward = function(x) return x * 1 end,
    backward = function(grad)
      distributed.barrier()
      return grad
    end,
  })
  helper.raises(function()
    if rank > 1 then return distributed.barrier() end
    lg.sum(meet(a) * b):backward()
  end, "rank 1 is at the gradients' average", "rank 2 is at barrier")
  a.grad = nil
  lg.sum(meet(a) * b * rank):backward()
  holds(a.grad, { mean, mean })

  local function differ(parameters, ...)
    helper.raises(
      function() distributed.data_parallel(lg.optim.SGD(parameters)) end,
      "different models",
      ...
    )
  end
  differ(
    nn.Linear(rank == size and 4 or 3, 2),
    "parameter 1 is float32 {2, 3}",
    "{2, 4} on cpu in rank " .. size
  )
  differ(nn.Linear(3, 2, { bias = rank ~= 2 }), "parameter 2", "missing in rank 2")
end
print("all checks passed")
