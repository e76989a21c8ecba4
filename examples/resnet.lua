-- Names what a photo shows, with ResNet-18. DIR holds the files of timm/resnet18.a1_in1k, as
-- published. They have no class names: those come from --labels, a file with one on each line.
local USAGE = "usage: resnet.lua --model DIR --image FILE [--labels FILE] [--logits OUT.npy]"
  .. " [--device cpu|cuda]"
local lg = require("luagrad")
local nn = lg.nn

local read_flags = dofile((arg[0]:gsub("[^/]*$", "flags.lua", 1)))
local flags = read_flags(USAGE, { device = "cpu" })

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

-- The fields have the names that the file gives their weights.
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

--- The matrix that resizes a line of pixels by Keys' cubic, widened to average when it shrinks, and
--- keeps the `side` in the middle.
---@param from integer
---@param to integer
---@param side integer
---@return luagrad.Tensor
local function resizer(from, to, side)
  local margin, exact = lg.tensor((to - side) / 2):round():item(), { dtype = "float64" }
  local centres = (lg.range(1, side, exact) + margin - 0.5):unsqueeze(2) * (from / to)
  local d = (lg.range(1, from, exact) - 0.5 - centres):abs() / math.max(from / to, 1)
  local near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
  local weights = lg.where(d:lt(1), near, far) * d:lt(2)
  -- Pillow, which timm resizes with, keeps 22 bits of each weight and rounds halves up.
  return (weights / weights:sum(2, { keepdim = true }) * 2 ^ 22):round() / 2 ^ 22
end

---@param photo luagrad.Tensor
---@param settings table
---@return luagrad.Tensor
local function prepare(photo, settings)
  local side, height, width = settings.input_size[2], photo:size(2), photo:size(3)
  local short = math.floor(side / settings.crop_pct)
  local function along(size)
    return resizer(size, math.floor(short * size / math.min(height, width)), side)
  end
  local function to_levels(x) return (x + 0.5):floor():clamp(0, 255) end
  local pixels =
    to_levels(along(height):matmul(to_levels(photo:to("float64"):linear(along(width)))))
  local mean, deviation = lg.tensor(settings.mean), lg.tensor(settings.std)
  return (pixels:to("float32") / 255 - mean:reshape(3, 1, 1)) / deviation:reshape(3, 1, 1)
end

local config = lg.data.read_json(flags.model .. "/config.json")
local model = ResNet18(config.num_classes):eval():to(flags.device)
model:load_state_dict(lg.load(flags.model .. "/model.safetensors"))

local input = prepare(lg.data.read_image(flags.image, { channels = 3 }), config.pretrained_cfg)
local logits = lg.no_grad(model, input:unsqueeze(1):to(flags.device))[1]
if flags.logits then lg.save(flags.logits, logits) end

local labels = {}
if flags.labels then
  for line in io.lines(flags.labels) do
    labels[#labels + 1] = line
  end
end
local chances, classes = logits:softmax():topk(5)
for i, class in ipairs(classes:totable()) do
  print(("%5.1f%%  class %d  %s"):format(100 * chances[i]:item(), class, labels[class] or ""))
end
