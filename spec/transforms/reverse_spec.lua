local helper = require("spec.helper")
local lg = require("luagrad")
local holds, raises = helper.holds, helper.raises

local function leaf(values) return lg.tensor(values, { requires_grad = true }) end

describe("backward", function()
  it("adds to .grad, which can be set and cleared", function()
    local x = leaf({ 1, 2 })
    assert.is_nil(x.grad)
    x:mul(x):sum():backward()
    x:mul(3):backward(lg.tensor({ 1, 10 }))
    holds(x.grad, { 5, 34 })
    x.grad = lg.ones(2)
    x:sum():backward()
    holds(x.grad, { 2, 2 })
    raises(function() x.grad = lg.ones(3) end, "{3}")
    x.grad = nil
    assert.is_nil(x.grad)
  end)

  it("frees the saved values unless asked not to", function()
    local x = leaf(0)
    local y = x:exp()
    y:backward(nil, { retain_graph = true })
    y:backward()
    holds(x.grad, 2)
    raises(function() y:backward() end, "backward", "retain_graph")
  end)

  it("makes a graph of the gradient on request", function()
    local x = leaf(2)
    x:pow(3):backward({ create_graph = true })
    holds(lg.gradients({ x.grad }, { x })[1], 12)
  end)

  it("explains what it cannot differentiate", function()
    raises(function() leaf({ 1, 2 }):exp():backward() end, "seed", "{2}")
    raises(function() leaf({ 1, 2 }):exp():backward(lg.ones(3)) end, "{3}")
    raises(function() lg.ones(1):backward() end, "backward")
    raises(function() lg.tensor(1, { dtype = "int32", requires_grad = true }) end, "int32")
  end)
end)

describe("gradients", function()
  it("keeps the graph, leaves .grad, and gives zeros for an unused input", function()
    local x, unused = leaf(3), leaf({ 1, 1 })
    local y = x * x
    for _ = 1, 2 do
      local found = lg.gradients({ y, x }, { x, unused }, { seeds = { 2, lg.tensor(1) } })
      holds(found[1], 13)
      holds(found[2], { 0, 0 })
    end
    assert.same({}, lg.gradients({ y }, {}))
    assert.is_nil(x.grad)
  end)

  it("makes even constants differentiable with create_graph", function()
    local x = leaf(3)
    local slope = lg.gradients({ x + 1 }, { x }, { create_graph = true })
    holds(lg.gradients(slope, { x })[1], 0)
    raises(function() lg.gradients({ x }, { lg.ones(1) }) end, "gradients")
    raises(function() lg.gradients({ lg.ones(1) }, { x }) end, "gradients")
  end)
end)

describe("grad", function()
  it("takes a number or a tree, and passes on further arguments and results", function()
    holds(lg.grad(lg.grad(lg.grad(function(x) return x ^ 4 end)))(2), 48)
    local w = lg.tensor({ 1, 2 })
    local tree = { w = w, tied = w, count = lg.range(1, 2), name = "t" }
    local value, found, note, product = lg.value_and_grad(
      function(p, scale) return (p.w * p.tied * p.count):sum() * scale, p.name, p.w * scale end
    )(tree, 10)
    holds(value, 90)
    holds(found.w, { 20, 80 })
    assert.same({ true, "t", "t" }, { found.w == found.tied, found.name, note })
    assert.is_false(value.requires_grad or found.w.requires_grad or product.requires_grad)
  end)

  it("gives zeros for a constant, and works inside no_grad", function()
    holds(lg.grad(function() return 3 end)(lg.ones(2)), { 0, 0 })
    local w = leaf(3)
    local slope = lg.no_grad(lg.grad(function(x) return x * x * w end), 2)
    holds(slope, 12)
    assert.is_false(slope.requires_grad)
  end)

  it("stays differentiable by whatever else was used, and leaves .grad alone", function()
    local w, x = leaf(3), leaf(2)
    local slope = lg.grad(function(y) return y * y * w end)(x)
    assert.is_true(w.grad == nil and x.grad == nil)
    slope:backward()
    holds(w.grad, 4)
    holds(x.grad, 6)
  end)

  it("tells its argument from the same tensor used otherwise", function()
    local x = leaf(3)
    holds(lg.grad(function(y) return y * x end)(x), 3)
    holds(
      lg.grad(function(a)
        return a * lg.grad(function(b) return a * b end)(a)
      end)(5),
      10
    )
  end)
end)

describe("vjp", function()
  it("pulls back trees, any number of times", function()
    local output, pullback = lg.vjp(function(p)
      local product = p[1] * p[2]
      return { product, again = product, which = p[1]:argmax() }
    end, { lg.tensor(2), lg.tensor(5) })
    holds(output[1], 10)
    for scale = 1, 2 do
      local found = pullback({ lg.tensor(scale), again = lg.tensor(10) })
      holds(found[1], 5 * (10 + scale))
      holds(found[2], 2 * (10 + scale))
    end
    raises(function() pullback({ lg.tensor(1) }) end, "vjp", "again")
  end)

  it("is differentiable by its seed", function()
    local _, pullback = lg.vjp(function(x) return x * x end, lg.tensor(3))
    holds(lg.grad(pullback)(lg.tensor(1)), 6)
  end)
end)

describe("gradcheck", function()
  local function square(backward)
    return lg.custom_op({ forward = function(x) return x * x end, backward = backward })
  end

  it("passes right rules, with integer inputs and random numbers among them", function()
    local function f(x, index, scale) return x:index_select(1, index):exp() * lg.rand(2) * scale end
    assert.is_true(lg.gradcheck(f, { lg.tensor({ 1, 2, 3 }), lg.range(2, 3), 2 }, { order = 3 }))
  end)

  it("says which derivative is wrong, and at which order", function()
    local inputs = { lg.tensor({ 0, 2 }) }
    local ok, why = lg.gradcheck(square(function(g, _, x) return g * x end), inputs)
    assert.is_false(ok)
    assert.matches("order 1.*element 2 of input 1 is 2, but finite differences give 4", why)
    local once = square(function(g, _, x) return 2 * g * x:detach() end)
    assert.is_true(lg.gradcheck(once, inputs))
    assert.matches("order 2", select(2, lg.gradcheck(once, inputs, { order = 2 })))
  end)
end)

describe("detect_anomaly", function()
  local function line(offset)
    return "reverse_spec.lua:" .. debug.getinfo(2, "l").currentline + offset
  end

  it("stops at the op that makes a NaN", function()
    raises(function()
      lg.detect_anomaly(function() lg.tensor(-1):log() end)
    end, line(-1), "log")
    holds(lg.tensor(-1):log(), 0 / 0)
  end)

  it("blames a bad gradient on the line of its op", function()
    local x = leaf(0)
    raises(function()
      lg.detect_anomaly(function()
        local root = x:sqrt()
        root:add(1):backward()
      end)
    end, line(-3), "sqrt")
    assert.is_nil(x.grad)
  end)
end)
