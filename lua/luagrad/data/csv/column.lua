-- Works out what one column holds from the cells that it is shown.
local check = require("luagrad.internal.check")
local numbers = require("luagrad.data.csv.numbers")

---@alias luagrad.CsvCell { line: integer, cell: string, is_top: boolean }

---@class luagrad.CsvColumn
---@field name string|integer
---@field is_text boolean
---@field filled integer
---@field votes integer Cells like numbers, less cells like words
---@field first table<string, luagrad.CsvCell> The first cell of each kind
---@field missing table<string, boolean>
---@field decimal? "."|","
local Column = {}
Column.__index = Column

---@param name string|integer
---@param is_text boolean
---@param missing table<string, boolean>
---@param decimal? "."|","
---@return luagrad.CsvColumn
function Column.new(name, is_text, missing, decimal)
  local column = { name = name, is_text = is_text, missing = missing, decimal = decimal }
  column.filled, column.votes, column.first = 0, 0, {}
  return setmetatable(column, Column)
end

--- "." or "," for a number only under that decimal mark, "either" for one that depends on the mark,
--- "plain" for one that does not, or else "long", "dressed", "marker" or "word".
---@param cell string
---@return string
function Column:kind_of(cell)
  if numbers.is_too_long(cell) then return "long" end
  local point = self.decimal ~= "," and numbers.parse(cell, ".")
  -- The second parse is slow, and tells nothing new once the mark is known.
  if point and self.first["."] and not self.first[","] then return "." end
  if point and not cell:find(".", 1, true) and not cell:find(",", 1, true) then return "plain" end
  local comma = self.decimal ~= "." and numbers.parse(cell, ",")
  if point or comma then return point and comma and "either" or point and "." or "," end
  if self.decimal and (numbers.parse(cell, ".") or numbers.parse(cell, ",")) then
    return "dressed"
  end
  if numbers.is_dressed(cell) then return "dressed" end
  return (cell:find("^%p+$") or cell:find("^#[%u/0]+[!?]$")) and "marker" or "word"
end

---@param cell string
---@param line integer
function Column:see(cell, line)
  if cell == "" then return end
  self.filled = self.filled + 1
  if self.is_text or self.missing[cell] then return end
  local kind = self:kind_of(cell)
  self.first[kind] = self.first[kind] or { line = line, cell = cell, is_top = self.filled == 1 }
  -- One word again and again may stand for a missing number.
  if kind == "word" and cell == self.first.word.cell and line ~= self.first.word.line then
    return
  end
  self.votes = self.votes + (kind == "word" and -1 or kind == "marker" and 0 or 1)
end

--- Decides between text and numbers, once every cell has been seen.
---@param source luagrad.Source
function Column:settle(source)
  local first, name = self.first, check.describe(self.name)
  local number = first.plain or first.either or first["."] or first[","]
  number = number or first.dressed or first.long
  self.is_text = self.is_text or self.votes < 0 or first.marker ~= nil and not number
  if not (self.is_text and number) then return end
  local warning = "read_csv: %s: column %s is mostly words, so it is read as text, with %s in line "
    .. "%d; pass text = { %s } if that is right, or the words as missing\n"
  io.stderr:write(warning:format(source.name, name, check.describe(number.cell), number.line, name))
end

--- The decimal mark to read numbers with. It raises if any cell would be misread.
---@param source luagrad.Source
---@param usual? "."|"," The mark of the file's other columns
---@param has_commas boolean Whether commas separate the cells, as they do where points are usual
---@return "."|","
function Column:find_decimal(source, usual, has_commas)
  local first, name = self.first, check.describe(self.name)
  local function refuse(found, problem, ...)
    local cell = check.describe(found.cell)
    source:fail("line %d, column %s: %s %s", found.line, name, cell, problem:format(...))
  end
  local as_text = ("text = { %s } to read the column as text"):format(name)
  local odd = first.word or first.marker
  if odd then
    local advice =
      "pass missing = { %s } to read it as NaN, skip = { %d } to leave the line out, or %s"
    if odd.is_top then advice = advice .. ("; if it is a name, skip = %d"):format(odd.line - 1) end
    refuse(odd, "is not a number; " .. advice, check.describe(odd.cell), odd.line, as_text)
  end
  if first.dressed then
    local with = self.decimal and (' with decimal = "%s"'):format(self.decimal) or ""
    refuse(first.dressed, "is not a plain number%s; save it as one, or pass %s", with, as_text)
  end
  if first.long then refuse(first.long, "has more digits than float64; pass %s", as_text) end
  if first["."] and first[","] then
    local earlier, later = first["."], first[","]
    if later.line < earlier.line then
      earlier, later = later, earlier
    end
    local problem = "has another decimal mark than %s in line %d; make them agree, or pass %s"
    refuse(later, problem, check.describe(earlier.cell), earlier.line, as_text)
  end
  local decimal = self.decimal or first["."] and "." or first[","] and "," or usual
  local doubt = first.either
  if not decimal and doubt and not (has_commas and doubt.cell:find(".", 1, true)) then
    refuse(doubt, 'may hold a decimal mark or thousands; pass decimal = "." or decimal = ","')
  end
  return decimal or "."
end

return Column
