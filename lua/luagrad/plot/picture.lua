-- A tensor as coloured pixels.
local Axis = require("luagrad.plot.axis")
local fail = require("luagrad.internal.errors").fail
local values = require("luagrad.plot.values")

---@class plot.Picture
---@field pixels plot.Values Channels x height x width
---@field channels integer
---@field height integer
---@field width integer
---@field levels plot.Axis From black to white
local Picture = {}
Picture.__index = Picture

--- A batch becomes a grid, filled out with NaN.
---@param batch luagrad.Tensor
---@return luagrad.Tensor
local function tile(batch)
  local count, channels, height, width = unpack(batch.shape)
  local across = math.min(count, math.ceil(math.sqrt(2 * count)))
  local down = math.ceil(count / across)
  local padding = { { 0, across * down - count }, { 0, 0 }, { 0, 1 }, { 0, 1 } }
  local grid = batch:pad(padding, { value = 0 / 0 })
  grid = grid:reshape(down, across, channels, height + 1, width + 1):permute({ 3, 1, 4, 2, 5 })
  grid = grid:reshape(channels, down * (height + 1), across * (width + 1))
  return grid[{ {}, { 1, -2 }, { 1, -2 } }]
end

---@param image luagrad.Tensor
---@param range? number[]
---@return plot.Picture
function Picture.new(image, range)
  local channels = image.ndim == 2 and 1 or image.ndim > 2 and image:size(-3)
  if image.ndim > 4 or image:numel() == 0 or channels ~= 1 and channels ~= 3 and channels ~= 4 then
    fail(
      "an image is a matrix, or 1, 3 or 4 channels x height x width, or a batch of those, not %s%s",
      image.shape,
      image.ndim == 3 and "; use unsqueeze(2) on greys, or permute({ 3, 1, 2 }) on colours" or ""
    )
  end
  if not range and image.dtype == "uint8" and channels > 1 then range = { 0, 255 } end
  image = image:detach():to("cpu"):to("float64")
  if channels == 4 then image = image:narrow(-3, 1, 3) end
  image = image.ndim == 4 and tile(image) or image.ndim == 2 and image:unsqueeze(1) or image
  local self = { pixels = values.read(image, "the image") }
  self.channels, self.height, self.width = unpack(image.shape)
  self.levels = range and Axis.new(range[1], range[2]) or Axis.over({ self.pixels })
  return setmetatable(self, Picture)
end

--- The size at which it fits in a box, never larger than its own.
---@param width integer
---@param height integer
---@return integer width
---@return integer height
function Picture:fitted(width, height)
  local scale = math.min(1, width / self.width, height / self.height)
  return math.max(1, math.floor(self.width * scale)), math.max(1, math.floor(self.height * scale))
end

--- The mean colour under one pixel of a copy of another size, from 0 to 255, or nil if nothing
--- there is finite. Positions count from 0.
---@param column integer
---@param row integer
---@param width integer
---@param height integer
---@return integer[]?
function Picture:color(column, row, width, height)
  local function span(i, size, own)
    local first = math.floor(i * own / size)
    return first, math.max(first, math.floor((i + 1) * own / size) - 1)
  end
  local top, bottom = span(row, height, self.height)
  local left, right = span(column, width, self.width)
  local color = {}
  for channel = 1, self.channels do
    local sum, count = 0, 0
    for y = top, bottom do
      for x = left, right do
        local value = self.pixels.at[((channel - 1) * self.height + y) * self.width + x]
        if Axis.is_finite(value) then
          sum, count = sum + math.min(1, math.max(0, self.levels:share(value))), count + 1
        end
      end
    end
    if count == 0 then return nil end
    color[channel] = math.floor(255 * sum / count + 0.5)
  end
  return { color[1], color[2] or color[1], color[3] or color[1] }
end

return Picture
