-- Each rewrite rule alone: what it changes, what it must leave, and that results stay.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same = support.random, support.same

--- The ops that are left when `rule` alone is applied to `f`, which must give the same results.
local function ops_after(rule, f, ...)
  local graph, names = lg.trace(f, ...):with_rules({ rule }), {}
  same(
    { graph(unpack(lg.tree_map(lg.clone, { ... }))) },
    { f(unpack(lg.tree_map(lg.clone, { ... }))) }
  )
  for line in tostring(graph):gmatch("([^\n]-)%s+%w+ {[%d, ]*}, kernel %d+") do
    names[#names + 1] = line
  end
  return table.concat(names, "; ")
end

local function rewrites(rule, f, before, after, ...)
  assert.equal(before, ops_after(nil, f, ...))
  assert.equal(after, ops_after(rule, f, ...))
end

local function leaves(rule, f, ...)
  local before = ops_after(nil, f, ...)
  assert.equal(before, ops_after(rule, f, ...))
end

local function slice_gradient(x)
  return lg.grad(function(y) return y:narrow(1, 2, 2):exp():sum() end)(x)
end

describe("the rule", function()
  it("remove_dead drops unread values, and keeps writes to inputs", function()
    local function f(x)
      x:exp():tanh()
      return -x
    end
    rewrites(
      "remove_dead",
      f,
      "t1 = exp(x1); t2 = tanh(t1); t3 = neg(x1)",
      "t1 = neg(x1)",
      random(3)
    )
    leaves("remove_dead", function(x) x:add_(x:exp()) end, random(3))
  end)

  it("inline_numbers passes on the number that fills a tensor, unless it is written to", function()
    local function f(x) return x * lg.full_like(x, 2) end
    rewrites(
      "inline_numbers",
      f,
      "t1 = copy(2); t2 = copy(t1 as {3}); t3 = x1 * t2",
      "t1 = copy(2); t2 = copy(2); t3 = x1 * 2",
      random(3)
    )
    local function writes(x) return x * lg.full_like(x, 2):add_(x) end
    assert.matches("t3 = x1 %* t2$", ops_after("inline_numbers", writes, random(3)))
  end)

  it("merge_duplicates computes once, but not across a write", function()
    local function f(x) return x:exp() + x:exp() end
    rewrites(
      "merge_duplicates",
      f,
      "t1 = exp(x1); t2 = exp(x1); t3 = t1 + t2",
      "t1 = exp(x1); t2 = t1 + t1",
      random(3)
    )
    leaves(
      "merge_duplicates",
      function(x) return x:exp() + x:neg():mul_(x:zero_()) + x:exp() end,
      random(3)
    )
  end)

  it("fold_constants works out what has no input, unless it is a result", function()
    local function f(x) return x + lg.ones_like(x):cumsum(1) end
    rewrites(
      "fold_constants",
      f,
      "t1 = copy(1); t2 = copy(t1 as {3}); t3 = cumsum(t2); t4 = x1 + t3",
      "t1 = x1 + k1",
      random(3)
    )
    assert.equal("t1 = copy(k1)", ops_after("fold_constants", lg.ones_like, random(3)))
  end)

  it("concat_to_writes writes each part, if a map makes one", function()
    local function f(x) return lg.cat({ x:exp(), x }, 1) end
    rewrites(
      "concat_to_writes",
      f,
      "t1 = exp(x1); t2 = cat(t1, x1)",
      "t1 = exp(x1); t2 as {3} <- copy(t1); t2[+3] as {3} <- copy(x1)",
      random(3)
    )
    leaves("concat_to_writes", function(x) return lg.cat({ x, x:cumsum(1) }, 1) end, random(3))
  end)

  it("unslice_to_writes writes zeros only around a slice's gradient", function()
    assert.matches("unslice", ops_after(nil, slice_gradient, random(5)))
    local after = ops_after("unslice_to_writes", slice_gradient, random(5))
    assert.is_nil(after:find("unslice"))
    assert.matches(
      "as {1} <%- copy%(0%); t%d%[%+3%] as {2} <%- copy%(0%); t%d%[%+1%] as {2} <%- ",
      after
    )
  end)

  it("unpair reads the parts of a complex result where they were made", function()
    local function f(x, y) return lg.complex(x:exp(), y):imag():t():sin() end
    assert.matches("sin%(t", ops_after(nil, f, random(2, 3), random(2, 3)))
    assert.matches("sin%(x2", ops_after("unpair", f, random(2, 3), random(2, 3)))
    leaves("unpair", function(x, y) return lg.stack({ x, y }, 2):sin() end, random(3), random(3))
    leaves("unpair", function(x)
      local z = lg.complex(x, x)
      return x:add_(1) + z:real()
    end, random(3))
  end)

  it("accumulate_slice adds a slice's gradient to that part of a total", function()
    local function f(x) return x:sin() + slice_gradient(x) end
    local update = "(t%d)%[%+1%] as {2} <%- %1%[%+1%] as {2} %+ t%d"
    assert.is_nil(ops_after(nil, f, random(5)):find(update))
    assert.matches(update, ops_after("accumulate_slice", f, random(5)))
  end)

  it("elide_copies uses the original, unless the two come to differ", function()
    local function f(x) return x:clone():exp() end
    rewrites("elide_copies", f, "t1 = copy(x1); t2 = exp(t1)", "t1 = exp(x1)", random(3))
    leaves("elide_copies", function(x) return x:clone() + x:mul_(2) end, random(3))
    leaves("elide_copies", function(x) return x:clone():mul_(2) + x end, random(3))
  end)

  it("fuse makes one kernel of a chain, and changes no node", function()
    local function f(x) return (x:exp() + 1):sum() end
    leaves("fuse", f, random(3))
    local graph = lg.trace(f, random(3))
    assert.equal(3, graph:with_rules({}):stats().kernels)
    assert.equal(1, graph:with_rules({ "fuse" }):stats().kernels)
  end)

  it("must be one that exists", function()
    local graph = lg.trace(lg.exp, random(3))
    helper.raises(function() graph:with_rules({ "fold" }) end, "with_rules", "fold_constants")
  end)
end)
