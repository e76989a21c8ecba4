-- Layers that pool or resize. Inputs are batch x channels x the spatial sizes.
local check = require("luagrad.internal.check")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local tree = require("luagrad.internal.tree")

---@class luagrad.nn
local nn = {}

---@param name string
---@param op string
---@param kinds table
---@return fun(size: luagrad.PerAxis?, options?: table): luagrad.Module
local function resizing(name, op, kinds)
  local class = layer.class(name, function(self, x) return lg[op](x, self.size, self.options) end)
  return function(size, options)
    local self = layer.new(class, check.options(options, kinds), size)
    self.size, self.options = tree.map(size, tostring), tree.map(options, tostring)
    return self
  end
end

---@param kind "Max"|"Avg"
---@param rank integer
---@return fun(size: luagrad.PerAxis, options?: table): luagrad.Module
local function pooling(kind, rank)
  local positive = layer.sizes(rank, 1)
  local make =
    resizing(("%sPool%dd"):format(kind, rank), ("%s_pool%dd"):format(kind:lower(), rank), {
      stride = positive,
      padding = layer.sizes(rank, 0),
      ceil_mode = check.boolean,
      dilation = kind == "Max" and positive or nil,
      count_include_pad = kind == "Avg" and check.boolean or nil,
    })
  return function(size, options)
    positive(size, "kernel_size")
    return make(size, options)
  end
end

local maximum = { pooling("Max", 1), pooling("Max", 2), pooling("Max", 3) }
local average = { pooling("Avg", 1), pooling("Avg", 2), pooling("Avg", 3) }
local adaptive_average = resizing("AdaptiveAvgPool2d", "adaptive_avg_pool2d", {})
local upsample =
  resizing("Upsample", "interpolate", { mode = true, align_corners = true, scale_factor = true })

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
--- print(nn.AdaptiveAvgPool2d(1)(lg.randn(5, 3, 16, 16)).shape)
--- ```
---@param output_size luagrad.PerAxis
---@return luagrad.Module
function nn.AdaptiveAvgPool2d(output_size)
  layer.sizes(2, 1)(output_size, "output_size")
  return adaptive_average(output_size)
end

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
  Upsample = { "size" },
})
