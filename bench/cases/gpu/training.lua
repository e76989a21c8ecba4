-- Training steps in bfloat16, with float32 parameters. sizes.py has the same sizes.
local data = require "bench.data"
local lg = require "luagrad"
local steps = require "bench.steps"
local nn = lg.nn

local SMALL = os.getenv("BENCH_SMALL")

---@param model luagrad.Module
---@param loss fun(...): luagrad.Tensor
---@return function
local function mixed_step(model, loss)
  return steps.training(
    function(...) return lg.autocast("bfloat16", loss, ...) end,
    lg.optim.AdamW(model:parameters(), { lr = 1e-4 })
  )
end

-- The example's transformer, with the embedding as its last layer too.
local function gpt2()
  local sizes = SMALL
      and { batch = 2, length = 8, characters = 37, width = 16, layers = 1, heads = 2 }
    or { batch = 16, length = 1024, characters = 50257, width = 768, layers = 12, heads = 12 }
  local model, shape =
    require("examples.characters.transformer")(sizes), { sizes.batch, sizes.length }
  model.head = model.head[1]
  data.initialise(model)
  local function loss(x, y)
    return lg.cross_entropy(lg.linear(model(x), model.embedding.weight):flatten(1, 2), y:flatten())
  end
  return mixed_step(model, loss),
    data.labels("x", shape, sizes.characters),
    data.labels("y", shape, sizes.characters)
end

---@param inputs integer
---@param outputs integer
---@param size integer
---@param stride integer
---@return luagrad.Module
local function normed(inputs, outputs, size, stride)
  local options = { stride = stride, padding = (size - 1) / 2, bias = false }
  return nn.Sequential { nn.Conv2d(inputs, outputs, size, options), nn.BatchNorm2d(outputs) }
end

local Residual = nn.module("Residual")

---@param inputs integer
---@param outputs integer
function Residual:init(inputs, outputs)
  self.first, self.second =
    normed(inputs, outputs, 3, outputs / inputs), normed(outputs, outputs, 3, 1)
  if outputs > inputs then self.shortcut = normed(inputs, outputs, 1, 2) end
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Residual:forward(x)
  return (self.second(self.first(x):relu()) + (self.shortcut and self.shortcut(x) or x)):relu()
end

local function resnet18()
  local batch, side, width = unpack(SMALL and { 4, 64, 2 } or { 256, 224, 64 })
  local layers = { normed(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, { stride = 2, padding = 1 }) }
  for block = 1, 8 do
    local outputs = block > 1 and block % 2 == 1 and 2 * width or width
    layers[#layers + 1], width = Residual(width, outputs), outputs
  end
  local model = data.initialise(nn.Sequential { nn.Sequential(layers), nn.Linear(width, 1000) })
  local function loss(x, y) return lg.cross_entropy(model[2](model[1](x):mean({ 3, 4 })), y) end
  return mixed_step(model, loss),
    data.uniform("x", { batch, 3, side, side }, -1, 1),
    data.labels("y", { batch }, 1000)
end

return {
  { name = "gpt2", make = gpt2, target = { eager = 1, compiled = 1.1 } },
  { name = "resnet18", make = resnet18, target = { eager = 1 } },
}
