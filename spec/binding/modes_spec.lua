local helper = require("spec.helper")
local lg = require("luagrad")
local holds, raises = helper.holds, helper.raises

describe("a mode", function()
  local x = lg.tensor(1, { requires_grad = true })
  local function records() return x:exp().requires_grad end

  it("passes arguments and results, nils included", function()
    assert.same(
      { 3, nil, 2 },
      { lg.no_grad(function(...) return select("#", ...), ... end, nil, 2, nil) }
    )
  end)

  it("nests hundreds deep, as in a recursive function", function()
    local function product() return lg.ones(1, 1):matmul(lg.ones(1, 1)).dtype end
    for _, mode in ipairs({ lg.no_grad, lg.scope, lg.detect_anomaly }) do
      local function descend(depth) return depth == 0 and product() or mode(descend, depth - 1) end
      assert.equal("bfloat16", lg.autocast("bfloat16", descend, 300))
    end
    local function deepen(a, depth)
      return depth == 0 and a * a or (lg.vjp(function(b) return deepen(b, depth - 1) end, a))
    end
    holds(lg.grad(deepen)(lg.tensor(3), 150), 6)
  end)

  it("ends on an error", function()
    assert.is_false(lg.no_grad(records))
    raises(function() lg.no_grad(error, "stop") end, "stop")
    assert.is_true(records())
  end)

  it("stays with its coroutine across yields", function()
    local resume = coroutine.wrap(function()
      lg.no_grad(function()
        coroutine.yield(records())
        coroutine.yield(records())
      end)
      return records()
    end)
    assert.same(
      { false, true, false, true, true },
      { resume(), records(), resume(), records(), resume() }
    )
  end)

  it("is not inherited by a new coroutine", function()
    assert.same(
      { true, false },
      { lg.no_grad(function() return coroutine.wrap(records)(), records() end) }
    )
  end)

  it("does not outlive an abandoned coroutine", function()
    coroutine.wrap(lg.no_grad)(coroutine.yield)
    collectgarbage()
    collectgarbage()
    assert.is_true(records())
  end)

  it("lets transforms in two coroutines take turns", function()
    local function cube(y)
      local square = y * y
      coroutine.yield()
      return square * y
    end
    local reverse, forward = coroutine.wrap(lg.grad(cube)), coroutine.wrap(lg.jvp)
    local rows = coroutine.wrap(lg.vmap(cube))
    reverse(2)
    forward(cube, 3, 1)
    rows(lg.tensor({ 1, 2 }))
    holds(reverse(), 12)
    holds(select(2, forward()), 27)
    holds(rows(), { 1, 8 })
  end)
end)

describe("tree_map", function()
  it("walks the list part and then the sorted keys", function()
    local order = {}
    local tree =
      { lg.tensor(1), { lg.tensor(2) }, b = lg.tensor(5), a = lg.tensor(4), [9] = lg.tensor(3) }
    lg.tree_map(function(x) order[#order + 1] = x:item() end, tree)
    assert.same({ 1, 2, 3, 4, 5 }, order)
  end)

  it("keeps metatables, other values and sharing", function()
    local w, calls = lg.tensor(2), 0
    local model = setmetatable({ w = w, tied = { w }, name = "m" }, {
      __call = function(self, x) return self.w * x end,
    })
    local doubled = lg.tree_map(function(a, b)
      calls = calls + 1
      return a + b
    end, model, model)
    holds(doubled(3), 12)
    assert.same({ 1, "m", true }, { calls, doubled.name, doubled.w == doubled.tied[1] })
  end)

  it("explains trees that do not match or do not end", function()
    local tree = { layer = { w = lg.ones(1) } }
    raises(function() lg.tree_map(lg.add, tree, { layer = {} }) end, "tree 2", "layer.w")
    tree.layer.up = tree
    raises(function() lg.tree_map(lg.exp, tree) end, "contains itself", "layer.up")
  end)
end)
