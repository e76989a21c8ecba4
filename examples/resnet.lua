-- Names what a photo shows, with ResNet-18. DIR holds the files of timm/resnet18.a1_in1k, as
-- published. They have no class names: those come from --labels, a file with one on each line.
local USAGE = "usage: resnet.lua --model DIR --image FILE [--labels FILE] [--logits OUT.npy]"
  .. " [--device cpu|cuda]"
local lg = require("luagrad")

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags = read_flags(USAGE, { device = "cpu" })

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

--- It rounds as timm does, where `lg.data.transforms` may differ by a level.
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

local model, wanted = dofile((arg[0]:gsub("[^/\\]*$", "resnet18.lua", 1)))(flags.model)
model:eval():to(flags.device)

local input = prepare(lg.data.read_image(flags.image, { channels = 3 }), wanted)
local logits = lg.no_grad(model, input:unsqueeze(1):to(flags.device))[1]
if flags.logits then lg.save(flags.logits, logits) end

local labels = {}
if flags.labels then
  for line in assert(lg.open(flags.labels)):lines() do
    labels[#labels + 1] = line
  end
end
local chances, classes = logits:softmax():topk(5)
for i, class in ipairs(classes:totable()) do
  print(("%5.1f%%  class %d  %s"):format(100 * chances[i]:item(), class, labels[class] or ""))
end
