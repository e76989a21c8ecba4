local helper = require("spec.helper")
local lg = require("luagrad")
local nn, holds, raises = lg.nn, helper.holds, helper.raises

local Tied = nn.module("Tied")
function Tied:init()
  self.encode = nn.Linear(2, 2, { bias = false })
  self.decode = nn.Linear(2, 2)
  self.decode.weight = self.encode.weight
  self.gains = { lg.ones(2), lg.ones(2) }
  self.statistics = { calls = nn.buffer(lg.zeros({})) }
  self.positions = lg.tensor({ 2, 1 }, { dtype = "int64" })
end
function Tied:forward(x) return self.decode(self.encode(x) * self.gains[1]) * self.gains[2] end

local function names_of(named)
  local names = {}
  for name in pairs(named) do
    names[#names + 1] = name
  end
  table.sort(names)
  return table.concat(names, " ")
end

describe("a module", function()
  it("finds parameters in plain tables, once each, and leaves out buffers", function()
    local model = Tied()
    assert.equal("decode.bias encode.weight gains.0 gains.1", names_of(model:named_parameters()))
    assert.equal(4, #model:parameters())
    assert.equal(2, #model:buffers())
    assert.is_true(model.gains[1].requires_grad)
    assert.is_false(model.statistics.calls.requires_grad)
    assert.equal(
      "decode.bias decode.weight encode.weight gains.0 gains.1 positions statistics.calls",
      names_of(model:state_dict())
    )
  end)

  it("is a tree whose copies are callable, stay tied and keep their buffers", function()
    local model, x = Tied(), lg.randn(3, 2)
    local copy = lg.tree_map(lg.clone, model)
    holds(copy(x), model(x))
    assert.equal(copy.encode.weight, copy.decode.weight)
    assert.equal(4, #copy:parameters())
    model(x):sum():backward()
    local gradients = lg.grad(function(m) return m(x):sum() end)(model)
    for name, parameter in model:named_parameters() do
      holds(gradients:named_parameters()[name], parameter.grad)
    end
  end)

  it("saves a copy, and loads it across dtypes with one name for tied weights", function()
    local model, other, x = Tied(), Tied():to("float64"), lg.randn(3, 2)
    local state, expected = model:state_dict(), model(x)
    nn.init.zeros_(model.encode.weight)
    state["decode.weight"] = nil
    other:load_state_dict(state)
    holds(other(x:to("float64")), expected)
    assert.equal("int64", other.positions.dtype)
  end)

  it("loads its own tensors under each other's names", function()
    local model = nn.LayerNorm(2)
    model:load_state_dict({ weight = model.bias, bias = model.weight })
    holds(lg.cat({ model.weight, model.bias }), { 0, 0, 1, 1 })
  end)

  it("lists what does not fit a state, and then changes nothing", function()
    local model = nn.Sequential({ nn.Linear(2, 3), nn.Linear(3, 1) })
    local before = model[1].bias:detach():clone()
    local state = { ["0.bias"] = lg.zeros(3), ["0.weight"] = lg.zeros(2, 3), extra = lg.zeros(1) }
    raises(
      function() model:load_state_dict(state) end,
      "module_spec.lua",
      "missing: 1.weight, 1.bias",
      "unexpected: extra",
      "misshapen: 0.weight is {2, 3}, not {3, 2}"
    )
    raises(function() model:load_state_dict(state, { strict = false }) end, "misshapen")
    holds(model[1].bias, before)
    state["0.weight"] = nil
    local missing, unexpected = model:load_state_dict(state, { strict = false })
    assert.same({ { "0.weight", "1.weight", "1.bias" }, { "extra" } }, { missing, unexpected })
    holds(model[1].bias, { 0, 0, 0 })
  end)

  it("keeps frozen layers frozen, inside a new module too", function()
    local Tuned = nn.module("Tuned")
    function Tuned:init(base)
      self.layers, self.alias = nn.Sequential(base, nn.Linear(2, 1)), base.weight
    end
    local model = Tuned(nn.Linear(2, 2):requires_grad_(false))
    local optimizer, before = lg.optim.AdamW(model:parameters()), model:state_dict()
    model.layers(lg.ones(1, 2)):sum():backward()
    optimizer:step()
    assert.is_true(lg.equal(model.alias, before.alias))
    assert.is_false(lg.equal(model.layers[2].bias, before["layers.1.bias"]))
  end)

  it("prints its layers and counts", function()
    local model = nn.Sequential({
      nn.Linear(784, 256),
      nn.ReLU(),
      nn.Sequential(nn.Linear(256, 10, { bias = false })),
    })
    model[3]:requires_grad_(false)
    assert.equal(
      table.concat({
        "Sequential                             203,520 parameters (2,560 frozen)",
        "  [1] Linear(784, 256)                 200,960",
        "  [2] ReLU",
        "  [3] Sequential                         2,560 (2,560 frozen)",
        "    [1] Linear(256, 10, bias = false)    2,560 (2,560 frozen)",
      }, "\n"),
      tostring(model)
    )
  end)

  it("survives the scope that it was made in, and a reference to its parent", function()
    local model
    lg.scope(function()
      model = Tied()
      model.encode.parent = model
    end)
    assert.equal(4, #model:eval():parameters())
    assert.equal("{3, 2}", tostring(model(lg.ones(3, 2)).shape))
  end)

  it("drops no value that user code has seen", function()
    local seen, x = nil, lg.ones(2)
    local function spy(value)
      seen = value
      return value
    end
    local model = nn.Sequential({
      nn.Identity(),
      nn.Tanh(),
      nn.ReLU(),
      spy,
      nn.Identity(),
      nn.ReLU(),
      nn.Identity(),
    })
    holds(model(x) + seen + x, { 2.523188, 2.523188 })
  end)

  it("follows train() and eval() when compiled", function()
    local Switch = nn.module("Switch")
    function Switch:forward(x) return x + (self.training and 1 or 2) end
    local model = nn.Sequential({ Switch() })
    local run, zero = lg.compile(function(x) return model(x) end), lg.tensor(0)
    for _, training in ipairs({ true, false, true, false }) do
      model:train(training)
      holds(run(zero), training and 1 or 2)
    end
  end)

  it("explains misuse", function()
    raises(function() nn.module("Empty")()(lg.ones(1)) end, "Empty", "no forward")
    raises(function() Tied().parameters() end, "module_spec.lua", "colon")
    raises(function() Tied():to("int32") end, "int32")
    raises(function() Tied():to("gpu") end, "gpu")
    raises(function() nn.Sequential({ Tied }) end, "call it")
    raises(function() nn.Sequential({ nn.ReLU })(lg.ones(1)) end, "call it")
  end)
end)

describe("a user's module", function()
  local Average = nn.module("Average")
  function Average:init()
    self.mean = nn.buffer(lg.zeros(1))
    self.fixed, self.frozen, self.free =
      lg.ones({ 1 }, { requires_grad = false }), lg.ones(1), lg.ones(1)
    self.frozen.requires_grad = false
  end
  function Average:forward(x)
    self.mean = (self.mean + x) / 2
    return x
  end

  it("leaves frozen what init froze", function()
    local model = Average()
    assert.same(
      { false, false, true },
      { model.fixed.requires_grad, model.frozen.requires_grad, model.free.requires_grad }
    )
  end)

  it("keeps the state that it replaces inside scopes", function()
    local model = nn.Sequential({ Average() })
    for _ = 1, 2 do
      lg.scope(lg.scope, function() model(lg.ones(1)) end)
    end
    holds(model[1].mean, { 0.75 })
  end)
end)
