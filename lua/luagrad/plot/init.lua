-- lg.plot.
local Axis = require("luagrad.plot.axis")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local loader = require("luagrad.internal.loader")
local values = require("luagrad.plot.values")

---@class luagrad
---@field plot luagrad.plot

--- Charts for the terminal and for SVG. `lg.plot(data, options)` is `lg.plot.line`.
--- ```lua
--- print(lg.plot(lg.linspace(0, 6, 50):sin(), { title = "a wave" }))
--- ```
---@class luagrad.plot
---@overload fun(data: luagrad.PlotData, options?: luagrad.LineOptions): luagrad.Figure
local plot = {}

--- A tensor or a list of numbers, or a table of up to 8 of those, whose keys make the legend.
---@alias luagrad.PlotData any

---@class luagrad.PlotOptions
---@field title? string
---@field xlabel? string
---@field ylabel? string
---@field width? integer In a terminal's columns, without the labels
---@field height? integer In a terminal's rows

---@class plot.Chart: luagrad.PlotOptions
---@field x plot.Axis
---@field y plot.Axis
---@field series plot.Series[]
---@field style? "points"|"bars"
---@field picture? plot.Picture

--- A chart, with a copy of its data. Printing it draws it.
---@class luagrad.Figure
---@field package _chart plot.Chart
local Figure = {}
local FIGURE = { __index = Figure }

---@param figure any
---@return plot.Chart
local function chart_of(figure)
  if getmetatable(figure) ~= FIGURE then
    check.refuse(figure, "self", "a figure (call it with a colon)")
  end
  return figure._chart
end

---@param figure luagrad.Figure
---@return string
function FIGURE.__tostring(figure) return loader.require("luagrad.plot.text")(chart_of(figure)) end

--- The chart as an SVG document. An image is averaged down to 256 pixels on its longer side.
--- ```lua
--- print(#lg.plot({ 3, 1, 2 }):svg())
--- ```
---@return string
function Figure:svg() return loader.require("luagrad.plot.svg")(chart_of(self)) end

--- Writes the chart to a file whose name ends in .svg.
--- ```lua
--- lg.plot({ 3, 1, 2 }):save("chart.svg")
--- ```
---@param path string
function Figure:save(path)
  local text = Figure.svg(self)
  if not check.string(path, "the path"):lower():find("%.svg$") then
    fail("%s: a figure is saved as SVG, so the name must end in .svg", path)
  end
  loader.require("luagrad.io.replace")(path, function(sink) sink(text) end)
end

---@param value any
---@param name string
---@return integer
local function extent(value, name) return check.whole(value, name, 2, 1000) end

---@param range any
---@param name string
local function rising_pair(range, name)
  local is_pair = #check.list(range, name, check.number) == 2
  if not (is_pair and range[1] < range[2] and Axis.is_finite(range[2] - range[1])) then
    fail("%s must be two finite numbers, the lower first", name)
  end
end

---@param options any
---@param kinds table Those beyond what every chart takes
---@return table
local function read_options(options, kinds)
  kinds.title, kinds.xlabel, kinds.ylabel = check.string, check.string, check.string
  kinds.width, kinds.height = extent, extent
  return check.options(options, kinds)
end

---@param chart table
---@param options table
---@return luagrad.Figure
local function new_figure(chart, options)
  for _, name in ipairs({ "title", "xlabel", "ylabel", "width", "height" }) do
    chart[name] = options[name]
  end
  return setmetatable({ _chart = chart }, FIGURE)
end

---@param series plot.Series[]
---@param field "x"|"y"
---@return plot.Values[]
local function column(series, field)
  local arrays = {}
  for i, one in ipairs(series) do
    arrays[i] = one[field]
  end
  return arrays
end

---@class luagrad.LineOptions: luagrad.PlotOptions
---@field x? luagrad.PlotData Where the values lie, for all series or by name; else at 1, 2, 3...
---@field log? boolean A logarithmic y axis, which leaves out what is not positive
---@field points? boolean Dots with no line between them

--- A line for each series, or for each column of a matrix. NaN and infinities leave gaps.
--- ```lua
--- local x = lg.linspace(-3, 3, 60)
--- print(lg.plot.line({ tanh = x:tanh(), slope = 1 - x:tanh() ^ 2 }, { x = x }))
--- ```
---@param data luagrad.PlotData
---@param options? luagrad.LineOptions
---@return luagrad.Figure
function plot.line(data, options)
  if is_tensor(options) or type(options) == "table" and type(rawget(options, 1)) == "number" then
    fail("the options must be named; to plot y against x, write lg.plot(y, { x = x })")
  end
  options = read_options(options, { x = true, log = check.boolean, points = check.boolean })
  local series, x_by_name = values.series(data, false), {}
  local is_shared = not options.x or values.is_one_series(options.x)
  local shared = options.x and is_shared and values.read(options.x, "x")
  for _, one in ipairs(is_shared and {} or values.series(options.x, false)) do
    x_by_name[one.name] = one.y
  end
  for _, one in ipairs(series) do
    local x, y = shared or x_by_name[one.name], one.y
    if not (is_shared or x) then fail("x has no values for %s", one.name or "the data") end
    if x and x.count ~= y.count then
      fail("x has %d values, but %s has %d", x.count, one.name or "the data", y.count)
    end
    one.x = x or values.make(y.count, function(i) return i + 1 end)
    if options.log then one.y = values.make(y.count, function(i) return math.log10(y.at[i]) end) end
  end
  return new_figure({
    series = series,
    style = options.points and "points" or nil,
    x = Axis.over(column(series, "x"), not options.x and "whole" or nil),
    y = Axis.over(column(series, "y"), options.log and "log" or nil),
  }, options)
end

---@class luagrad.HistogramOptions: luagrad.PlotOptions
---@field bins? integer 30 unless given; for whole numbers at most 30, which span equally many
---@field range? number[] The lowest and the highest value to count; all finite ones unless given

local BINS = 30

--- Whole numbers would fall unevenly into bins that are not centred on them.
---@param arrays plot.Values[]
---@return plot.Axis?
---@return integer? bins
local function whole_bins(arrays)
  local low, high = math.huge, -math.huge
  for _, array in ipairs(arrays) do
    for i = 0, array.count - 1 do
      if array.at[i] % 1 ~= 0 then return nil end
      low, high = math.min(low, array.at[i]), math.max(high, array.at[i])
    end
  end
  if not (low <= high and math.max(-low, high) < 1e12) then return nil end
  local each = math.ceil((high - low + 1) / BINS)
  local bins = math.ceil((high - low + 1) / each)
  return Axis.new(low - 0.5, low - 0.5 + bins * each, "whole"), bins
end

--- How many elements fall in each of some equal bins. A tensor may have any shape.
--- ```lua
--- print(lg.plot.histogram(lg.randn(1000), { bins = 20 }))
--- ```
---@param data luagrad.PlotData
---@param options? luagrad.HistogramOptions
---@return luagrad.Figure
function plot.histogram(data, options)
  options = read_options(options, { bins = true, range = rising_pair })
  local series, range = values.series(data, true), options.range
  local x, bins
  if not range and not options.bins then
    x, bins = whole_bins(column(series, "y"))
  end
  x = x or range and Axis.new(range[1], range[2]) or Axis.over(column(series, "y"))
  bins = bins or check.whole(options.bins or BINS, "bins", 1, 1000)
  local most = 1
  for _, one in ipairs(series) do
    local counts = values.make(bins, function() return 0 end)
    for i = 0, one.y.count - 1 do
      local share = x:share(one.y.at[i])
      if share >= 0 and share <= 1 then
        local bin = math.min(bins - 1, math.floor(share * bins))
        counts.at[bin] = counts.at[bin] + 1
        most = math.max(most, counts.at[bin])
      end
    end
    one.y = counts
  end
  return new_figure(
    { series = series, style = "bars", x = x, y = Axis.new(0, most, "whole") },
    options
  )
end

---@class luagrad.ImagePlotOptions: luagrad.PlotOptions
---@field range? number[] Black and white; unless given the extremes, or 0 and 255 for uint8 colour

--- A matrix in greys, channels x height x width in colour, or a batch of those as a grid. NaN and
--- infinities are left blank.
--- ```lua
--- print(lg.plot.image(lg.linspace(0, 6, 16):sin():outer(lg.linspace(0, 6, 32):cos())))
--- ```
---@param image luagrad.Tensor
---@param options? luagrad.ImagePlotOptions
---@return luagrad.Figure
function plot.image(image, options)
  options = read_options(options, { range = rising_pair })
  local picture =
    loader.require("luagrad.plot.picture").new(check.tensor(image, "the image"), options.range)
  local x = Axis.new(0.5, picture.width + 0.5, "whole")
  local y = Axis.new(0.5, picture.height + 0.5, "whole")
  return new_figure({ series = {}, picture = picture, x = x, y = y }, options)
end

local line = define.op("plot", plot.line)
Figure.svg, Figure.save = define.caller("svg", Figure.svg), define.caller("save", Figure.save)
return setmetatable(
  define.submodule(plot --[[@as table]]),
  { __call = function(_, ...) return line(...) end }
)
