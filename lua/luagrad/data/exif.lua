-- The orientation that a camera notes in a picture's EXIF data, in place of turning it.
local raw = require("luagrad.io.raw")

local exif = {}

local ORIENTATION_TAG, SHORT, START_OF_SCAN = 274, 3, 218
-- For each orientation: whether rows and columns are swapped, and the dimensions then reversed.
local SWAPS = { [5] = true, [6] = true, [7] = true, [8] = true }
local FLIPS = { [2] = { 2 }, [3] = { 1, 2 }, [4] = { 1 }, [6] = { 2 }, [7] = { 1, 2 }, [8] = { 1 } }

---@param bytes string
---@param offset integer From 0
---@param width integer
---@param is_little_endian? boolean
---@return integer
local function unsigned(bytes, offset, width, is_little_endian)
  local field = bytes:sub(offset + 1, offset + width)
  return raw.unsigned(is_little_endian and field or field:reverse())
end

---@param png string
---@return string?
function exif.of_png(png)
  local at = 8
  while at + 8 <= #png do
    local length = unsigned(png, at, 4)
    if png:sub(at + 5, at + 8) == "eXIf" then
      return png:sub(at + 9, math.min(at + 8 + length, #png))
    end
    at = at + 12 + length
  end
end

---@param jpeg string
---@return string?
---@return integer? scan Where the headers end
function exif.of_jpeg(jpeg)
  local tiff, at, marker = nil, jpeg:match("\255()([^\255%z])", 3)
  while at and marker:byte() ~= START_OF_SCAN do
    local last = at + unsigned(jpeg, at, 2)
    if marker == "\225" and jpeg:find("^Exif%z%z", at + 3) then
      tiff = tiff or jpeg:sub(at + 3, last)
    end
    at, marker = jpeg:match("\255()([^\255%z])", last + 1)
  end
  return tiff, at
end

--- As viewers do, it takes damaged EXIF data for none.
---@param pixels luagrad.Tensor Height x width x channels
---@param tiff? string The EXIF data
---@return luagrad.Tensor
function exif.upright(pixels, tiff)
  tiff = (tiff or ""):gsub("^Exif%z%z", "")
  local is_little_endian = tiff:find("^II") ~= nil
  local function field(offset, width)
    return unsigned(tiff, math.min(offset, #tiff), width, is_little_endian)
  end
  local directory = field(4, 4)
  for entry = directory + 2, directory + 12 * field(directory, 2), 12 do
    if field(entry, 2) == ORIENTATION_TAG then
      local orientation = field(entry + 8, field(entry + 2, 2) == SHORT and 2 or 4)
      pixels = SWAPS[orientation] and pixels:transpose(1, 2) or pixels
      return FLIPS[orientation] and pixels:flip(FLIPS[orientation]) or pixels
    end
  end
  return pixels
end

return exif
