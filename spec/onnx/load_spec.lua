-- A loaded model as a module. `make test-models` checks each op against ONNX's own cases.
local counted = require("spec.graph.support").counted
local helper = require("spec.helper")
local lg = require("luagrad")
local writer = require("spec.onnx.writer")

local holds, ints, raises = helper.holds, writer.ints, helper.raises

local function load(graph) return writer.load(graph):to(helper.device) end
local function here(values) return lg.tensor(values):to(helper.device) end

local function names_of(model)
  local names = {}
  for name, x in model:named_parameters() do
    names[#names + 1] = name .. (x.requires_grad and "" or "*")
  end
  return table.concat(names, " ")
end

-- Embeds ids, and averages each sequence by way of its shape.
local function encoder()
  return load({
    inputs = "ids:int64",
    outputs = "mean length",
    values = {
      ["embed.weight"] = lg.tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } }),
      one = ints(1),
      axes = ints({ 1 }),
    },
    "rows = Gather embed.weight ids",
    "shape = Shape rows",
    "length = Gather shape one",
    "count = Cast length | to=1",
    "flat = Reshape rows shape",
    "sum = ReduceSum flat axes | keepdims=0",
    "mean = Div sum count",
  })
end

describe("a loaded ONNX model", function()
  it("takes and gives values in order, with ids from 0", function()
    local model = encoder()
    local mean, length = model(ints({ { 0, -1 } }):to(helper.device))
    holds(mean, { 3, 4 })
    assert.same({ 2, helper.device }, { length:item(), length.device:match("%a+") })
    assert.same({ { "ids" }, { "mean", "length" } }, { model.input_names, model.output_names })
  end)

  it("compiles at each size, and follows its weights", function()
    local model = encoder()
    local compiled, graphs = counted(function(ids) return (model(ids)) end)
    for _ = 1, 2 do
      holds(compiled(ints({ { 0, 1, 2 } }):to(helper.device)), { 3, 4 })
      holds(compiled(ints({ { 0 }, { 2 } }):to(helper.device)), { 1, 2, 5, 6 })
    end
    assert.equal(2, graphs())
    model["embed.weight"] = model["embed.weight"]:detach() * 2
    holds(compiled(ints({ { 0, 1, 2 } }):to(helper.device)), { 6, 8 })
  end)

  it("is not taken for another model by a compiled function", function()
    local apply = lg.compile(function(model, x) return model(x) end)
    holds(apply(load({ inputs = "x", outputs = "y", "y = Neg x" }), here({ 2 })), -2)
    holds(apply(load({ inputs = "x", outputs = "y", "y = Relu x" }), here({ 2 })), 2)
  end)

  it("is differentiated by backward and by grad, and mapped", function()
    local model, ids = encoder(), ints({ { 0, 0, 0, 2 } }):to(helper.device)
    local expected = { 0.75, 0.75, 0, 0, 0.25, 0.25 }
    holds(lg.grad(function(m) return m(ids):sum() end)(model)["embed.weight"], expected)
    model(ids):sum():backward()
    holds(model:parameters()[1].grad, expected)
    holds(lg.vmap(function(row) return (model(row)) end)(ids:reshape(2, 1, 2)), { 1, 2, 3, 4 })
  end)

  it("trains its weights, and not its statistics, exponents or epsilons", function()
    local one = lg.ones(2)
    local model = load({
      inputs = "x",
      outputs = "y",
      values = {
        to = one,
        b = one,
        mean = one,
        var = one,
        gain = lg.tensor(3),
        scales = lg.ones(2),
      },
      "a = BatchNormalization x to b mean var",
      "c = Pow a 2",
      "d = Add c 1e-6",
      "e = Resize d _ scales",
      "y = Mul e gain",
    })
    assert.equal("to_ b mean* var* gain", names_of(model))
    holds(model(here({ { 1, 3 } })), { 3, 27 }, 1e-4)
  end)

  it("runs in another precision, where a mask's lowest float stays finite", function()
    local model = load({
      inputs = "x kept:int64",
      outputs = "y",
      values = { w = lg.eye(2) },
      "ones = Cast kept | to=1",
      "mask = Mul ones -3.4e38",
      "y = MatMul mask w",
    }):to("float16")
    local y = model(here(0), ints({ 0, 1 }):to(helper.device))
    assert.same({ "float16", { 0, -65504 } }, { y.dtype, y:totable() })
  end)

  it("gives constants that the caller may write to", function()
    local model = load({ outputs = "y", "y = Constant | value_ints={1,2}" })
    model():zero_()
    holds(model(), { 1, 2 })
  end)

  it("inlines functions, with their callers' attributes", function()
    local model = load({
      inputs = "x",
      outputs = "y",
      functions = {
        { name = "Leak", inputs = "a", outputs = "b", "b = LeakyRelu a | alpha=@slope" },
      },
      "half = own.Leak x | slope=0.5",
      "y = own.Leak half",
    })
    holds(model(here({ -200, 3 })), { -1, 3 })
  end)

  it("checks its inputs, and names the node that fails", function()
    local model = encoder()
    raises(
      function() model(lg.ones(1, 2)) end,
      "load_spec.lua",
      '"ids", must be int64, not float32'
    )
    raises(function() model() end, '"ids", must be a tensor, not nil')
    raises(function() model(1, 2) end, "takes 1 inputs, not 2")
    raises(function() model(ints(0):to(helper.device)) end, 'the Gather node "length"', "no axis 1")
  end)
end)

describe("ONNX's control flow", function()
  local function agrees(model, expected, ...)
    local compiled, graphs = counted(function(...) return lg.stack({ model(...) }):sum() end)
    holds(lg.stack({ model(...) }):sum(), expected)
    holds(compiled(...), expected)
    assert.equal(1, graphs())
  end

  it("compiles an If on data", function()
    local model = load({
      inputs = "x",
      outputs = "y",
      values = { yes = { outputs = "a", "a = Sqrt x" }, no = { outputs = "b", "b = Identity x" } },
      "is_positive = Greater x 0",
      "y = If is_positive | then_branch=yes else_branch=no",
    })
    agrees(model, 2, here(4))
    agrees(model, -4, here(-4))
    holds(lg.vmap(lg.grad(function(x) return model(x) end))(here({ 4, -4 })), { 0.25, 1 })
  end)

  it("compiles a Loop that ends on data, or on its count", function()
    local body = { inputs = "i go a", outputs = "on b", "b = Mul a 2", "on = Less b 100" }
    local model = load({
      inputs = "x",
      outputs = "y",
      values = { body = body, most = ints(5), go = lg.tensor(true) },
      "y = Loop most go x | body=body",
    })
    agrees(model, 160, here(20))
    agrees(model, 32, here(1))
  end)

  it("compiles a Scan that reads the graph around it", function()
    local model = load({
      inputs = "xs rate",
      outputs = "last first",
      values = {
        body = { inputs = "h x", outputs = "next h", "kept = Mul h rate", "next = Add kept x" },
        two = ints(2),
      },
      "last hs = Scan 1 xs | body=body num_scan_inputs=1 scan_input_directions={1}",
      "first = Gather hs two",
    })
    agrees(model, 3.25 + 4.5, here({ 1, 2, 4.5 }), here(0.5))
  end)
end)

describe("the rewrite rules for ONNX", function()
  -- Runs a graph as it is, and with a value exposed so that no rule can take it.
  local function finds(op, graph, exposed, ...)
    local fused, found = load(graph), false
    for _, node in ipairs(lg.trace(fused, ...):nodes()) do
      found = found or node.op == op
    end
    graph.outputs = "y " .. exposed
    holds(fused(...), (load(graph)(...)))
    return found
  end
  local function random(...) return lg.randn(...):to(helper.device) end

  it("find layer norm over the last axis alone", function()
    for axis, is_found in ("-1=true 1=true 0=false"):gmatch("(%S+)=(%S+)") do
      local graph = {
        inputs = "x",
        outputs = "y",
        opset = 14,
        values = { w = lg.randn(4), b = lg.randn(4) },
        ("mean = ReduceMean x | axes={%s}"):format(axis),
        "d = Sub x mean",
        "squares = Pow d 2",
        ("var = ReduceMean squares | axes={%s}"):format(axis),
        "more = Add 0.01 var",
        "std = Sqrt more",
        "normal = Div d std",
        "scaled = Mul w normal",
        "y = Add scaled b",
      }
      assert.equal(is_found, tostring(finds("normalize", graph, "std", random(3, 4))))
    end
  end)

  it("find GELU only with its own constants", function()
    for root, is_found in ("1.4142135=true 1.414=false"):gmatch("(%S+)=(%S+)") do
      local graph =
        { inputs = "x", outputs = "y", "a = Div x " .. root, "b = Erf a", "c = Add b 1" }
      graph[4], graph[5] = "d = Mul x 0.5", "y = Mul c d"
      assert.equal(is_found, tostring(finds("gelu", graph, "b", random(9))))
    end
  end)

  it("find attention, even where a row is wholly masked", function()
    local function graph(axis)
      return {
        inputs = "q k v mask",
        outputs = "y",
        "product = MatMul q k",
        "scores = Div product 3",
        "masked = Add scores mask",
        "weights = Softmax masked | axis=" .. axis,
        "y = MatMul weights v",
      }
    end
    local q, k, v = random(2, 2, 3, 4), random(2, 2, 4, 3), random(2, 2, 3, 5)
    local mask = here({ { 0, -3.4e38, 1 }, { -3.4e38, -3.4e38, -3.4e38 } }):reshape(2, 1, 1, 3)
    assert.is_false(finds("softmax", graph(-1), "weights", q, k, v, mask))
    assert.is_true(finds("softmax", graph(2), "weights", q, k, v, mask))
    assert.is_true(finds("softmax", graph(-1), "weights", q[1], k[1], v[1], mask))
  end)
end)
