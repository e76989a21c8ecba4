-- From a file's bytes to UTF-8 text.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local ffi = require("ffi")

local text = {}

local CHUNK = 2 ^ 16

---@param bytes string
---@return boolean
function text.is_utf8(bytes) return C.lg_utf8_span(bytes, #bytes) == #bytes end

--- The line of the byte at `position`.
---@param content string
---@param position integer
---@return integer
function text.line_at(content, position)
  return select(2, content:sub(1, position - 1):gsub("\r\n", "\n"):gsub("[\r\n]", "")) + 1
end

--- As much as is valid, and whether that is all of it.
---@param bytes string
---@param encoding string
---@return string
---@return boolean
local function to_utf8(bytes, encoding)
  if encoding == "UTF-8" then
    local valid = tonumber(C.lg_utf8_span(bytes, #bytes))
    return valid == #bytes and bytes or bytes:sub(1, valid), valid == #bytes
  end
  local transcoder = C.lg_open_transcoder(encoding)
  if transcoder == nil then check.refuse(encoding, "encoding", "one that iconv --list shows") end
  local left, buffer, parts = ffi.new("size_t[1]", #bytes), ffi.new("char[?]", CHUNK), {}
  repeat
    local from = ffi.cast("const char *", bytes) + (#bytes - left[0])
    local count = C.lg_transcode(transcoder, from, left, buffer, CHUNK)
    parts[#parts + 1] = ffi.string(buffer, count)
  until count == 0
  C.lg_close_transcoder(transcoder)
  return table.concat(parts), left[0] == 0
end

---@class luagrad.TextFormat
---@field name string As in "this is not ..."
---@field max_mib integer
---@field remedy string For text in another encoding

--- A whole file, with no byte-order mark and no zero byte.
---@param source luagrad.Source
---@param format luagrad.TextFormat
---@param encoding? string UTF-8 unless given, or UTF-16 after its mark
---@return string
function text.read(source, format, encoding)
  if source.size > format.max_mib * 2 ^ 20 then
    source:fail("it is over the limit of %d MiB", format.max_mib)
  end
  local bytes = source:at_most(source.size)
  if bytes:find("^PK\3\4") or bytes:find("^\31\139") or bytes:find("^version https://git%-lfs") then
    source:refuse(format.name, bytes:sub(1, 32))
  end
  encoding = encoding
    or (bytes:find("^\255\254") or bytes:find("^\254\255")) and "UTF-16"
    or "UTF-8"
  local content, is_whole = to_utf8(bytes, encoding)
  local zero = content:find("\0", 1, true)
  if zero or not is_whole then
    local cause = zero and "has a zero byte, as in UTF-16LE with no mark" or "is not " .. encoding
    source:fail("line %d %s; %s", text.line_at(content, zero or #content + 1), cause, format.remedy)
  end
  return content:find("^\239\187\191") and content:sub(4) or content
end

return text
