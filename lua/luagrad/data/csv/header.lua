-- Finds the row that names the columns.
local check = require("luagrad.internal.check")
local numbers = require("luagrad.data.csv.numbers")

local header = {}

--- The header among the first rows. It passes over titles: rows with one cell, above wider ones.
---@param sample luagrad.CsvRow[]
---@return luagrad.CsvRow
function header.find(sample)
  for i, row in ipairs(sample) do
    if row.filled > 1 then return i < #sample and row or sample[1] end
    if row[1] == "" and row.filled == 1 then return row end
  end
  return sample[1]
end

--- Raises if the names look like data. Years are usual names.
---@param source luagrad.Source
---@param row luagrad.CsvRow
---@param is_first boolean
function header.check_is_not_data(source, row, is_first)
  for i, cell in ipairs(row) do
    local is_year = is_first and i > 1 and cell:find("^[12]%d%d%d$") and not tonumber(row[1])
    if
      not is_year
      and cell:find("%d")
      and (numbers.parse(cell, ".") or numbers.parse(cell, ","))
    then
      source:fail(
        "line %d has the number %s where a column's name belongs; pass header = false if it is "
          .. "data, header = true if it holds names, or else the right skip or separator%s",
        row.line,
        check.describe(cell),
        not is_first and #row == 2 and '; for one column of decimal commas, decimal = ","' or ""
      )
    end
  end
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
