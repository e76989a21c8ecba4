-- Inputs that trap a processor, or that a careless op would take for something else.
local helper = require("spec.helper")
local lg = require("luagrad")

local holds, raises = helper.holds, helper.raises

local function T(values, dtype) return lg.tensor(values, { dtype = dtype, device = helper.device }) end

describe("integer arithmetic", function()
  for dtype, least in pairs({ int8 = -2 ^ 7, int16 = -2 ^ 15, int32 = -2 ^ 31, int64 = -2 ^ 63 }) do
    it("never traps in " .. dtype, function()
      local a, zero, minus_one = T({ least }, dtype), T({ 0 }, dtype), T({ -1 }, dtype)
      local function wrapping(x, y) return lg.cat({ x % y, x * y, -x, x:abs(), x % -1 }) end
      holds(wrapping(a, minus_one), { 0, least, least, least, 0 })
      holds(a / zero, -math.huge)
      holds(zero ^ minus_one, 0)
      raises(function() return (a % 0):item() end, "by zero")
      raises(function() return (a % zero):item() end, "by zero")
      raises(function() return a:fmod(zero):item() end, "fmod", "by zero")
      raises(function() return a:floor_divide(0):item() end, "by zero")
      raises(function() return a:div(zero, { rounding_mode = "trunc" }):item() end, "by zero")
      raises(function() return lg.vmap(lg.remainder)(a, zero):item() end, "by zero")
      if dtype ~= "int64" then return end
      holds(lg.compile(wrapping)(a, minus_one), { 0, least, least, least, 0 })
      raises(function() return lg.compile(lg.remainder)(a, zero):item() end, "by zero")
      local remainder = lg.elementwise({ inputs = { "a", "b" }, value = "a % b + 1" })
      holds(remainder(a, minus_one), 1)
      assert.equal("number", type(remainder(a, zero):item()))
    end)
  end
end)

describe("a position or a label", function()
  local x = T({ { 1, 2, 3 } })
  -- stylua: ignore
  local USES = {
    function(at) return lg.cross_entropy(x, at) end,
    function(at) return lg.cross_entropy(x, at, { label_smoothing = 0.1 }) end,
    function(at) return lg.cross_entropy(x, at, { weight = x[1] }) end,
    function(at) return lg.nll_loss(x, at) end,
    function(at) return lg.one_hot(at, 3) end,
    function(at) return lg.embedding(at, x:t()) end,
    function(at) return x[{ {}, at }] end,
    function(at) return x[{ at:clamp(1, 1), at }] end,
    function(at) return x:index_select(2, at) end,
    function(at) return x[1]:gather(1, at) end,
    function(at) return x[1]:scatter(1, at, 5) end,
    function(at) return x[1]:scatter_add(1, at, x[{ 1, { 1, 1 } }]) end,
    function(at) local y = x:clone() y[{ 1, at }] = 5 return y end,
  }

  it("of 0 is explained, and one past the end refused, in every mode", function()
    for _, use in ipairs(USES) do
      local function total(at) return use(at):sum() end
      for _, f in ipairs({ total, lg.trace(total, T({ 1 }, "int64")) }) do
        raises(function() f(T({ 0 }, "int64")):item() end, "counting starts at 1")
        raises(function() f(T({ 4 }, "int64")):item() end, "4")
        raises(function() f(T({ 2 ^ 32 + 1 }, "int64")):item() end, "4294967297")
        assert.equal(total(T({ 3 }, "uint8")):item(), f(T({ 3 }, "int64")):item())
      end
    end
  end)
end)

describe("a loss", function()
  it("does not broadcast", function()
    local column, row = T({ { 1 }, { 1 } }), T({ 1, 1 })
    for _, name in ipairs({
      "mse_loss",
      "l1_loss",
      "huber_loss",
      "kl_div",
      "binary_cross_entropy_with_logits",
    }) do
      raises(function() lg[name](column, row) end, name, "{2, 1}", "{2}")
      raises(function() lg[name](row, row[1]) end, name, "{2}", "{}")
    end
    for _, name in ipairs({ "cross_entropy", "nll_loss" }) do
      raises(function() lg[name](column, T({ 1 }, "int64")) end, name, "{2, 1}", "{1}")
      raises(function() lg[name](column, column:to("int64")) end, name, "{2, 1}")
    end
  end)
end)

describe("the bias of a fused layer", function()
  it("does not broadcast", function()
    local function ones(...) return lg.ones({ ... }, { device = helper.device }) end
    local x = ones(1, 8, 8)
    for name, layer in pairs({
      lstm = function(bias) return lg.lstm(x, nil, nil, ones(8, 8), ones(8, 2), bias) end,
      conv1d = function(bias) return lg.conv1d(x, ones(8, 8, 1), bias) end,
      layer_norm = function(bias) return lg.layer_norm(x, ones(8), bias) end,
      group_norm = function(bias) return lg.group_norm(x, 2, ones(8), bias) end,
    }) do
      assert.equal(3, layer(ones(8)).ndim)
      for _, bias in ipairs({ ones(), ones(1), ones(8, 1), ones(3, 1, 8), ones(1, 1, 1, 8) }) do
        raises(function() layer(bias) end, name, "bias needs shape {8}", tostring(bias.shape))
      end
    end
  end)
end)

describe("an optimizer of half-precision weights", function()
  it("moves them as it would in float32, and not at all for a gradient of 0", function()
    for _, name in ipairs({ "SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta" }) do
      local function stepped(dtype)
        local weight = T({ 1, 1, 1 }, dtype)
        weight.requires_grad, weight.grad = true, T({ 0, 2 ^ -14, 512 }, dtype)
        lg.optim[name]({ weight }, { lr = 0.03125 }):step()
        return weight
      end
      holds(stepped("float16"), stepped("float32"), 1e-3)
      holds(stepped("bfloat16"), stepped("float32"), 1e-2)
    end
  end)
end)
