-- WAV: a RIFF container, whose "fmt " chunk describes the frames in its "data" chunk.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local lg = require("luagrad.internal.api")
local raw = require("luagrad.io.raw")

local sound = {}

local INTEGERS, FLOATS, EXTENSIBLE = 1, 3, 0xfffe
local DTYPES = {
  [INTEGERS] = { "uint8", "int16", "uint8", "int32" },
  [FLOATS] = { [4] = "float32", [8] = "float64" },
}
local COMPRESSIONS = { [2] = "ADPCM", [6] = "A-law", [7] = "mu-law", [17] = "ADPCM", [85] = "MP3" }
-- A program that writes to a pipe cannot go back to fill in the size. These are the stand-ins
-- of ffmpeg, SoX, arecord, GStreamer and LAME.
local UNKNOWN_SIZES = {
  [0xffffffff] = true,
  [0x7ffff000] = true,
  [0x80000000] = true,
  [0x7fff0000] = true,
  [0x7fffffff] = true,
}

---@class luagrad.SoundFormat
---@field channels integer
---@field rate integer
---@field width integer The bytes of one value
---@field dtype luagrad.Dtype

---@param source luagrad.Source
---@param chunk string
---@return luagrad.SoundFormat
local function parse_format(source, chunk)
  local function field(offset, bytes) return raw.unsigned(chunk:sub(offset + 1, offset + bytes)) end
  local code = field(0, 2) == EXTENSIBLE and field(24, 2) or field(0, 2)
  local format = { channels = field(2, 2), rate = field(4, 4), width = math.ceil(field(14, 2) / 8) }
  if not DTYPES[code] then
    local name = COMPRESSIONS[code] or ("the format %d"):format(code)
    source:fail("it is compressed as %s; convert it to PCM", name)
  end
  format.dtype = DTYPES[code][format.width]
  if
    not format.dtype
    or format.channels * format.rate == 0
    or field(12, 2) ~= format.channels * format.width
  then
    source:fail("it is damaged: its channels, bits and rate make no sense")
  end
  return format
end

--- Leaves `source` at the first frame.
---@param source luagrad.Source
---@return luagrad.SoundFormat
---@return integer frames
function sound.read_header(source)
  local start, format, long_size = source:at_most(12), nil, nil
  if not (start:find("^RIFF....WAVE") or start:find("^RF64....WAVE")) then
    source:refuse("a WAV file", start .. source:at_most(20))
  end
  while true do
    local header = source:string(8, "the next chunk")
    local name, bytes = header:sub(1, 4), raw.unsigned(header:sub(5))
    local after = source.position + bytes + bytes % 2
    if name == "data" then
      format = format or source:fail("it is damaged: its sound comes before its format")
      bytes = bytes == 0xffffffff and long_size or bytes
      local frame = format.channels * format.width
      -- A recorder that was stopped leaves the header as it was before any sound.
      local is_unfinished = bytes == 0
        and (long_size or raw.unsigned(start:sub(5, 8)) + 8 <= source.position)
      if is_unfinished or UNKNOWN_SIZES[bytes] and bytes > source:left() then
        bytes = source:left()
      end
      source:need(bytes, "the sound")
      if bytes % frame ~= 0 then source:fail("it is cut short, in the middle of a frame") end
      return format, bytes / frame
    end
    source:need(bytes, "the chunk " .. check.describe(name))
    if name == "fmt " then format = parse_format(source, source:at_most(math.min(bytes, 40))) end
    -- RF64 keeps the sound's size here, in 64 bits.
    if name == "ds64" then long_size = raw.unsigned(source:at_most(16):sub(9)) end
    source:seek(math.min(after, source.size))
  end
end

--- Channels x frames in float32, and the frames a second.
---@param source luagrad.Source
---@param first? integer
---@param most? integer
---@return luagrad.Tensor
---@return integer
function sound.read(source, first, most)
  local format, frames = sound.read_header(source)
  local skipped, width = (first or 1) - 1, format.width
  if skipped > frames then source:fail("it has no frame %d, but only %d", first, frames) end
  source:seek(source.position + skipped * format.channels * width)
  local shape =
    { math.min(frames - skipped, most or frames), format.channels, width == 3 and 3 or 1 }
  local values = raw.read(source, shape, format.dtype, "the sound", {})
  local function part(i) return values:select(3, i):transpose(1, 2):contiguous():to("float32") end
  local x = part(1)
  if width == 3 then
    local high = part(3)
    x = x + part(2) * 2 ^ 8 + lg.where(high:lt(128), high, high - 256) * 2 ^ 16
  end
  if check.FLOATS[format.dtype] then return x, format.rate end
  return (width == 1 and x - 128 or x) / 2 ^ (8 * width - 1), format.rate
end
sound.read = define.op("read_wav", sound.read)

return sound
