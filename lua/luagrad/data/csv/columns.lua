-- Reads a CSV file's columns: one pass counts the rows, one reads numbers, and one reads text.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")

local MISSING = { "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "-nan", "null", "NULL" }
local TOTALS = { total = true, totals = true, ["grand total"] = true, sum = true }
local ASCII =
  { ["\194\160"] = " ", ["\226\128\175"] = " ", ["−"] = "-", ["’"] = "'", ["∞"] = "inf" }
local ADDRESS = "^%d+%.%d+%.%d+%.%d+$"
-- A column whose words outnumber its numbers by this many is text, whatever follows.
local WORD_LEAD = 100

--- A number as a spreadsheet formats it, or nil.
---@param cell string
---@param mark? string With none, a cell that has a point or a comma is no number
---@return number?
local function read_number(cell, mark)
  cell = cell:gsub("[\194-\244][\128-\191]+", ASCII):match("^ *(.*)"):match(".*[^ ]") or ""
  if cell:find("^[-+]?[iI]") then return tonumber(cell) end
  local head, group, rest = cell:match("^([-+]?[1-9]%d?%d?)([.,' ])(.*)")
  if group and group ~= mark and (mark or group:find("[' ]")) then
    local groups, fraction = (group .. rest):match("^([%d%" .. group .. "]*)(.*)")
    if groups:gsub("%" .. group .. "%d%d%d", "") ~= "" then return nil end
    cell = head .. groups:gsub("%D", "") .. fraction
  end
  local value = C.lg_csv_number(cell, #cell, mark and mark:byte() or 0)
  return value == value and value or nil
end

--- Why a word may be meant as a number, if it may.
---@param word string
---@return string?
local function doubt(word)
  local bare =
    word:gsub("€", ""):gsub("£", ""):gsub("¥", ""):gsub("[$%%()]", ""):gsub("%-$", "")
  if word:find("^[-+]?%d+$") then return "has more digits than float64; round it" end
  if not (read_number(bare, ".") or read_number(bare, ",")) then return nil end
  return bare ~= word and "is a formatted number; save it as a plain one"
    or 'is no number under one sure decimal mark; pass decimal = "." or decimal = ","'
end

--- Calls `visit(place, column, row)` for each cell, with rows from 0. It returns their count.
---@param csv luagrad.CsvLayout
---@param columns table[]
---@param visit fun(place: any, column: table, row: integer)
---@return integer
---@return any # The lg_csv at the end
local function each_cell(csv, columns, visit)
  local place, row, i, problem = ffi.new("lg_csv", csv.body), 0, 0, nil ---@type any
  while place.problem == nil and not problem and (i > 0 or C.lg_csv_next_row(place)) do
    i = i + 1
    if not C.lg_csv_next_cell(place) and i <= csv.top.last then problem = "it has too few cells" end
    if i > #columns and place.length > 0 then problem = "it has too many cells" end
    if i <= #columns then visit(place, columns[i], row) end
    if i >= #columns and not place.has_cell then
      row, i = row + 1, 0
    end
  end
  if place.problem == nil and not problem then return row, place end
  local line, advice =
    place.row_line, "skip = { %d } to leave it out, skip = %d if the table starts there"
  problem = problem or ffi.string(place.problem)
  return csv:fail(
    line,
    ": %s; pass " .. advice .. ", or the right separator",
    problem,
    line,
    line - 1
  )
end

--- The count of rows, and the decimal mark of the first cell that can have only one.
---@param csv luagrad.CsvLayout
---@param columns table[]
---@return integer
---@return string?
local function survey(csv, columns)
  local mark = csv.options.decimal
  local has_marks = csv.text:find(".", 1, true)
    or csv.text:find(csv.separator == "," and '"' or ",", 1, true)
  local function look(place, column)
    if
      mark
      or not has_marks
      or column.is_text
      or C.lg_csv_number(place.cell, place.length, 0) > -math.huge
    then
      return
    end
    local cell = csv.cell(place)
    if not (cell:find(".", 1, true) or cell:find(",", 1, true)) then return end
    local point, comma = read_number(cell, "."), read_number(cell, ",")
    mark = point and not comma and "." or comma and not point and cell:find(",") and "," or nil
  end
  local rows, finish = each_cell(csv, columns, look)
  if csv.top.last > 1 or csv.options.skip_blank_lines then return rows, mark end
  csv.body.blanks_until = finish.row_line
  rows, finish = each_cell(csv, columns, look)
  if finish.blank_line == 0 or csv.options.skip_blank_lines == false then return rows, mark end
  local problem = " is blank, in a file of one column; pass skip_blank_lines = false if it is a "
    .. "missing value, skip_blank_lines = true if not, or skip = %d if a title is above it"
  return csv:fail(finish.blank_line, problem, finish.blank_line)
end

--- Fills the columns' `values`, and counts the cells that are no numbers.
---@param csv luagrad.CsvLayout
---@param columns table[]
---@param mark? string
local function read_numbers(csv, columns, mark)
  local missing, has_commas = {}, csv.separator == ","
  for _, word in ipairs(dims.join(MISSING, csv.options.missing or {})) do
    missing[word] = 0 / 0
  end
  -- Under a comma that the caller did not give, 1.234 between commas and an address stay in doubt.
  local dotted = mark == ","
    and not csv.options.decimal
    and (has_commas and "^[^,.]*%.[^,]*$" or ADDRESS)
  local byte, may_be_missing = (mark or has_commas and "." or "\0"):byte(), csv.options.missing
  each_cell(csv, columns, function(place, column, row)
    if column.is_text or column.votes < -WORD_LEAD then return end
    local value = C.lg_csv_number(place.cell, place.length, byte) ---@type number?
    if value ~= value or may_be_missing then
      local cell = csv.cell(place)
      value = missing[cell]
        or value == value and value
        or not (dotted and cell:find(dotted)) and read_number(cell, mark)
      -- A repeated word may be a marker for a missing number, so it counts only once.
      if not value and cell ~= column.word then
        column.votes, column.last_word = column.votes - 1, cell
      end
      if not (value or column.word) then
        column.word, column.line = cell, place.row_line
      end
    end
    column.values[row], column.votes =
      value or 0, column.votes + (value and value == value and 1 or 0)
    column.is_filled = column.is_filled or place.length > 0
  end)
end

--- Whether a column is text. It raises if it is neither that nor numbers.
---@param csv luagrad.CsvLayout
---@param column table
---@return boolean
local function is_text(csv, column)
  local word, line, name = column.word, column.line, check.describe(column.name)
  if not word then return column.is_text end
  if column.votes < 0 and not (doubt(word) and doubt(column.last_word)) then return true end
  local problem = doubt(word)
    or (
      "is not a number; pass missing = { %s } to read it as NaN, skip = { %d } to leave the "
      .. "line out, skip = %d if it is a name"
    ):format(check.describe(word), line, line - 1)
  local format = ", column %s: %s %s, or pass text = { %s } to read the column as text"
  return csv:fail(line, format, name, check.describe(word), problem, name)
end

---@param csv luagrad.CsvLayout
---@return table<string|integer, any>
---@return (string|integer)[]
return function(csv)
  local options, top, columns, by_name = csv.options, csv.top, {}, {}
  for i, cell in ipairs(top) do
    local name = options.header ~= false and (cell:match("%S.*%S") or cell:match("%S")) or i
    local problem = " names two columns %s; pass header = false and skip = %d to number them"
    if by_name[name] then csv:fail(top.line, problem, check.describe(name), top.line) end
    columns[i] = { name = name, votes = 0, is_text = false, is_filled = false }
    by_name[name] = columns[i]
  end
  for _, name in ipairs(options.text or {}) do
    local column = by_name[name] or csv.source:fail("it has no column %s", check.describe(name))
    column.is_text, column.is_filled = true, true
  end
  local rows, mark = survey(csv, columns)
  for _, column in ipairs(columns) do
    column.tensor = engine.empty({ rows }, "float64")
    column.values = column.tensor:data()
  end
  read_numbers(csv, columns, mark)
  local values, names, has_text, has_numbers = {}, {}, false, false
  for i, column in ipairs(columns) do
    -- The first column often holds row labels, and has no name.
    if i > 1 and options.header == nil and top[i] == "" and column.is_filled then
      local problem = " has no name for column %d; pass skip = %d if the names are further down, "
      csv:fail(top.line, problem .. "or header = true", i, top.line)
    end
    column.cells = is_text(csv, column) and {}
    has_text, has_numbers = has_text or column.cells, has_numbers or column.votes > 0
    -- Spreadsheets leave empty columns with no name.
    if column.is_filled or top[i] ~= "" or options.header == false and i < top.last then
      names[#names + 1], values[column.name] = column.name, column.cells or column.tensor
    end
  end
  if csv.title and not has_numbers then
    local problem = " has one cell, above wider rows of text; pass skip = %d if it is a title, "
      .. 'or separator = "%s" if it names the only column'
    csv:fail(csv.title, problem, top.line - 1, csv.separator == "\t" and "|" or "\\t")
  end
  if not has_text then return values, names end
  each_cell(csv, columns, function(place, column, row)
    if column.cells then column.cells[row + 1] = csv.cell(place) end
    local label = row == rows - 1 and type(options.skip) ~= "table" and csv.cell(place)
    if label and TOTALS[label:lower():gsub(":$", "")] then
      local problem =
        " looks like a row of totals; pass skip = { %d } to leave it out, or skip = {}"
      csv:fail(place.row_line, problem .. " to keep it", place.row_line)
    end
  end)
  return values, names
end
