-- Reads a CSV file's columns. One pass finds what each holds, and a second takes the values.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local next = require("luagrad.internal.next")

local WORD, POINT, COMMA = C.LG_CSV_WORD, C.LG_CSV_POINT, C.LG_CSV_COMMA
local EITHER, DOTTED, LONG = C.LG_CSV_EITHER, C.LG_CSV_DOTTED, C.LG_CSV_LONG
local TOTALS = { total = true, totals = true, ["grand total"] = true, sum = true }

--- The names in order, and their positions. A column with no name goes by its position.
---@param csv luagrad.CsvLayout
---@return (string|integer)[]
---@return table<string|integer, integer>
local function name_columns(csv)
  local names, positions, line = {}, {}, csv.top.line
  for i, cell in ipairs(csv.top) do
    local name = csv.options.header ~= false and (cell:match("%S.*%S") or cell:match("%S")) or i
    local problem = " names two columns %s; pass header = false and skip = %d to number them"
    if positions[name] then csv:fail(line, problem, check.describe(name), line) end
    names[i], positions[name] = name, i
  end
  return names, positions
end

--- Takes all rows into an lg_csv_table, and returns the line of the last.
---@param csv luagrad.CsvLayout
---@param found any
---@return integer
local function scan(csv, found)
  local top = csv.top
  local start = csv.options.header == false and top.start or top.finish
  local place = ffi.new("lg_csv", start) --[[@as any]]
  local is_whole = not top.problem and C.lg_csv_scan(place, found)
  if place.problem ~= nil or top.problem then
    local problem = top.problem or ffi.string(place.problem)
    csv:fail(place.row_line, ": %s; mend it, or pass the right separator", problem)
  end
  -- Spreadsheets leave empty columns at the end.
  while top[found.width] == "" and found.columns[found.width - 1].top_line == 0 do
    found.width = found.width - 1
  end
  if not is_whole or found.odd_width < found.width then
    local line, cells = found.odd_line, found.odd_width
    local skip = is_whole and ("{ %d } to leave it out"):format(line)
      or line - 1 .. " if the table starts there"
    local problem = " has %d cell%s, but line %d has %d; pass skip = %s, or the right separator"
    csv:fail(line, problem, cells, cells == 1 and "" or "s", top.line, #top, skip)
  end
  return place.row_line
end

--- Whether an lg_csv_cell is a number in a format that hides its value: $5, 12%, (3) or 3-.
---@param cell any
---@return boolean
local function is_formatted(cell)
  local word = ffi.string(cell.text, cell.length)
  for _, symbol in ipairs({ "[$%%()]", "%-$", "€", "£", "¥", "₹", "₽", "₩" }) do
    word = word:gsub(symbol, "")
  end
  return C.lg_csv_classify(word, #word) ~= WORD
end

--- The first decimal mark that a cell of an lg_csv_column shows.
---@param column any
---@return string?
local function shown_mark(column)
  local point, comma = column.first[POINT].line, column.first[COMMA].line
  return point > 0 and (comma == 0 or point < comma) and "." or comma > 0 and "," or nil
end

--- The decimal mark of an lg_csv_column of numbers. It raises if a cell could be misread.
---@param csv luagrad.CsvLayout
---@param column any
---@param name string
---@param usual? string The mark of the file's other columns
---@return string
local function choose_mark(csv, column, name, usual)
  local first, given = column.first, csv.options.decimal
  local function refuse(kind, problem)
    if first[kind].line == 0 then return end
    local format = ", column %s: %s %s, or pass text = { %s } to read the column as text"
    csv:fail(
      first[kind].line,
      format,
      name,
      check.describe(csv.text_of(first[kind])),
      problem,
      name
    )
  end
  local word = first[WORD]
  if word.line > 0 then
    if is_formatted(word) then refuse(WORD, "is a formatted number; save it as a plain one") end
    local problem = "is not a number; pass missing = { %s } to read it as NaN, "
      .. "skip = { %d } to leave the line out"
      .. (word.line == column.top_line and ", skip = %d if it is a name" or "")
    refuse(WORD, problem:format(check.describe(csv.text_of(word)), word.line, word.line - 1))
  end
  refuse(LONG, "has more digits than float64; round it")
  local mark, doubt = given or shown_mark(column), first[DOTTED].line > 0 and DOTTED or EITHER
  if not mark and first[doubt].line > 0 then
    -- With commas as separators a point is decimal, unless other cells disagree. A cell with three
    -- points may be an IP address.
    local _, points = csv.text_of(first[doubt]):gsub("%.", "")
    local has_commas = csv.separator == ","
    mark = points > 1 and "," or points == 1 and has_commas and "." or usual
    if not mark or points > 2 or mark ~= (usual or has_commas and "." or mark) then
      refuse(doubt, 'may or may not have grouped thousands; pass decimal = "." or decimal = ","')
    end
  end
  for _, kind in ipairs(mark == "," and { POINT } or { COMMA, DOTTED }) do
    refuse(kind, ('is not a number under the decimal mark "%s"; make the marks agree'):format(mark))
  end
  return mark or "."
end

--- Raises if a row outside the table could be read as data, or a row of data as a title.
---@param csv luagrad.CsvLayout
---@param found any
---@param last_line integer
local function check_edges(csv, found, last_line)
  local top, label, has_numbers = csv.top, nil, false
  for i = 1, found.width do
    local column = found.columns[i - 1]
    -- The first column often holds row labels, and has no name.
    if i > 1 and csv.options.header == nil and top[i] == "" and column.top_line > 0 then
      local problem =
        " has no name for column %d; pass skip = %d if the names are further down, or header = true"
      csv:fail(top.line, problem, i, top.line)
    end
    label = label or column.last_word.line == last_line and csv.text_of(column.last_word)
    has_numbers = has_numbers or column.votes > 0
  end
  if label and TOTALS[label:lower():gsub(":$", "")] and type(csv.options.skip) ~= "table" then
    local problem =
      " looks like a row of totals; pass skip = { %d } to leave it out, or skip = {} to keep it"
    csv:fail(last_line, problem, last_line)
  end
  if csv.title and not has_numbers then
    local problem = " has one cell, above wider rows of text; pass skip = %d if it is a title, "
      .. 'or separator = "%s" if it names the only column'
    csv:fail(csv.title.line, problem, top.line - 1, csv.separator == "\t" and "|" or "\\t")
  end
end

---@param csv luagrad.CsvLayout
---@return table<string|integer, any>
---@return (string|integer)[]
return function(csv)
  local names, positions = name_columns(csv)
  local is_text, shown, values, by_name, kept = {}, {}, {}, {}, {}
  for _, name in ipairs(csv.options.text or {}) do
    is_text[positions[name] or csv.source:fail("it has no column %s", check.describe(name))] = true
  end
  csv.columns = ffi.new("lg_csv_column[?]", #names)
  csv.missing = table.concat(csv.options.missing or {}, "\0"):gsub("%z*(%Z+)%z*", "%1\0")
  local found = ffi.new("lg_csv_table", csv.columns, #names, csv.missing) --[[@as any]]
  check_edges(csv, found, scan(csv, found))
  for i = 1, found.width do
    local column = found.columns[i - 1]
    local has_words = column.votes < 0
    is_text[i] = is_text[i]
      or has_words and not (is_formatted(column.first[WORD]) and is_formatted(column.last_word))
    if not is_text[i] and shown_mark(column) then shown[shown_mark(column)] = true end
  end
  local usual = shown["."] ~= shown[","] and next(shown) or nil
  for i = 1, found.width do
    local column = found.columns[i - 1]
    if is_text[i] then
      values[i] = ffi.new("lg_csv_cell[?]", found.rows)
      column.texts = values[i]
    else
      column.mark = choose_mark(csv, column, check.describe(names[i]), usual):byte()
      values[i] = engine.empty({ found.rows }, "float64")
      column.numbers = values[i]:data()
    end
  end
  scan(csv, found)
  for i, column in ipairs(values) do
    if found.columns[i - 1].top_line > 0 or csv.top[i] ~= "" or csv.options.header == false then
      by_name[names[i]], kept[#kept + 1] = is_text[i] and {} or column, names[i]
      for row = 1, is_text[i] and found.rows or 0 do
        by_name[names[i]][row] = csv.text_of(column[row - 1])
      end
    end
  end
  return by_name, kept
end
