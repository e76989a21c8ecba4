-- Convolution layers. Inputs are batch x channels x the spatial sizes.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")

---@class luagrad.nn
local nn = {}

---@alias luagrad.PerAxis integer|integer[] One for every spatial dimension, or one for each

---@class luagrad.ConvLayerOptions: luagrad.Placement
---@field stride? luagrad.PerAxis
---@field padding? luagrad.PerAxis|"same"|"valid"
---@field dilation? luagrad.PerAxis
---@field groups? integer
---@field bias? boolean
---@field output_padding? luagrad.PerAxis Only for the transposed ones

---@param name string
---@param op string
---@param rank integer
---@return fun(inputs: integer, outputs: integer, kernel_size: any, options: any): luagrad.Module
local function convolution(name, op, rank)
  local class = layer.class(
    name,
    function(self, x) return lg[op](x, self.weight, self.bias, self.options) end
  )
  local positive, not_negative = layer.sizes(rank, 1), layer.sizes(rank, 0)
  local transposed = op:find("transpose") ~= nil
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
local conv_transpose1d = convolution("ConvTranspose1d", "conv_transpose1d", 1)
local conv_transpose2d = convolution("ConvTranspose2d", "conv_transpose2d", 2)
local conv_transpose3d = convolution("ConvTranspose3d", "conv_transpose3d", 3)

--- `lg.conv1d` with a weight of out_channels x in_channels / groups x width.
--- ```lua
--- print(nn.Conv1d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 16)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.PerAxis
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
---@param kernel_size luagrad.PerAxis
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
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.Conv3d(in_channels, out_channels, kernel_size, options)
  return conv3d(in_channels, out_channels, kernel_size, options)
end

--- `lg.conv_transpose1d` with a weight of in_channels x out_channels / groups x width.
--- ```lua
--- print(nn.ConvTranspose1d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 16)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.ConvTranspose1d(in_channels, out_channels, kernel_size, options)
  return conv_transpose1d(in_channels, out_channels, kernel_size, options)
end

--- `lg.conv_transpose2d` with a weight of in_channels x out_channels / groups x height x width.
--- ```lua
--- print(nn.ConvTranspose2d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 16, 16)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.ConvTranspose2d(in_channels, out_channels, kernel_size, options)
  return conv_transpose2d(in_channels, out_channels, kernel_size, options)
end

--- `lg.conv_transpose3d` with a weight of in_channels x out_channels / groups x depth x height x
--- width.
--- ```lua
--- print(nn.ConvTranspose3d(3, 8, 3, { padding = 1 })(lg.randn(5, 3, 4, 4, 4)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.ConvTranspose3d(in_channels, out_channels, kernel_size, options)
  return conv_transpose3d(in_channels, out_channels, kernel_size, options)
end

layer.publish(nn, {
  Conv = {
    "in_channels",
    "out_channels",
    "kernel_size",
    options = { "stride", "padding", "dilation", "groups" },
  },
  ConvTranspose = {
    "in_channels",
    "out_channels",
    "kernel_size",
    options = { "stride", "padding", "output_padding", "groups" },
  },
})
