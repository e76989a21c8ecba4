-- Convolution and pooling layers. Inputs are batch x channels x the spatial sizes.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local tree = require("luagrad.internal.tree")

---@class luagrad.nn
local nn = {}

---@alias luagrad.Sizes integer|integer[] One for every spatial dimension, or one for each

---@class luagrad.ConvLayerOptions: luagrad.Placement
---@field stride? luagrad.Sizes
---@field padding? luagrad.Sizes|"same"|"valid"
---@field dilation? luagrad.Sizes
---@field groups? integer
---@field bias? boolean
---@field output_padding? luagrad.Sizes Only for ConvTranspose2d

---@param rank integer
---@param least integer
---@return fun(value: any, name: string): integer[]
local function sizes_check(rank, least)
  return function(value, name)
    local listed, sizes = type(value) == "table", {}
    if listed and #check.list(value, name) ~= rank then
      fail("%s must have %d entries, not %d", name, rank, #value)
    end
    for i = 1, rank do
      sizes[i] = check.whole(listed and value[i] or value, name, least)
    end
    return sizes
  end
end

---@param name string
---@param op string
---@param rank integer
---@return fun(in_channels: integer, out_channels: integer, kernel_size: any, options: any): luagrad.Module
local function convolution(name, op, rank)
  local class = layer.class(
    name,
    function(self, x) return lg[op](x, self.weight, self.bias, self.options) end
  )
  local positive, not_negative = sizes_check(rank, 1), sizes_check(rank, 0)
  local transposed = op == "conv_transpose2d"
  local function padding(value, what)
    if type(value) == "string" then return check.choice(value, what, { "same", "valid" }) end
    return not_negative(value, what)
  end
  return function(in_channels, out_channels, kernel_size, options)
    layer.size(in_channels, "in_channels")
    layer.size(out_channels, "out_channels")
    local kernel = positive(kernel_size, "kernel_size")
    options = layer.options(options, {
      stride = positive,
      padding = transposed and not_negative or padding,
      dilation = positive,
      groups = layer.size,
      bias = check.boolean,
      output_padding = transposed and not_negative or nil,
    })
    local groups = options.groups or 1
    if in_channels % groups ~= 0 or out_channels % groups ~= 0 then
      fail(
        "%d and %d channels do not both divide into %d groups",
        in_channels,
        out_channels,
        groups
      )
    end
    local sizes = transposed and { in_channels, out_channels / groups, unpack(kernel) }
      or { out_channels, in_channels / groups, unpack(kernel) }
    local bound = 1 / math.sqrt(sizes[2] * sizes[3] * (sizes[4] or 1) * (sizes[5] or 1))
    local self = layer.new(class, options, in_channels, out_channels, kernel_size)
    self.options = layer.pick(options, "stride", "padding", "dilation", "groups", "output_padding")
    self.weight = layer.uniform(sizes, bound, options)
    if options.bias ~= false then self.bias = layer.uniform({ out_channels }, bound, options) end
    return self
  end
end

local conv1d, conv2d = convolution("Conv1d", "conv1d", 1), convolution("Conv2d", "conv2d", 2)
local conv3d = convolution("Conv3d", "conv3d", 3)
local conv_transpose2d = convolution("ConvTranspose2d", "conv_transpose2d", 2)

--- `lg.conv1d` with a weight of out_channels x in_channels / groups x width.
--- ```lua
--- print(nn.Conv1d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 16)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.Sizes
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.Conv1d(in_channels, out_channels, kernel_size, options)
  return conv1d(in_channels, out_channels, kernel_size, options)
end

--- `lg.conv2d` with a weight of out_channels x in_channels / groups x height x width.
--- ```lua
--- print(nn.Conv2d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 16, 16)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.Sizes
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.Conv2d(in_channels, out_channels, kernel_size, options)
  return conv2d(in_channels, out_channels, kernel_size, options)
end

--- `lg.conv3d` with a weight of out_channels x in_channels / groups x depth x height x width.
--- ```lua
--- print(nn.Conv3d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 4, 4, 4)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.Sizes
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.Conv3d(in_channels, out_channels, kernel_size, options)
  return conv3d(in_channels, out_channels, kernel_size, options)
end

--- `lg.conv_transpose2d` with a weight of in_channels x out_channels / groups x height x width.
--- ```lua
--- print(nn.ConvTranspose2d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 16, 16)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.Sizes
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.ConvTranspose2d(in_channels, out_channels, kernel_size, options)
  return conv_transpose2d(in_channels, out_channels, kernel_size, options)
end

---@param name string
---@param op string
---@return fun(size: luagrad.Sizes, options?: table): luagrad.Module
local function pooling(name, op)
  local class = layer.class(name, function(self, x) return lg[op](x, self.size, self.options) end)
  return function(size, options)
    local sizes = sizes_check(2, 1)(size, "the size")
    local self = layer.new(class, options and check.table(options, "options"), size)
    self.size, self.options = sizes, tree.map(options, tostring)
    return self
  end
end

local max_pool2d, avg_pool2d =
  pooling("MaxPool2d", "max_pool2d"), pooling("AvgPool2d", "avg_pool2d")
local adaptive_avg_pool2d = pooling("AdaptiveAvgPool2d", "adaptive_avg_pool2d")

--- The largest of each window. It takes `lg.max_pool2d`'s options, such as `stride` and `padding`.
--- ```lua
--- print(nn.MaxPool2d(2)(lg.randn(5, 3, 16, 16)).shape)
--- ```
---@param kernel_size luagrad.Sizes
---@param options? table
---@return luagrad.Module
function nn.MaxPool2d(kernel_size, options) return max_pool2d(kernel_size, options) end

--- The mean of each window. It takes `lg.avg_pool2d`'s options, such as `stride` and `padding`.
--- ```lua
--- print(nn.AvgPool2d(2)(lg.randn(5, 3, 16, 16)).shape)
--- ```
---@param kernel_size luagrad.Sizes
---@param options? table
---@return luagrad.Module
function nn.AvgPool2d(kernel_size, options) return avg_pool2d(kernel_size, options) end

--- Means over windows that are chosen to give `output_size`.
--- ```lua
--- print(nn.AdaptiveAvgPool2d(1)(lg.randn(5, 3, 16, 16)).shape)
--- ```
---@param output_size luagrad.Sizes
---@return luagrad.Module
function nn.AdaptiveAvgPool2d(output_size) return adaptive_avg_pool2d(output_size) end

layer.publish(nn)
