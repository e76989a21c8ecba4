local data = require("bench.data")
local lg = require("luagrad")
local steps = require("bench.steps")
local vision = require("bench.vision")

local MOBILENET_V2 = {
  { 1, 16, 1, 1 },
  { 6, 24, 2, 2 },
  { 6, 32, 3, 2 },
  { 6, 64, 4, 2 },
  { 6, 96, 3, 1 },
  { 6, 160, 3, 2 },
  { 6, 320, 1, 1 },
}
local SMALL_MOBILENET = { { 1, 16, 1, 1 }, { 6, 24, 2, 2 }, { 6, 32, 2, 2 }, { 6, 64, 2, 2 } }

---@param name string
---@param flops number Those of direct convolution, for one image in the forward pass
---@param batch integer
---@param side integer
---@param build fun(): luagrad.Module
---@param loss? fun(result: luagrad.Tensor, images: luagrad.Tensor): luagrad.Tensor
---@return table
local function training(name, flops, batch, side, build, loss)
  batch = batch * data.scale
  local function make()
    local model, labels = data.initialise(build()), data.labels("y", { batch }, 10)
    loss = loss or function(scores) return lg.cross_entropy(scores, labels) end
    local optimizer = lg.optim.SGD(model:parameters(), { lr = 1e-3 })
    return steps.training(function(x) return loss(model(x), x) end, optimizer),
      data.uniform("x", { batch, 3, side, side }, 0, 1)
  end
  local target = { eager = 1.3, compiled = 1.5 }
  return { name = name, target = target, flops = 3 * batch * flops, make = make }
end

---@param name string
---@param flops number
---@param build fun(): luagrad.Module
---@return table
local function inference(name, flops, build)
  local function make()
    local model = data.initialise(build()):eval()
    return function(x) return lg.no_grad(model, x) end,
      data.uniform("x", { data.scale, 3, 224, 224 }, 0, 1)
  end
  local target = { eager = 1.3, compiled = 1.15 }
  return { name = name, target = target, flops = data.scale * flops, make = make }
end

return {
  training(
    "mobilenet",
    20e6,
    32,
    64,
    function() return vision.mobilenet(SMALL_MOBILENET, 256, 10) end
  ),
  inference(
    "mobilenet_eval",
    602e6,
    function() return vision.mobilenet(MOBILENET_V2, 1280, 1000) end
  ),
  training("resnet", 53e6, 32, 32, function() return vision.resnet({ 16, 32, 64 }, 2, 10) end),
  inference(
    "resnet18_eval",
    3628e6,
    function() return vision.resnet({ 64, 128, 256, 512 }, 2, 1000) end
  ),
  training("unet", 216e6, 8, 64, function() return vision.unet(16) end, lg.mse_loss),
}
