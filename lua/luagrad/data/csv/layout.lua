-- Finds a CSV file's separator and header from its first rows.
local C = require("luagrad.io.native")
local ffi = require("ffi")

-- In order of preference: a comma may also be a decimal mark, or part of a sentence.
local SEPARATORS = { "\t", ";", ",", "|" }
local SAMPLE_ROWS = 100

---@class luagrad.CsvRow
---@field line integer
---@field filled integer
---@field problem? string
---@field start any The lg_csv before it
---@field finish any And after it
---@field [integer] string

---@class luagrad.CsvLayout
---@field source luagrad.Source
---@field options luagrad.CsvOptions
---@field text string
---@field is_skipped any A bool for each line, as far as any is skipped
---@field separator string
---@field top luagrad.CsvRow The header, or without one the first row
---@field title? luagrad.CsvRow One that could also be the name of a lone column of sentences
---@field columns any Held here, since C has only pointers to them
---@field missing string Likewise
local Layout = {}

---@param line integer
---@param format string
---@param ... any
function Layout:fail(line, format, ...) self.source:fail("line %d" .. format, line, ...) end

---@param cell any An lg_csv_cell
---@return string
function Layout.text_of(cell)
  local text = ffi.string(cell.text, cell.length)
  return cell.is_escaped and text:gsub('""', '"'):gsub("\r\n?", "\n") or text
end

---@param separator string
---@return luagrad.CsvRow[]
function Layout:sample(separator)
  local last_skipped, sample = ffi.sizeof(self.is_skipped) - 1, {}
  ---@type any
  local place = ffi.new("lg_csv", self.text, 1, separator:byte(), self.is_skipped, last_skipped)
  while #sample < SAMPLE_ROWS and C.lg_csv_next_row(place) do
    local row = { line = place.line, filled = 0, start = ffi.new("lg_csv", place) }
    while C.lg_csv_next_cell(place) do
      row[#row + 1] = Layout.text_of(place.cell)
      row.filled = row.filled + (row[#row] == "" and 0 or 1)
    end
    row.problem = place.problem ~= nil and ffi.string(place.problem) or nil
    row.finish = ffi.new("lg_csv", place)
    sample[#sample + 1] = row
  end
  return sample
end

--- The separator that splits the most rows, and most evenly.
---@return string
function Layout:find_separator()
  local best, best_score, sample = ",", 0, {}
  for _, separator in ipairs(SEPARATORS) do
    local counts, split, even = {}, 0, 0
    sample = self:sample(separator)
    for _, row in ipairs(sample) do
      if #row > 1 and not row.problem then
        counts[#row] = (counts[#row] or 0) + 1
        split, even = split + 1, math.max(even, counts[#row])
      end
    end
    -- Under a lone name, commas that the caller says are decimal marks separate nothing.
    local is_mark = separator == self.options.decimal and split > 0 and #sample[1] == 1
    if is_mark and not self.text:find('"', 1, true) then
      best = best_score > 0 and best or ";"
    elseif split + even > best_score then
      best, best_score = separator, split + even
    end
  end
  for _, row in ipairs(best_score == 0 and sample or {}) do
    if sample[1][1]:find(" ") and row[1]:find("^[-+.,%deE]*%d +[-+.,%deE ]+$") then
      local advice = 'pass separator = " " if they split columns, or else separator = ";"'
      self:fail(row.line, " has spaces in numbers; " .. advice)
    end
  end
  return best
end

--- Sets `top` and `title`. A title is a row with one cell, above wider ones.
function Layout:find_header()
  local sample, header, at = self:sample(self.separator), self.options.header, 1
  self.top = sample[1]
    or self.source:fail("it has no rows%s", self.options.skip and " but those skipped" or "")
  if header == false then return end
  while at < #sample and sample[at].filled <= (sample[at][1] == "" and 0 or 1) do
    at = at + 1
  end
  at = at < #sample and at or 1
  local row = sample[at]
  for i, cell in ipairs(row) do
    local is_year = i > 1 and (at == 1 or #row > 2) and cell:find("^[12]%d%d%d$")
    if not is_year and cell:find("%d") and C.lg_csv_classify(cell, #cell) ~= C.LG_CSV_WORD then
      if header then return end
      local skip = at > 1 and ("skip = %d, and "):format(row.line - 1) or ""
      local advice = "header = false if it is data, or header = true if it holds names"
        .. (at > 1 and #row == 2 and '; for one column of decimal commas, decimal = ","' or "")
      self:fail(row.line, " has the number %s as a name; pass %s", cell, skip .. advice)
    end
  end
  -- A title is marked by trailing separators, a leading #, or an empty line that other rows lack.
  local is_apart = at > 1 and row.line - sample[at - 1].line > sample[at + 1].line - row.line
  is_apart = is_apart or self.top[1]:find("^#") ~= nil
  self.title, self.top = at > 1 and #self.top == 1 and not is_apart and self.top or nil, row
end

---@param source luagrad.Source
---@param text string
---@param options luagrad.CsvOptions
---@return luagrad.CsvLayout
return function(source, text, options)
  local self, skip = setmetatable({}, { __index = Layout }), options.skip
  self.source, self.text, self.options = source, text, options
  -- Excel reads a first line such as sep=; as the separator.
  local declared = text:match('^"?sep=([^"\r\n])"?[,;\t]*[\r\n]')
  local lines, above = type(skip) == "table" and skip or {}, type(skip) == "number" and skip or 0
  local last = math.max(above, 1)
  for _, line in ipairs(lines) do
    last = math.max(last, line)
  end
  last = math.min(last, #text + 1)
  self.is_skipped = ffi.new("bool[?]", last + 1)
  ffi.fill(self.is_skipped + 1, math.min(math.max(above, declared and 1 or 0), last), 1)
  for _, line in ipairs(lines) do
    self.is_skipped[math.max(math.min(line, last), 0)] = true
  end
  self.separator = options.separator or declared or self:find_separator()
  self:find_header()
  return self
end
