local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

describe("NumPy's files", function()
  local folder = support.folder()
  teardown(folder.remove)

  local function npy(descr, shape, data)
    local header = ("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n"):format(descr, shape)
    return "\147NUMPY\1\0" .. string.char(#header, 0) .. header .. (data or "")
  end

  it("are read compressed, in every dtype", function()
    local loaded = lg.load(support.FILES .. "compressed.npz", { device = helper.device })
    assert.same(support.plain(support.python_arrays()), support.plain(loaded))
  end)

  it("are read in Fortran order, big-endian, zip64 and each header version", function()
    local loaded = lg.load(support.FILES .. "layouts.npz")
    for _, name in ipairs({ "fortran", "big16", "big32", "big64" }) do
      assert.same(lg.range(-5, 18):reshape(2, 3, 4):totable(), loaded[name]:totable())
    end
  end)

  it("are written as NumPy writes them", function()
    lg.save(folder.root .. "a.npy", lg.tensor({ { 1, 2 } }, { dtype = "int16" }):t()[{ {}, 1 }])
    local header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }"
    local expected = "\147NUMPY\1\0\118\0" .. header .. (" "):rep(60) .. "\n\1\0\2\0"
    assert.equal(expected, support.contents(folder.root .. "a.npy"))
  end)

  it("come back as they were saved", function()
    for _, arrays in ipairs({ support.python_arrays(), {} }) do
      lg.save(folder.root .. "all.npz", arrays)
      assert.same(support.plain(arrays), support.plain(lg.load(folder.root .. "all.npz")))
    end
    for _, x in pairs(support.python_arrays()) do
      lg.save(folder.root .. "one.npy", x)
      assert.same(support.plain(x), support.plain(lg.load(folder.root .. "one.npy")))
    end
  end)

  it(
    "take any byte but 0 as true",
    function()
      assert.equal(2, lg.load(folder.write("b.npy", npy("'|b1'", "(3,)", "\0\2\255"))):sum():item())
    end
  )

  it("refuse what the format cannot hold", function()
    local half = lg.ones(2):to("bfloat16")
    helper.raises(function() lg.save(folder.root .. "x.npy", { half }) end, "must be a tensor")
    helper.raises(function() lg.save(folder.root .. "x.npz", { a = half }) end, "no bfloat16")
    helper.raises(
      function() lg.save(folder.root .. "x.npz", { step = 1 }) end,
      "step",
      "safetensors"
    )
    assert.not_matches("x.np", folder.list())
  end)

  it("are refused when damaged or lying", function()
    for bytes, cause in pairs({
      ["<!DOCTYPE html>"] = "web page",
      ["\147NUMPY\4\0"] = "version 4.0",
      ["\147NUMPY\2\0\255\255\255\255"] = "over the limit",
      [npy("'|O'", "(1,)", "\128\4")] = "pickle",
      [npy("[('a', '<f4')]", "(1,)")] = "named fields",
      [npy("'<c32'", "(1,)")] = "c32",
      [npy("'<f4'", "(1000000000,)")] = "cut short",
      [npy("'<f4'", "(99999999999, 99999999999)")] = "overflow",
      [npy("'<f4'", "(-1,)")] = "whole number",
      [npy("'<f4'", "None")] = "no valid shape",
      [npy("'|u1'", "()", "ab")] = "1 bytes follow",
    }) do
      folder.refuses("bad.npy", bytes, cause)
    end

    lg.save(
      folder.root .. "good.npz",
      { aa = lg.tensor({ 65, 66, 67 }):to("uint8"), bb = lg.ones(1) }
    )
    local good = support.contents(folder.root .. "good.npz")
    local packed = support.contents(support.FILES .. "compressed.npz")
    local size_at = packed:find("PK\1\2") + 24
    for bytes, cause in pairs({
      [good:sub(1, -30)] = "cut short",
      [good:gsub("ABC", "ABD")] = "CRC",
      [good:gsub("bb%.npy", "aa.npy")] = "twice",
      [good:gsub("bb%.npy", "bb.pkl")] = "pickle",
      [packed:sub(1, size_at - 1) .. "\0\0\0\127" .. packed:sub(size_at + 4)] = "damaged",
      [packed:sub(1, size_at - 5) .. "\0\0\0\127" .. packed:sub(size_at)] = "overlap",
    }) do
      folder.refuses("bad.npz", bytes, cause)
    end
  end)
end)
