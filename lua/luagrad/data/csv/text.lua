-- From a file's bytes to UTF-8 text whose lines end in "\n".
local check = require("luagrad.internal.check")
local ffi = require("ffi")

ffi.cdef([[
  intptr_t luagrad_iconv_open(const char *to, const char *from) asm("iconv_open");
  size_t luagrad_iconv(intptr_t, const char **, size_t *, char **, size_t *) asm("iconv");
  int luagrad_iconv_close(intptr_t) asm("iconv_close");
]])

local MAX_MIB = 1024
local CHUNK = 2 ^ 16

--- As much as is valid, and whether that is all of it.
---@param bytes string
---@param encoding string
---@return string
---@return boolean
local function to_utf8(bytes, encoding)
  local converter = ffi.C.luagrad_iconv_open("UTF-8", encoding)
  if converter == -1 then check.refuse(encoding, "encoding", "one that iconv --list shows") end
  local from, left = ffi.new("const char *[1]"), ffi.new("size_t[1]", #bytes)
  local buffer, parts = ffi.new("char[?]", CHUNK), {}
  repeat
    local to, room = ffi.new("char *[1]", buffer), ffi.new("size_t[1]", CHUNK)
    from[0] = ffi.cast("const char *", bytes) + (#bytes - left[0])
    ffi.C.luagrad_iconv(converter, from, left, to, room)
    parts[#parts + 1] = ffi.string(buffer, CHUNK - room[0])
  until room[0] == CHUNK
  ffi.C.luagrad_iconv_close(converter)
  return table.concat(parts), left[0] == 0
end

---@param source luagrad.Source
---@param encoding? string
---@return string
return function(source, encoding)
  if source.size > MAX_MIB * 2 ^ 20 then source:fail("it is over the limit of %d MiB", MAX_MIB) end
  local bytes = source:at_most(source.size)
  if bytes:find("^PK\3\4") or bytes:find("^\31\139") then
    source:refuse("a CSV file", bytes:sub(1, 4))
  end
  encoding = encoding
    or (bytes:find("^\255\254") or bytes:find("^\254\255")) and "UTF-16"
    or "UTF-8"
  local text, is_whole = to_utf8(bytes, encoding)
  if text:find("^\239\187\191") then text = text:sub(4) end
  if text:find("\r", 1, true) then text = text:gsub("\r\n?", "\n") end
  local zero = text:find("\0", 1, true)
  if zero or not is_whole then
    local line = select(2, text:sub(1, zero):gsub("\n", "")) + 1
    local cause = zero and "has a zero byte" or "is not " .. encoding
    local guess = zero and "UTF-16LE" or "WINDOWS-1252"
    source:fail('line %d %s; pass its encoding, such as encoding = "%s"', line, cause, guess)
  end
  return text
end
