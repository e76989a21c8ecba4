-- Any value as text, for the prompt.
local escape = require("luagrad.internal.escape")
local is_tensor = require("luagrad.internal.handle").is_tensor
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")
local syntax = require("luagrad.repl.syntax")
local terminal = require("luagrad.internal.terminal")

local show = {}
local MAX_ENTRIES, MAX_DEPTH, MAX_LINES, FEW_ELEMENTS = 60, 5, 400, 12
-- Bytes of a string.
local MAX_ALONE, MAX_NESTED, MAX_IN_SUMMARY = 10000, 200, 60

local COLORS = { number = "cyan", boolean = "yellow", ["nil"] = "faint", string = "green" }

--- The start of a long string, in whole characters, and a note of its length.
---@param text string
---@param most integer Bytes
---@return string start
---@return string note
local function shortened(text, most)
  if #text <= most then return text, "" end
  local start = text:sub(1, most):gsub("[\192-\255][\128-\191]?[\128-\191]?$", "")
  return start, ("... (%d bytes)"):format(#text)
end

---@param text string
---@param most integer
---@return string
local function quoted(text, most)
  local start, note = shortened(text, most)
  return escape.quoted(start) .. note
end

---@param value any
---@return boolean
local function prints_itself(value)
  local metatable = getmetatable(value)
  return type(metatable) == "table" and rawget(metatable, "__tostring") ~= nil
end

--- A tensor's shape, dtype, device and origin.
---@param x luagrad.Tensor
---@return string
local function label_of(x) return require("luagrad.internal.format").label(x) end

--- The list part, and then the other keys in order.
---@param value table
---@return any[] keys
---@return integer length Of the list part
local function keys_of(value)
  local keys, others = {}, {}
  while type(rawget(value, #keys + 1)) ~= "nil" do
    keys[#keys + 1] = #keys + 1
  end
  local length = #keys
  for key in pairs(value) do
    if type(key) ~= "number" or not keys[key] then others[#others + 1] = key end
  end
  table.sort(others, function(a, b)
    if type(a) ~= type(b) then return type(a) < type(b) end
    if type(a) == "number" or type(a) == "string" then return a < b end
    return ("%p"):format(a) < ("%p"):format(b)
  end)
  for _, key in ipairs(others) do
    keys[#keys + 1] = key
  end
  return keys, length
end

---@class repl.Showing
---@field open table<table, true> The tables around this value
---@field entries integer Shown so far
---@field columns integer

local nested

---@param value table
---@param depth integer
---@param showing repl.Showing
---@return string
local function table_text(value, depth, showing)
  if showing.open[value] then return terminal.paint("faint", "<cycle>") end
  if next(value) == nil then return "{}" end
  if depth > MAX_DEPTH or showing.entries > MAX_LINES then return "{ ... }" end
  showing.open[value] = true
  local keys, length = keys_of(value)
  local entries, is_flat = {}, length == #keys
  for i = 1, math.min(#keys, MAX_ENTRIES) do
    local key, item = keys[i], rawget(value, keys[i])
    local is_name = type(key) == "string" and key:find("^[%a_][%w_]*$") and not syntax.KEYWORDS[key]
    local name = i <= length and ""
      or (is_name and key or "[" .. nested(key, MAX_DEPTH + 1, showing) .. "]") .. " = "
    entries[i] = name .. nested(item, depth + 1, showing)
    is_flat = is_flat and COLORS[type(item)] ~= nil
  end
  if #keys > MAX_ENTRIES then
    entries[#entries + 1] = ("... %d more"):format(#keys - MAX_ENTRIES)
  end
  showing.open[value], showing.entries = nil, showing.entries + #entries

  local room, line = showing.columns - 2 * depth - 12, "{ " .. table.concat(entries, ", ") .. " }"
  if terminal.width(line) <= room and not line:find("\n") then return line end
  local lines = {}
  for _, entry in ipairs(entries) do
    local joined = is_flat and lines[1] and lines[#lines] .. " " .. entry .. ","
    if joined and terminal.width(joined) <= room then
      lines[#lines] = joined
    else
      lines[#lines + 1] = entry .. ","
    end
  end
  return "{\n  " .. table.concat(lines, "\n"):gsub("\n", "\n  ") .. "\n}"
end

---@param value any
---@param depth integer
---@param showing repl.Showing
---@return string
function nested(value, depth, showing)
  local kind = type(value)
  if is_tensor(value) then
    local label = label_of(value)
    local is_small = not label:find("dropped") and value.ndim < 2 and value:numel() <= FEW_ELEMENTS
    if depth > 1 and not is_small then return terminal.paint("faint", label) end
    local elements = tostring(value):sub(1, -#label - 1)
    if depth > 1 then elements = elements:gsub("%s+", " "):gsub("^ ", "") end
    return elements .. terminal.paint("faint", label)
  end
  if kind == "table" and not prints_itself(value) then return table_text(value, depth, showing) end
  local text = kind == "string" and quoted(value, depth > 1 and MAX_NESTED or MAX_ALONE)
    or tostring(tostring(value))
  if depth > 1 and kind ~= "string" then text = text:gsub("\n", "\n  ") end
  return COLORS[kind] and terminal.paint(COLORS[kind], text) or text
end

--- Text of several lines, such as a listing, is shown as it is.
---@param value any
---@return string
function show.value(value)
  if type(value) == "string" and value:find("\n") and not value:find("[%z\1-\8\11-\31]") then
    local start, note = shortened(value, MAX_ALONE)
    return start:gsub("\n$", "") .. note
  end
  return nested(value, 1, { open = {}, entries = 0, columns = terminal.columns() })
end

--- One short line.
---@param value any
---@return string
function show.summary(value)
  if is_tensor(value) then return label_of(value) end
  local kind = type(value)
  if kind == "function" then return kind end
  if kind == "table" and not prints_itself(value) then
    local count = #keys_of(value)
    return ("table of %d %s"):format(count, count == 1 and "entry" or "entries")
  end
  if kind == "string" then return quoted(value, MAX_IN_SUMMARY) end
  return (tostring(tostring(value)):match("[^\n]*"):gsub("  +", "  "))
end

return show
