-- What lg.onnx.load reads from a file, and what it refuses.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")
local writer = require("spec.onnx.writer")

local holds, ints = helper.holds, writer.ints

local function giving(w) return { outputs = "y", values = { w = w }, "y = Identity w" } end

describe("an ONNX file", function()
  local folder
  before_each(function() folder = support.folder() end)
  after_each(function() folder.remove() end)

  local function refuses(graph, cause)
    local bytes = type(graph) == "string" and graph or writer.bytes(writer.model(graph))
    folder.refuses("m.onnx", bytes, cause, lg.onnx.load)
  end

  it("holds tensors as lists, in narrow types and sparsely", function()
    local function read(w) return writer.load(giving(w))() end
    holds(
      read({ dims = { 2 }, data_type = 3, int32_data = { ("\255"):rep(9) .. "\1\5" } }),
      { -1, 5 }
    )
    holds(read({ data_type = 10, int32_data = { "\128\120" } }), 1)
    holds(read({ dims = { 3 }, data_type = 22, raw_data = "\127\8" }), { -1, 7, -8 })
    holds(
      read({ dims = { 3 }, data_type = 17, raw_data = "\126\129\127" }),
      { 448, -2 ^ -9, 0 / 0 }
    )
    local model = writer.model({ outputs = "w" })
    local values = { name = "w", dims = { 1 }, data_type = 1, raw_data = lg.tensor({ 7 }) }
    local indices = { dims = { 1, 2 }, data_type = 7, raw_data = ints({ 1, 0 }) }
    model.graph.sparse_initializer = { { dims = { 2, 2 }, values = values, indices = indices } }
    holds(writer.load(model)(), { 0, 0, 7, 0 })
    indices.raw_data = ints({ 0, 2 })
    refuses(writer.bytes(model), "the positions of")
  end)

  it("gives weights that a compiled function can keep packed", function()
    local w = lg.ones(512, 512)
    local model = writer.load({ inputs = "x", outputs = "y", values = { w = w }, "y = MatMul x w" })
    local infer, x = lg.compile(function(x) return lg.no_grad(model, x) end), lg.ones(8, 512)
    infer(x)
    local before = helper.settled_bytes()
    holds(infer(x)[8][512], 512)
    assert.is_true(lg.memory().live >= before + 4 * w:numel())
  end)

  it("has external data only inside its folder", function()
    local function external(location, offset)
      local place = { { key = "location", value = location }, { key = "offset", value = offset } }
      return giving({ dims = { 2 }, data_type = 2, data_location = 1, external_data = place })
    end
    local other = support.folder()
    finally(other.remove)
    folder.write("w.bin", "\1\2\3")
    holds(
      lg.onnx.load(folder.write("m.onnx", writer.bytes(writer.model(external("w.bin", "1")))))(),
      { 2, 3 }
    )
    -- As a download cache lays them out.
    os.execute(("ln -s %sm.onnx %sw.bin %s"):format(folder.root, folder.root, other.root))
    holds(lg.onnx.load(other.root .. "m.onnx")(), { 2, 3 })
    refuses(external("w.bin", "2"), "w.bin: it is cut short")
    refuses(external("none.bin"), '"none.bin", which is missing')
    local secret = other.write("secret", "ab")
    os.execute(("ln -s %s %slink"):format(secret, folder.root))
    for _, location in ipairs({ secret, "link", "../" .. secret:match("[^/]*/secret") }) do
      refuses(external(location), "outside the model's folder")
    end
  end)

  it("is refused wherever it is cut", function()
    local model = writer.model(giving(lg.ones(2)))
    model.opset_import[2] = nil
    local bytes = writer.bytes(model)
    for length = 1, #bytes - 1 do
      refuses(bytes:sub(1, length), "cut short")
    end
    refuses("", "it is empty")
    refuses("version https://git-lfs.github.com/spec/v1", "git lfs pull")
  end)

  it("is refused for an op, an option or a type that we lack", function()
    local function one(line) return { inputs = "x", outputs = "y", line } end
    refuses({ inputs = "x", outputs = "y", "a = Frob x", "y = own.Op a" }, 'ops "Frob", "own.Op"')
    refuses(one("y = Add x x | broadcast=1"), 'the Add node "y" has the attribute "broadcast"')
    refuses(one("y = Gelu x | approximate='fast'"), 'is "fast", which luagrad lacks')
    refuses(one("y = Cast x | to=8"), "has the type string")
    refuses({ opset = 99 }, "opset 99")
  end)

  it("is refused if it is damaged, or past a limit", function()
    refuses({ outputs = "y", "y = Relu y" }, 'reads "y", which nothing before it makes')
    refuses({ inputs = "x", outputs = "y", "y = Add x" }, "lacks its input b")
    refuses(giving({ dims = { 2 ^ 40 }, data_type = 1, raw_data = "abcd" }), "does not fill")
    local recursive = { name = "F", inputs = "a", outputs = "b", "b = own.F a" }
    refuses({ inputs = "x", outputs = "y", functions = { recursive }, "y = own.F x" }, "64 deep")
  end)
end)
