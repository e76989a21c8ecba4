local helper = require("spec.helper")
local lg = require("luagrad")
local holds, raises = helper.holds, helper.raises

local MIB = 2 ^ 20

describe("memory", function()
  it("stays under 256 MiB in a loop of 16 MB temporaries", function()
    local x = lg.ones(4e6)
    local before = helper.settled_bytes()
    for _ = 1, 60 do
      x = x + 1
    end
    local use = lg.memory("cpu")
    assert.is_true(use.peak - before + use.cached < 256 * MIB)
    holds(x[1], 61)
  end)

  it("stays small inside a scope too", function()
    local x = lg.ones(4e6)
    local before = helper.settled_bytes()
    lg.scope(function()
      for _ = 1, 30 do
        x:neg()
      end
    end)
    assert.is_true(lg.memory().peak - before < 256 * MIB)
  end)

  it("is not held by dead handles, or by an op's temporaries", function()
    local x, large = lg.ones(1), lg.ones(1e5)
    local before = helper.settled_bytes()
    lg.mse_loss(large, large)
    pcall(lg.allclose, large, lg.ones(2))
    assert.is_true(lg.memory().live - before < 1000)
    local one = lg.memory().live
    local _ = x + 1
    one = lg.memory().live - one
    for _ = 1, 300000 do
      x:neg()
    end
    assert.is_true((lg.memory().peak - before - 2e6) / one < 200000)
  end)

  it("holds a graph a million ops deep, and frees it", function()
    local before = helper.settled_bytes()
    local function run()
      local x = lg.tensor(0, { requires_grad = true })
      local y = x
      for _ = 1, 1e6 do
        y = y + 1
      end
      y:backward()
      holds(x.grad, 1)
    end
    run()
    assert.equal(before, helper.settled_bytes())
  end)

  it("gives an error when it runs out, and goes on", function()
    raises(function() lg.zeros(2 ^ 50) end, "zeros", "memory")
    holds(lg.ones(1) + 1, { 2 })
  end)
end)

describe("scope", function()
  it("frees at once all but its results and what is kept", function()
    local before, kept, lost = helper.settled_bytes(), nil, nil
    local result, nothing, tree = lg.scope(function(size)
      lost, kept = lg.ones(size), lg.keep(lg.ones(1))
      return lost:sum(), nil, { { lost[1] + 1 } }
    end, 1e6)
    assert.is_true(lg.memory().live - before < 1000)
    holds(result + kept + tree[1][1], { 1e6 + 3 })
    assert.is_nil(nothing)
    raises(function() lost:sum() end, "dropped", "keep")
    raises(function() return lost.shape end, "dropped")
    assert.equal("[dropped tensor]", tostring(lost))
  end)

  it("passes its results to the scope around it", function()
    local inner
    lg.scope(function()
      inner = lg.scope(lg.ones, 1)
      holds(inner, { 1 })
    end)
    raises(function() inner:sum() end, "dropped")
  end)

  it("leaves gradients, saved values and pullbacks", function()
    local x = lg.tensor({ 1, 2 }, { requires_grad = true })
    local y = lg.scope(function() return (x * lg.tensor({ 3, 4 })):sum() end)
    lg.scope(y.backward, y)
    holds(x.grad, { 3, 4 })
    local _, pullback = lg.scope(function() return lg.vjp(lg.exp, lg.zeros(1)) end)
    holds(pullback(lg.tensor({ 2 })), { 2 })
  end)

  it("ends on an error, and leaves other coroutines' tensors", function()
    local inside
    local resume = coroutine.wrap(lg.scope)
    resume(function()
      inside = lg.ones(1)
      coroutine.yield()
      error("stop")
    end)
    local outside = lg.ones(1)
    raises(resume, "stop")
    holds(outside, { 1 })
    raises(function() inside:sum() end, "dropped")
  end)
end)
