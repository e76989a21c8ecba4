-- PNG and JPEG, by libpng and libjpeg-turbo.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local exif = require("luagrad.data.exif")
local ffi = require("ffi")
local library = require("luagrad.internal.library")

local picture = {}

local libpng = library.lazy({ name = "png16", versions = { "16" }, package = "libpng16-16" })

local turbojpeg = library.lazy({
  name = "turbojpeg",
  versions = { "0" },
  package = "libturbojpeg0",
  cdef = [[
    void *tjInitDecompress(void);
    int tjDecompressHeader3(void *, const void *bytes, unsigned long length, int *width,
                            int *height, int *subsampling, int *colour_space);
    int tjDecompress2(void *, const void *bytes, unsigned long length, void *to, int width,
                      int pitch, int height, int format, int flags);
    const char *tjGetErrorStr2(void *);
    int tjDestroy(void *);
  ]],
})

local MAX_PIXELS, MAX_BYTES = 2 ^ 28, 2 ^ 31 - 257
-- Enough for the headers of a JPEG with no thumbnail or colour profile.
local START_BYTES = 1024
-- Deflate shrinks by 1032 at most, and a pixel takes at least a bit.
local MAX_PIXELS_A_BYTE = 8 * 1032
local LIMIT_SCANS = 32768
-- Decoder warnings that are common for files from cameras and phones, and lose no pixel.
local HARMLESS =
  { "extraneous bytes", "Invalid SOS parameters", "unknown JFIF revision", "Unknown Adobe color" }
-- For each of JPEG's colour spaces: the format to decode to, and its channels.
local JPEG_LAYOUTS = { [0] = { 0, 3 }, { 0, 3 }, { 6, 1 }, { 11, 4 }, { 11, 4 } }

---@param source luagrad.Source
---@param height integer
---@param width integer
---@param channels integer
---@param dtype luagrad.Dtype
---@return luagrad.Tensor
local function make_room(source, height, width, channels, dtype)
  if height * width > MAX_PIXELS then
    source:fail("%d x %d is over the limit of %d pixels", width, height, MAX_PIXELS)
  end
  if height * width > MAX_PIXELS_A_BYTE * source.size or height * width == 0 then
    source:fail("it is cut short or damaged: it cannot hold %d x %d pixels", width, height)
  end
  return engine.empty({ height, width, channels }, dtype)
end

---@param source luagrad.Source
---@param bytes any
---@return luagrad.Tensor
local function decode_png(source, bytes)
  local layout = ffi.new("lg_png_layout") --[[@as table]]
  local _, file = libpng()
  local function decode(to)
    if C.lg_decode_png(file, bytes, source.size, layout, to) then return end
    source:fail("it is cut short or damaged: %s", ffi.string(C.lg_error_message()))
  end
  decode(nil)
  local dtype = layout.bits == 8 and "uint8" or "int16"
  local pixels = make_room(source, layout.height, layout.width, layout.channels, dtype)
  decode(pixels:data())
  if dtype == "uint8" then return pixels end
  -- On the scale of 8 bits, so that files of both depths can be mixed. float32 loses no level.
  return (pixels:to("int32") % 65536):to("float32") / 257
end

--- Only the decoder's first warning is reported, so this also sees that the image has its end.
---@param warning string
---@param jpeg string
---@return boolean
local function is_harmless(warning, jpeg)
  for _, words in ipairs(HARMLESS) do
    if warning:find(words, 1, true) then
      return jpeg:find("\255\217", select(2, exif.of_jpeg(jpeg)), true) ~= nil
    end
  end
  return false
end

---@param source luagrad.Source
---@param bytes any
---@return luagrad.Tensor
local function decode_jpeg(source, bytes)
  local J, found = turbojpeg(), ffi.new("int[4]")
  local decoder = ffi.gc(J.tjInitDecompress(), J.tjDestroy)
  local function refuse()
    source:fail("it is cut short or damaged: %s", ffi.string(J.tjGetErrorStr2(decoder)))
  end
  -- This also fails for a subsampling that it has no name for, such as 4:1:0, but gives the sizes.
  J.tjDecompressHeader3(decoder, bytes, source.size, found, found + 1, found + 2, found + 3)
  if found[0] <= 0 then refuse() end
  local format, channels = unpack(JPEG_LAYOUTS[found[3]] or JPEG_LAYOUTS[0])
  local pixels = make_room(source, found[1], found[0], channels, "uint8")
  local status =
    J.tjDecompress2(decoder, bytes, source.size, pixels:data(), 0, 0, 0, format, LIMIT_SCANS)
  local warning = status ~= 0 and ffi.string(J.tjGetErrorStr2(decoder))
  if warning and not is_harmless(warning, ffi.string(bytes, source.size)) then refuse() end
  J.tjDestroy(ffi.gc(decoder, nil))
  if channels < 4 then return pixels end
  -- JPEG holds CMYK inverted, so a colour is the product of its ink and black.
  local colours = pixels:narrow(3, 1, 3):to("float32") * pixels:narrow(3, 4, 1) / 255
  return colours:round():to("uint8")
end

---@param pixels luagrad.Tensor Height x width x channels
---@param channels integer
---@return luagrad.Tensor
local function to_planes(pixels, channels)
  local height, width, own = unpack(pixels.shape)
  local planes, result =
    pixels:permute({ 3, 1, 2 }), engine.empty({ channels, height, width }, pixels.dtype)
  local colours = planes:narrow(1, 1, own < 3 and 1 or 3)
  if own >= 3 and channels < 3 then
    -- The luma of ITU-R BT.601, in 16-bit fixed point.
    local is_whole = pixels.dtype == "uint8"
    local rgb = colours:to(is_whole and "int32" or "float32")
    colours = rgb[1] * 19595 + rgb[2] * 38470 + rgb[3] * 7471
    colours = is_whole and ((colours + 32768) / 65536):floor() or colours / 65536
  end
  result:narrow(1, 1, channels < 3 and 1 or 3):copy_(colours)
  if channels % 2 == 0 then result[-1] = own % 2 == 0 and planes[-1] or 255 end
  return result
end

--- Channels x height x width, upright. It may be a view of the pixels as the decoder left them.
---@param source luagrad.Source
---@param channels? integer
---@return luagrad.Tensor
function picture.read(source, channels)
  local start = source:at_most(START_BYTES)
  local is_png = start:find("^\137PNG")
  if not is_png and not start:find("^\255\216") then source:refuse("a PNG or JPEG file", start) end
  if source.size > MAX_BYTES then source:fail("the image is over the limit of 2 GiB") end
  -- Not a string, which would keep Lua's collector busy.
  local bytes = ffi.cast("char *", engine.empty({ source.size }, "uint8"):data())
  ffi.copy(bytes, start, #start)
  source:read(bytes + #start, source:left(), "the image")
  local pixels, tiff, scan
  if is_png then
    pixels, tiff = decode_png(source, bytes), exif.of_png(ffi.string(bytes, source.size))
  else
    pixels, tiff, scan = decode_jpeg(source, bytes), exif.of_jpeg(start)
    if not scan then tiff = exif.of_jpeg(ffi.string(bytes, source.size)) end
  end
  pixels = exif.upright(pixels, tiff)
  if channels and channels ~= pixels:size(3) then return to_planes(pixels, channels) end
  return pixels:permute({ 3, 1, 2 })
end
picture.read = define.op("read_image", picture.read)

---@param value any
---@param name string
---@return integer
function picture.check_channels(value, name) return check.whole(value, name, 1, 4) end

--- The endings of the names of files that `read` takes, in lower case.
picture.EXTENSIONS = { jpg = true, jpeg = true, jpe = true, jfif = true, png = true }

return picture
