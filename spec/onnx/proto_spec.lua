local Source = require("luagrad.io.source")
local lg = require("luagrad")
local proto = require("luagrad.onnx.proto")
local writer = require("spec.onnx.writer")

local function decode(name, bytes) return proto.decode(Source.of_string("m.onnx", bytes), name) end

describe("ONNX's wire format", function()
  it("writes the bytes that protobuf does", function()
    local bytes = writer.bytes({ name = "a", f = 1, i = -1, ints = { 300, 0 } }, "AttributeProto")
    assert.equal("\10\1a\21\0\0\128\63\24" .. ("\255"):rep(9) .. "\1\64\172\2\64\0", bytes)
  end)

  it("reads packed lists, 64-bit numbers and unknown fields", function()
    local read = decode("AttributeProto", "\66\3\172\2\5\106\2hi\24" .. ("\255"):rep(8) .. "\127")
    assert.same({ 300, 5 }, read.ints)
    assert.equal("9223372036854775807LL", tostring(read.i))
    assert.equal(0, #read.floats)
  end)

  it("carries a tensor that is larger than its buffer", function()
    local x = (lg.range(1, 70000) % 251):to("uint8")
    local bytes =
      writer.bytes({ initializer = { { raw_data = x }, { name = "next" } } }, "GraphProto")
    local read = decode("GraphProto", bytes).initializer
    assert.is_true(lg.equal(x, read[1].raw_data))
    assert.equal("next", read[2].name)
  end)

  it("names a cut or damaged file", function()
    assert.error_matches(function() decode("GraphProto", "\18\5ab") end, "m.onnx: it is cut short")
    assert.error_matches(function() decode("GraphProto", "\16\5") end, "m.onnx: it is damaged")
  end)
end)
