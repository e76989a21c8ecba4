-- JSON, by Jansson. An array is a list, and an object a table with string keys.
local ffi = require("ffi")
local library = require("luagrad.internal.library")
local pairs = require("luagrad.internal.pairs")

local json = {}

local jansson = library.lazy({
  files = { "libjansson.so.4" },
  package = "libjansson4",
  cdef = [[
    typedef struct { int type; size_t references; } luagrad_json;
    typedef struct {
      int line, column, position;
      char source[80], text[160];
    } luagrad_json_error;
    luagrad_json *json_loadb(const char *text, size_t length, size_t flags, luagrad_json_error *);
    size_t json_dumpb(luagrad_json *, char *buffer, size_t size, size_t flags);
    void json_delete(luagrad_json *);
    void *json_object_iter(luagrad_json *);
    void *json_object_iter_next(luagrad_json *, void *iterator);
    const char *json_object_iter_key(void *iterator);
    luagrad_json *json_object_iter_value(void *iterator);
    size_t json_array_size(luagrad_json *);
    luagrad_json *json_array_get(luagrad_json *, size_t index);
    const char *json_string_value(luagrad_json *);
    size_t json_string_length(luagrad_json *);
    double json_number_value(luagrad_json *);
    luagrad_json *json_object(void), *json_array(void), *json_true(void), *json_false(void);
    luagrad_json *json_stringn(const char *text, size_t length);
    luagrad_json *json_integer(long long value), *json_real(double value);
    int json_object_set_new(luagrad_json *, const char *key, luagrad_json *value);
    int json_array_append_new(luagrad_json *, luagrad_json *value);
  ]],
})

local OBJECT, ARRAY, STRING, TRUE, FALSE, NULL = 0, 1, 2, 5, 6, 7
local REJECT_DUPLICATES, DECODE_ANY, INTEGERS_AS_REALS, ALLOW_NUL = 0x1, 0x4, 0x8, 0x10
local COMPACT, SORT_KEYS, ENCODE_ANY = 0x20, 0x80, 0x200

---@param node any
---@param null any
---@return any
local function to_lua(node, null)
  local J, kind, result = jansson(), node.type, {}
  if kind == OBJECT then
    local entry = J.json_object_iter(node)
    while entry ~= nil do
      local key = ffi.string(J.json_object_iter_key(entry))
      result[key] = to_lua(J.json_object_iter_value(entry), null)
      entry = J.json_object_iter_next(node, entry)
    end
    return result
  elseif kind == ARRAY then
    for i = 1, tonumber(J.json_array_size(node)) do
      result[i] = to_lua(J.json_array_get(node, i - 1), null)
    end
    return result
  end
  if kind == STRING then
    return ffi.string(J.json_string_value(node), J.json_string_length(node))
  end
  if kind == TRUE or kind == FALSE then return kind == TRUE end
  if kind == NULL then return null end
  return J.json_number_value(node)
end

--- Jansson refuses repeated keys, and nesting past 2048.
---@param source luagrad.Source
---@param text string
---@param what string
---@param null any What stands for null
---@return any
function json.decode(source, text, what, null)
  local J, flags = jansson(), REJECT_DUPLICATES + DECODE_ANY + INTEGERS_AS_REALS + ALLOW_NUL
  local problem = ffi.new("luagrad_json_error") --[[@as table]]
  local root = J.json_loadb(text, #text, flags, problem) --[[@as any]]
  if root == nil then
    local cause = ffi.string(problem.text)
    return source:fail("%s is not valid JSON: line %d: %s", what, problem.line, cause)
  end
  local value = to_lua(ffi.gc(root, J.json_delete), null)
  J.json_delete(ffi.gc(root, nil))
  return value
end

--- Whether a decoded value is an array. An empty object passes too.
---@param value any
---@return boolean
function json.is_list(value) return type(value) == "table" and (#value > 0 or not next(value)) end

--- Whether `bytes` is UTF-8, as JSON's strings must be.
---@param bytes string
---@return boolean
function json.is_text(bytes)
  if not bytes:find("[\128-\255]") then return true end
  local node = jansson().json_stringn(bytes, #bytes)
  jansson().json_delete(node)
  return node ~= nil
end

---@param value any
---@return any
local function from_lua(value)
  local J = jansson()
  if type(value) == "string" then return J.json_stringn(value, #value) end
  if type(value) == "boolean" then return value and J.json_true() or J.json_false() end
  if type(value) == "number" then
    local whole = value % 1 == 0 and math.abs(value) <= 2 ^ 53 and 1 / value ~= -math.huge
    return whole and J.json_integer(value) or J.json_real(value)
  end
  local is_list = json.is_list(value)
  local node = is_list and J.json_array() or J.json_object()
  for key, item in (is_list and ipairs or pairs)(value) do
    local status = is_list and J.json_array_append_new(node, from_lua(item))
      or J.json_object_set_new(node, key, from_lua(item))
    assert(status == 0, "not enough memory for JSON")
  end
  return node
end

--- Takes finite numbers, UTF-8 strings, booleans, and tables of them.
---@param value any
---@return string
function json.encode(value)
  local J, flags = jansson(), COMPACT + SORT_KEYS + ENCODE_ANY
  local root = ffi.gc(from_lua(value), J.json_delete)
  local length = J.json_dumpb(root, nil, 0, flags)
  local buffer = ffi.new("char[?]", length)
  assert(length > 0 and J.json_dumpb(root, buffer, length, flags) == length, "cannot write JSON")
  J.json_delete(ffi.gc(root, nil))
  return ffi.string(buffer, length)
end

return json
