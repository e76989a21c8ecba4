-- Layers that pool or resize. Inputs are batch x channels x the spatial sizes.
local check = require("luagrad.internal.check")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local of_op = require("luagrad.nn.of_op")

---@class luagrad.nn
local nn = {}

---@param kind "Max"|"Avg"
---@param rank integer
---@return fun(size: luagrad.PerAxis, options?: table): luagrad.Module
local function pooling(kind, rank)
  local positive = layer.sizes(rank, 1)
  local make = of_op(("%sPool%dd"):format(kind, rank), ("%s_pool%dd"):format(kind:lower(), rank), {
    stride = positive,
    padding = layer.sizes(rank, 0),
    ceil_mode = check.boolean,
    dilation = kind == "Max" and positive or nil,
    return_indices = kind == "Max" and check.boolean or nil,
    count_include_pad = kind == "Avg" and check.boolean or nil,
  })
  return function(size, options)
    positive(size, "kernel_size")
    return make(size, options)
  end
end

---@param kind "Max"|"Avg"
---@param rank integer
---@return fun(size: luagrad.PerAxis, options?: table): luagrad.Module
local function adaptive(kind, rank)
  local op = ("adaptive_%s_pool%dd"):format(kind:lower(), rank)
  local make =
    of_op(("Adaptive%sPool%dd"):format(kind, rank), op, { return_indices = check.boolean })
  return function(size, options)
    layer.sizes(rank, 1)(size, "output_size")
    return make(size, options)
  end
end

---@param rank integer
---@return fun(size: luagrad.PerAxis, options?: table): luagrad.Module
local function unpooling(rank)
  local op = ("max_unpool%dd"):format(rank)
  local class = layer.class(("MaxUnpool%dd"):format(rank), function(self, x, indices, output_size)
    local options =
      { stride = self.options.stride, padding = self.options.padding, output_size = output_size }
    return lg[op](x, indices, self.size, options)
  end)
  return function(size, options)
    options =
      check.options(options, { stride = layer.sizes(rank, 1), padding = layer.sizes(rank, 0) })
    local self = layer.new(class, options, size)
    self.size = layer.sizes(rank, 1)(size, "kernel_size")
    self.options = layer.pick(options, "stride", "padding")
    return self
  end
end

local maximum = { pooling("Max", 1), pooling("Max", 2), pooling("Max", 3) }
local average = { pooling("Avg", 1), pooling("Avg", 2), pooling("Avg", 3) }
local adaptive_max = { adaptive("Max", 1), adaptive("Max", 2), adaptive("Max", 3) }
local adaptive_average = { adaptive("Avg", 1), adaptive("Avg", 2), adaptive("Avg", 3) }
local unpool = { unpooling(1), unpooling(2), unpooling(3) }
local upsample =
  of_op("Upsample", "interpolate", { mode = true, align_corners = true, scale_factor = true })

--- The largest of each window, as `lg.max_pool1d` gives it.
--- ```lua
--- print(nn.MaxPool1d(2)(lg.randn(5, 3, 8)).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.MaxPoolOptions
---@return luagrad.Module
function nn.MaxPool1d(kernel_size, options) return maximum[1](kernel_size, options) end

--- The largest of each window, as `lg.max_pool2d` gives it.
--- ```lua
--- print(nn.MaxPool2d(2)(lg.randn(5, 3, 8, 8)).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.MaxPoolOptions
---@return luagrad.Module
function nn.MaxPool2d(kernel_size, options) return maximum[2](kernel_size, options) end

--- The largest of each window, as `lg.max_pool3d` gives it.
--- ```lua
--- print(nn.MaxPool3d(2)(lg.randn(5, 3, 8, 8, 8)).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.MaxPoolOptions
---@return luagrad.Module
function nn.MaxPool3d(kernel_size, options) return maximum[3](kernel_size, options) end

--- The mean of each window, as `lg.avg_pool1d` gives it.
--- ```lua
--- print(nn.AvgPool1d(2)(lg.randn(5, 3, 8)).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.AvgPoolOptions
---@return luagrad.Module
function nn.AvgPool1d(kernel_size, options) return average[1](kernel_size, options) end

--- The mean of each window, as `lg.avg_pool2d` gives it.
--- ```lua
--- print(nn.AvgPool2d(2)(lg.randn(5, 3, 8, 8)).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.AvgPoolOptions
---@return luagrad.Module
function nn.AvgPool2d(kernel_size, options) return average[2](kernel_size, options) end

--- The mean of each window, as `lg.avg_pool3d` gives it.
--- ```lua
--- print(nn.AvgPool3d(2)(lg.randn(5, 3, 8, 8, 8)).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? luagrad.AvgPoolOptions
---@return luagrad.Module
function nn.AvgPool3d(kernel_size, options) return average[3](kernel_size, options) end

--- Means over windows that are chosen to give `output_size`.
--- ```lua
--- print(nn.AdaptiveAvgPool1d(1)(lg.randn(5, 3, 8)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@return luagrad.Module
function nn.AdaptiveAvgPool1d(output_size) return adaptive_average[1](output_size) end

--- Means over windows that are chosen to give `output_size`.
--- ```lua
--- print(nn.AdaptiveAvgPool2d(1)(lg.randn(5, 3, 8, 8)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@return luagrad.Module
function nn.AdaptiveAvgPool2d(output_size) return adaptive_average[2](output_size) end

--- Means over windows that are chosen to give `output_size`.
--- ```lua
--- print(nn.AdaptiveAvgPool3d(1)(lg.randn(5, 3, 8, 8, 8)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@return luagrad.Module
function nn.AdaptiveAvgPool3d(output_size) return adaptive_average[3](output_size) end

--- Maxima over windows that are chosen to give `output_size`.
--- ```lua
--- print(nn.AdaptiveMaxPool1d(3)(lg.randn(5, 3, 8)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@param options? { return_indices?: boolean }
---@return luagrad.Module
function nn.AdaptiveMaxPool1d(output_size, options) return adaptive_max[1](output_size, options) end

--- Maxima over windows that are chosen to give `output_size`.
--- ```lua
--- print(nn.AdaptiveMaxPool2d(3)(lg.randn(5, 3, 8, 8)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@param options? { return_indices?: boolean }
---@return luagrad.Module
function nn.AdaptiveMaxPool2d(output_size, options) return adaptive_max[2](output_size, options) end

--- Maxima over windows that are chosen to give `output_size`.
--- ```lua
--- print(nn.AdaptiveMaxPool3d(3)(lg.randn(5, 3, 8, 8, 8)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@param options? { return_indices?: boolean }
---@return luagrad.Module
function nn.AdaptiveMaxPool3d(output_size, options) return adaptive_max[3](output_size, options) end

--- `lg.max_unpool1d`, called as `module(x, indices, output_size)`. The size may be left out.
--- ```lua
--- local pool = nn.MaxPool1d(2, { return_indices = true })
--- print(nn.MaxUnpool1d(2)(pool(lg.randn(5, 3, 8))).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? { stride?: luagrad.PerAxis, padding?: luagrad.PerAxis }
---@return luagrad.Module
function nn.MaxUnpool1d(kernel_size, options) return unpool[1](kernel_size, options) end

--- `lg.max_unpool2d`, called as `module(x, indices, output_size)`. The size may be left out.
--- ```lua
--- local pool = nn.MaxPool2d(2, { return_indices = true })
--- print(nn.MaxUnpool2d(2)(pool(lg.randn(5, 3, 8, 8))).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? { stride?: luagrad.PerAxis, padding?: luagrad.PerAxis }
---@return luagrad.Module
function nn.MaxUnpool2d(kernel_size, options) return unpool[2](kernel_size, options) end

--- `lg.max_unpool3d`, called as `module(x, indices, output_size)`. The size may be left out.
--- ```lua
--- local pool = nn.MaxPool3d(2, { return_indices = true })
--- print(nn.MaxUnpool3d(2)(pool(lg.randn(5, 3, 8, 8, 8))).shape)
--- ```
---@param kernel_size luagrad.PerAxis
---@param options? { stride?: luagrad.PerAxis, padding?: luagrad.PerAxis }
---@return luagrad.Module
function nn.MaxUnpool3d(kernel_size, options) return unpool[3](kernel_size, options) end

--- `lg.interpolate` to `size`, or by the option `scale_factor`.
--- ```lua
--- print(nn.Upsample({ scale_factor = 2 })(lg.randn(5, 3, 8, 8)).shape)
--- ```
---@param size? luagrad.PerAxis|luagrad.InterpolateOptions
---@param options? luagrad.InterpolateOptions
---@return luagrad.Module
function nn.Upsample(size, options)
  return upsample(size --[[@as luagrad.PerAxis]], options)
end

layer.publish(nn, {
  MaxPool = { "kernel_size", options = { "stride", "padding", "dilation" } },
  AvgPool = { "kernel_size", options = { "stride", "padding" } },
  AdaptiveAvgPool = { "output_size" },
  AdaptiveMaxPool = { "output_size" },
  MaxUnpool = { "kernel_size", options = { "stride", "padding" } },
  Upsample = { "size" },
})
