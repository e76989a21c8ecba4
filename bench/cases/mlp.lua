local data = require "bench.data"
local lg = require "luagrad"
local steps = require "bench.steps"
local nn = lg.nn

local function tiny()
  local model = data.initialise(nn.Sequential {
    nn.Linear(2, 16),
    nn.Tanh(),
    nn.Linear(16, 16),
    nn.Tanh(),
    nn.Linear(16, 1),
  })
  local optimizer = lg.optim.SGD(model:parameters(), { lr = 0.01 })
  local step = steps.training(function(x, y) return lg.mse_loss(model(x), y) end, optimizer)
  return step, data.uniform("x", { 32, 2 }, -1, 1), data.uniform("y", { 32, 1 }, -1, 1)
end

local function mlp()
  local model =
    data.initialise(nn.Sequential { nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10) })
  local optimizer = lg.optim.Adam(model:parameters(), { lr = 1e-3 })
  local step = steps.training(function(x, y) return lg.cross_entropy(model(x), y) end, optimizer)
  local batch = 128 * data.scale
  return step, data.uniform("x", { batch, 784 }, 0, 1), data.labels("y", { batch }, 10)
end

return {
  { name = "tiny", make = tiny, target = { eager = 10, compiled = 3 } },
  {
    name = "mlp",
    make = mlp,
    target = { eager = 1.5, compiled = 1.2 },
    flops = 2 * 128 * 256 * (2 * 784 + 3 * 10),
  },
}
