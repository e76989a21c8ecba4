-- The IDX format of MNIST: two zero bytes, a type, a rank, and then big-endian sizes and elements.
local C = require("luagrad.internal.native")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local raw = require("luagrad.io.raw")
local shape = require("luagrad.internal.shape")
local system = require("luagrad.internal.system")
local zlib = require("luagrad.io.zlib")

---@class luagrad.data
local data = {}

local CHUNK = 2 ^ 26
-- Deflate cannot shrink anything by more than this.
local MAX_COMPRESSION = 1032

--- Fills `buffer`, and returns whether there was enough.
---@param file any
---@param path string
---@param buffer any
---@param length integer
---@return boolean
local function read(file, path, buffer, length)
  for offset = 0, length - 1, CHUNK do
    local wanted, code = math.min(CHUNK, length - offset), ffi.new("int[1]")
    local got = zlib().gzread(file, buffer + offset, wanted)
    local message = ffi.string(zlib().gzerror(file, code))
    if code[0] ~= 0 then
      fail("cannot read %s: %s", path, message:match("[^:]*$"):gsub("^ ", ""))
    end
    if got < wanted then return false end
  end
  return true
end

---@param file any
---@param path string
---@param file_size integer
---@return luagrad.Tensor
local function parse(file, path, file_size)
  local word, sizes = ffi.new("uint8_t[4]"), {}
  local dtype = read(file, path, word, 4)
    and word[0] == 0
    and word[1] == 0
    and dtypes.from_idx[word[2]]
  if not dtype or word[3] > C.LG_MAX_DIMS then fail("%s is not an IDX file", path) end
  local width = dtypes.traits[dtype].size
  local length = width
  for i = 1, word[3] do
    if not read(file, path, word, 4) then fail("%s is cut short, in its header", path) end
    sizes[i] = ((word[0] * 256 + word[1]) * 256 + word[2]) * 256 + word[3]
    length = length * sizes[i]
  end

  local function cut_short()
    fail("%s is cut short: its header promises %s of %s", path, shape.format(sizes), dtype)
  end
  if length > file_size * (zlib().gzdirect(file) == 1 and 1 or MAX_COMPRESSION) then cut_short() end
  -- Beside a size of 0, the others could be anything.
  raw.measure(Source.of_string(path, ""), sizes, dtype --[[@as string]], "its header")
  local x = engine.empty(sizes, dtype)
  local bytes = ffi.cast("uint8_t *", x:data())
  if not read(file, path, bytes, length) then cut_short() end
  -- Reading past the end also makes zlib compare the checksum.
  if read(file, path, word, 1) then
    fail("%s holds more than its header's %s", path, shape.format(sizes))
  end
  if ffi.abi("le") then raw.swap_bytes(x) end
  return x
end

--- Reads a file in MNIST's format, gzipped or not, in the file's own dtype. Labels in such files
--- count from 0, so add 1.
--- ```lua
--- local ok, labels = pcall(lg.data.read_idx, "train-labels-idx1-ubyte.gz")
--- print(ok and labels:to("int64") + 1 or labels)
--- ```
---@param path string
---@return luagrad.Tensor
function data.read_idx(path)
  local plain, problem = system.open(check.string(path, "the path"), "rb")
  if not plain then
    return fail("cannot open %s", problem) --[[@as any]]
  end
  local file_size = plain:seek("end") or math.huge
  plain:close()
  local file = system.open_gzip(zlib(), path)
  if file == nil then fail("cannot open %s", path) end
  local ok, result = pcall(parse, file, path, file_size)
  zlib().gzclose(file)
  if not ok then error(result, 0) end
  return result
end

return define.submodule(data)
