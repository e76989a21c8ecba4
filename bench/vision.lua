-- Common vision networks. vision.py has the same in PyTorch, with the same parameter names.
local lg = require("luagrad")
local nn = lg.nn

local vision = {}

--- A convolution that keeps the size, but for its stride, and then batch norm.
---@param from integer
---@param to integer
---@param size integer
---@param stride integer
---@param activation? luagrad.Module
---@param groups? integer
---@return luagrad.Module
local function stage(from, to, size, stride, activation, groups)
  local options = { stride = stride, padding = (size - 1) / 2, groups = groups, bias = false }
  return nn.Sequential({ nn.Conv2d(from, to, size, options), nn.BatchNorm2d(to), activation })
end

local Residual = nn.module("Residual") --[[@as table]]

---@param layers luagrad.Module[]
---@param shortcut? luagrad.Module
function Residual:init(layers, shortcut)
  self.body, self.shortcut = nn.Sequential(layers), shortcut or nn.Identity()
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Residual:forward(x) return self.body(x) + self.shortcut(x) end

---@param layers luagrad.Module[]
---@param width integer
---@param classes integer
---@return luagrad.Module
local function classifier(layers, width, classes)
  local head = { nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes) }
  return nn.Sequential({ nn.Sequential(layers), unpack(head) })
end

--- MobileNetV2 (Sandler et al., 2018).
---@param blocks integer[][] Each has an expansion, a width, a count and a stride
---@param last integer
---@param classes integer
---@return luagrad.Module
function vision.mobilenet(blocks, last, classes)
  local layers, width = { stage(3, 32, 3, 2, nn.ReLU6()) }, 32
  for _, block in ipairs(blocks) do
    local expansion, to, count, first_stride = unpack(block)
    for i = 1, count do
      local wide, stride = width * expansion, i == 1 and first_stride or 1
      local body = { stage(wide, wide, 3, stride, nn.ReLU6(), wide), stage(wide, to, 1, 1) }
      if expansion > 1 then table.insert(body, 1, stage(width, wide, 1, 1, nn.ReLU6())) end
      layers[#layers + 1] = (stride == 1 and width == to and Residual or nn.Sequential)(body)
      width = to
    end
  end
  layers[#layers + 1] = stage(width, last, 1, 1, nn.ReLU6())
  return classifier(layers, last, classes)
end

--- ResNet (He et al., 2016). With many classes it has ImageNet's stem, and otherwise CIFAR's.
---@param widths integer[]
---@param count integer Blocks of each width
---@param classes integer
---@return luagrad.Module
function vision.resnet(widths, count, classes)
  local width = widths[1]
  local layers = classes > 100
      and { stage(3, width, 7, 2, nn.ReLU()), nn.MaxPool2d(3, { stride = 2, padding = 1 }) }
    or { stage(3, width, 3, 1, nn.ReLU()) }
  for _, to in ipairs(widths) do
    for _ = 1, count do
      local stride = to == width and 1 or 2
      local body = { stage(width, to, 3, stride, nn.ReLU()), stage(to, to, 3, 1) }
      layers[#layers + 1] = Residual(body, stride == 2 and stage(width, to, 1, 2) or nil)
      layers[#layers + 1], width = nn.ReLU(), to
    end
  end
  return classifier(layers, width, classes)
end

---@param from integer
---@param to integer
---@return luagrad.Module
local function double_convolution(from, to)
  local layers = {}
  for i, width in ipairs({ from, to }) do
    layers[3 * i - 2] = nn.Conv2d(width, to, 3, { padding = 1 })
    layers[3 * i - 1], layers[3 * i] = nn.GroupNorm(8, to), nn.SiLU()
  end
  return nn.Sequential(layers)
end

local Level = nn.module("Level") --[[@as table]]

--- A level of a U-Net (Ronneberger et al., 2015). The lowest two meet by interpolation, and the
--- others by a transposed convolution.
---@param from integer
---@param width integer
---@param below integer The number of levels under this one
function Level:init(from, width, below)
  self.down = double_convolution(from, width)
  self.inner = nn.Sequential({
    nn.MaxPool2d(2),
    below > 1 and Level(width, 2 * width, below - 1) or double_convolution(width, 2 * width),
    below > 1 and nn.ConvTranspose2d(2 * width, width, 2, { stride = 2 })
      or nn.Upsample(nil, { scale_factor = 2 }),
  })
  self.up = double_convolution((below > 1 and 2 or 3) * width, width)
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Level:forward(x)
  x = self.down(x)
  return self.up(lg.cat({ x, self.inner(x) }, 2))
end

---@param width integer
---@return luagrad.Module
function vision.unet(width) return nn.Sequential({ Level(3, width, 2), nn.Conv2d(width, 3, 1) }) end

return vision
