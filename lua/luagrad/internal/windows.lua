-- Sliding windows, for the composites that work out their positions.
local axes = require("luagrad.internal.axes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

local windows = {}

---@class luagrad.WindowOptions Each size is one number, or a list with one for each axis
---@field stride? integer|integer[] 1 unless given
---@field padding? integer|integer[] Zeros on both sides; none unless given
---@field dilation? integer|integer[] The spacing of a window's elements; 1 unless given

--- Each field has an entry for each axis.
---@class luagrad.Window
---@field taps integer[] The window's size
---@field grid integer[] How many windows fit
---@field stride integer[]
---@field padding integer[]
---@field dilation integer[]

---@param image integer[]
---@param size any
---@param options luagrad.WindowOptions
---@return luagrad.Window
function windows.slide(image, size, options)
  local rank = #image
  local window = {
    taps = axes.sizes(size, "kernel_size", rank, 1),
    stride = axes.sizes(options.stride or 1, "stride", rank, 1),
    padding = axes.sizes(options.padding or 0, "padding", rank, 0),
    dilation = axes.sizes(options.dilation or 1, "dilation", rank, 1),
    grid = {},
  }
  for axis = 1, rank do
    local span = (window.taps[axis] - 1) * window.dilation[axis] + 1
    local padded = image[axis] + 2 * window.padding[axis]
    if span > padded then
      fail("a window that spans %.0f does not fit in a padded size of %.0f", span, padded)
    end
    window.grid[axis] = math.floor((padded - span) / window.stride[axis]) + 1
  end
  return window
end

--- Along one axis of the padded image, the position from 0 that each tap of each window reads.
---@param window luagrad.Window
---@param axis integer
---@param device string
---@return luagrad.Tensor # Taps x windows
function windows.positions(window, axis, device)
  local taps = (engine.iota(window.taps[axis], device) - 1) * window.dilation[axis]
  return taps:unsqueeze(2) + (engine.iota(window.grid[axis], device) - 1) * window.stride[axis]
end

return windows
