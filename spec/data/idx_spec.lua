local helper = require("spec.helper")
local lg = require("luagrad")

describe("read_idx", function()
  local path = os.tmpname()
  teardown(function() os.remove(path) end)

  local function read(bytes)
    local file = assert(io.open(path, "wb"))
    file:write(bytes)
    file:close()
    return lg.data.read_idx(path)
  end

  local function gzipped(bytes)
    pcall(read, bytes)
    return assert(io.popen("gzip -c <" .. path)):read("*a")
  end

  local MATRIX = "\0\0\8\2\0\0\0\2\0\0\0\3\1\2\3\4\5\255"

  it("reads each type, big-endian, gzipped or not", function()
    for bytes, expected in pairs({
      [MATRIX] = { "uint8", { { 1, 2, 3 }, { 4, 5, 255 } } },
      ["\0\0\9\1\0\0\0\1\255"] = { "int8", { -1 } },
      ["\0\0\11\1\0\0\0\2\1\2\255\254"] = { "int16", { 258, -2 } },
      ["\0\0\12\0\0\1\0\2"] = { "int32", 65538 },
      ["\0\0\13\1\0\0\0\1\63\192\0\0"] = { "float32", { 1.5 } },
      ["\0\0\14\1\0\0\0\1\192\4\0\0\0\0\0\0"] = { "float64", { -2.5 } },
      ["\0\0\8\1\0\0\0\0"] = { "uint8", {} },
    }) do
      for _, form in ipairs({ bytes, gzipped(bytes) }) do
        local x = read(form)
        assert.same(expected, { x.dtype, x:totable() })
      end
    end
  end)

  it("names a damaged file and the cause", function()
    local packed = gzipped(MATRIX)
    for bytes, cause in pairs({
      [""] = "not an IDX file",
      ["<html>"] = "not an IDX file",
      [MATRIX:sub(1, 9)] = "header",
      [MATRIX:sub(1, -2)] = "cut short",
      [MATRIX .. "x"] = "holds more",
      [gzipped("\0\0\8\2\255\255\255\255\255\255\255\255")] = "cut short",
      ["\0\0\8\3\0\0\0\0" .. ("\255"):rep(8)] = "overflow",
      [packed:sub(1, -6)] = "unexpected end",
      [packed:sub(1, -9) .. "\0\0\0\0" .. packed:sub(-4)] = "incorrect data check",
    }) do
      helper.raises(function() read(bytes) end, "idx_spec.lua", "read_idx", path, cause)
    end
    helper.raises(function() lg.data.read_idx(path .. "-none") end, path, "No such file")
  end)
end)
