-- A file's bytes that are already in memory, in the forms that hosts give them.
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")

local memory = {}

--- A string, one of LÖVE's Data objects, an FFI array, or a pointer that comes with a `size`.
---@alias luagrad.Bytes any

local MAX_PATH = 4096
local KINDS = "a string, a LÖVE Data object, an FFI array or a pointer"

---@param value any
---@return boolean
local function is_data_object(value)
  return type(value) == "userdata"
    and select(2, pcall(function() return value:typeOf("Data") end)) == true
end

---@param bytes any
---@param expected string
---@return any address
---@return integer? size If the value tells it
local function locate(bytes, expected)
  if type(bytes) == "string" then return bytes, #bytes end
  if is_data_object(bytes) then
    -- A light userdata cannot hold every address on Arm64.
    return bytes.getFFIPointer and bytes:getFFIPointer() or bytes:getPointer(), bytes:getSize()
  end
  local ctype = type(bytes) == "cdata" and tostring(ffi.typeof(bytes)) or ""
  if ctype:find("^[^*]*%]>$") then return bytes, ffi.sizeof(bytes) end
  -- Only a full userdata has an environment.
  local is_light = type(bytes) == "userdata" and not debug.getfenv(bytes)
  if not is_light and not ctype:find("%*>$") then check.refuse(bytes, "the input", expected) end
  return bytes
end

--- For the option `size`.
---@param value any
---@param name string
function memory.check_size(value, name) check.whole(value, name, 0) end

--- A reader's options. After the bytes, a host returns their size; after nil, why it failed.
---@param bytes any
---@param options any
---@param checks table
---@return table
function memory.options(bytes, options, checks)
  if type(bytes) == "nil" and type(options) == "string" then
    fail("the input is nil: %s", options)
  end
  return check.options(type(options) == "number" and { size = options } or options, checks)
end

--- The source reads `bytes` where they lie, and keeps them from collection.
---@param bytes luagrad.Bytes
---@param size? integer
---@param expected? string
---@return luagrad.Source
function memory.open(bytes, size, expected)
  local pointer, room = locate(bytes, expected or KINDS)
  if not (size or room) then fail("a pointer needs the option size, in bytes") end
  if size and room and size > room then
    fail("size is %.0f, but there are %.0f bytes", size, room)
  end
  local name = type(bytes) == "string" and "the string" or "the data"
  if is_data_object(bytes) and bytes.getFilename then name = bytes:getFilename() end
  local source = Source.of_memory(name, pointer, size or room --[[@as integer]], bytes)
  if source.address == nil and source.size > 0 then fail("the pointer is NULL") end
  return source
end

--- Returns `use(source)`, for a path or for the bytes of a binary file. Those have a zero byte
--- among them, which no path has. Long text, such as a web page, is no path either.
---@param input string|luagrad.Bytes
---@param size? integer
---@param use fun(source: luagrad.Source): any, any
---@return any, any
function memory.with_input(input, size, use)
  local is_path = type(input) == "string" and #input <= MAX_PATH and not input:find("\0", 1, true)
  if is_path and not size then return Source.with_file(input, use) end
  return use(memory.open(input, size, "a path, or a file's bytes as " .. KINDS))
end

return memory
