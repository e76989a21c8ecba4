local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

describe("safetensors", function()
  local folder = support.folder()
  teardown(folder.remove)

  local function framed(header, data)
    return ffi.string(ffi.new("int64_t[1]", #header), 8) .. header .. (data or "")
  end

  -- What version-1.safetensors holds. That file must never be written again.
  local function everything()
    local tied, settings = lg.tensor({ 1.5, -2 }, { dtype = "bfloat16" }), { rate = 0.1 }
    return {
      layers = { { weight = tied }, { weight = tied }, [4] = lg.range(1, 6):reshape(2, 3):t() },
      ["layers.4"] = lg.tensor(true),
      __metadata__ = lg.zeros(0, 2),
      settings = { settings, settings, {} },
      numbers = { 1 / 3, 2 ^ 53 + 2, 5e-324, math.huge, -math.huge },
      strings = { "é\0\n", "\255\254", "" },
      keys = { [false] = true, [0.5] = false, ["1"] = "text", "number", ["\200"] = lg.ones(1) },
    }
  end

  local function assert_everything(tree)
    assert.same(support.plain(everything()), support.plain(tree))
    assert.equal(tree.layers[1].weight, tree.layers[2].weight)
    assert.equal(tree.settings[1], tree.settings[2])
  end

  it("reads a file from the Python package, flat", function()
    local loaded = lg.load(support.FILES .. "python.safetensors")
    assert.same(support.plain(support.python_arrays()), support.plain(loaded))
  end)

  it(
    "reads version 1 of its own format",
    function() assert_everything(lg.load(support.FILES .. "version-1.safetensors")) end
  )

  it("restores a tree, from a file or a string, on any device", function()
    local path = folder.root .. "tree.SafeTensors"
    lg.save(path, lg.tree_map(function(x) return x:to(helper.device) end, everything()))
    assert.equal(lg.encode(everything()), support.contents(path))
    assert_everything(lg.decode(support.contents(path)))
    local loaded = lg.load(path, { device = helper.device })
    assert_everything(loaded)
    assert.matches(helper.device, loaded.layers[4].device, 1, true)
  end)

  it("keeps bare values, NaN, the sign of zero and every bit of an int64", function()
    for _, value in ipairs({ false, 3, "text", {} }) do
      assert.same(value, lg.decode(lg.encode(value)))
    end
    local odd = lg.decode(lg.encode({ 0 / 0, -1 / math.huge }))
    assert.is_true(odd[1] ~= odd[1] and 1 / odd[2] == -math.huge)
    local wide = lg.tensor({ 2 ^ 62 }, { dtype = "int64" }) + 1
    assert.is_true(lg.equal(wide, lg.decode(lg.encode(wide))))
  end)

  it("takes white space before the header", function()
    local header = '\r\n\t {"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}'
    assert.equal(7, lg.decode(framed(header, "\7")).a:item())
  end)

  it("never gives another value after a bit has flipped", function()
    local tree = { step = 12, w = lg.ones(2, 1), mask = lg.tensor({ true }), none = lg.zeros(0, 3) }
    for _, saved in ipairs({ tree, { w = lg.ones(1, { dtype = "int32" }) } }) do
      local whole = lg.encode(saved)
      for at = 0, 8 * #whole - 1 do
        local i = math.floor(at / 8) + 1
        local flipped = string.char(bit.bxor(whole:byte(i), 2 ^ (at % 8)))
        local ok, loaded = pcall(lg.decode, whole:sub(1, i - 1) .. flipped .. whole:sub(i + 1))
        if ok then assert.same(support.plain(saved), support.plain(loaded)) end
      end
    end
    local changed = lg.encode(tree):sub(1, -2) .. "\0"
    folder.refuses("bad.safetensors", changed, '"mask" does not match its checksum')
    assert.is_false(lg.decode((changed:gsub("checksums", "discarded"))).mask:item())
  end)

  it("writes the checksums that Python's zlib.crc32 gives", function()
    local bytes = lg.encode({ a = lg.tensor({ { 1, 2 } }, { dtype = "uint8" }) })
    assert.matches([[{\"__metadata__\":0,\"a\":2876387003}]], bytes, 1, true)
  end)

  it("loads in the memory of the file", function()
    local path = folder.root .. "large.safetensors"
    lg.save(path, { a = lg.ones(2 ^ 18), b = lg.ones(2 ^ 18) })
    lg.reset_peak_memory()
    local before = lg.memory().peak
    assert.equal(2 ^ 18, #lg.load(path).b)
    assert.is_true(lg.memory().peak - before <= 2 ^ 21)
  end)

  it("names what it cannot store", function()
    local loop, deep = { inner = {} }, {}
    loop.inner.back = loop
    for _ = 2, 1000 do
      deep = { next = deep }
    end
    assert.is_table(lg.decode(lg.encode(deep)).next)
    helper.raises(function() lg.encode({ deep }) end, "more than 1000 deep")
    helper.raises(function() lg.encode(loop) end, "contains itself", "inner.back")
    helper.raises(function() lg.encode({ a = { print } }) end, "a function", "a.1")
    helper.raises(function() lg.encode({ [{}] = 1 }) end, "as a key")
    helper.raises(function() lg.save("model.pt", {}) end, "model.pt", "pickles")
    helper.raises(function() lg.load(folder.root .. "none.npy") end, "none.npy", "No such file")
  end)

  it("refuses damaged and lying files", function()
    local function entry(name, shape, first, last)
      local text = '"%s":{"dtype":"F32","shape":[%s],"data_offsets":[%s,%s]}'
      return text:format(name, shape, first, last)
    end
    local function file(data, ...) return framed("{" .. table.concat({ ... }, ",") .. "}", data) end
    local function outlined(tree)
      return file("", ('"__metadata__":{"luagrad.version":"1","luagrad.tree":%q}'):format(tree))
    end
    local eight = ("\0"):rep(8)
    for bytes, cause in pairs({
      [""] = "empty",
      ["\128\4\149 a pickled model"] = "pickle",
      ["version https://git-lfs.github.com/spec/v1\n"] = "Git LFS",
      [("\255"):rep(8) .. "{}"] = "over the limit",
      [framed("{" .. ('"a":{'):rep(3000))] = "too many nested",
      [file(eight, entry("a", 1, 0, 4), entry("a", 1, 4, 8))] = "gap",
      [framed(" [1]")] = "not a safetensors file",
      [framed("{}\0")] = "not valid JSON",
      [file(eight, entry("a", 2, 0, 8), entry("b", 1, 4, 8))] = "overlaps",
      [file(eight, entry("a", 1, 4, 8))] = "gap",
      [file(eight, entry("a", 1, 0, 4))] = "4 bytes follow",
      [file(eight, entry("a", 3, 0, 8))] = "needs 12 bytes",
      [file(eight, entry("a", 1e9, 0, 4e9))] = "outside the file",
      [file(eight, entry("a", -2, 8, 0))] = "whole number",
      [file("", entry("a", "4294967296,4294967296,0", 0, 0))] = "overflow",
      [file("", entry("a", ("0,"):rep(16) .. 0, 0, 0))] = "17 dimensions",
      [file("", entry("a", 0, 0, "null"))] = "data_offsets",
      [file(eight, (entry("a", 2, 0, 8):gsub("F32", "U64")))] = "U64",
      [file("", '"__metadata__":{"luagrad.version":"2"}')] = "newer luagrad",
      [outlined('{"tensor":"lost"}')] = "missing tensor",
      [outlined('[{"same":1}]')] = "damaged",
      [outlined('{"table":["key"]}')] = "damaged",
      [outlined(("["):rep(1001) .. ("]"):rep(1001))] = "1000 deep",
    }) do
      folder.refuses("bad.safetensors", bytes, cause)
    end
    local whole = lg.encode({ a = lg.ones(3), b = 1 })
    for length = 9, #whole - 1 do
      folder.refuses("cut.safetensors", whole:sub(1, length), "cut short")
    end
  end)
end)
