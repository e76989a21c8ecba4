-- Bytes to read in order, from a file or from anywhere else, whose errors name it.
local bit = require("bit")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local pairs = require("luagrad.internal.pairs")
local system = require("luagrad.internal.system")

-- Under a name of our own, because the FFI keeps only the first declaration of each.
ffi.cdef('size_t luagrad_fread(void *to, size_t size, size_t count, void *file) asm("fread");')

-- How the files start that people take for the one they wanted.
local LOOKALIKES = {
  ["^\128[\2-\5]"] = "a Python pickle, which is read only as torch.save writes it, in a .pt file",
  ["^PK\3\4"] = "a zip archive, such as .npz, .xlsx or .pt",
  ["^\31\139"] = "a gzip file",
  ["^\147NUMPY"] = "a .npy file",
  ["^version https://git%-lfs"] = "a Git LFS pointer; fetch the file with git lfs pull",
  ["^%s*<[!hH]"] = "a web page",
  ["^RIFF....WEBP"] = "a WebP picture",
  ["^GIF8[79]a"] = "a GIF picture",
  ["^BM....%z%z%z%z"] = "a BMP picture",
  ["^%z%z..ftyp"] = "a HEIC or AVIF picture, or an MP4 file",
  ["^fLaC"] = "a FLAC file",
  ["^OggS"] = "an Ogg file",
  ["^ID3"] = "a file with an ID3 tag, such as an MP3",
  ["^FORM....AIF"] = "an AIFF file",
  ["^RIFX"] = "a big-endian RIFX file",
  ["^NIST_1A"] = "a NIST SPHERE file",
}

---@class luagrad.Source
---@field name string
---@field size integer
---@field position integer How many bytes have been read
---@field fetch fun(to: any, length: integer)
---@field close fun() For a file
---@field address? any For memory, which `owner` keeps alive
---@field owner? any
---@field move? fun(position: integer)
local Source = {}
Source.__index = Source

---@param name string
---@param size integer
---@param fetch fun(to: any, length: integer) Copies the next bytes, or raises
---@return luagrad.Source
function Source.new(name, size, fetch)
  return setmetatable({ name = name, size = size, position = 0, fetch = fetch }, Source)
end

---@param name string
---@param pointer any
---@param size integer
---@param owner any What keeps the memory alive
---@return luagrad.Source
function Source.of_memory(name, pointer, size, owner)
  local self
  self = Source.new(
    name,
    size,
    function(to, length) ffi.copy(to, self.address + self.position, length) end
  )
  self.address, self.owner = ffi.cast("const char *", pointer), owner
  return self
end

---@param name string
---@param bytes string
---@return luagrad.Source
function Source.of_string(name, bytes) return Source.of_memory(name, bytes, #bytes, bytes) end

--- A file, which the caller closes.
---@param path any
---@return luagrad.Source
function Source.open(path)
  local file, problem = system.open(check.string(path, "the path"), "rb")
  if not file then
    return fail("cannot open %s", problem) --[[@as any]]
  end
  local size = file:seek("end")
  problem = not file:seek("set") and "it is not an ordinary file" or select(2, file:read(0))
  if problem or not size then
    file:close()
    fail("cannot read %s: %s", path, problem or "it has no size")
  end
  local self = Source.new(path, size --[[@as integer]], function(to, length)
    if ffi.C.luagrad_fread(to, 1, length, file) ~= length then
      fail("cannot read %s: it shrank, or its disk failed", path)
    end
  end)
  function self.close() file:close() end
  function self.move(position) assert(file:seek("set", position)) end
  return self
end

--- Returns `use(source)`, and closes the file whatever happens.
---@param path any
---@param use fun(source: luagrad.Source): any, any
---@return any, any
function Source.with_file(path, use)
  local source = Source.open(path)
  local ok, result, other = pcall(use, source)
  source.close()
  if not ok then error(result, 0) end
  return result, other
end

--- For a file or memory.
---@param position integer
function Source:seek(position)
  if self.move then self.move(position) end
  self.position = position
end

---@param format string
---@param ... any
---@return any never
function Source:fail(format, ...) return fail("%s: %s", self.name, format:format(...)) end

--- Raises that this is not `wanted`, and says what it is if its first bytes show that.
---@param wanted string
---@param start string
---@return any never
function Source:refuse(wanted, start)
  for pattern, kind in pairs(LOOKALIKES) do
    if start:find(pattern) then self:fail("this is not %s, but %s", wanted, kind) end
  end
  return self:fail("this is not %s%s", wanted, self.size == 0 and ": it is empty" or "")
end

---@return integer
function Source:left() return self.size - self.position end

--- Raises unless there are `length` more bytes. Call it before making room for them.
---@param length number
---@param what string
function Source:need(length, what)
  if length < 0 then self:fail("it is damaged: %s has a negative size", what) end
  if length > self:left() then
    self:fail("it is cut short: %s needs %.0f bytes, and %.0f are left", what, length, self:left())
  end
end

---@param to any
---@param length integer
---@param what string
function Source:read(to, length, what)
  self:need(length, what)
  self.fetch(to, length)
  self.position = self.position + length
end

---@param length integer
---@param what string
---@return string
function Source:string(length, what)
  self:need(length, what)
  if length >= 2 ^ 31 - 256 then self:fail("%s is over the limit of 2 GiB", what) end
  local buffer = ffi.new("char[?]", length)
  self:read(buffer, length, what)
  return ffi.string(buffer, length)
end

--- The next `length` bytes, or as many as are left.
---@param length integer
---@return string
function Source:at_most(length) return self:string(math.min(length, self:left()), "the text") end

---@type any
local word = ffi.new("union { int32_t int32; int64_t int64; double float64; char bytes[8]; }")
word.float64 = math.huge
local INFINITE, MAGNITUDE = word.int64, bit.rshift(ffi.new("int64_t", -1) --[[@as any]], 1)

--- A number in this machine's byte order.
---@param kind "int32"|"int64"|"float64"
---@param what string
---@return integer
function Source:number(kind, what)
  self:read(word, kind == "int32" and 4 or 8, what)
  -- LuaJIT would take some NaNs for its own tagged values, such as pointers.
  if kind == "float64" and bit.band(word.int64, MAGNITUDE) > INFINITE then return 0 / 0 end
  return tonumber(word[kind]) --[[@as integer]]
end

return Source
