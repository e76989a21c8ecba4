local helper = require("spec.helper")
local lg = require("luagrad")
local holds, raises = helper.holds, helper.raises

local function leaf(values) return lg.tensor(values, { requires_grad = true }) end

describe("custom_op", function()
  local scale = lg.custom_op({
    name = "scale",
    forward = function(x, factor, w) return x * factor * w end,
    -- Twice the true gradient of x, to show that the rule is used.
    backward = function(g, _, x, factor, w) return 2 * g * factor * w, nil, g * factor * x end,
  })

  it("uses its rule, with other values among the arguments", function()
    local x, w = leaf({ 1, 2 }), leaf(5)
    local y = scale(x, 3, w)
    assert.matches("from scale", tostring(y))
    y:sum():backward()
    holds(x.grad, { 30, 30 })
    holds(w.grad, 9)
  end)

  it("uses it under vmap, adding up for an input that is not mapped", function()
    local x, w = leaf({ 1, 2 }), leaf(5)
    lg.vmap(scale, { in_dims = { 1, false, false } })(x, 3, w):sum():backward()
    holds(x.grad, { 30, 30 })
    holds(w.grad, 9)
  end)

  it("gets its tangent from it", function()
    holds(select(2, lg.jvp(scale, lg.tensor(1), 1, 3, lg.tensor(5))), 30)
    local opaque = lg.custom_op({
      forward = lg.clone,
      backward = function(grad) return lg.tensor(grad:item()) end,
    })
    holds(lg.grad(opaque)(lg.tensor(1)), 1)
    raises(function() lg.jvp(opaque, lg.tensor(1), 1) end, "no tangent")
  end)

  it("lets its rule yield", function()
    local ask =
      lg.custom_op({ forward = lg.clone, backward = function(g) return g * coroutine.yield() end })
    local resume = coroutine.wrap(lg.grad(ask))
    resume(1)
    holds(resume(7), 7)
  end)

  it("passes on its rule's error as it is, and leaks nothing", function()
    local thrown, before = {}, helper.settled_bytes()
    local function run()
      local broken = lg.custom_op({ forward = lg.exp, backward = function() error(thrown) end })
      local x = lg.ones({ 1000 }, { requires_grad = true })
      assert.equal(thrown, select(2, pcall(lg.backward, broken(x * x):sum())))
      assert.is_nil(x.grad)
    end
    run()
    assert.equal(before, helper.settled_bytes())
  end)

  it("does not lose a gradient when forward closes over a mapped value", function()
    local function times(w)
      return lg.custom_op({
        forward = function(x) return x * w end,
        backward = function(g) return g * w end,
      })
    end
    local x, rows = leaf(3), lg.tensor({ 1, 2 })
    holds(lg.vmap(function(w) return lg.grad(times(w))(x:detach()) end)(rows), { 1, 2 })
    local y = lg.vmap(function(w) return times(w)(x * 2) end)(rows)
    raises(function() y:sum():backward() end, "vmap", "after it ended")
  end)

  describe("that closes over a parameter", function()
    local function loss(w, x)
      return lg.custom_op({
        name = "closing",
        forward = function(a) return a * w * w end,
        backward = function(g) return 10 * g * w * w end,
      })(x):sum()
    end

    it("gives it a gradient, and the argument its rule's", function()
      local w, x = leaf(3), leaf({ 1, 4 })
      loss(w, x):backward()
      holds(w.grad, 30)
      holds(x.grad, { 90, 90 })
    end)

    it("does so under every transform", function()
      local w, x = lg.tensor(3), lg.tensor({ 1, 4 })
      holds(lg.vmap(lg.grad(loss), { in_dims = { false, 1 } })(w, x), { 6, 24 })
      holds(lg.compile(lg.grad(loss))(w, x), 30)
      holds(lg.grad(lg.grad(loss))(w, x), 10)
      local function both(p) return loss(p[1], p[2]) end
      holds(select(2, lg.jvp(both, { w, x }, { 1, lg.tensor({ 1, 0 }) })), 120)
    end)

    it("refuses only the second derivative that no rule gives", function()
      local w, x = leaf(3), leaf({ 1, 4 })
      local first = lg.gradients({ loss(w, x) }, { w, x }, { create_graph = true })
      holds(lg.gradients({ first[2]:sum() }, { w })[1], 120)
      raises(function() lg.gradients({ first[1] }, { x }) end, "closing", "closes over")
    end)
  end)

  it("explains a rule that returns the wrong things", function()
    local function try(backward, forward)
      local op = lg.custom_op({ name = "mine", forward = forward or lg.add, backward = backward })
      return function() op(leaf({ 1, 2 }), leaf({ 3, 4 })):sum():backward() end
    end
    raises(try(function(g) return g end), "mine", "1 gradients for 2 inputs")
    raises(try(function(g) return g, lg.ones(3) end), "mine", "{3}", "{2}")
    raises(try(function(g) return g, "g" end), "mine", "gradient 2")
    raises(try(print, function() return 1 end), "mine", "one tensor")
    raises(function() scale({ leaf(1) }, 1, 1) end, "one by one")
  end)
end)

describe("checkpoint", function()
  it("gives the same gradients, with the same random numbers, to all that it used", function()
    local found, calls = {}, 0
    for i, wrap in ipairs({ function(f) return f end, lg.checkpoint }) do
      local x, w = leaf({ 1, 2 }), leaf({ 3, 4 })
      local f = wrap(function(p)
        calls = calls + 1
        return (p.x * w * lg.rand(2)):tanh()
      end)
      lg.seed(1)
      f({ x = f({ x = x }) }):sum():backward()
      found[i] = { x.grad:totable(), w.grad:totable(), lg.rand(1):item() }
    end
    assert.same(found[1], found[2])
    assert.equal(4, calls)
  end)

  it("cuts the peak of 64 layers at least three times", function()
    local w = lg.eye(64, { requires_grad = true })
    -- Garbage is freed at fixed points, since the specs' large heap makes the collector wait.
    local function layer(x) return lg.linear(x, w):tanh() end
    local function layers(x)
      collectgarbage()
      for _ = 1, 8 do
        x = lg.scope(layer, x)
      end
      return x
    end
    local function eight_layers(x) return lg.scope(layers, x) end
    local function peak(block)
      local x = lg.rand(2048, 64)
      local before = helper.settled_bytes()
      for _ = 1, 8 do
        x = block(x)
      end
      x:sum():backward()
      return lg.memory().peak - before
    end
    assert.is_true(peak(eight_layers) >= 3 * peak(lg.checkpoint(eight_layers)))
  end)

  it("survives a scope, nests, and leaks nothing", function()
    local before = helper.settled_bytes()
    local function run()
      local x, inner = leaf(0), lg.checkpoint(lg.exp)
      local outer = lg.checkpoint(function(y) return inner(inner(y) - 1) * 2 end)
      lg.scope(function() return outer(x * 3) end):backward()
      holds(x.grad, 6)
      outer(x)
    end
    run()
    assert.equal(before, helper.settled_bytes())
  end)

  it("refuses to recompute from a value that was overwritten", function()
    for _, target in ipairs({ "argument", "captured" }) do
      local x, values = leaf(1), { argument = lg.tensor(2), captured = lg.tensor(3) }
      local y = lg.checkpoint(function(a) return (x + a + values.captured):exp() end)(
        values.argument
      )
      values[target]:add_(1)
      raises(function() y:backward() end, "backward")
    end
  end)

  it("notices that too when the value went through an op that is not recorded", function()
    local mask = lg.tensor({ true, false })
    local y = lg.checkpoint(function(x) return (x * mask:to("float32")):exp() end)(leaf({ 1, 2 }))
    mask:fill_(true)
    raises(function() y:sum():backward() end, "overwritten")
  end)

  it("lets its function write temporaries, fill a cache and count its calls", function()
    local x, calls, cached = leaf({ 0, 0 }), lg.tensor(0), nil
    local f = lg.checkpoint(function(a)
      calls:add_(1)
      cached = cached or lg.zeros(2):fill_(1)
      local factors = lg.ones(2)
      factors[2] = 3
      return (a * factors * cached):exp()
    end)
    lg.add(f(x), f(x)):sum():backward()
    holds(x.grad, { 2, 6 })
    holds(calls, 2)
  end)

  it("uses what its function saw, whatever its variables name later", function()
    local x, temperature, gain = leaf(0), 2, lg.tensor(3)
    local y = lg.checkpoint(function(a) return (a * gain / temperature + 0):exp() end)(x)
    temperature, gain = 5, lg.tensor(7)
    y:backward()
    holds(x.grad, 1.5)
  end)

  it("keeps its random numbers when other code draws in the middle", function()
    local x = leaf(1)
    local resume = coroutine.wrap(lg.checkpoint(function(a)
      coroutine.yield()
      return a * lg.rand({})
    end))
    resume(x)
    lg.rand({})
    local y = resume()
    y:backward()
    holds(x.grad, y:item())
  end)

  it("reads state as it was, before and after its function updates it", function()
    local x, state = leaf(0), lg.tensor(1)
    local f = lg.checkpoint(function(a)
      local before = state * 1
      state:add_(1)
      return (a * before * (state * 1)):exp()
    end)
    lg.add(f(x), f(x)):backward()
    holds(x.grad, 1 * 2 + 2 * 3)
  end)

  it("keeps what was written through a pointer", function()
    local x, workspace = leaf(0), lg.zeros(1)
    local f = lg.checkpoint(function(a, n)
      local fresh = lg.zeros(1)
      fresh:data()[0], workspace:data()[0] = n, n
      return (a * fresh:to(a.device) * (workspace + 1):to(a.device)):exp()
    end)
    lg.add(f(x, 2), f(x, 3)):sum():backward()
    holds(x.grad, 2 * 3 + 3 * 4)
  end)

  it("keeps what it closes over through a scope, and not the function", function()
    local x, watched = leaf(0), setmetatable({}, { __mode = "v" })
    local y = lg.scope(function()
      local owner = { mask = lg.tensor(3) }
      watched[1] = owner
      return lg.checkpoint(function(a) return (a * owner.mask):sin() end)(x)
    end)
    helper.settled_bytes()
    assert.is_nil(watched[1])
    y:backward()
    holds(x.grad, 3)
  end)

  it("gives up the inputs of the checkpoints inside it, for any number of passes", function()
    local x, inner = lg.zeros({ 1000 }, { requires_grad = true }), lg.checkpoint(lg.sin)
    local before = helper.settled_bytes()
    local y = lg.scope(lg.checkpoint(function(a) return inner(inner(inner(a * 2))):sum() end), x)
    assert.is_true(helper.settled_bytes() - before < 4000)
    for _ = 1, 2 do
      holds(lg.gradients({ y }, { x })[1]:mean(), 2)
    end
  end)
end)
