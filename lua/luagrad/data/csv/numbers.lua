-- Numbers as spreadsheets write them.
local numbers = {}

local LONGEST = 400
local WORDS = { inf = math.huge, infinity = math.huge, ["∞"] = math.huge, nan = 0 / 0 }
-- No-break spaces, narrow ones, and the typographic minus and apostrophe.
local PLAIN_FORMS = { ["\194\160"] = " ", ["\226\128\175"] = " ", ["−"] = "-", ["’"] = "'" }
local SYMBOLS =
  { ["€"] = "$", ["£"] = "$", ["¥"] = "$", ["₹"] = "$", ["₽"] = "$", ["₩"] = "$" }
local MULTIBYTE = "[\194-\244][\128-\191]+"

---@param cell string
---@return boolean
local function has_only_digits_and_signs(cell)
  for i = 1, #cell do
    local byte = cell:byte(i)
    if byte < 43 or byte > 57 and byte ~= 69 and byte ~= 101 then return false end
  end
  return true
end

--- The value of a cell whose decimal mark is `decimal`, or nil. Thousands may be grouped.
---@param cell string
---@param decimal "."|","
---@return number?
function numbers.parse(cell, decimal)
  -- Lua would also take hexadecimal and binary.
  local value = decimal == "." and has_only_digits_and_signs(cell) and tonumber(cell)
  if value or #cell > LONGEST then return value or nil end
  if cell:find("^%a") then return WORDS[cell:lower()] end
  local sign, body = cell:gsub(MULTIBYTE, PLAIN_FORMS):match("^%s*([+-]?)(.-)%s*$")
  value = WORDS[body:lower()]
  if value then return sign == "-" and -value or value end
  local whole, rest = body:match("^([^eE" .. decimal .. "]*)(.*)")
  local group, others = whole:match("^[1-9]%d?%d?([.,' ])()")
  if group and whole:sub(others - 1):gsub("[" .. group .. "]%d%d%d", "") == "" then
    whole = whole:gsub("%D", "")
  end
  if whole:find("%D") then return nil end
  local plain = sign .. whole .. rest:gsub("^,", ".")
  return has_only_digits_and_signs(plain) and tonumber(plain) or nil
end

--- Whether a cell is a number in a cell format that hides its value: $5, 12%, (3) or 3-.
---@param cell string
---@return boolean
function numbers.is_dressed(cell)
  if cell:find("^%a") then return false end
  local bare, count = cell:gsub(MULTIBYTE, SYMBOLS):gsub("[$%%()]", "")
  bare = bare:gsub("%-$", "")
  return (count > 0 or bare ~= cell)
    and (numbers.parse(bare, ".") or numbers.parse(bare, ",")) ~= nil
end

--- Whether a cell is a whole number that float64 would change, as it may a long identifier.
---@param cell string
---@return boolean
function numbers.is_too_long(cell)
  local digits = #cell > 15 and cell:match("^[+-]?0*(%d+)$")
  return digits and ("%.0f"):format(tonumber(digits)) ~= digits or false
end

return numbers
