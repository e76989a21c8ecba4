local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local nn, DEVICE = lg.nn, helper.device

local function randn(...) return lg.randn(...):to(DEVICE) end
local wide, assert_near = support.wide, support.assert_near

-- Each input may move by 2^-16 of the largest, and float32 adds a little to that.
local function assert_product(y, x, floats)
  local bound = wide(x):abs():max(-1, { keepdim = true }) * floats:abs():sum(2) * 2 ^ -16 * 1.05
  assert((wide(y) - lg.linear(wide(x), floats)):abs():le(bound):all():item(), tostring(y.shape))
end

local function fails(text, f, ...)
  local ok, message = pcall(f, ...)
  assert(not ok and tostring(message):find(text, 1, true), tostring(message))
end

-- The documented format, read in plain Lua.
local function decoded(weight)
  local rows, scales = {}, weight.scales:totable()
  for i, stored in ipairs(weight.values:totable()) do
    rows[i] = {}
    for j = 1, weight.columns do
      local integer = stored[j]
      if weight.bits == 4 then
        local byte = stored[math.ceil(j / 2)]
        integer = ((j % 2 == 1 and byte or math.floor(byte / 16)) + 8) % 16 - 8
      end
      rows[i][j] = integer * scales[i][math.ceil(j / 32)]
    end
  end
  return lg.tensor(rows, { dtype = "float64" })
end

-- m, n and k: dots and tiles, the edges of tiles, panels and bands, and blocks cut short.
local SIZES =
  { { 1, 1, 1 }, { 1, 70, 96 }, { 2, 19, 45 }, { 3, 16, 32 }, { 4, 9, 600 }, { 9, 67, 161 } }
if DEVICE == "cpu" then
  SIZES[7], SIZES[8] = { 261, 130, 70 }, { 1, 300, 1100 }
end

for _, bits in ipairs({ 8, 4 }) do
  describe(bits .. "-bit weights", function()
    before_each(function() lg.seed(bits) end)
    local function quantized(w) return nn.QuantizedWeight(w, { bits = bits }) end

    it("are within a step of the floats, at any magnitude", function()
      for _, size in ipairs({ 1e-30, 1, 1e30 }) do
        local w = randn(7, 100) * size
        w[2]:zero_()
        local weight = quantized(w)
        assert_near(weight:dequantize(), decoded(weight), 1e-7)
        assert_near(weight:dequantize(), w, bits == 8 and 1 / 250 or 1 / 4)
        local noise = (wide(weight:dequantize()) - wide(w)):norm() / wide(w):norm()
        assert(noise:item() < (bits == 8 and 0.006 or 0.087))
        assert.equal(7 * 128 * bits / 8, weight.values:numel())
      end
    end)

    it("multiply as their floats do", function()
      for _, size in ipairs(SIZES) do
        local m, n, k = unpack(size)
        local weight = quantized(randn(n, k) * randn(n, 1):exp())
        local floats = decoded(weight)
        local x = (randn(k, m) * randn(k, 1):exp()):t()
        assert_product(lg.linear(x, weight), x, floats)
        for dtype, tolerance in pairs({ float64 = 1e-12, bfloat16 = 2e-2 }) do
          local bias = randn(n):to(dtype)
          local y = lg.linear(x:to(dtype), weight, bias)
          assert.equal(dtype, y.dtype)
          assert_near(y, lg.linear(wide(x:to(dtype)), floats, wide(bias)), tolerance)
        end
        support.same_on_any_threads(function() return lg.linear(x, weight) end)
      end
    end)

    it("keep each row of the input to itself, whatever it holds", function()
      local weight = quantized(randn(5, 96))
      for _, rows in ipairs({ 2, 6 }) do
        for _, extreme in ipairs({ 0 / 0, math.huge }) do
          local x = randn(rows, 96) * 1e-30
          x[{ 2, 40 }] = extreme
          local y = lg.linear(x, weight)
          assert_product(y[1], x[1], decoded(weight))
          assert.is_false(y[2]:isfinite():any():item())
        end
      end
      assert.same({ 0, 0, 0, 0, 0 }, lg.linear(randn(96) * 0, weight):totable())
      assert.equal(lg.zeros(0, 5).shape, lg.linear(randn(0, 96), weight).shape)
    end)

    it("pass derivatives to the input, in every mode", function()
      local weight, x, v = quantized(randn(9, 50)), randn(2, 3, 50), randn(2, 3, 50)
      local function results(w)
        local function f(input) return lg.linear(input, w):sin() end
        local gradient = lg.grad(function(input) return f(input):sum() end)
        return {
          gradient(x),
          select(2, lg.jvp(f, x, v)),
          lg.vmap(gradient)(x),
          lg.grad(function(input) return (gradient(input) * v):sum() end)(x),
          lg.compile(gradient)(x),
        }
      end
      local expected = results(weight:dequantize())
      for i, result in ipairs(results(weight)) do
        assert_near(result, expected[i], 1e-3)
      end
    end)

    it("pass derivatives to scales that ask for them", function()
      local weight, x, seed = quantized(randn(9, 50)), randn(3, 50), randn(3, 9)
      local function by_scales(f)
        return lg.grad(function(scales)
          weight.scales = scales
          return (f() * seed):sum()
        end)(weight.scales:detach():to("float32"))
      end
      local expected = by_scales(function() return lg.linear(x, weight:dequantize()) end)
      assert_near(by_scales(function() return lg.linear(x, weight) end), expected, 1e-5)
    end)
  end)
end

describe("nn.quantize", function()
  local Model = nn.module("Model")
  function Model:init()
    self.embed, self.attend = nn.Embedding(20, 32), nn.MultiheadAttention(32, 2)
    self.hidden, self.head = nn.Linear(32, 32), nn.Linear(32, 20)
    self.head.weight = self.embed.weight
  end
  function Model:forward(ids)
    local x = self.embed(ids)
    return self.head(self.hidden(x + self.attend(x, x:flip(1))):tanh())
  end
  local function make(options) return nn.quantize(Model():to(DEVICE), options) end
  local ids
  before_each(function()
    lg.seed(1)
    ids = lg.randint(1, 20, { 6 }):to(DEVICE)
  end)

  it("keeps a model's results, its ties and its other parameters", function()
    local model = Model():to(DEVICE)
    local before = model(ids)
    assert.equal(model, nn.quantize(model))
    assert_near(model(ids), before, 0.02)
    assert_near(lg.compile(model)(ids), model(ids), 1e-4)
    assert.equal(model.embed.weight, model.head.weight)
    assert.equal(4, #model:parameters())
  end)

  it("gives the floats' memory back", function()
    local layer = nn.Linear(1024, 256)
    lg.empty_cache()
    local before = lg.memory().live
    nn.quantize(layer)
    assert.near(1024 * 256 * (4 - 8.5 / 8), before - lg.memory().live, 4096)
    assert.equal(0, lg.memory().cached)
  end)

  it("chooses each width", function()
    local model = make({ bits = 4 })
    assert.same(
      { 8, 8, 4 },
      { model.embed.weight.bits, model.head.weight.bits, model.hidden.weight.bits }
    )
    model = make({ bits = function(name) return name ~= "head.weight" and 4 end })
    assert(lg.is_tensor(model.embed.weight) and model.attend.in_proj_weight.bits == 4)
  end)

  it("saves and loads, and refuses a state of another width", function()
    local model, other, path = make({ bits = 4 }), make({ bits = 4 }), os.tmpname()
    lg.save(path .. ".safetensors", model:state_dict())
    local saved = lg.load(path .. ".safetensors")
    os.remove(path .. ".safetensors")
    os.remove(path)
    other:load_state_dict(saved)
    assert(lg.equal(model(ids), other(ids)))
    fails("hidden.weight.values is {32, 16}, not {32, 32}", other.load_state_dict, make(), saved)
    fails("missing", other.load_state_dict, other, Model():state_dict())
  end)

  it("follows the model's dtype and autocast, with the same blocks", function()
    local model = make()
    local before, scales = model(ids), model.hidden.weight.scales:clone()
    assert_near(lg.autocast("bfloat16", function() return model(ids) end), before, 0.05)
    assert.equal("float16", model:to("float16")(ids).dtype)
    assert_near(model(ids), before, 0.01)
    assert(lg.equal(scales, model.hidden.weight.scales))
  end)

  it("multiplies in autocast's dtype, as a float weight does", function()
    local weight, x, bias = nn.QuantizedWeight(lg.randn(3, 32)), lg.randn(2, 32), lg.randn(3)
    assert.equal("float32", lg.linear(x, weight, bias).dtype)
    assert.equal("bfloat16", lg.autocast("bfloat16", lg.linear, x, weight, bias).dtype)
    assert.equal("float16", lg.autocast("float16", weight.linear, weight, x, bias).dtype)
    assert.equal("float64", lg.autocast("float16", lg.linear, x:to("float64"), weight).dtype)
  end)

  it("lets LoRA train over it", function()
    local model = make({ bits = 4 }):requires_grad_(false)
    local base, values = model.hidden, model.hidden.weight.values:clone()
    local down, up = nn.Linear(32, 4):to(DEVICE), nn.Linear(4, 32):to(DEVICE)
    model.hidden = function(x) return base(x) + up(down(x)) end
    local optimizer = lg.optim.Adam({ down.weight, up.weight }, { lr = 0.02 })
    local losses = {}
    for i = 1, DEVICE == "cpu" and 30 or 12 do
      optimizer:zero_grad()
      local loss = lg.cross_entropy(model(ids), ids)
      loss:backward()
      optimizer:step()
      losses[i] = loss:item()
    end
    assert(losses[#losses] < losses[1] / 2 and lg.equal(values, base.weight.values))
  end)

  it("refuses what it cannot hold, and changes nothing", function()
    local model = Model()
    lg.no_grad(function() model.hidden.weight[{ 2, 2 }] = 0 / 0 end)
    fails("a weight is not finite", nn.quantize, model)
    assert(lg.is_tensor(model.embed.weight))
    fails("8 or 4", nn.quantize, model, { bits = 3 })
    fails("a matrix of floats", nn.QuantizedWeight, lg.ones(4))
    local weight = nn.QuantizedWeight(lg.ones(4, 40))
    fails("cannot multiply {2, 41}", lg.linear, lg.ones(2, 41), weight)
    weight.scales = weight.scales:narrow(1, 1, 3)
    fails("do not make rows of 40", lg.linear, lg.ones(2, 40), weight)
  end)
end)
