-- Finds the row that names the columns.
local check = require("luagrad.internal.check")
local numbers = require("luagrad.data.csv.numbers")

local header = {}

--- A title is a row with one cell, above wider ones.
---@param sample luagrad.CsvRow[]
---@return luagrad.CsvRow
local function after_titles(sample)
  for i, row in ipairs(sample) do
    if row.filled > 1 then return i < #sample and row or sample[1] end
    if row[1] == "" and row.filled == 1 then return row end
  end
  return sample[1]
end

--- The first cell that looks like data. Years after a name are usual names.
---@param row luagrad.CsvRow
---@param allows_years boolean
---@return string?
local function find_number(row, allows_years)
  for i, cell in ipairs(row) do
    local is_year = allows_years and i > 1 and cell:find("^[12]%d%d%d$")
    local is_number = cell:find("%d") and (numbers.parse(cell, ".") or numbers.parse(cell, ","))
    if is_number and not is_year then return cell end
  end
end

--- The header among the first rows.
---@param source luagrad.Source
---@param sample luagrad.CsvRow[]
---@param is_promised? boolean Whether the caller says that there is one
---@return luagrad.CsvRow
function header.find(source, sample, is_promised)
  local row = after_titles(sample)
  local is_first = row == sample[1]
  local number = find_number(row, is_first or #row > 2)
  if not number then return row end
  if not is_promised then
    source:fail(
      "line %d has the number %s where a column's name belongs; pass %sheader = false if it is "
        .. "data, or header = true if it holds names%s",
      row.line,
      check.describe(number),
      is_first and "" or ("skip = %d, and "):format(row.line - 1),
      not is_first and #row == 2 and '; for one column of decimal commas, decimal = ","' or ""
    )
  end
  return sample[1]
end

--- A column with no name goes by its position.
---@param source luagrad.Source
---@param row luagrad.CsvRow
---@return (string|integer)[]
function header.names(source, row)
  local names, taken = {}, {}
  for i, cell in ipairs(row) do
    local name = cell:match("%S.*%S") or cell:match("%S") or i
    if taken[name] then
      source:fail(
        "line %d names two columns %s; pass header = false and skip = %d to number the columns",
        row.line,
        check.describe(name),
        row.line
      )
    end
    names[i], taken[name] = name, true
  end
  return names
end

return header
