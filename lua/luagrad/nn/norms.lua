-- Normalisation layers. Weights start at 1 and biases at 0.
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")

---@class luagrad.nn
local nn = {}

-- In a half type a variance overflows, and a running average loses its small steps.
local STATISTICS = { running_mean = true, running_var = true }

---@param self luagrad.Module
---@param sizes integer[]
---@param options table
---@param has_bias boolean
local function add_affine(self, sizes, options, has_bias)
  self.eps = options.eps
  if options.affine == false or options.elementwise_affine == false then return end
  self.weight = layer.filled(sizes, 1, options)
  if has_bias then self.bias = layer.filled(sizes, 0, options) end
end

---@param name string
---@param normalise fun(x: luagrad.Tensor, weight: any, bias: any, options: table): luagrad.Tensor
---@param kinds table
---@return fun(normalized_shape: any, options: any): luagrad.Module
local function over_last_dimensions(name, normalise, kinds)
  local class = layer.composite(
    name,
    function(self, x)
      return normalise(x, self.weight, self.bias, { eps = self.eps, normalized_shape = self.sizes })
    end
  )
  kinds.eps, kinds.elementwise_affine = check.not_negative, check.boolean
  return function(normalized_shape, options)
    local sizes = type(normalized_shape) == "table" and normalized_shape
      or { normalized_shape or false }
    check.list(sizes, "normalized_shape", layer.size)
    layer.size(sizes[1], "the first size")
    options = layer.options(options, kinds)
    local self = layer.new(class, options, normalized_shape)
    self.sizes = { unpack(sizes) }
    add_affine(self, sizes, options, kinds.bias and options.bias ~= false)
    return self
  end
end

local layer_norm = over_last_dimensions("LayerNorm", function(...) return lg.layer_norm(...) end, {
  bias = check.boolean,
})
local rms_norm = over_last_dimensions(
  "RMSNorm",
  function(x, weight, _, options) return lg.rms_norm(x, weight, options) end,
  {}
)

--- Gives the last dimensions mean 0 and variance 1, then a learned scale and shift.
--- ```lua
--- print(nn.LayerNorm(4)(lg.randn(2, 4)))
--- ```
---@param normalized_shape integer|integer[]
---@param options? { eps?: number, elementwise_affine?: boolean, bias?: boolean }|luagrad.Placement
---@return luagrad.Module
function nn.LayerNorm(normalized_shape, options) return layer_norm(normalized_shape, options) end

--- Divides the last dimensions by their root mean square, then applies a learned scale.
--- ```lua
--- print(nn.RMSNorm(4)(lg.randn(2, 4)))
--- ```
---@param normalized_shape integer|integer[]
---@param options? { eps?: number, elementwise_affine?: boolean }|luagrad.Placement
---@return luagrad.Module
function nn.RMSNorm(normalized_shape, options) return rms_norm(normalized_shape, options) end

local GroupNorm = layer.class("GroupNorm", function(self, x)
  local options = { eps = self.eps }
  return lg.group_norm(x, self.groups, self.weight, self.bias, options)
end)

--- Normalises each sample within groups of channels, then scales and shifts each channel.
--- ```lua
--- print(nn.GroupNorm(2, 6)(lg.randn(5, 6, 8, 8)).shape)
--- ```
---@param groups integer
---@param channels integer
---@param options? { eps?: number, affine?: boolean }|luagrad.Placement
---@return luagrad.Module
function nn.GroupNorm(groups, channels, options)
  if layer.size(channels, "channels") % layer.size(groups, "groups") ~= 0 then
    fail("%d channels do not divide into %d groups", channels, groups)
  end
  options = layer.options(options, { eps = check.not_negative, affine = check.boolean })
  local self = layer.new(GroupNorm, options, groups, channels)
  self.groups = groups
  add_affine(self, { channels }, options, true)
  return self
end

---@class luagrad.BatchNormLayerOptions: luagrad.Placement
---@field eps? number
---@field momentum? number The weight of each batch in the running statistics: 0.1 unless given
---@field affine? boolean
---@field track_running_stats? boolean If false, batch statistics are used after `eval()` too

---@param class luagrad.Module
---@param channels any
---@param options any
---@param default boolean Of `affine` and `track_running_stats`
---@return luagrad.Module
local function new_channel_norm(class, channels, options, default)
  local sizes = { layer.size(channels, "channels") }
  options = layer.options(options, {
    eps = check.not_negative,
    momentum = check.fraction,
    affine = check.boolean,
    track_running_stats = check.boolean,
  })
  local self = layer.new(class, options, channels)
  self.channels, self.momentum = channels, options.momentum
  self.eps = options.eps
  if default or options.affine then add_affine(self, sizes, options, true) end
  if options.track_running_stats or default and options.track_running_stats == nil then
    local wide =
      { dtype = options.dtype == "float64" and "float64" or nil, device = options.device }
    self.running_mean = layer.buffer(layer.filled(sizes, 0, wide))
    self.running_var = layer.buffer(layer.filled(sizes, 1, wide))
    rawset(self, "_statistics", STATISTICS)
    self.num_batches_tracked =
      layer.buffer(lg.zeros({}, { dtype = "int64", device = options.device }))
  end
  return self
end

---@param name string
---@param layouts table<integer, true> The numbers of dimensions that it takes
---@param layout string
---@return fun(channels: integer, options: any): luagrad.Module
local function batch_norm(name, layouts, layout)
  local class = layer.composite(name, function(self, x)
    local given = check.tensor(x, "x").shape
    if not layouts[#given] or given[2] ~= self.channels then
      fail("takes batch x %d%s, not %s", self.channels, layout, given)
    end
    local training = self.training
    local y = lg.batch_norm(x, self.weight, self.bias, {
      running_mean = self.running_mean,
      running_var = self.running_var,
      training = training or not self.running_mean,
      momentum = self.momentum,
      eps = self.eps,
    })
    local count = training and self.num_batches_tracked
    if count then count:detach():add_(1) end
    return y
  end)
  return function(channels, options) return new_channel_norm(class, channels, options, true) end
end

local batch_norm1d = batch_norm("BatchNorm1d", { [2] = true, [3] = true }, ", and perhaps a length")
local batch_norm2d = batch_norm("BatchNorm2d", { [4] = true }, " x height x width")
local batch_norm3d = batch_norm("BatchNorm3d", { [5] = true }, " x depth x height x width")

--- Normalises each channel of batch x channels (x length): by the batch's mean and variance in
--- training, and by their running averages after `eval()`. In a half-precision layer those stay
--- float32.
--- ```lua
--- print(nn.BatchNorm1d(3)(lg.randn(4, 3)))
--- ```
---@param channels integer
---@param options? luagrad.BatchNormLayerOptions
---@return luagrad.Module
function nn.BatchNorm1d(channels, options) return batch_norm1d(channels, options) end

--- `BatchNorm1d` for batch x channels x height x width.
--- ```lua
--- print(nn.BatchNorm2d(3)(lg.randn(4, 3, 8, 8)).shape)
--- ```
---@param channels integer
---@param options? luagrad.BatchNormLayerOptions
---@return luagrad.Module
function nn.BatchNorm2d(channels, options) return batch_norm2d(channels, options) end

--- `BatchNorm1d` for batch x channels x depth x height x width.
--- ```lua
--- print(nn.BatchNorm3d(3)(lg.randn(4, 3, 2, 8, 8)).shape)
--- ```
---@param channels integer
---@param options? luagrad.BatchNormLayerOptions
---@return luagrad.Module
function nn.BatchNorm3d(channels, options) return batch_norm3d(channels, options) end

---@param rank integer
---@return fun(channels: integer, options: any): luagrad.Module
local function instance_norm(rank)
  local class = layer.composite(("InstanceNorm%dd"):format(rank), function(self, x)
    axes.check_images(x, rank)
    local is_batch = x.ndim == rank + 2
    local y = lg.instance_norm(is_batch and x or x:unsqueeze(1), self.weight, self.bias, {
      running_mean = self.running_mean,
      running_var = self.running_var,
      use_input_stats = self.training or not self.running_mean,
      momentum = self.momentum,
      eps = self.eps,
    })
    return is_batch and y or y[1]
  end)
  return function(channels, options) return new_channel_norm(class, channels, options, false) end
end

local instance_norms = { instance_norm(1), instance_norm(2), instance_norm(3) }

--- Normalises each channel of each example of batch x channels x length. It takes the options of
--- `BatchNorm1d`, but `affine` and `track_running_stats` are false unless given.
--- ```lua
--- print(nn.InstanceNorm1d(3)(lg.randn(4, 3, 8)).shape)
--- ```
---@param channels integer
---@param options? luagrad.BatchNormLayerOptions
---@return luagrad.Module
function nn.InstanceNorm1d(channels, options) return instance_norms[1](channels, options) end

--- `InstanceNorm1d` for batch x channels x height x width.
--- ```lua
--- print(nn.InstanceNorm2d(3)(lg.randn(4, 3, 8, 8)).shape)
--- ```
---@param channels integer
---@param options? luagrad.BatchNormLayerOptions
---@return luagrad.Module
function nn.InstanceNorm2d(channels, options) return instance_norms[2](channels, options) end

--- `InstanceNorm1d` for batch x channels x depth x height x width.
--- ```lua
--- print(nn.InstanceNorm3d(3)(lg.randn(4, 3, 8, 8, 8)).shape)
--- ```
---@param channels integer
---@param options? luagrad.BatchNormLayerOptions
---@return luagrad.Module
function nn.InstanceNorm3d(channels, options) return instance_norms[3](channels, options) end

layer.publish(nn, {
  LayerNorm = { "normalized_shape" },
  RMSNorm = { "normalized_shape" },
  GroupNorm = { "num_groups", "num_channels" },
  InstanceNorm = { "num_features" },
  BatchNorm = { "num_features" },
})
