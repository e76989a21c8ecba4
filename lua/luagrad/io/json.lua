-- JSON, by Lua CJSON. An array is a list, and an object a table with string keys.
local library = require("luagrad.internal.library")
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")
local text = require("luagrad.io.text")
local tree = require("luagrad.internal.tree")

local json = {}

local MAX_DEPTH = 2048

local cjson = library.lazy({ module = "cjson", package = "lua-cjson" })

---@param value any
---@param from any
---@param to any
---@return any
local function replace(value, from, to)
  if value == from then return to end
  if type(value) ~= "table" then return value end
  for key, item in pairs(value) do
    value[key] = replace(item, from, to)
  end
  return value
end

--- Also reads the NaN and Infinity that Python writes. Of repeated keys, the last counts.
---@param source luagrad.Source
---@param content string
---@param what string
---@param null any What stands for null
---@return any
function json.decode(source, content, what, null)
  -- CJSON would pass other bytes through, and stop at a zero.
  if not text.is_utf8(content) or content:find("\0", 1, true) then
    source:fail("%s is not valid JSON: it is not UTF-8 text", what)
  end
  -- A new instance has the present locale, and none of the host's settings.
  local codec = cjson().new()
  codec.decode_max_depth(MAX_DEPTH)
  local ok, value = pcall(codec.decode, content)
  if ok then return replace(value, codec.null, null) end
  local cause, position = value:match("^(.*) at character (%d+)$")
  if not cause then source:fail("cannot read %s: %s", what, value) end
  local line = text.line_at(content, tonumber(position) --[[@as integer]])
  return source:fail("%s is not valid JSON: line %d: %s", what, line, cause)
end

--- Whether a decoded value is an array. An empty object passes too.
---@param value any
---@return boolean
function json.is_list(value) return type(value) == "table" and (#value > 0 or not next(value)) end

--- Takes finite numbers, UTF-8 strings, booleans, and tables of them. CJSON would round numbers to
--- 14 digits, and leave keys in an order that differs between runs.
---@param root any
---@return string
function json.encode(root)
  local encode, parts = cjson().new().encode, {}
  local function add(part) parts[#parts + 1] = part end
  local function write(value)
    if type(value) == "number" then
      return add(1 / value == -math.huge and value == 0 and "-0.0" or ("%.17g"):format(value))
    end
    if type(value) ~= "table" then return add(encode(value)) end
    local is_list = json.is_list(value)
    add(is_list and "[" or "{")
    for i, key in ipairs(tree.keys(value)) do
      add((i > 1 and "," or "") .. (is_list and "" or encode(key) .. ":"))
      write(value[key])
    end
    add(is_list and "]" or "}")
  end
  write(root)
  return table.concat(parts)
end

return json
