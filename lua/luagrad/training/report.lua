-- A run's metrics: the means that are being added up, the rows so far, and each view of those.
local Mean = require("luagrad.training.meters").Mean
local collectives = require("luagrad.distributed.collectives")
local lg = require("luagrad.internal.api")
local open_events = require("luagrad.training.tensorboard").open
local pairs = require("luagrad.internal.pairs")
local terminal = require("luagrad.internal.terminal")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

local MAX_SERIES, CELL_WIDTH = require("luagrad.plot.values").MAX_SERIES, 9
local FLOAT64 = { dtype = "float64" }

---@class luagrad.Report
---@field rows table<string, number>[]
---@field private times number[]
---@field private means table<string, luagrad.Mean>
---@field private columns string[]
---@field private out? string Only in rank 1
---@field private is_shown boolean
---@field private shown_columns? integer
---@field private drawn integer The rows that the curves show
---@field private csv? luagrad.MetricsLog
---@field private events? luagrad.EventLog
local Report = {}
Report.__index = Report

---@param out? string
---@param is_shown boolean
---@return luagrad.Report
function Report.new(out, is_shown)
  local self = { rows = {}, times = {}, means = {}, columns = { "epoch", "step" }, drawn = 0 }
  self.out, self.is_shown = world.rank == 1 and out or nil, world.rank == 1 and is_shown
  return setmetatable(self, Report)
end

---@param metrics table<string, luagrad.Tensor|number>
---@param count number
function Report:measure(metrics, count)
  for name, value in pairs(metrics) do
    self.means[name] = self.means[name] or Mean()
    self.means[name]:update(value, count)
  end
end

--- The means since the last call, over every rank.
---@return table<string, number>
function Report:take_means()
  local values = {}
  for _, name in ipairs(tree.keys(self.means)) do
    values[name] = self.means[name]:compute()
  end
  self.means = {}
  return values
end

---@private
---@param first integer
function Report:write_rows(first)
  for i = first, #self.rows do
    local row, metrics = self.rows[i], {}
    self.csv:write(row)
    for name, value in pairs(row) do
      if name ~= "step" then metrics[name] = value end
    end
    self.events:write(row.step, metrics, self.times[i])
  end
end

--- Writes the logs anew, which drops any rows from after the checkpoint. They keep their place on
--- the disk, so that a TensorBoard that is running reads on.
function Report:rewrite()
  if not (self.out and self.rows[1]) then return end
  self:close()
  self.csv = lg.metrics_log(self.out .. "/log.csv", { columns = self.columns })
  self.events = open_events(self.out .. "/events.out.tfevents.luagrad")
  self:write_rows(1)
end

function Report:close()
  if self.csv then self.csv:close() end
  if self.events then self.events:close() end
end

---@private
---@param row table<string, number>
function Report:show(row)
  local header, cells = {}, {}
  for i, name in ipairs(self.columns) do
    local value, label = row[name], name:gsub("%c", " ")
    local text = value and (i <= 2 and "%d" or "%.4g"):format(value) or ""
    local width = math.max(terminal.width(label), i == 1 and 0 or CELL_WIDTH)
    header[i], cells[i] =
      (" "):rep(width - terminal.width(label)) .. label, (" "):rep(width - #text) .. text
  end
  if self.shown_columns ~= #header then
    io.stdout:write(terminal.paint("bold", table.concat(header, "  ")), "\n")
  end
  self.shown_columns = #header
  io.stdout:write((table.concat(cells, "  "):gsub(" +$", "")), "\n")
  io.stdout:flush()
end

---@param row table<string, number>
function Report:add(row)
  local known, count = {}, #self.columns
  for _, name in ipairs(self.columns) do
    known[name] = true
  end
  for _, name in ipairs(tree.keys(row)) do
    if not known[name] then table.insert(self.columns, name) end
  end
  self.rows[#self.rows + 1], self.times[#self.rows + 1] = row, os.time()
  if #self.columns > count then
    self:rewrite()
  elseif self.out then
    self:write_rows(#self.rows)
  end
  if self.is_shown then self:show(row) end
end

--- The name of the chart for each metric: "val_loss" joins "loss".
---@param columns string[]
---@return table<string, string[]>
local function charts_of(columns)
  local charts = {}
  for i = 3, #columns do
    local name, chart = columns[i], columns[i]
    for j = 3, #columns do
      local other = columns[j]
      if
        name:sub(-#other - 1) == "_" .. other
        and #other < #chart
        and #(charts[other] or {}) < MAX_SERIES - 1
      then
        chart = other
      end
    end
    charts[chart] = charts[chart] or {}
    table.insert(charts[chart], name)
  end
  return charts
end

--- Draws the curves, if there are new rows.
function Report:draw()
  if not self.out or self.drawn == #self.rows then return end
  for chart, names in pairs(charts_of(self.columns)) do
    local xs, ys = {}, {}
    for _, name in ipairs(names) do
      local x, y = {}, {}
      for _, row in ipairs(self.rows) do
        if row[name] then
          x[#x + 1], y[#y + 1] = row.step, row[name]
        end
      end
      xs[name], ys[name] = x, y
    end
    local file = chart:gsub("[^%w_-]", function(byte) return ("%%%02X"):format(byte:byte()) end)
    lg.plot(ys, { x = xs, title = chart, xlabel = "step" })
      :save(("%s/%s.svg"):format(self.out, file:sub(1, 200)))
  end
  self.drawn = #self.rows
end

--- The rows are a matrix, since a checkpoint's numbers are slow to write one by one.
---@return table
function Report:state_dict()
  local values, present, sums = {}, {}, {}
  for i, row in ipairs(self.rows) do
    values[i], present[i] = {}, {}
    for j, name in ipairs(self.columns) do
      values[i][j], present[i][j] = row[name] or 0, row[name] ~= nil
    end
  end
  for name, mean in pairs(self.means) do
    sums[name] = mean:_sums()
  end
  return {
    columns = self.columns,
    values = lg.tensor(values, FLOAT64),
    present = lg.tensor(present),
    times = lg.tensor(self.times, FLOAT64),
    sums = collectives.all_gather(sums),
  }
end

---@param saved table
function Report:load_state_dict(saved)
  local present = saved.present:totable()
  self.columns, self.times = saved.columns, saved.times:totable()
  for i, values in ipairs(saved.values:totable()) do
    self.rows[i] = {}
    for j, name in ipairs(self.columns) do
      self.rows[i][name] = present[i][j] and values[j] or nil
    end
  end
  for name, sums in pairs(saved.sums) do
    -- With another number of ranks, the first takes everything.
    local own = #sums == world.size and sums[world.rank]
      or sums:sum(1) * (world.rank == 1 and 1 or 0)
    self.means[name] = Mean()
    self.means[name]._total, self.means[name]._weight = unpack(own:totable())
  end
end

return Report
