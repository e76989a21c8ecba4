-- Tables as spreadsheets save them. One pass finds what each column holds, and a second reads it.
local Column = require("luagrad.data.csv.column")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local header = require("luagrad.data.csv.header")
local numbers = require("luagrad.data.csv.numbers")
local read_text = require("luagrad.data.csv.text")
local rows = require("luagrad.data.csv.rows")

---@class luagrad.data
local data = {}

local MISSING = { "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL" }
local TOTALS = { total = true, totals = true, ["grand total"] = true, sum = true }

---@class luagrad.CsvOptions
---@field header? boolean Whether the first row holds names. With false, they are 1, 2, ...
---@field skip? integer|integer[] How many lines to leave out at the top, or a list of lines
---@field separator? string
---@field decimal? "."|","
---@field text? (string|integer)[] Columns to read as text, whatever they hold
---@field missing? string[] Cells that are NaN in a column of numbers, besides blanks, NA and null
---@field encoding? string UTF-8 unless given, or UTF-16 after its byte-order mark

local OPTIONS = {
  header = check.boolean,
  skip = function(value, name)
    if type(value) == "table" then return check.list(value, name, check.whole) end
    check.whole(value, name, 0)
  end,
  separator = function(value, name)
    if not check.string(value, name):find('^[^"\r\n\128-\255]$') then
      check.refuse(value, name, "one ASCII character")
    end
  end,
  decimal = { ".", "," },
  text = check.list,
  missing = function(value, name) check.list(value, name, check.string) end,
  encoding = check.string,
}

---@param ... any[]
---@return table<any, boolean>
local function set_of(...)
  local set = {}
  for _, list in ipairs({ ... }) do
    for _, item in ipairs(list) do
      set[item] = true
    end
  end
  return set
end

---@class luagrad.CsvTable: luagrad.CsvText
---@field source luagrad.Source
---@field options luagrad.CsvOptions
---@field separator string
---@field top luagrad.CsvRow The header, or without one the first row

---@param source luagrad.Source
---@param options luagrad.CsvOptions
---@return luagrad.CsvTable
local function find_table(source, options)
  local text, skip = read_text(source, options.encoding), options.skip
  -- Excel reads a first line such as sep=; as the separator.
  local declared = text:match('^"?sep=([^"\n])"?[,;\t]*\n')
  local listed = set_of(type(skip) == "table" and skip or {}, { declared and 1 })
  local above = type(skip) == "number" and skip or 0
  local csv = { source = source, options = options, text = text }
  function csv.is_skipped(line) return line <= above or listed[line] end
  csv.separator = options.separator or declared or rows.find_separator(csv) or ","
  -- Under a lone name, commas that the caller says are decimal marks separate nothing.
  if options.decimal == "," and csv.separator == "," and not options.separator then
    local first = rows.sample(csv, ",")[1]
    if first and #first == 1 and not text:find('"', 1, true) then csv.separator = ";" end
  end
  local sample = rows.sample(csv, csv.separator)
  if #sample == 0 then source:fail("it has no rows%s", skip and " but those skipped" or "") end
  csv.top = options.header == false and sample[1] or header.find(source, sample, options.header)
  return csv
end

--- An iterator over the rows of data.
---@param csv luagrad.CsvTable
---@return fun(): luagrad.CsvRow?
local function records(csv)
  local next_row = rows.each(csv, csv.separator)
  local first_line = csv.top.line + (csv.options.header == false and 0 or 1)
  return function()
    for row in next_row do
      if row.problem and row.line >= csv.top.line then
        csv.source:fail("line %d: %s; mend it, or pass the right separator", row.line, row.problem)
      end
      if row.line >= first_line then return row end
    end
  end
end

---@param csv luagrad.CsvTable
---@param row luagrad.CsvRow
local function refuse_width(csv, row)
  local advice = #row > #csv.top and ("skip = %d if the table starts there"):format(row.line - 1)
    or ("skip = { %d } to leave it out"):format(row.line)
  local problem = "line %d has %d cell%s, but line %d has %d; pass %s, or the right separator"
  csv.source:fail(problem, row.line, #row, #row == 1 and "" or "s", csv.top.line, #csv.top, advice)
end

---@param csv luagrad.CsvTable
---@return luagrad.CsvColumn[]
local function make_columns(csv)
  local options, columns = csv.options, {}
  local names = options.header ~= false and header.names(csv.source, csv.top) or {}
  local as_text, missing = set_of(options.text or {}), set_of(MISSING, options.missing or {})
  for i = 1, #csv.top do
    local name = names[i] or i
    columns[i], as_text[name] =
      Column.new(name, as_text[name] or false, missing, options.decimal), nil
  end
  if next(as_text) then csv.source:fail("it has no column %s", check.describe(next(as_text))) end
  return columns
end

--- Shows every cell to its column, and drops the empty columns that spreadsheets leave at the end.
---@param csv luagrad.CsvTable
---@param columns luagrad.CsvColumn[]
---@return integer count
---@return luagrad.CsvRow? last
local function survey(csv, columns)
  local count, shortest, last = 0, csv.top, nil
  for row in records(csv) do
    for i = 1, #row do
      if columns[i] then
        columns[i]:see(row[i], row.line)
      elseif row[i] ~= "" then
        refuse_width(csv, row)
      end
    end
    count, shortest, last = count + 1, #row < #shortest and row or shortest, row
  end
  while #columns > 0 and csv.top[#columns] == "" and columns[#columns].filled == 0 do
    columns[#columns] = nil
  end
  if #shortest < #columns then refuse_width(csv, shortest) end
  return count, last
end

--- Raises where rows around the table would pass for part of it.
---@param csv luagrad.CsvTable
---@param columns luagrad.CsvColumn[]
---@param last? luagrad.CsvRow
local function check_edges(csv, columns, last)
  local line = csv.top.line
  -- The first column often holds row labels, and has no name.
  for i = 2, csv.options.header == nil and #columns or 0 do
    if csv.top[i] == "" and columns[i].filled > 0 then
      local advice = "pass skip = %d if the names are further down, or header = true"
      csv.source:fail("line %d has no name for column %d; " .. advice, line, i, line)
    end
  end
  for _, cell in ipairs(type(csv.options.skip) ~= "table" and last or {}) do
    if TOTALS[cell:lower():gsub(":$", "")] and last then
      local advice = "pass skip = { %d } to leave it out, or skip = {} to keep it"
      csv.source:fail("line %d looks like a row of totals; " .. advice, last.line, last.line)
    end
    if cell ~= "" and not tonumber(cell) then break end
  end
end

--- The decimal mark of each column of numbers. One that does not show its own follows the others.
---@param csv luagrad.CsvTable
---@param columns luagrad.CsvColumn[]
---@return table<integer, "."|",">
local function find_decimals(csv, columns)
  local points, commas, decimals = false, false, {}
  for _, column in ipairs(columns) do
    column:settle(csv.source)
    points = points or not column.is_text and column.first["."] ~= nil
    commas = commas or not column.is_text and column.first[","] ~= nil
  end
  local usual = points ~= commas and (points and "." or ",") or nil
  for i, column in ipairs(columns) do
    if not column.is_text then
      decimals[i] = column:find_decimal(csv.source, usual, csv.separator == ",")
    end
  end
  return decimals
end

---@param csv luagrad.CsvTable
---@return table<string|integer, any>
---@return (string|integer)[]
local function read_columns(csv)
  local columns = make_columns(csv)
  local count, last = survey(csv, columns)
  check_edges(csv, columns, last)
  local decimals, by_name, names, targets = find_decimals(csv, columns), {}, {}, {}
  for i, column in ipairs(columns) do
    local values = column.is_text and {} or engine.empty({ count }, "float64")
    targets[i] = column.is_text and values or values:data() - 1
    if column.filled > 0 or csv.top[i] ~= "" or csv.options.header == false then
      by_name[column.name], names[#names + 1] = values, column.name
    end
  end
  local position = 0
  for row in records(csv) do
    position = position + 1
    for i = 1, #columns do
      local cell, decimal, target = row[i], decimals[i], targets[i]
      local is_missing = decimal and (cell == "" or columns[i].missing[cell])
      target[position] = is_missing and 0 / 0 or decimal and numbers.parse(cell, decimal) or cell
    end
  end
  return by_name, names
end

--- Reads a table as spreadsheets save it. It gives the columns by name, and then the names in
--- order. A column of numbers is a float64 tensor with NaN for blanks; any other is a list of
--- strings. The separator, the decimal mark and a title are found from the file; where it is
--- ambiguous, the error names the line and the option to pass.
--- ```lua
--- local path = os.tmpname()
--- local file = assert(io.open(path, "w"))
--- file:write("city;rain\nOslo;7,5\nLima;0,1\n"); file:close()
--- local columns, names = lg.data.read_csv(path)
--- print(names[2], columns.rain, columns.city[1]); os.remove(path)
--- ```
---@param path string
---@param options? luagrad.CsvOptions
---@return table<string|integer, any> columns
---@return (string|integer)[] names
function data.read_csv(path, options)
  local checked = check.options(options, OPTIONS)
  return Source.with_file(
    path,
    function(source) return read_columns(find_table(source, checked)) end
  )
end

return define.submodule(data)
