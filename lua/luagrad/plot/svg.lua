-- A chart as SVG.
local escape = require("luagrad.internal.escape").markup
local strokes_of = require("luagrad.plot.strokes")
local terminal = require("luagrad.internal.terminal")

local COLORS =
  { "#1668b8", "#ee7b1b", "#23985a", "#d3342f", "#8858c8", "#8a5a3c", "#e070b4", "#1aa9b8" }
local WIDTH, HEIGHT, LETTER, TITLE_LETTER = 560, 320, 7.5, 10
local MAX_PIXELS = 256

---@alias plot.Add fun(format: string, ...: any)

---@param add plot.Add
---@param chart plot.Chart
local function draw_lines(add, chart)
  for i, series in ipairs(chart.series) do
    local lines, dots = {}, {}
    for _, stroke in ipairs(strokes_of(chart, series, WIDTH, HEIGHT)) do
      local path = stroke[2] and lines or dots
      for k, point in ipairs(stroke) do
        path[#path + 1] = ("%s%.1f %.1f%s"):format(
          k == 1 and "M" or "L",
          point[1],
          point[2],
          stroke[2] and "" or "h0"
        )
      end
    end
    for _, path in ipairs({ lines, dots }) do
      local PATH = '<path d="%s" fill="none" stroke="%s" stroke-width="%s"/>'
      if path[1] then add(PATH, table.concat(path), COLORS[i], path == lines and 1.75 or 5) end
    end
  end
end

---@param add plot.Add
---@param chart plot.Chart
local function draw_bars(add, chart)
  for i, series in ipairs(chart.series) do
    local step = WIDTH / series.y.count
    add('<g fill="%s" fill-opacity="%s">', COLORS[i], #chart.series > 1 and 0.55 or 0.9)
    for bin = 0, series.y.count - 1 do
      local tall = chart.y:share(series.y.at[bin]) * HEIGHT
      local BAR = '<rect x="%.2f" y="%.2f" width="%.2f" height="%.2f"/>'
      if tall > 0 then add(BAR, bin * step, HEIGHT - tall, step > 4 and step - 1 or step, tall) end
    end
    add("</g>")
  end
end

--- One rectangle for each run of a colour.
---@param add plot.Add
---@param picture plot.Picture
---@param width number
---@param height number
local function draw_picture(add, picture, width, height)
  local across, down = picture:fitted(MAX_PIXELS, MAX_PIXELS)
  add(
    '<g transform="scale(%.4f %.4f)" shape-rendering="crispEdges">',
    width / across,
    height / down
  )
  for row = 0, down - 1 do
    local first, fill = 0, nil
    for column = 0, across do
      local color = column < across and picture:color(column, row, across, down)
      local next_fill = color and ("#%02x%02x%02x"):format(unpack(color)) or nil
      if next_fill ~= fill then
        local RUN = '<rect x="%d" y="%d" width="%d" height="1" fill="%s"/>'
        if fill then add(RUN, first, row, column - first, fill) end
        first, fill = column, next_fill
      end
    end
  end
  add("</g>")
end

---@param add plot.Add
---@param chart plot.Chart
---@param width number
---@param height number
---@return number room For the labels on the left
---@return number overhang The most by which a label below may pass either side
local function draw_axes(add, chart, width, height)
  local RULE, longest, overhang = '<path d="M%.1f %.1f%s%.1f" stroke="%s"/>', 0, 0
  for _, tick in ipairs(chart.x:ticks_across(width / LETTER)) do
    if chart.style ~= "bars" and not chart.picture then
      add(RULE, tick.share * width, 0, "v", height, "#e8e8e8")
    end
    add(RULE, tick.share * width, height, "v", 5, "#666")
    add('<text x="%.1f" y="%.1f">%s</text>', tick.share * width, height + 19, tick.label)
    overhang = math.max(overhang, #tick.label * LETTER / 2)
  end
  for _, tick in ipairs(chart.y:ticks(math.max(2, math.floor(height / 40)))) do
    local y = (chart.picture and tick.share or 1 - tick.share) * height
    if not chart.picture then add(RULE, 0, y, "h", width, "#e8e8e8") end
    add(RULE, 0, y, "h", -5, "#666")
    add('<text x="-9" y="%.1f" text-anchor="end">%s</text>', y + 4, tick.label)
    longest = math.max(longest, #tick.label)
  end
  add('<path d="M0 0V%.1fH%.1f" fill="none" stroke="#666"/>', height, width)
  return 18 + longest * LETTER, overhang
end

---@param add plot.Add
---@param chart plot.Chart
---@param left number
---@return number room
local function draw_legend(add, chart, left)
  local LABEL, picture, longest =
    '<text x="%.1f" y="%.1f" text-anchor="start">%s</text>', chart.picture, 0
  if picture and picture.channels == 1 then
    add('<linearGradient id="greys" x2="0" y2="1">')
    add('<stop stop-color="#fff"/><stop offset="1"/></linearGradient>')
    add('<rect x="%.1f" width="14" height="160" fill="url(#greys)" stroke="#666"/>', left)
    for _, tick in ipairs(picture.levels:ticks(5)) do
      add(LABEL, left + 20, (1 - tick.share) * 160 + 4, tick.label)
      longest = math.max(longest, #tick.label)
    end
  end
  for i, series in ipairs(chart.series) do
    if series.name then
      add(
        '<rect x="%.1f" y="%d" width="14" height="8" rx="2" fill="%s"/>',
        left,
        20 * i - 16,
        COLORS[i]
      )
      add(LABEL, left + 20, 20 * i - 8, escape(series.name))
      longest = math.max(longest, terminal.width(series.name))
    end
  end
  return longest > 0 and 50 + longest * LETTER or 30
end

---@param chart plot.Chart
---@return string
return function(chart)
  local parts, width, height, picture = {}, WIDTH, HEIGHT, chart.picture
  local function add(format, ...) parts[#parts + 1] = format:format(...) end
  if picture then
    local scale = math.min(WIDTH / picture.width, 1.4 * HEIGHT / picture.height)
    width, height = math.max(20, picture.width * scale), math.max(20, picture.height * scale)
  end
  local left, overhang = draw_axes(add, chart, width, height)
  left = left + (chart.ylabel and 20 or 0)
  if picture then
    draw_picture(add, picture, width, height)
  else
    (chart.style == "bars" and draw_bars or draw_lines)(add, chart)
  end
  local right, top = draw_legend(add, chart, width + 18), chart.title and 44 or 18
  if chart.title then
    add(
      '<text x="%.1f" y="-18" font-size="15" font-weight="bold">%s</text>',
      width / 2,
      escape(chart.title)
    )
  end
  if chart.xlabel then
    add('<text x="%.1f" y="%.1f">%s</text>', width / 2, height + 40, escape(chart.xlabel))
  end
  if chart.ylabel then
    add(
      '<text transform="rotate(-90)" x="%.1f" y="%.1f">%s</text>',
      -height / 2,
      18 - left,
      escape(chart.ylabel)
    )
  end
  local widest = math.max(
    terminal.width(chart.title or "") * TITLE_LETTER,
    terminal.width(chart.xlabel or "") * LETTER
  )
  overhang = math.max(overhang, (widest - width) / 2)
  left, right = math.max(left, overhang), math.max(right, overhang)
  local whole_width = left + width + right
  local whole_height = top + math.max(height, 150) + (chart.xlabel and 52 or 32)
  return ([[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %d %d">
<rect width="100%%" height="100%%" fill="#fff"/>
<g transform="translate(%.1f %d)" font-family="sans-serif" font-size="12" text-anchor="middle"
 fill="#222" stroke-linecap="round" stroke-linejoin="round">
%s
</g>
</svg>
]]):format(
    whole_width,
    whole_height,
    whole_width,
    whole_height,
    left,
    top,
    table.concat(parts, "\n")
  )
end
