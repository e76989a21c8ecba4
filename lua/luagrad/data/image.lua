-- PNG and JPEG, by the interfaces of libpng and libjpeg-turbo that report errors without longjmp.
local Source = require("luagrad.io.source")
local bit = require("bit")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local library = require("luagrad.internal.library")
local raw = require("luagrad.io.raw")

---@class luagrad.data
local data = {}

local libpng = library.lazy({
  files = { "libpng16.so.16" },
  package = "libpng-dev",
  cdef = [[
    typedef struct {
      void *opaque;
      uint32_t version, width, height, format, flags, colormap_entries, warning_or_error;
      char message[64];
    } luagrad_png;
    int png_image_begin_read_from_memory(luagrad_png *, const void *bytes, size_t length);
    int png_image_finish_read(luagrad_png *, void *background, void *to, int32_t stride, void *);
    void png_image_free(luagrad_png *);
  ]],
})

local turbojpeg = library.lazy({
  files = { "libturbojpeg.so.0" },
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

local MAX_PIXELS = 2 ^ 28
-- Deflate shrinks by 1032 at most, and a pixel takes at least a bit.
local MAX_PIXELS_A_BYTE = 8 * 1032
local PNG = { ALPHA_AND_COLOUR = 3, NO_GAMMA_FOR_16_BITS = 4 }
local JPEG = { STOP_ON_WARNING = 8192, LIMIT_SCANS = 32768 }
-- For each of JPEG's colour spaces: the format to decode to, and its channels.
local JPEG_LAYOUTS = { [0] = { 0, 3 }, { 0, 3 }, { 6, 1 }, { 11, 4 }, { 11, 4 } }

---@param source luagrad.Source
---@param height integer
---@param width integer
---@param channels integer
---@return luagrad.Tensor
local function make_room(source, height, width, channels)
  if height * width > MAX_PIXELS then
    source:fail("%d x %d is over the limit of %d pixels", width, height, MAX_PIXELS)
  end
  if height * width > MAX_PIXELS_A_BYTE * source.size or height * width == 0 then
    source:fail("it is cut short or damaged: it cannot hold %d x %d pixels", width, height)
  end
  return engine.empty({ height, width, channels }, "uint8")
end

--- Given a gAMA chunk, libpng would change the stored values.
---@param bytes string
---@return string
local function without_gamma(bytes)
  local at = 9
  while at + 8 <= #bytes do
    local after = at + 12 + raw.unsigned(bytes:sub(at, at + 3):reverse())
    if bytes:sub(at + 4, at + 7) == "gAMA" and after <= #bytes then
      return bytes:sub(1, at - 1) .. bytes:sub(after)
    end
    at = after
  end
  return bytes
end

---@param source luagrad.Source
---@param bytes string
---@return luagrad.Tensor
local function decode_png(source, bytes)
  local P = libpng()
  local image = ffi.gc(ffi.new("luagrad_png", { version = 1 }), P.png_image_free) --[[@as table]]
  local function must(status)
    if status == 0 then source:fail("it is cut short or damaged: %s", ffi.string(image.message)) end
  end
  bytes = without_gamma(bytes)
  must(P.png_image_begin_read_from_memory(image, bytes, #bytes))
  image.format = bit.band(image.format, PNG.ALPHA_AND_COLOUR)
  image.flags = bit.bor(image.flags, PNG.NO_GAMMA_FOR_16_BITS)
  local pixels = make_room(source, image.height, image.width, image.format + 1)
  must(P.png_image_finish_read(image, nil, pixels:data(), 0, nil))
  return pixels
end
-- Compiled code could let go of `bytes` while libpng still reads it.
jit.off(decode_png)

---@param source luagrad.Source
---@param bytes string
---@return luagrad.Tensor
local function decode_jpeg(source, bytes)
  local J, found = turbojpeg(), ffi.new("int[4]")
  local decoder = ffi.gc(J.tjInitDecompress(), J.tjDestroy)
  local function must(status)
    if status == 0 then return end
    source:fail("it is cut short or damaged: %s", ffi.string(J.tjGetErrorStr2(decoder)))
  end
  must(J.tjDecompressHeader3(decoder, bytes, #bytes, found, found + 1, found + 2, found + 3))
  local format, channels = unpack(JPEG_LAYOUTS[found[3]] or JPEG_LAYOUTS[0])
  local pixels = make_room(source, found[1], found[0], channels)
  local flags = JPEG.STOP_ON_WARNING + JPEG.LIMIT_SCANS
  must(J.tjDecompress2(decoder, bytes, #bytes, pixels:data(), 0, 0, 0, format, flags))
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
    pixels:permute({ 3, 1, 2 }), engine.empty({ channels, height, width }, "uint8")
  local colours = planes:narrow(1, 1, own < 3 and 1 or 3)
  if own >= 3 and channels < 3 then
    -- The luma of ITU-R BT.601, in 16-bit fixed point.
    local rgb = colours:to("int32")
    colours = ((rgb[1] * 19595 + rgb[2] * 38470 + rgb[3] * 7471 + 32768) / 65536):floor()
  end
  result:narrow(1, 1, channels < 3 and 1 or 3):copy_(colours)
  if channels % 2 == 0 then result[-1] = own % 2 == 0 and planes[-1] or 255 end
  return result
end

local OPTIONS = { channels = function(value, name) check.whole(value, name, 1, 4) end }

--- Reads a PNG or JPEG file as uint8, channels x height x width. The channels are the file's own,
--- unless `channels` asks for 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA).
--- ```lua
--- local ok, image = pcall(lg.data.read_image, "photo.jpg", { channels = 3 })
--- print(ok and (image / 255):mean() or image)
--- ```
---@param path string
---@param options? { channels?: integer }
---@return luagrad.Tensor
function data.read_image(path, options)
  local channels = check.options(options, OPTIONS).channels
  local pixels = Source.with_file(path, function(source)
    local start = source:at_most(32)
    local decode = start:find("^\137PNG") and decode_png
      or start:find("^\255\216") and decode_jpeg
      or source:refuse("a PNG or JPEG file", start)
    return decode(source, start .. source:string(source:left(), "the image"))
  end)
  return to_planes(pixels, channels or pixels:size(3))
end

return define.submodule(data)
