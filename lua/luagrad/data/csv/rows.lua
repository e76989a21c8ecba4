-- Cuts text into rows of cells, and finds the separator that does it best.
local ffi = require("ffi")
local new_table = require("table.new")

local rows = {}

local NEWLINE, SPACE, QUOTE, TAB = 10, 32, 34, 9
-- In order of preference: a comma may also be a decimal mark, or part of a sentence.
local SEPARATORS = { "\t", ";", ",", "|" }
local SAMPLE_ROWS = 100

---@class luagrad.CsvRow
---@field line integer Where it starts
---@field filled integer How many cells are not empty
---@field problem? string
---@field [integer] string

---@class luagrad.CsvText
---@field text string
---@field is_skipped fun(line: integer): boolean

--- An iterator over the rows that hold anything. Spaces outside quotes are dropped.
---@param input luagrad.CsvText
---@param separator string
---@return fun(): luagrad.CsvRow?
function rows.each(input, separator)
  local text, mark = input.text, separator:byte()
  local bytes, length, at, line = ffi.cast("const uint8_t *", text) - 1, #text, 1, 1
  local width = 0 -- of the latest row, which the next is likely to share

  local function is_space(byte) return byte ~= mark and (byte == SPACE or byte == TAB) end

  local function plain_cell()
    local first = at
    while at <= length and bytes[at] ~= mark and bytes[at] ~= NEWLINE do
      at = at + 1
    end
    local last = at - 1
    while last >= first and is_space(bytes[last]) do
      last = last - 1
    end
    return text:sub(first, last)
  end

  local function quoted_cell(row)
    local first = at + 1
    repeat
      at = (text:find('"', at + 1, true) or length + 1) + 1
    until at > length or bytes[at] ~= QUOTE
    local cell = text:sub(first, at - 2)
    if at > length + 1 then row.problem = "a quote is never closed" end
    if cell:find("\n", 1, true) then line = line + select(2, cell:gsub("\n", "")) end
    if plain_cell() ~= "" then row.problem = "text follows a closing quote" end
    return cell:find('"', 1, true) and cell:gsub('""', '"') or cell
  end

  local function read_row()
    local row, count = new_table(width, 2), 0
    local is_quoted
    row.line, row.filled = line, 0
    repeat
      while at <= length and is_space(bytes[at]) do
        at = at + 1
      end
      count, is_quoted = count + 1, at <= length and bytes[at] == QUOTE
      row[count] = is_quoted and quoted_cell(row) or plain_cell()
      if row[count] ~= "" then row.filled = row.filled + 1 end
      at = at + 1
    until at > length + 1 or bytes[at - 1] ~= mark
    line, width = line + 1, count
    -- A table of one column writes a blank as "", to tell it from an empty line.
    return (row.filled > 0 or count == 1 and is_quoted) and row or nil
  end

  return function()
    while at <= length do
      if input.is_skipped(line) then
        at, line = (text:find("\n", at, true) or length) + 1, line + 1
      else
        local row = read_row()
        if row then return row end
      end
    end
  end
end

--- The first rows.
---@param input luagrad.CsvText
---@param separator string
---@return luagrad.CsvRow[]
function rows.sample(input, separator)
  local sample = {}
  for row in rows.each(input, separator) do
    sample[#sample + 1] = row
    if #sample == SAMPLE_ROWS then break end
  end
  return sample
end

--- The separator that splits the most rows, and most evenly; nil if none splits any.
---@param input luagrad.CsvText
---@return string?
function rows.find_separator(input)
  local best, best_score = nil, 0
  for _, separator in ipairs(SEPARATORS) do
    local counts, split, even = {}, 0, 0
    for _, row in ipairs(rows.sample(input, separator)) do
      if #row > 1 and not row.problem then
        counts[#row] = (counts[#row] or 0) + 1
        split, even = split + 1, math.max(even, counts[#row])
      end
    end
    if split + even > best_score then
      best, best_score = separator, split + even
    end
  end
  return best
end

return rows
