-- ResNet-18 (He et al., 2016), with the names that timm and torchvision give its weights.
local lg = require("luagrad")
local nn = lg.nn

---@param inputs integer
---@param outputs integer
---@param size integer
---@param stride integer
---@return luagrad.Module convolution
---@return luagrad.Module norm
local function normed_convolution(inputs, outputs, size, stride)
  local options = { stride = stride, padding = (size - 1) / 2, bias = false }
  return nn.Conv2d(inputs, outputs, size, options), nn.BatchNorm2d(outputs)
end

local Block = nn.module("Block") --[[@as any]]

---@param inputs integer
---@param outputs integer
function Block:init(inputs, outputs)
  self.conv1, self.bn1 = normed_convolution(inputs, outputs, 3, outputs / inputs)
  self.conv2, self.bn2 = normed_convolution(outputs, outputs, 3, 1)
  if outputs > inputs then
    self.downsample = nn.Sequential({ normed_convolution(inputs, outputs, 1, 2) })
  end
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Block:forward(x)
  local change = self.bn2(self.conv2(self.bn1(self.conv1(x)):relu()))
  return (change + (self.downsample and self.downsample(x) or x)):relu()
end

local ResNet18 = nn.module("ResNet18") --[[@as any]]

---@param classes integer
function ResNet18:init(classes)
  self.conv1, self.bn1 = normed_convolution(3, 64, 7, 2)
  for i, width in ipairs({ 64, 128, 256, 512 }) do
    self["layer" .. i] =
      nn.Sequential({ Block(math.max(64, width / 2), width), Block(width, width) })
  end
  self.fc = nn.Linear(512, classes)
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function ResNet18:forward(x)
  x = self.bn1(self.conv1(x)):relu():max_pool2d(3, { stride = 2, padding = 1 })
  for i = 1, 4 do
    x = self["layer" .. i](x)
  end
  return self.fc(x:mean({ 3, 4 }))
end

--- The model in a folder with config.json and model.safetensors, and how it wants its pictures.
---@param folder string
---@return luagrad.Module|any
---@return table
return function(folder)
  local config = lg.data.read_json(folder .. "/config.json")
  local model = ResNet18(config.num_classes)
  model:load_state_dict(folder)
  return model, config.pretrained_cfg
end
