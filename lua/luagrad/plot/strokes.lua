-- A chart's series as strokes, on a grid of dots whose origin is at the top left.
local Axis = require("luagrad.plot.axis")

--- Each stroke is a list of { x, y }. Values that are not finite break a line. Of the points that
--- follow one another in a column of dots, only the first, the extremes and the last are kept.
---@param chart plot.Chart
---@param series plot.Series
---@param width number The last column
---@param height number The last row
---@return number[][][]
return function(chart, series, width, height)
  local strokes, stroke, column, dots = {}, nil, nil, {}
  for i = 0, series.y.count - 1 do
    local x, y = series.x.at[i], series.y.at[i]
    if not (Axis.is_finite(x) and Axis.is_finite(y)) then
      stroke = nil
    else
      x, y = chart.x:share(x) * width, (1 - chart.y:share(y)) * height
      if chart.style == "points" then
        local dot = math.floor(y + 0.5) * (width + 1) + math.floor(x + 0.5)
        strokes[#strokes + 1], dots[dot] = not dots[dot] and { { x, y } } or nil, true
      elseif not stroke then
        stroke, column = { { x, y } }, nil
        strokes[#strokes + 1] = stroke
      elseif column ~= math.floor(x) then
        stroke[#stroke + 1], column, dots = { x, y }, math.floor(x), { run = 1 }
      elseif dots.run < 4 then
        stroke[#stroke + 1], dots.run = { x, y }, dots.run + 1
      else
        local a, b, last = stroke[#stroke - 2], stroke[#stroke - 1], stroke[#stroke]
        a[2], b[2] = math.min(a[2], b[2], last[2]), math.max(a[2], b[2], last[2])
        last[1], last[2] = x, y
      end
    end
  end
  return strokes
end
