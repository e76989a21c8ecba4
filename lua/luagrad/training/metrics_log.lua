-- lg.metrics_log.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local is_tensor = require("luagrad.internal.handle").is_tensor
local read_metric = require("luagrad.training.metrics")
local receiver = require("luagrad.internal.receiver")
local system = require("luagrad.internal.system")
local tree = require("luagrad.internal.tree")

--- An open CSV file of metrics.
---@class luagrad.MetricsLog
---@field package _path string
---@field package _file file*
---@field package _columns? string[]
---@field package _has_header boolean
local MetricsLog = {}

---@param value any
---@param name string
---@return string
local function field(value, name)
  local single = is_tensor(value) and value.dtype ~= "float64" and check.FLOATS[value.dtype]
  value = read_metric(value, name)
  if type(value) == "number" then
    -- The fewest digits that read back as the same value.
    for digits = single and 6 or 15, 16 do
      local short = ("%." .. digits .. "g"):format(value)
      local back = ffi.new(single and "float[1]" or "double[1]", tonumber(short))
      if back[0] == value then return short end
    end
    return ("%.17g"):format(value)
  end
  local text = value == nil and "" or tostring(value)
  return text:find('[",\r\n]') and '"' .. text:gsub('"', '""') .. '"' or text
end

--- Adds a row, and flushes it. A column that the row lacks is left blank.
--- ```lua
--- lg.metrics_log(os.tmpname()):write({ step = 1, loss = lg.tensor(0.25) })
--- ```
---@param row table<string, luagrad.Tensor|number|string|boolean>
function MetricsLog:write(row)
  receiver(self, "_path", "write")
  local names = tree.keys(check.table(row, "the row"))
  if #names == 0 then fail("the row is empty") end
  if io.type(self._file) ~= "file" then fail("%s is closed", self._path) end
  local columns, known, header, fields = self._columns or names, {}, {}, {}
  for i, name in ipairs(columns) do
    known[name], header[i] = true, field(check.string(name, "a column's name"), name)
    fields[i] = field(row[name], name)
  end
  for _, name in ipairs(names) do
    if not known[name] then
      fail(
        "%s has no column %s, only %s; the columns option names them all for a new file",
        self._path,
        check.describe(name),
        table.concat(columns, ", ")
      )
    end
  end
  local text = (self._has_header and "" or table.concat(header, ",") .. "\n")
    .. table.concat(fields, ",")
    .. "\n"
  local ok, problem = self._file:write(text)
  if ok then
    ok, problem = self._file:flush()
  end
  if not ok then fail("cannot write %s: %s", self._path, problem) end
  self._columns, self._has_header = columns, true
end

--- Closes the file.
--- ```lua
--- lg.metrics_log(os.tmpname()):close()
--- ```
function MetricsLog:close()
  if io.type(receiver(self, "_path", "close")._file) == "file" then self._file:close() end
end

MetricsLog.write = define.caller("metrics_log", MetricsLog.write)
MetricsLog.close = define.caller("metrics_log", MetricsLog.close)

--- The columns of a log that is already there. A last row that a crash cut short is ended.
---@param file file*
---@return string[]?
local function resume(file)
  file:seek("set")
  local header = file:read("*l")
  if not header then return nil end
  file:seek("end", -1)
  local ended = file:read(1) == "\n"
  file:seek("end")
  if not ended then file:write("\n") end
  local columns, quoted = { "" }, false
  -- A spreadsheet may have added a byte-order mark and carriage returns.
  for text, mark in header:gsub("^\239\187\191", ""):gsub("\r$", ""):gmatch('([^",]*)([",]?)') do
    local doubled = mark == '"' and not quoted and text == "" and columns[#columns] ~= ""
    columns[#columns] = columns[#columns]
      .. text
      .. ((doubled or quoted and mark == ",") and mark or "")
    if mark == '"' then
      quoted = not quoted
    elseif mark == "," and not quoted then
      columns[#columns + 1] = ""
    end
  end
  return columns
end

---@class luagrad.Functions
local functions = {}

--- A CSV file of metrics. Its columns are `columns`, or else the first row's names in sorted order.
--- With `append`, a file that is already there keeps its rows and columns.
--- ```lua
--- local log = lg.metrics_log(os.tmpname(), { columns = { "step", "loss" } })
--- log:write({ step = 1, loss = 0.25 })
--- ```
---@param path string
---@param options? { columns?: string[], append?: boolean }
---@return luagrad.MetricsLog
function functions.metrics_log(path, options)
  options = check.options(options, { columns = true, append = check.boolean })
  local columns = options.columns
    and { unpack(check.list(options.columns, "columns", check.string)) }
  local file, problem =
    system.open(check.string(path, "the path"), options.append and "a+b" or "wb")
  if not file then fail("cannot open %s", problem) end
  ---@cast file -nil
  local found = options.append and resume(file)
  return setmetatable(
    { _path = path, _file = file, _columns = found or columns, _has_header = not not found },
    { __index = MetricsLog }
  )
end

return define.caller("metrics_log", functions.metrics_log)
