-- luajit spec/robust/scripts/soak.lua SECONDS
-- Trains, compiles and saves by turns, and fails unless the process has stopped growing.
local lg = require("luagrad")
local process = require("spec.robust.support.process")

local nn = lg.nn
local MIB, SAMPLES = 2 ^ 20, 12
local seconds, path = assert(tonumber(arg[1]), "how many seconds?"), os.tmpname()
local checkpoint = path .. ".safetensors"

local function network()
  return nn.Sequential({
    nn.Conv2d(1, 4, 3),
    nn.BatchNorm2d(4),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.1),
    nn.Linear(100, 10),
  })
end

local function stepper(model, optimizer)
  return function(images, labels)
    optimizer:zero_grad()
    local loss = lg.cross_entropy(model(images), labels)
    loss:backward()
    optimizer:step()
    return loss
  end
end

local function batch(size) return lg.randn(size, 1, 12, 12), lg.randint(1, 10, { size }) end

local model, recurrent = network(), nn.LSTM(8, 16)
local optimizer = lg.optim.AdamW(model:parameters())
local recurrent_optimizer = lg.optim.SGD(recurrent:parameters(), { lr = 0.01, momentum = 0.9 })
local eager = stepper(model, optimizer)
local compiled = lg.compile(eager)
local cube = lg.custom_op({
  name = "cube",
  forward = function(x) return x ^ 3 end,
  backward = function(grad, _, x) return 3 * x * x * grad end,
})

local WORK = {
  function() eager(batch(math.random(2, 200))) end,
  function(round)
    optimizer.lr = 1e-3 / (1 + round / 1000)
    for _ = 1, 5 do
      assert(compiled(batch(16 * math.random(3))):item() < 100)
    end
  end,
  -- A new model, optimizer and graph.
  function()
    local fresh = network()
    lg.compile(stepper(fresh, lg.optim.Adam(fresh:parameters())))(batch(8))
  end,
  -- Kernels that have never been built.
  function(round)
    if round % 100 > 0 then return end
    lg.compile(function(x) return (x * round):tanh():sum(1) + 1 end)(lg.randn(round % 997 + 2, 5))
  end,
  function(round)
    recurrent_optimizer.momentum = 0.9 - 0.1 / round
    recurrent_optimizer:zero_grad()
    recurrent(lg.randn(math.random(30), 4, 8)):square():mean():backward()
    recurrent_optimizer:step()
  end,
  function()
    local function f(x) return lg.checkpoint(cube)(x):cumprod(1):sum() end
    lg.hessian(f)(lg.rand(4))
    lg.vmap(lg.grad(f))(lg.rand(math.random(9), 4))
    assert(not pcall(lg.scope, lg.grad(function(x) return f(x):matmul(x) end), lg.rand(3)))
    coroutine.wrap(lg.no_grad)(function() coroutine.yield(lg.ones(1000)) end)
  end,
  function(round)
    if round % 5 > 0 then return end
    lg.save(checkpoint, { model = model:state_dict(), optimizer = optimizer:state_dict() })
    local saved = lg.load(checkpoint)
    model:load_state_dict(saved.model)
    optimizer:load_state_dict(saved.optimizer)
  end,
}

-- The resident size is read before any collection that the library did not choose itself.
local function measure()
  local resident = process.status("VmRSS") / 1024
  lg.reset_peak_memory()
  lg.reset_peak_memory()
  return { resident, collectgarbage("count") / 1024, lg.memory().live / MIB, process.open_files() }
end

-- By how much the least value in the last third may pass the greatest in the first.
local MEASURES =
  { { "resident MiB", 8 }, { "Lua MiB", 1 }, { "tensor MiB", 0.25 }, { "open files", 0 } }

local start, round, samples = os.time(), 0, {}
for sample = 1, SAMPLES do
  repeat
    round = round + 1
    for _, work in ipairs(WORK) do
      work(round)
    end
  until os.time() - start >= seconds * sample / SAMPLES
  samples[sample] = measure()
  io.write(("%5d s %7d rounds"):format(os.time() - start, round))
  for i, measured in ipairs(MEASURES) do
    io.write(("  %6.2f %s"):format(samples[sample][i], measured[1]))
  end
  print()
  io.stdout:flush()
end
os.remove(path)
os.remove(checkpoint)

for i, measured in ipairs(MEASURES) do
  local early, late = 0, math.huge
  for k = 1, SAMPLES / 3 do
    early, late = math.max(early, samples[k][i]), math.min(late, samples[SAMPLES + 1 - k][i])
  end
  assert(late <= early + measured[2], measured[1] .. " have grown")
end
print("Memory stayed flat.")
