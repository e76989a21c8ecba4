-- A chart as text for a terminal.
local bit = require("bit")
local escape = require("luagrad.internal.escape")
local strokes_of = require("luagrad.plot.strokes")
local terminal = require("luagrad.internal.terminal")

local COLORS =
  { "38;5;33", "38;5;208", "38;5;35", "38;5;196", "38;5;135", "38;5;130", "38;5;212", "38;5;44" }
-- Without colour, these tell the series apart.
local MARKS = { "*", "o", "+", "x", "#", "@", "%", "=" }
local EIGHTHS = { [0] = " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" }
local SHADES = " .:-=+*#%@"
-- The bit of each dot in a Braille character, by column and then row.
local DOTS = { [0] = { [0] = 1, 2, 4, 64 }, { [0] = 8, 16, 32, 128 } }

---@param value number
---@return integer
local function round(value) return math.floor(value + 0.5) end

---@param chart plot.Chart
---@return boolean
local function needs_marks(chart) return #chart.series > 1 and not terminal.has_color() end

---@alias plot.Cell fun(column: integer, row: integer): string Both from 0

---@param chart plot.Chart
---@param width integer
---@param height integer
---@return plot.Cell
local function line_cells(chart, width, height)
  local dots, owners = {}, {}
  for owner, series in ipairs(chart.series) do
    for _, stroke in ipairs(strokes_of(chart, series, 2 * width - 1, 4 * height - 1)) do
      for i, to in ipairs(stroke) do
        local from = stroke[i - 1] or to
        local steps =
          math.max(1, math.ceil(math.max(math.abs(to[1] - from[1]), math.abs(to[2] - from[2]))))
        for step = 1, steps do
          local x = round(from[1] + (to[1] - from[1]) * step / steps)
          local y = round(from[2] + (to[2] - from[2]) * step / steps)
          local cell = math.floor(y / 4) * width + math.floor(x / 2)
          dots[cell], owners[cell] = bit.bor(dots[cell] or 0, DOTS[x % 2][y % 4]), owner
        end
      end
    end
  end
  local marked = needs_marks(chart)
  return function(column, row)
    local set, owner = dots[row * width + column], owners[row * width + column]
    if not set then return " " end
    if marked then return MARKS[owner] end
    return terminal.paint(
      COLORS[owner],
      string.char(0xE2, 0xA0 + bit.rshift(set, 6), 0x80 + set % 64)
    )
  end
end

--- The shortest bar that reaches a cell is in front.
---@param chart plot.Chart
---@param width integer
---@param height integer
---@return plot.Cell
local function bar_cells(chart, width, height)
  local marked = needs_marks(chart)
  return function(column, row)
    local front, least, is_shared = nil, math.huge, false
    for owner, series in ipairs(chart.series) do
      local bins, count = series.y.count, 0
      local first = math.floor(column * bins / width)
      for bin = first, math.max(first, math.floor((column + 1) * bins / width) - 1) do
        count = math.max(count, series.y.at[bin])
      end
      local eighths = math.ceil(8 * height * chart.y:share(count)) - 8 * (height - 1 - row)
      if eighths > 0 then
        is_shared = front ~= nil
        if eighths < least then
          front, least = owner, eighths
        end
      end
    end
    if not front then return " " end
    local block = EIGHTHS[is_shared and 8 or math.min(8, least)]
    return marked and MARKS[front] or terminal.paint(COLORS[front], block)
  end
end

---@param color? integer[]
---@return string
local function shade_of(color)
  if not color then return " " end
  local position = 1
    + round((0.3 * color[1] + 0.59 * color[2] + 0.11 * color[3]) / 255 * (#SHADES - 1))
  return SHADES:sub(position, position)
end

--- A cell is two pixels high where there is colour.
---@param top? integer[]
---@param bottom? integer[]
---@return string
local function pixel_pair(top, bottom)
  if not top and not bottom then return " " end
  local style = "38;2;" .. table.concat(top or bottom or {}, ";")
  if top and bottom then style = style .. ";48;2;" .. table.concat(bottom, ";") end
  return terminal.paint(style, top and "▀" or "▄")
end

---@param picture plot.Picture
---@param width integer
---@param height integer
---@return plot.Cell
---@return integer width
---@return integer height
local function picture_cells(picture, width, height)
  local across, down = picture:fitted(width, 2 * height)
  local zoom = math.min(width / across, 2 * height / down, 8)
  -- A whole number of cells to each pixel, where there is room.
  zoom = zoom >= 2 and zoom - zoom % 2 or 1
  across, down = across * zoom, math.ceil(down * zoom / 2)
  local function cell(column, row)
    if not terminal.has_color() then return shade_of(picture:color(column, row, across, down)) end
    return pixel_pair(
      picture:color(column, 2 * row, across, 2 * down),
      picture:color(column, 2 * row + 1, across, 2 * down)
    )
  end
  return cell, across, down
end

---@param chart plot.Chart
---@return string?
local function legend_of(chart)
  local picture, keys = chart.picture, {}
  if picture and picture.channels == 1 then
    for i = 0, 9 do
      local grey = round(255 * i / 9)
      local color = { grey, grey, grey }
      keys[i + 1] = terminal.has_color() and pixel_pair(color, color) or shade_of(color)
    end
    return ("%.4g [%s] %.4g"):format(picture.levels.low, table.concat(keys), picture.levels.high)
  end
  local sample = chart.style == "bars" and "█" or chart.style == "points" and "•" or "──"
  for i, series in ipairs(chart.series) do
    local key = needs_marks(chart) and MARKS[i] or terminal.paint(COLORS[i], sample)
    keys[i] = series.name and key .. " " .. escape.line(series.name)
  end
  return keys[1] and table.concat(keys, "   ")
end

---@param chart plot.Chart
---@param width integer
---@param margin integer
---@return string rule
---@return string labels
local function bottom_axis(chart, width, margin)
  local rule, labels = {}, ""
  for column = 1, width do
    rule[column] = "─"
  end
  for _, tick in ipairs(chart.x:ticks_across(width)) do
    local column = math.min(width - 1, math.floor(tick.share * width))
    local gap = margin + 2 + column - math.floor((#tick.label - 1) / 2) - #labels
    if gap > 0 then
      rule[column + 1], labels = "┬", labels .. (" "):rep(gap) .. tick.label
    end
  end
  return (" "):rep(margin + 1) .. "└" .. table.concat(rule), labels
end

---@param chart plot.Chart
---@return string
return function(chart)
  local height = chart.height or chart.picture and 28 or 15
  local width = chart.width or math.max(20, math.min(terminal.columns(), 100) - 14)
  local cell
  if chart.picture then
    cell, width, height = picture_cells(chart.picture, width, height)
  elseif chart.style == "bars" then
    local bins = chart.series[1].y.count
    width = bins < width and width - width % bins or width
    cell = bar_cells(chart, width, height)
  else
    cell = line_cells(chart, width, height)
  end

  local labels, margin = {}, 0
  for _, tick in ipairs(chart.y:ticks(math.max(2, math.floor(height / 2)))) do
    local from_top = chart.picture and tick.share or 1 - tick.share
    labels[math.min(height - 1, math.floor(from_top * height))] = tick.label
    margin = math.max(margin, #tick.label)
  end
  local lines = {}
  local function centre(text, style)
    local indent = (" "):rep(
      margin + 2 + math.max(0, math.floor((width - terminal.width(text)) / 2))
    )
    lines[#lines + 1] = indent .. (style and terminal.paint(style, text) or text)
  end
  if chart.title then centre(escape.line(chart.title), "bold") end
  lines[#lines + 1] = chart.ylabel and escape.line(chart.ylabel)
  for row = 0, height - 1 do
    local label, cells = labels[row] or "", {}
    for column = 0, width - 1 do
      cells[column + 1] = cell(column, row)
    end
    local edge = (" "):rep(margin - #label) .. label .. (labels[row] and " ┤" or " │")
    lines[#lines + 1] = edge .. table.concat(cells):match("^(.-) *$")
  end
  lines[#lines + 1], lines[#lines + 2] = bottom_axis(chart, width, margin)
  if chart.xlabel then centre(escape.line(chart.xlabel)) end
  local legend = legend_of(chart)
  if legend then centre(legend) end
  return table.concat(lines, "\n")
end
