-- Files that are read from memory, as a host's virtual file system gives them.
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

-- Stands for one of LÖVE's objects. spec/hosts has the real ones.
local function data_object(array, size, name)
  local object = newproxy(true)
  getmetatable(object).__index = {
    typeOf = function(_, kind) return kind == "Data" end,
    getFFIPointer = function() return ffi.cast("void *", array) end,
    getSize = function() return size end,
    getFilename = function() return name or "in/game" end,
  }
  return object
end

local function each_form(bytes, f)
  local array = ffi.new("char[?]", #bytes)
  ffi.copy(array, bytes, #bytes)
  f(bytes)
  f(bytes .. "more", #bytes)
  f(array)
  f(ffi.cast("const void *", array), #bytes)
  f(data_object(array, #bytes))
end

describe("bytes in memory", function()
  it("decode as their file loads", function()
    for _, name in ipairs({ "python.safetensors", "compressed.npz", "legacy.pt", "zip.pt" }) do
      local expected = support.plain(lg.load(support.FILES .. name))
      each_form(support.contents(support.FILES .. name), function(bytes, size)
        local options = { format = name:match("%w+$"), size = size }
        assert.same(expected, support.plain(lg.decode(bytes, options)))
      end)
    end
  end)

  it("may be followed by their size, or come with a name that tells the format", function()
    local bytes = lg.encode({ 7 })
    local packet = ffi.new("struct { char body[200]; }", bytes)
    assert.same({ 7 }, lg.decode(bytes, #bytes))
    assert.same({ 7 }, lg.decode(packet.body, #bytes))
    local path = support.FILES .. "compressed.npz"
    local archive = support.contents(path)
    local named = data_object(archive, #archive, "in/game.npz")
    assert.same(support.plain(lg.load(path)), support.plain(lg.decode(named)))
  end)

  it("are read as pictures and sounds", function()
    for _, name in ipairs({ "grey.jpg", "rgba.png" }) do
      local expected = lg.data.read_image(support.FILES .. name)
      each_form(
        support.contents(support.FILES .. name),
        function(bytes, size) assert(lg.equal(expected, lg.data.read_image(bytes, size))) end
      )
    end
    -- One channel of 16 bits, at 8,000 frames a second.
    local format = "fmt \16\0\0\0\1\0\1\0\64\31\0\0\128\62\0\0\2\0\16\0"
    each_form("RIFF\40\0\0\0WAVE" .. format .. "data\4\0\0\0\0\64\0\128", function(bytes, size)
      local samples, rate = lg.data.read_wav(bytes, { size = size })
      assert.same({ { { 0.5, -1 } }, 8000 }, { samples:totable(), rate })
    end)
  end)

  it("are never read past their end", function()
    local bytes = lg.encode(lg.ones(100))
    local array = ffi.new("char[?]", #bytes + 1, bytes)
    local function refuses(cause, input, options)
      helper.raises(function() return lg.decode(input, options) and nil end, cause)
    end
    refuses("in/game: it is cut short", data_object(array, #bytes - 1))
    refuses("needs the option size", array + 0)
    refuses("but there are", array, { size = #bytes + 2 })
    refuses("the input is nil: no such file", nil, "no such file")
    local page = "<html>" .. ("text "):rep(1000)
    helper.raises(function() return lg.data.read_image(page) and nil end, "the string: this is not")
    refuses("NULL", ffi.new("char *"), { size = 8 })
    refuses("an FFI array or a pointer", io.stdout)
    refuses("an FFI array or a pointer", newproxy(), 2 ^ 40)
    refuses("an FFI array or a pointer", lg.ones(1), { size = 4 })
    refuses('"npz"', bytes, { format = "json" })
    refuses("it is empty", "", { format = "npz" })
    refuses("cut short or damaged", "PK\3\4" .. bytes, { format = "npz" })
  end)
end)
