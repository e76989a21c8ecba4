-- Finds a CSV file's separator and header from its first rows.
local C = require("luagrad.io.native")
local ffi = require("ffi")

-- In order of preference: a comma may also be a decimal mark, or part of a sentence.
local SEPARATORS = { "\t", ";", ",", "|" }
local SAMPLE_ROWS = 100

--- `top` is the header, or without one the first row. `body` is the lg_csv where the data starts.
--- `title` is the line of one that could also be the name of a lone column of sentences.
---@class luagrad.CsvLayout
---@field [string] any
local Layout = {}

---@param line integer
---@param format string
---@param ... any
---@return any # Never
function Layout:fail(line, format, ...) return self.source:fail("line %d" .. format, line, ...) end

---@param place any An lg_csv
---@return string
function Layout.cell(place)
  local text = ffi.string(place.cell, place.length)
  return place.is_escaped and text:gsub('""', '"'):gsub("\r\n?", "\n") or text
end

--- The first rows, each with the position of its `last` filled cell, and how many are split.
---@param separator string
---@return table[]
---@return integer
function Layout:sample(separator)
  local rows, split = {}, 0
  ---@type any
  local place = ffi.new("lg_csv", self.text, 1, separator:byte(), self.skipped, self.last_skipped)
  while #rows < SAMPLE_ROWS and C.lg_csv_next_row(place) do
    local row = { line = place.line, last = 1, start = ffi.new("lg_csv", place) }
    while C.lg_csv_next_cell(place) do
      row[#row + 1] = Layout.cell(place)
      row.last = place.length > 0 and #row or row.last
    end
    rows[#rows + 1], row.finish = row, ffi.new("lg_csv", place)
    split = split + (#row > 1 and place.problem == nil and 1 or 0)
  end
  return rows, split
end

--- A title is a row with only its first cell filled, above wider ones.
function Layout:find_header()
  local rows, header, at = self:sample(self.separator), self.options.header, 1
  if #rows == 0 then self.source:fail("it has no rows%s", self.options.skip and " left" or "") end
  while header ~= false and at < #rows and rows[at].last == 1 do
    at = at + 1
  end
  at = at < #rows and at or 1
  for i, cell in ipairs(header == false and {} or rows[at]) do
    local is_year = i > 1 and (at == 1 or #rows[at] > 2) and cell:find("^[12]%d%d%d$")
    if not is_year and cell:find("%d") and tonumber((cell:gsub(",", "."))) then
      local problem = " has the number %s as a name; pass header = false if it is data, "
        .. 'header = true if it holds names, or separator = ";" for one column of decimal commas'
      at = header and 1 or self:fail(rows[at].line, problem, cell)
      break
    end
  end
  self.top, self.body = rows[at], header == false and rows[at].start or rows[at].finish
  self.title = at > 1 and #rows[1] == 1 and rows[1].line
  for _, row in ipairs(self.split_rows == 0 and self.top[1]:find(" ") and rows or {}) do
    local problem =
      ' has spaces in numbers; pass separator = " " if they split columns, or separator = ";"'
    if row[1]:find("%d +[-+]?%d") and not row[1]:find("[^-+.,%deE ]") then
      self:fail(row.line, problem)
    end
  end
end

---@param source luagrad.Source
---@param text string
---@param options luagrad.CsvOptions
---@return luagrad.CsvLayout
return function(source, text, options)
  local self = setmetatable(
    { source = source, text = text, options = options },
    { __index = Layout }
  )
  -- Excel reads a first line such as sep=; as the separator.
  local declared, skip = text:match('^"?sep=([^"\r\n])"?[,;\t]*[\r\n]'), options.skip
  local above = math.max(type(skip) == "number" and skip or 0, declared and 1 or 0)
  self.last_skipped = math.min(type(skip) == "table" and #text or above, #text)
  self.skipped = ffi.new("bool[?]", self.last_skipped + 1)
  ffi.fill(self.skipped + 1, math.min(above, #text), 1)
  for _, line in ipairs(type(skip) == "table" and skip or {}) do
    self.skipped[line > 0 and line <= #text and line or 0] = true
  end
  self.separator = options.separator or declared
  for _, separator in ipairs(self.separator and {} or SEPARATORS) do
    local _, split = self:sample(separator)
    if split > (self.split_rows or -1) then
      self.separator, self.split_rows = separator, split
    end
  end
  if self.split_rows == 0 then self.separator = "," end
  self:find_header()
  return self
end
