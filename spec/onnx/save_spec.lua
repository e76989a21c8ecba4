-- Files are run by lg.onnx.load here, and by ONNX Runtime in spec/models/test_onnx_save.py.
local Source = require("luagrad.io.source")
local helper = require("spec.helper")
local lg = require("luagrad")
local proto = require("luagrad.onnx.proto")
local support = require("spec.io.support")
local tree = require("luagrad.internal.tree")
local writer = require("spec.onnx.writer")

local nn = lg.nn

describe("lg.onnx.save", function()
  local folder, path
  before_each(function()
    folder = support.folder()
    path = folder.root .. "model.onnx"
    lg.seed(1)
  end)
  after_each(function() folder.remove() end)

  local function graph()
    local function decode(source) return proto.decode(source, "ModelProto") end
    return Source.with_file(path, decode).graph
  end

  local function names(list)
    local found = {}
    for i, item in ipairs(list) do
      found[i] = item.name
    end
    return found
  end

  --- Saves `f` on the first list of inputs, and compares the file with it on each.
  local function round_trip(f, dynamic, ...)
    lg.onnx.save(path, f, (...), { dynamic = dynamic })
    local loaded = lg.onnx.load(path)
    for _, inputs in ipairs({ ... }) do
      local found = { loaded(unpack(tree.places(inputs))) }
      local wanted = tree.places({ f(unpack(inputs)) })
      assert.equal(#wanted, #found)
      for i, y in ipairs(wanted) do
        assert.equal(y.dtype .. tostring(y.shape), found[i].dtype .. tostring(found[i].shape))
        assert(lg.allclose(found[i], y, { atol = 1e-5, rtol = 1e-4 }), "output " .. i)
      end
    end
  end

  local function over_lengths(f, range)
    round_trip(
      f,
      { { range or 1 } },
      { lg.randn(6) },
      { lg.randn(47) },
      { lg.randn(range and 4 or 1) }
    )
  end

  it("keeps the names of weights, in a module or under a gradient, and changes none", function()
    local model = nn.Sequential({ nn.Conv1d(2, 3, 2, { stride = 2 }), nn.BatchNorm1d(3) })
    local wanted = { "0.weight", "0.bias", "1.weight", "1.bias" }
    lg.onnx.save(path, model, { lg.randn(2, 2, 6) })
    assert.same(wanted, names(graph().initializer))
    assert.same({ 0, 0, 0 }, model[2].running_mean:totable())
    local scale = lg.randn(1)
    local slope = lg.grad(function(x) return (model(x) * scale):sin():sum() end)
    round_trip(slope, { { 3 } }, { lg.randn(2, 2, 6) }, { lg.randn(2, 2, 45) })
    wanted[5] = "scale"
    assert.same(wanted, names(graph().initializer))
  end)

  it("takes and gives tables of tensors, and fixes other arguments", function()
    local function f(pair, power) return { sum = pair[1] + pair[2] ^ power }, pair[1]:argmax() end
    round_trip(f, nil, { { lg.randn(3), lg.randn(3) }, 2 })
    assert.same({ "input_1.1", "input_1.2" }, names(graph().input))
    assert.same({ "output_1.sum", "output_2" }, names(graph().output))
    lg.onnx.save(
      path,
      lg.exp,
      { lg.placeholder({ 2 }) },
      { input_names = { "x" }, output_names = { "y" } }
    )
    assert.same({ "x", "y" }, { graph().input[1].name, graph().output[1].name })
  end)

  it("finds formulas for the numbers that follow from a size", function()
    over_lengths(function(x)
      local n = #x
      local sizes = lg.tensor({ n * n, math.min(n, 20), math.ceil(n / 3), -n % 8 })
      return sizes, x[-1] / math.sqrt(n) + n / (n + 1), lg.linspace(0, 1, n) * math.log(n)
    end)
  end)

  it("finds the dimensions that change together, though the example's are 1", function()
    local function f(x, past, mask) return lg.cat({ past, x }, 2) * mask end
    local function inputs(batch, new, old)
      return { lg.randn(batch, new), lg.randn(batch, old), lg.randn(batch, old + new) }
    end
    local both = { { 1, max = 9 }, { 2, max = 9 } }
    round_trip(f, { both, both, both }, inputs(1, 2, 3), inputs(7, 1, 8), inputs(2, 5, 1))
    for _, input in ipairs(graph().input) do
      assert.equal("input_1_dim_1", input.type.tensor_type.shape.dim[1].dim_param)
    end
  end)

  it("slides a window along any length, though only one may fit", function()
    over_lengths(function(x) return x:unfold(1, 3, 2):sum(2) end, { 1, min = 3 })
  end)

  it("follows a size that must be a multiple", function()
    local function f(x) return x:reshape(#x / 4, 4):sum(2) * #x end
    round_trip(f, { { 1 } }, { lg.randn(8) }, { lg.randn(4) }, { lg.randn(188) })
  end)

  it("writes loops, branches and writes to views", function()
    local lstm = nn.LSTM(1, 2)
    over_lengths(function(x)
      local y = lg.zeros(2, #x)
      local column = y:t()[-1]
      y[2] = lg.cond(x:sum():gt(0), lg.exp, lg.neg, x)
      return column, lstm(x:unsqueeze(2))
    end, { 1, min = 2, max = 47 })
  end)

  it("resizes and pools to a size, from any size", function()
    over_lengths(function(x)
      local line = x:reshape(1, 1, #x)
      return line:interpolate({ scale_factor = 2, mode = "linear" }), line:adaptive_max_pool1d(3)
    end, { 1, max = 47 })
  end)

  it("writes what a loaded model works out from its sizes", function()
    local function f(x) return x * lg.range(1, #x):flip(1) / #x end
    lg.onnx.save(path, f, { lg.randn(5) }, { dynamic = { { 1 } } })
    over_lengths(lg.onnx.load(path))
  end)

  it("refuses what one file cannot do at every size, and keeps the earlier file", function()
    folder.write("model.onnx", "earlier")
    local function refuses(f, ...)
      helper.raises(
        function() lg.onnx.save(path, f, { lg.randn(6) }, { dynamic = { { 1 } } }) end,
        ...
      )
    end
    refuses(function(x) return #x > 700 and x:exp() or x:tanh() end, "is 701", "save_spec.lua")
    refuses(function(x) return x * (#x > 700 and 2 or 3) end, "mul, at", "no formula")
    refuses(function(x) return x * (#x == 3 and 2 or 3) end, "mul, at", "no formula")
    refuses(function(x) return x:squeeze() end, "dimension 1 of input 1 is 1,")
    refuses(function(x) return x + lg.ones(6) * #x:reshape(6) end, "cannot vary", "reshape")
    refuses(function(x)
      for _ = 1, #x do
        x = x:sin()
      end
      return x
    end, "lg.scan")
    assert.equal("earlier", support.contents(path))
    assert.equal("model.onnx\n", folder.list())
  end)

  it("sees a branch on one size that no sample has", function()
    local special, pattern = { [333] = true }, lg.zeros(91, 45)
    local function refuses(is_special, where)
      local function f(x) return is_special(x:size(1), x:size(2), x) and x:exp() or x:tanh() end
      helper.raises(
        function() lg.onnx.save(path, f, { lg.randn(6, 5) }, { dynamic = { { 1, 2 } } }) end,
        where
      )
    end
    refuses(function(m) return m == 77 end, "is 77")
    refuses(function(m) return (m + 1) * m == 6006 end, "is 77")
    refuses(function(m) return m > 70 and m < 72 end, "is 71")
    refuses(function(m) return math.floor(m / 100) == 7 end, "is 7")
    refuses(function(m) return m > 1e6 end, "is 1000001")
    refuses(function(m) return special[m] end, "is 333")
    refuses(function(m, n) return m * n == 77 * 79 end, "cannot serve")
    refuses(function(m, n) return 2 * (m + n) == 777 end, "no sizes were found")
    refuses(function(m, n) return m == n and m == 77 end, "is 77 and dimension 2 of input 1 is 77")
    refuses(function(m, n) return m == 1 and n == 77 end, "is 77")
    refuses(function(m, n) return m == 91 and n == 45 end, "is 91 and dimension 2 of input 1 is 45")
    refuses(function(_, _, x) return x.shape == pattern.shape end, "is 91")
  end)

  it(
    "sees such a branch in a loop's body and in a loaded model, and allows a harmless one",
    function()
      local function refuses(f, ...)
        helper.raises(
          function() lg.onnx.save(path, f, { lg.randn(6) }, { dynamic = { { 1 } } }) end,
          ...
        )
      end
      refuses(function(x)
        local function step(carry) return carry * (#carry == 77 and 2 or 3), carry end
        return (lg.scan(step, x, lg.ones(2)))
      end, "no formula")
      refuses(
        writer.load({
          inputs = "x",
          outputs = "y",
          values = {
            size = writer.ints({ 77 }),
            up = { outputs = "a", "a = Exp x" },
            down = { outputs = "b", "b = Neg x" },
          },
          "n = Shape x",
          "is_special = Equal n size",
          "y = If is_special | then_branch=up else_branch=down",
        }),
        "is 77"
      )
      over_lengths(function(x) return x * (#x == 2 ^ 30 and 2 or 3) end)
      assert.matches("must be at most 16777216", support.contents(path))
      local function f(x) return #x == 77 and x + x or x * 2 end
      round_trip(f, { { 1 } }, { lg.randn(6) }, { lg.randn(77) }, { lg.randn(78) })
    end
  )

  it("makes the file refuse sizes outside a range", function()
    over_lengths(function(x) return x:squeeze() end, { 1, min = 2, max = 50 })
    for _, size in ipairs({ 1, 51 }) do
      helper.raises(function() return lg.onnx.load(path)(lg.ones(size)) and nil end, "must be at")
    end
  end)

  it("refuses ops that ONNX lacks, state, and bad arguments", function()
    local total, x = lg.zeros(2, 2), lg.eye(2)
    local function refuses(f, options, ...)
      helper.raises(function() lg.onnx.save(path, f, { x }, options) end, ...)
    end
    refuses(
      function(a) return lg.linalg.inv(a) + 1 end,
      nil,
      "no counterpart for solve",
      "save_spec"
    )
    refuses(function(a) return total:add_(a) end, nil, "total, which the function overwrites")
    refuses(function(a) return a, #a end, nil, "result 2 is a Lua number")
    refuses(lg.exp, { dynamic = { { 3 } } }, "dimension 3 is out of range")
    refuses(lg.exp, { dynamic = { { { 1, 2 } } } }, "must have one dimension")
    refuses(lg.exp, { dynamic = { { { 1, most = 2 } } } }, "the options are max, min")
    refuses(lg.exp, { dynamic = { 1 } }, "dynamic[1] must be")
    refuses(lg.exp, { dynamic = { {}, { 1 } } }, "each key of dynamic")
    refuses(lg.exp, { dynamic = { { { 1, min = 3 } } } }, "outside its own range")
    refuses(lg.exp, { output_names = { "input" } }, "both named input")
    assert.equal("", folder.list())
  end)
end)
