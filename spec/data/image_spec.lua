local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

describe("read_image", function()
  local folder = support.folder()
  teardown(folder.remove)

  local function read(name, channels)
    return lg.data.read_image(support.FILES .. name, { channels = channels })
  end
  local rgba = (lg.range(0, 23) * 10):reshape(2, 3, 4):permute({ 3, 1, 2 }):to("uint8")

  it("gives a PNG's stored values", function()
    assert.same(support.plain(rgba), support.plain(read("rgba.png")))
    assert.same(rgba:narrow(1, 1, 3):totable(), read("palette.png"):totable())
    assert.same({ { { 0, 40, 80 }, { 120, 160, 200 } } }, read("grey16.png"):totable())
  end)

  it("reads every kind of PNG, JPEG subsampling and orientation as Pillow does", function()
    local arrays, count = lg.load("spec/data/images.npz"), 0
    for name, bytes in pairs(arrays) do
      local expected = arrays[name .. " pixels"]
      if expected then
        local path = folder.write("image", ffi.string(bytes:data(), #bytes))
        local image, is_deep = lg.data.read_image(path, { channels = 4 }), name:find("depth 16")
        assert.equal(is_deep and "float32" or "uint8", image.dtype)
        assert.same(
          expected:totable(),
          (is_deep and (image * 257):round() or image):totable(),
          name
        )
        count = count + 1
      end
    end
    assert.equal(83, count)
  end)

  it("reads past a camera's padding and damaged EXIF data, but not to a missing end", function()
    local jpeg = support.contents(support.FILES .. "grey.jpg")
    local padded = jpeg:gsub("\255\219", "\1\2\3%0", 1)
    local noted = "\255\216\255\225\0\16Exif\0\0II*\0\255\255\255\255" .. jpeg:sub(3)
    for _, bytes in ipairs({ padded, noted }) do
      assert.is_true(lg.equal(read("grey.jpg"), lg.data.read_image(folder.write("a.jpg", bytes))))
    end
    folder.refuses("bad.jpg", padded:sub(1, -5), "cut short", lg.data.read_image)
  end)

  it("converts the channels", function()
    assert.same(rgba:narrow(1, 1, 3):totable(), read("rgba.png", 3):totable())
    assert.same({ 48, 70 }, read("rgba.png", 2)[{ {}, 1, 2 }]:totable())
    assert.same({ 40, 40, 40, 255 }, read("grey16.png", 4)[{ {}, 1, 2 }]:totable())
    helper.raises(function() read("rgba.png", 5) end, "channels")
  end)

  it("reads colour, CMYK and grey JPEG", function()
    for name, colour in pairs({
      ["progressive.jpg"] = { 250, 120, 30 },
      ["cmyk.jpg"] = { 250, 120, 30 },
      ["grey.jpg"] = { 149 },
    }) do
      local image = read(name)
      assert.same({ #colour, 8, 16 }, { unpack(image.shape) })
      assert.is_true(lg.allclose(image, lg.tensor(colour):reshape(-1, 1, 1), { atol = 1 }))
    end
  end)

  it("refuses damaged and lying files", function()
    local png = support.contents(support.FILES .. "rgba.png")
    local jpeg = support.contents(support.FILES .. "grey.jpg")
    local function sized(size) return (jpeg:gsub("(\255\192...)....", "%1" .. size .. size, 1)) end
    for bytes, cause in pairs({
      ["GIF89a"] = "not a PNG or JPEG",
      [png:sub(1, 50)] = "cut short",
      [png:sub(1, 17) .. "\1" .. png:sub(19)] = "CRC",
      [jpeg:sub(1, 100)] = "cut short",
      [jpeg:sub(1, -5)] = "cut short",
      [sized("\40\1")] = "cannot hold",
      [sized("\250\1")] = "over the limit",
    }) do
      folder.refuses("bad.png", bytes, cause, lg.data.read_image)
    end
  end)
end)
