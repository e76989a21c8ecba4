-- Layers that rearrange, deform or damp images.
local check = require("luagrad.internal.check")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local namespace = require("luagrad.nn.namespace")
local of_op = require("luagrad.nn.of_op")

---@class luagrad.nn
local nn = {}

local WINDOW_OPTIONS =
  { stride = layer.sizes(2, 1), padding = layer.sizes(2, 0), dilation = layer.sizes(2, 1) }
local unfold = of_op("Unfold", "unfold", WINDOW_OPTIONS)
local Fold = layer.class(
  "Fold",
  function(self, x) return lg.fold(x, self.output_size, self.size, self.options) end
)
local shuffle = of_op("PixelShuffle", "pixel_shuffle")
local unshuffle = of_op("PixelUnshuffle", "pixel_unshuffle")
local response_norm = of_op(
  "LocalResponseNorm",
  "local_response_norm",
  { alpha = check.number, beta = check.number, k = check.number }
)

--- `lg.unfold`: each window becomes a column.
--- ```lua
--- print(nn.Unfold(2, { stride = 2 })(lg.randn(5, 3, 8, 8)).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.WindowOptions
---@return luagrad.Module
function nn.Unfold(kernel_size, options)
  return unfold(layer.sizes(2, 1)(kernel_size, "kernel_size"), options)
end

--- `lg.fold`: each column is added to its window.
--- ```lua
--- print(nn.Fold(8, 2, { stride = 2 })(lg.randn(5, 12, 16)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.WindowOptions
---@return luagrad.Module
function nn.Fold(output_size, kernel_size, options)
  options = check.options(options, WINDOW_OPTIONS)
  local self, sizes = layer.new(Fold, options, output_size, kernel_size), layer.sizes(2, 1)
  self.output_size, self.size = sizes(output_size, "output_size"), sizes(kernel_size, "kernel_size")
  self.options = layer.pick(options, "stride", "padding", "dilation")
  return self
end

--- `lg.pixel_shuffle`: channels become pixels.
--- ```lua
--- print(nn.PixelShuffle(2)(lg.randn(5, 12, 4, 4)).shape)
--- ```
---@param upscale_factor integer
---@return luagrad.Module
function nn.PixelShuffle(upscale_factor)
  return shuffle(layer.size(upscale_factor, "upscale_factor"))
end

--- `lg.pixel_unshuffle`: pixels become channels.
--- ```lua
--- print(nn.PixelUnshuffle(2)(lg.randn(5, 3, 8, 8)).shape)
--- ```
---@param downscale_factor integer
---@return luagrad.Module
function nn.PixelUnshuffle(downscale_factor)
  return unshuffle(layer.size(downscale_factor, "downscale_factor"))
end

--- `lg.local_response_norm` over `size` neighbouring channels.
--- ```lua
--- print(nn.LocalResponseNorm(5)(lg.randn(5, 8, 4, 4)).shape)
--- ```
---@param size integer
---@param options? { alpha?: number, beta?: number, k?: number }
---@return luagrad.Module
function nn.LocalResponseNorm(size, options)
  layer.size(size, "size")
  return response_norm(size, options)
end

local DeformConv2d = layer.class("DeformConv2d", function(self, x, offset, mask)
  local options = layer.pick(self.options, "stride", "padding", "dilation")
  options.mask = mask
  return lg.deform_conv2d(x, offset, self.weight, self.bias, options)
end)

--- `lg.deform_conv2d` with the weights of a `Conv2d`. It is called as `module(x, offset, mask)`,
--- and the mask may be left out.
--- ```lua
--- print(nn.DeformConv2d(3, 8, 3)(lg.randn(5, 3, 6, 6), lg.zeros(5, 18, 4, 4)).shape)
--- ```
---@param in_channels integer
---@param out_channels integer
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.ConvLayerOptions
---@return luagrad.Module
function nn.DeformConv2d(in_channels, out_channels, kernel_size, options)
  local plain = namespace.Conv2d(in_channels, out_channels, kernel_size, options)
  layer.sizes(2, 0)(plain.options.padding or 0, "padding")
  local self = layer.new(DeformConv2d, options, in_channels, out_channels, kernel_size)
  self.options, self.weight = plain.options, plain.weight
  self.bias = plain.bias
  return self
end

local WINDOW = { "dilation", "padding", "stride" }
layer.publish(nn, {
  Unfold = { "kernel_size", options = WINDOW },
  Fold = { "output_size", "kernel_size", options = WINDOW },
  PixelShuffle = { "upscale_factor" },
  PixelUnshuffle = { "downscale_factor" },
  LocalResponseNorm = { "size", options = { "alpha", "beta", "k" } },
  DeformConv = {
    "in_channels",
    "out_channels",
    "kernel_size",
    options = { "stride", "padding", "dilation", "groups" },
  },
})
