local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local counted, random, same, tensor = support.counted, support.random, support.same, support.tensor

describe("lg.compile", function()
  it("traces once for each signature", function()
    local function f(x, options) return x.a * options.scale + x.b, options.name, nil end
    local compiled, runs = counted(f)
    local a, b, plain = random(2, 2), random(2, 2), { scale = 2 }
    local calls = {
      { { a = a, b = b }, plain },
      { { a = a, b = a }, plain },
      { { a = a:t(), b = b }, plain },
      { { a = a[1], b = b }, plain },
      { { a = a:to("float64"), b = b }, plain },
      { { a = tensor(a:totable(), true), b = b }, plain },
      { { a = a, b = b }, { scale = 3, name = "other" } },
    }
    for _ = 1, 2 do
      for _, call in ipairs(calls) do
        same({ compiled(unpack(call)) }, { f(unpack(call)) })
        assert.equal(3, select("#", compiled(unpack(call))))
      end
    end
    assert.equal(#calls, runs())
  end)

  it("notices each change after many calls that were alike", function()
    local dropout = lg.nn.Dropout(1)
    local function f(x, y, k) return dropout(x) - y * (k or 1), x end
    local compiled, a, b = lg.compile(f), random(3), random(3)
    local changes = {
      function(g) return g(a, a) end,
      function(g) return g(a, b, 2) end,
      function(g) return g(a, 5) end,
      function(g) return g(a, b[1]) end,
      function(g) return g(a, tensor({ 1, 2, 3 }, true)) end,
      function(g) return lg.vmap(g)(a:unsqueeze(1), b:unsqueeze(1)) end,
      function(g) return lg.trace(g, a, b)(b, a) end,
      function(g) return dropout:eval() and g(a, b) end,
    }
    for _, change in ipairs(changes) do
      for _ = 1, 100 do
        compiled(a, b)
      end
      same({ change(compiled) }, { change(f) })
    end
    local dropped
    lg.scope(function() dropped = random(3) end)
    helper.raises(function() compiled(a, dropped) end, "compile_spec.lua", "dropped")
  end)

  it("takes an argument from anywhere in its storage with one trace", function()
    local compiled, runs = counted(function(row) return row:mul_(2):sum() end)
    local x = tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } })
    for i = 1, 3 do
      helper.holds(compiled(x[i]), 8 * i - 2)
    end
    helper.holds(x, { 2, 4, 6, 8, 10, 12 })
    assert.equal(1, runs())
  end)

  it("sees arguments that overlap only in a later call", function()
    local function shift(to, from) to:copy_(from * 2):add_(from) end
    local compiled, x, expected = lg.compile(shift), random(6), lg.zeros(6):to(helper.device)
    expected:copy_(x)
    for _, first in ipairs({ 4, 2, 1, 3 }) do
      compiled(x:narrow(1, first, 3), x:narrow(1, 1, 3))
      shift(expected:narrow(1, first, 3), expected:narrow(1, 1, 3))
      same(x, expected)
    end
  end)

  it("makes a tensor of the function's own afresh at each call", function()
    local f = lg.compile(function(x) return tensor({ 1, 2 }):add_(x), tensor({ 7 }) end)
    for _ = 1, 3 do
      local sum, seven = f(tensor(1))
      same({ sum, seven }, { tensor({ 2, 3 }), tensor({ 7 }) })
      seven:zero_()
    end
  end)

  it("makes its assignments to a table that it is given", function()
    local function add(state, x) state.total = state.total + x end
    local state, compiled = { total = tensor(1) }, lg.compile(add)
    for i = 1, 3 do
      compiled(state, tensor(2))
      helper.holds(state.total, 1 + 2 * i)
    end
    lg.trace(add, state, tensor(0))(state, tensor(3))
    helper.holds(state.total, 10)
    local layer = lg.nn.Dropout(0.5)
    lg.compile(layer.eval)(layer)
    assert.is_false(layer.training)
  end)

  it("draws anew, and as eager code does", function()
    local function f(x) return lg.dropout(x, 0.5) + lg.randn_like(x), lg.randperm(5) end
    local compiled, x = lg.compile(f), random(20)
    lg.seed(3)
    local expected = { { f(x) }, { f(x) }, { f(x) }, lg.rand(2) }
    lg.seed(3)
    same({ { compiled(x) }, { compiled(x) }, { compiled(x) }, lg.rand(2) }, expected)
  end)

  it("gives a constant gradient that can be differentiated again", function()
    local slope, x = lg.compile(lg.grad(function(a) return (a * 2):sum() end)), tensor({ 1 }, true)
    helper.holds(lg.gradients({ slope(x):sum() }, { x })[1], 0)
  end)

  it("lets a gradient reach a leaf that it made", function()
    local f = lg.compile(function(x)
      local leaf = x:clone()
      leaf.requires_grad = true
      return leaf, leaf * 3
    end)
    local leaf, y = f(tensor(1))
    y:backward()
    helper.holds(leaf.grad, 3)
  end)

  it("lets a backward pass notice a value that it overwrote", function()
    local w, x = tensor({ 1 }, true), tensor({ 2 })
    local y = w * x
    lg.compile(function() x:add_(1) end)()
    helper.raises(function() y:backward() end, "overwritten")
  end)

  it("reads values eagerly, which lg.trace refuses", function()
    local readers = {
      function(x) return x:sum():item() end,
      function(x) return x:totable() end,
      function(x) return x:nonzero() end,
      function(x) return x[x:gt(0)] end,
      function() return lg.get_rng_state() end,
    }
    for _, read in ipairs(readers) do
      local x = random(2)
      same({ lg.compile(read)(x) }, { read(x) })
      helper.raises(function() lg.trace(read, x) end, "compile_spec.lua", "trace")
    end
    helper.raises(coroutine.wrap(function() lg.trace(coroutine.yield) end), "cannot yield")
    helper.holds(lg.compile(lg.neg)(tensor({ 1 })), -1)
  end)

  it("reports a bad index at the call that has it", function()
    local f = lg.compile(function(x, i) return x:index_select(1, i) * 2 end)
    local function pick(i) return f(tensor({ 5, 6 }), tensor({ i }):to("int64")):item() end
    assert.equal(12, pick(2))
    helper.raises(function() pick(3) end, "3", "2")
    assert.equal(10, pick(1))
  end)

  it("names the op that refuses a value", function()
    local one = tensor({ 1 }):to("int64")
    helper.raises(
      function() lg.compile(lg.remainder)(one, one - 1):item() end,
      "remainder: ",
      "zero"
    )
  end)

  it("works on empty tensors, and inside scopes that end", function()
    local f = lg.compile(function(x) return (x:exp() + tensor({ 1 })):sum() end)
    helper.holds(lg.scope(f, random(0)), 0)
    helper.holds(lg.scope(f, random(0)), 0)
    helper.holds(lg.scope(function() return f(tensor({ 0 })) end), 2)
    helper.holds(f(tensor({ 0 })), 2)
  end)
end)

describe("a compiled function's traces", function()
  it("are freed with their function, after the JIT compiler has taken in its calls", function()
    local x = random(3)
    local before = helper.settled_bytes()
    for _ = 1, 10 do
      local weights = random(3)
      local compiled = lg.compile(function(a) return a * weights end)
      for _ = 1, 200 do
        compiled(x)
      end
    end
    assert.equal(before, helper.settled_bytes(true))
  end)

  it("are bounded", function()
    local f, graphs = counted(function(x) return x:detach() end)
    for size = 1, 70 do
      local x = random(size)
      for _ = 1, 150 do
        f(x)
      end
    end
    f(random(69))
    assert.equal(70, graphs())
    f(random(1))
    assert.equal(71, graphs())
  end)

  it("stop at a shape that keeps changing, after one warning, and go on if it recurs", function()
    local cache = random(1)
    local f, graphs = counted(function() cache = lg.cat({ cache, cache[{ { 1, 1 } }] }) end)
    local warnings = support.warnings(function()
      for _ = 1, 100 do
        f()
      end
    end)
    assert.same({ 101, 8, 1 }, { #cache, graphs(), #warnings })
    assert.matches("warning: compile: cache has shape {9}, not {8}", warnings[1])

    f, graphs = counted(function(x) return x:detach() end)
    support.warnings(function()
      for call = 1, 400 do
        f(random(call % 20 + 1))
      end
    end)
    assert.equal(20, graphs())
  end)

  it("give their memory back with the function", function()
    local before = helper.settled_bytes()
    lg.compile(function(x) return x:matmul(x):matmul(x):sum() end)(random(30, 30))
    assert.equal(before, helper.settled_bytes())
  end)
end)

describe("compile, nested with", function()
  local w
  before_each(function() w = tensor({ 0.5, -1, 2 }, true) end)

  -- Each keeps a function from three elements to three.
  local function summed(f)
    return function(x) return (f(x) * x):sum() end
  end
  local TRANSFORMS = {
    { "grad", function(f) return lg.grad(summed(f)) end },
    { "checkpoint", lg.checkpoint },
    { "compile", lg.compile },
    {
      "jvp",
      function(f)
        return function(x) return (select(2, lg.jvp(f, x, x * x))) end
      end,
    },
    {
      "vmap",
      function(f)
        return function(x) return lg.vmap(f)(lg.stack({ x, -x }, 1)):sum(1) end
      end,
    },
    {
      "hessian",
      function(f)
        return function(x) return lg.hessian(summed(f))(x):sum(1) end
      end,
    },
    {
      "no_grad",
      function(f)
        return function(x) return lg.no_grad(f, x) * x * w end
      end,
    },
    {
      "custom_op",
      function(f)
        local op = lg.custom_op({
          forward = lg.tanh,
          backward = function(grad, output) return grad * output * 3 end,
        })
        return function(x) return f(op(x)) end
      end,
    },
  }

  local function outcome(f)
    local seen = {}
    for call = 1, 2 do
      w.grad = nil
      local x = tensor({ 0.1, 0.2, -0.3 * call }, true)
      local y = f(x)
      y:sum():backward()
      seen[call] = { y, x.grad, w.grad }
    end
    return seen
  end

  for _, outer in ipairs(TRANSFORMS) do
    it(outer[1] .. ", gives the same values and gradients", function()
      local function f(x) return (x * w):tanh():cumsum(1) * x end
      for _, inner in ipairs(TRANSFORMS) do
        local a, b, compile = outer[2], inner[2], lg.compile
        local expected = outcome(a(b(f)))
        for _, nested in ipairs({ compile(a(b(f))), a(compile(b(f))), a(b(compile(f))) }) do
          local ok, problem = pcall(function() same(outcome(nested), expected, 1e-4) end)
          assert(ok, ("around %s: %s"):format(inner[1], problem))
        end
      end
    end)
  end

  it("vmap, draws for each example", function()
    local examples = lg.vmap(lg.compile(lg.rand_like))(random(2, 4))
    assert.is_true(examples[1]:ne(examples[2]):all():item())
  end)

  it("vmap, writes each example of a tensor made like a mapped one", function()
    local f, x =
      lg.compile(function(example) return lg.zeros_like(example):add_(example) end), random(2, 4)
    f(x[1])
    same(lg.vmap(f)(x), x)
  end)

  it("checkpoint, updates running statistics once", function()
    local norm = lg.nn.BatchNorm1d(1):to(helper.device)
    lg.checkpoint(lg.compile(norm))(tensor({ { 1 }, { 3 } })):square():sum():backward()
    helper.holds(norm.running_mean, { 0.2 })
    helper.holds(norm.num_batches_tracked, 1)
  end)

  it("checkpoint, needs less memory", function()
    local function peak_bytes(wrap)
      local block = wrap(function(x, weight)
        for _ = 1, 8 do
          x = x:matmul(weight):tanh()
        end
        return x
      end)
      local function loss(weight, x)
        for _ = 1, 8 do
          x = block(x, weight)
        end
        return x:sum()
      end
      return lg.trace(lg.grad(loss), support.blank(4, 4), support.blank(256, 4)):stats().peak_bytes
    end
    assert.is_true(peak_bytes(lg.checkpoint) < peak_bytes(function(f) return f end) / 3)
  end)

  it("vjp, gives zeros that can be differentiated for an argument that is not used", function()
    local function f(x)
      return select(2, lg.vjp(function() return w end, x))(x)
    end
    same(lg.compile(f)(tensor({ 1, 2, 3 })), f(tensor({ 1, 2, 3 })))
  end)

  it("autocast, follows its dtype", function()
    local f, x = lg.compile(lg.matmul), random(2, 2)
    assert.equal("float32", f(x, x).dtype)
    assert.equal("bfloat16", lg.autocast("bfloat16", f, x, x).dtype)
  end)

  it("detect_anomaly, names the op", function()
    local f = lg.compile(function(x) return x:log():sum() end)
    f(tensor({ 1 }))
    helper.raises(function() lg.detect_anomaly(f, tensor({ -1 })) end, "log", "NaN")
  end)
end)
