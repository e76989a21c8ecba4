-- The examples' networks as training problems, at any size. models.py has the same in PyTorch.
local data = require("bench.data")
local lg = require("luagrad")
local nn = lg.nn

--- Each gives a model, its loss as a function of a batch, and a batch, which `name` picks.
local models = {}

---@param sizes { batch: integer, side: integer, channels: integer, width: integer }
---@return luagrad.Module, function, fun(name: string): luagrad.Tensor, luagrad.Tensor
function models.cnn(sizes)
  local layers = {}
  for i, channels in ipairs({ { 1, sizes.channels }, { sizes.channels, 2 * sizes.channels } }) do
    layers[4 * i - 3] = nn.Conv2d(channels[1], channels[2], 3, { padding = 1, bias = false })
    layers[4 * i - 2], layers[4 * i - 1] = nn.BatchNorm2d(channels[2]), nn.ReLU()
    layers[4 * i] = nn.MaxPool2d(2)
  end
  layers[9], layers[10] = nn.Flatten(), nn.Linear(sizes.channels * sizes.side ^ 2 / 8, sizes.width)
  layers[11], layers[12] = nn.ReLU(), nn.Linear(sizes.width, 10)
  local model = data.initialise(nn.Sequential(layers))
  local function batch(name)
    return data.uniform(name .. "x", { sizes.batch, 1, sizes.side, sizes.side }, 0, 1),
      data.labels(name .. "y", { sizes.batch }, 10)
  end
  return model, function(x, y) return lg.cross_entropy(model(x), y) end, batch
end

for _, kind in ipairs({ "lstm", "transformer" }) do
  models[kind] = function(sizes)
    local model = data.initialise(require("examples.characters." .. kind)(sizes))
    local function batch(name)
      local shape = { sizes.batch, sizes.length }
      return data.labels(name .. "x", shape, sizes.characters),
        data.labels(name .. "y", shape, sizes.characters)
    end
    return model,
      function(x, y) return lg.cross_entropy(model(x):flatten(1, 2), y:flatten()) end,
      batch
  end
end

return models
