-- lg.scan, lg.while_loop and lg.cond, against the same programs in plain Lua.
local helper = require("spec.helper")
local lg = require("luagrad")
local loops = require("spec.graph.loops")
local support = require("spec.graph.support")

local values, same, raises = loops.values, support.same, helper.raises
local function count(start) return lg.tensor(start, { dtype = "int64", device = helper.device }) end

local function recurrence(options)
  return function(control)
    return function(w)
      local function step(state, x)
        local h = (lg.linear(state.h, w, w[1]) + x.value:matmul(w * w)):tanh()
        return { h = h, t = state.t + 1 }, { (h * x.gain):sum(2), state.t }
      end
      local xs = { value = values({ 4, 2, 3 }, 1) * w[2], gain = values({ 4 }, 2) }
      local last, ys = control.scan(step, { h = values({ 2, 3 }, 3), t = count(0) }, xs, options)
      return (last.h * w[3]):sum() + (ys[1]:t() * ys[2]):sum()
    end
  end
end

local PROGRAMS = {
  ["a recurrence"] = recurrence(),
  ["a recurrence, reversed and recomputed"] = recurrence({ reverse = true, recompute = true }),
  ["a scan in a scan, with a gradient inside"] = function(control)
    return function(w)
      local force = lg.grad(function(q) return (q:matmul(w):sin() * q):sum() end)
      local function leap(state)
        return { state[1] + 0.2 * state[2], state[2] - 0.2 * force(state[1]) }
      end
      local function sample(q, p)
        q = control.scan(leap, { q, p }, nil, { length = 2 })[1]
        return q, q:sum()
      end
      return select(2, control.scan(sample, w[1], values({ 2, 3 }, 4))):sum()
    end
  end,
  ["a while loop whose length depends on the data"] = function(control)
    return function(w)
      local function is_small(state) return state.total:lt(2) end
      local function step(state)
        local x = state.x:matmul(w):sin()
        return { x = x, total = state.total + 0.2 + x[1] ^ 2 }
      end
      local last = control.while_loop(is_small, step, { x = w[1], total = w:sum():abs() * 2 })
      return last.x:sum() * last.total
    end
  end,
  ["branches that are NaN where they are not taken"] = function(control)
    return function(w)
      local function root(x) return (x:sqrt() * w):sum() end
      local function logarithm(x) return (-x):log() * w[2][2] end
      local function step(sum, x) return sum:sin() + control.cond(x:gt(0), root, logarithm, x) end
      return (control.scan(step, w[1][1], w[2]))
    end
  end,
}

for name, make in pairs(PROGRAMS) do
  describe(name, function()
    for i, transform in ipairs(loops.TRANSFORMS) do
      -- The stand-in builds each kernel on its own.
      if helper.device == "cpu" or i == 2 then
        it(
          "agrees with Lua's own under " .. transform[1],
          function() loops.agree(make, values({ 3, 3 }, 0), transform) end
        )
      end
    end
  end)
end

describe("lg.scan", function()
  local function add(total, x) return total + x, total * 2 end

  it("has a graph that does not grow with the length", function()
    local gru = lg.nn.GRU(3, 4, { device = helper.device })
    local function nodes(length)
      local loss = lg.grad(function(model, x) return model(x):sum() end)
      return lg.trace(loss, gru, support.blank(length, 2, 3)):stats().nodes
    end
    assert.equal(nodes(10), nodes(1000))
    assert(nodes(1000) < 40)
  end)

  it("takes no steps, a number to start from, and one tensor in two places", function()
    local zero = support.tensor({ 0, 0 })
    local last, ys = lg.scan(add, zero, support.random(0, 2))
    same({ last, ys.shape[1], ys.shape[2] }, { zero, 0, 2 })
    local xs = support.tensor({ 1, 2, 3 })
    local function running(total, x) return total + x, total + x end
    same({ lg.scan(running, 10, xs) }, { support.tensor(16), support.tensor({ 11, 13, 16 }) })
    local function fibonacci(pair) return { pair[2], pair[1] + pair[2] } end
    helper.holds(lg.scan(fibonacci, { zero + 1, zero + 1 }, nil, { length = 5 })[2], { 13, 13 })
    local one = zero + 1
    helper.holds(lg.scan(fibonacci, { one, one }, nil, { length = 5 })[2], { 13, 13 })
  end)

  it("draws the numbers that a loop would, in its gradient too", function()
    local function program(control, options)
      return function(w)
        local function step(h) return lg.dropout(h * w, 0.3) + lg.rand_like(h) end
        return control.scan(step, w, nil, options):sum() + lg.rand_like(w):sum()
      end
    end
    local function seeded(f)
      lg.seed(7)
      return { { f(values({ 5 }, 0)) }, { f(values({ 5 }, 1)) } }
    end
    local expected = seeded(lg.value_and_grad(program(loops.plain, { length = 4 })))
    for _, recompute in ipairs({ false, true }) do
      local f = lg.value_and_grad(program(lg, { length = 4, recompute = recompute }))
      same(seeded(f), expected)
      same(seeded(lg.compile(f)), expected)
    end
  end)

  it("draws for each example under vmap, and once for all of a Jacobian's rows", function()
    local function noisy(x)
      local function step(h) return h * lg.rand_like(h) end
      return lg.scan(step, x, nil, { length = 3, recompute = true })
    end
    local ones = lg.ones({ 2, 3 }, { device = helper.device })
    local products = lg.vmap(noisy)(ones)
    assert.is_true(products[1]:ne(products[2]):all():item())
    lg.seed(1)
    local expected = noisy(ones[1])
    lg.seed(1)
    helper.holds(lg.jacobian(noisy)(ones[1]):sum(1), expected)
  end)

  it("follows what its function reads in Lua, and repeats what it does there", function()
    local rate, calls, xs = 2, 0, support.tensor({ 1, 1, 1 })
    local function grow(total, x) return total * rate + x end
    helper.holds(lg.scan(grow, xs[1], xs), 15)
    rate = 3
    helper.holds(lg.scan(grow, xs[1], xs), 40)
    local function counting(total)
      calls = calls + 1
      return total + calls
    end
    helper.holds(lg.scan(counting, xs[1], xs), 7)
    assert.equal(3, calls)
    local written = support.tensor(0)
    lg.scan(function(total, x) return total, written:add_(x):clone() end, xs[1], xs)
    helper.holds(written, 3)
    helper.holds(lg.scan(function(total, x) return total + x:item() end, xs[1], xs), 4)
  end)

  it("keeps only the carries when it recomputes", function()
    local w = support.random(4, 512)
    w.requires_grad = true
    local function step(h) return h:matmul(w):tanh():matmul(w:t()) end
    local function held(recompute)
      local before = helper.settled_bytes()
      local last = lg.scan(step, support.random(2, 4), nil, { length = 200, recompute = recompute })
      return helper.settled_bytes() - before, last
    end
    assert(held(true) * 10 < held(false))
  end)

  it("adds up a half-precision gradient without stalling", function()
    local w = lg.ones({ 2 }, { dtype = "bfloat16", device = helper.device })
    local xs = lg.ones({ 1024, 2 }, { dtype = "bfloat16", device = helper.device })
    local function total(v)
      return select(2, lg.scan(function(h, x) return h, x * v end, xs[1], xs)):sum()
    end
    helper.holds(lg.grad(total)(w), { 1024, 1024 })
  end)

  it("names what is wrong", function()
    local x = support.random(3, 2)
    raises(function() lg.scan(add, x[1]) end, "scan", "length")
    raises(function() lg.scan(add, x[1], { x, x:t() }) end, "scan", "3", "2")
    raises(function() lg.scan(add, x[1], x, { length = 2 }) end, "scan", "3", "2")
    raises(function() lg.scan(add, x[1], x:sum()) end, "scan", "0-d")
    raises(function() lg.scan(add, x:sum(), x) end, "scan", "carry", "{}", "{2}")
    raises(function()
      lg.scan(function(s) return { a = s.h } end, { h = x }, x)
    end, "carry", "h")
    raises(function()
      lg.scan(function(h) return h + x:t() end, x, x)
    end, "control_spec.lua")
  end)
end)

describe("lg.while_loop", function()
  it("may take no step, and draws anew at each", function()
    local function never(x) return x:sum():lt(-1) end
    local x = support.tensor({ 1, 2 })
    local function same_again(y) return lg.while_loop(never, lg.exp, y):sum() end
    same({ lg.value_and_grad(same_again)(x) }, { support.tensor(3), support.tensor({ 1, 1 }) })

    local function tries(start)
      local function draw(state) return { lg.rand_like(start), state[2] + 1 } end
      return lg.while_loop(function(state) return state[1]:lt(0.99) end, draw, { start, start })[2]
    end
    local zeros = lg.zeros({ 200 }, { device = helper.device })
    lg.seed(3)
    local counts = lg.vmap(tries)(zeros)
    assert(math.abs(counts:mean():item() - 100) < 30 and counts:std():item() > 50)
    lg.seed(3)
    same(lg.trace(lg.vmap(tries), zeros)(zeros), counts)
  end)

  it("takes Lua's own numbers and booleans", function()
    local function step(state) return { i = state.i + 1, x = state.x * 2 } end
    local last = lg.while_loop(
      function(s) return s.i < 3 end,
      step,
      { i = 0, x = support.tensor(1) }
    )
    same(last, { i = 3, x = support.tensor(8) })
  end)

  it("names what is wrong", function()
    local x = support.tensor({ 1, 2 })
    raises(function()
      lg.while_loop(function(y) return y:lt(9) end, lg.exp, x)
    end, "one", "{2}")
    raises(function() lg.while_loop(lg.sum, lg.exp, x) end, "while_loop", "bool")
    local function small(y) return y:sum():lt(9) end
    raises(function() lg.while_loop(small, lg.sum, x) end, "while_loop", "state", "{2}")
  end)
end)

describe("lg.cond", function()
  it("runs only the branch that an example takes", function()
    local entries = support.tensor({ 10, 20 })
    local function look_up(i)
      local function inside() return { entries:index_select(1, i:reshape(1))[1] } end
      return lg.cond(i:le(2), inside, function() return { entries:sum() } end)[1]
    end
    helper.holds(lg.vmap(look_up)(count({ 2, 7, 1 })), { 20, 30, 10 })
    local graph = lg.trace(look_up, count(1))
    helper.holds(lg.stack({ graph(count(9)), graph(count(2)) }), { 30, 20 })
    helper.holds(lg.cond(false, lg.exp, lg.neg, entries), { -10, -20 })
  end)

  it("takes modules for functions, as the loops do", function()
    local a, b = lg.nn.Linear(2, 2):to(helper.device), lg.nn.Linear(2, 2):to(helper.device)
    local function f(control, x)
      local y = control.cond(x:sum():gt(0), a, b, x)
      y = control.while_loop(function(z) return z:abs():max():gt(5) end, a, y * 100)
      return (control.scan(b, y, nil, { length = 2 }))
    end
    a:load_state_dict({ weight = lg.eye(2) / 2, bias = lg.ones(2) })
    for _, x in ipairs({ support.tensor({ 1, 2 }), support.tensor({ -1, -2 }) }) do
      same(f(lg, x), f(loops.plain, x))
    end
  end)

  it("refuses branches whose results differ in form", function()
    local x = support.tensor({ 1, 2 })
    raises(function() lg.cond(x[1]:gt(0), lg.sum, lg.exp, x) end, "cond", "{}", "{2}")
  end)
end)
