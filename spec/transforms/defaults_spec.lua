-- What the transforms make of models, shared tensors, random numbers and infinities.
local helper = require("spec.helper")
local lg = require("luagrad")
local nn, holds, raises = lg.nn, helper.holds, helper.raises

local function forward_jacobian(f) return lg.jacobian(f, { mode = "forward" }) end

describe("the derivatives of a model", function()
  local function new_model()
    local model = nn.Sequential({ nn.Linear(1, 1), nn.BatchNorm1d(1) }):eval()
    nn.init.constant_(model[1].weight, 3)
    model[1].bias.requires_grad = false
    return model
  end
  local function loss(p) return p.model(lg.tensor({ { 2 } })):sum() end

  it("are zeros for buffers and frozen parameters", function()
    for _, transform in ipairs({ lg.grad, lg.jacobian, forward_jacobian }) do
      local gradient = transform(loss)({ model = new_model() }).model
      holds(gradient[1].weight, 2)
      holds(
        lg.cat({ gradient[1].bias, gradient[2].running_mean, gradient[2].running_var }),
        { 0, 0, 0 }
      )
    end
  end)

  it("stay so through updates by tree_map, compiled or not", function()
    local function step(p) return lg.tree_map(lg.sub, p, lg.grad(loss)(p)) end
    for _, update in ipairs({ step, lg.compile(step) }) do
      local first = { model = new_model() }
      local last = lg.no_grad(function() return update(update(update(first))) end)
      holds(last.model[1].bias, first.model[1].bias)
      holds(last.model[2].bias, -3)
    end
  end)

  it("follow a parameter that is thawed, and refuse a model with none to train", function()
    local p, gradient = { model = new_model() }, lg.compile(lg.grad(loss))
    holds(gradient(p).model[1].bias, 0)
    p.model:requires_grad_(true)
    holds(gradient(p).model[1].bias, 1)
    p.model:requires_grad_(false)
    raises(function() gradient(p) end, "frozen")
  end)
end)

describe("tree_map", function()
  it("shares a result only where every tree shares", function()
    local a, b, calls = lg.tensor(1), lg.tensor(10), 0
    local inner = { a }
    local function add(x, y)
      calls = calls + 1
      return x + y
    end
    local sums = lg.tree_map(add, { a, a, a, inner, inner }, { b, 20, b, { 30 }, { 40 } })
    holds(lg.stack({ sums[1], sums[2], sums[4][1], sums[5][1] }), { 11, 21, 31, 41 })
    assert.is_true(rawequal(sums[1], sums[3]))
    assert.equal(4, calls)
  end)
end)

describe("forward mode", function()
  it("gives all columns of a Jacobian one draw, and each example of a vmap its own", function()
    local function f(p)
      local draw = lg.rand({})
      return (p[1]:sum() + p[2]) * draw, draw
    end
    local blocks, draw = forward_jacobian(f)({ lg.ones(2), lg.tensor(1) })
    holds(lg.cat({ blocks[1], blocks[2]:reshape(1) }), draw:expand({ 3 }))
    local rows = lg.vmap(forward_jacobian(f))({ lg.ones(2, 2), lg.ones(2) })[1]
    holds(rows[{ {}, 1 }], rows[{ {}, 2 }])
    assert.are_not.equal(rows[{ 1, 1 }]:item(), rows[{ 2, 1 }]:item())
  end)

  it("keeps a tangent of 0 through an infinite slope", function()
    local x = lg.tensor({ -1, 1 })
    local slopes = { [lg.sqrt] = 0.5, [lg.log] = 1, [lg.reciprocal] = -1, [lg.rsqrt] = -0.5 }
    slopes[function(y) return y ^ 0.25 end] = 0.25
    for steep, slope in pairs(slopes) do
      local jacobian = forward_jacobian(function(y) return steep(y:clamp(0)) end)
      holds(jacobian(x), { 0, 0, 0, slope })
      holds(lg.compile(jacobian)(x), { 0, 0, 0, slope })
    end
    holds(select(2, lg.jvp(lg.sqrt, lg.tensor(0), 1)), math.huge)
  end)
end)

describe("at infinity", function()
  it("functions that straighten out have higher derivatives of 0", function()
    for name in ("gelu silu mish erf erfc ndtr atan asinh softplus tanh"):gmatch("%S+") do
      for _, x in ipairs({ math.huge, -math.huge, 3e38, -3e38 }) do
        local second = lg.grad(lg.grad(lg[name]))
        holds(lg.stack({ second(lg.tensor(x)), lg.grad(second)(lg.tensor(x)) }), { 0, 0 })
      end
    end
  end)

  it("log_ndtr and erfcx have their limits for second derivatives", function()
    local function second(f, values) return lg.vmap(lg.grad(lg.grad(f)))(lg.tensor(values)) end
    holds(second(lg.log_ndtr, { -math.huge, -3e38, -1e6, math.huge }), { -1, -1, -1, 0 })
    holds(second(lg.erfcx, { -math.huge, -3e38, math.huge }), { math.huge, math.huge, 0 })
  end)

  it("hypot and atan2 have their limits for slopes", function()
    local point = { lg.tensor(-math.huge), lg.tensor(2) }
    holds(lg.stack(lg.grad(function(p) return lg.hypot(p[1], p[2]) end)(point)), { -1, 0 })
    holds(lg.stack(lg.grad(function(p) return lg.atan2(p[1], p[2]) end)(point)), { 0, 0 })
  end)
end)

describe("a custom op whose forward reaches its own result", function()
  it("is freed, though no backward pass ran", function()
    local function backward(grad) return grad end
    local function use()
      local layer = { offset = 1 }
      local function forward(x) return x + layer.offset end
      local op = lg.custom_op({ forward = forward, backward = backward })
      layer.output = op(lg.ones({ 1000 }, { requires_grad = true }))
    end
    jit.off(use, true)
    local before = helper.settled_bytes()
    for _ = 1, 20 do
      use()
    end
    assert.is_true(helper.settled_bytes() < before + 20000)
  end)
end)
