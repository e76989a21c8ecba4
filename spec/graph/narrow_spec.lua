-- narrow with its start in a tensor, which must act as it does with a number.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same = support.random, support.same

local function whole(values) return support.tensor(values):to("int64") end

--- Checks `f(x, first)` with a tensor, eager and compiled, against `f` with a number.
local function acts_alike(f, x)
  local compiled, runs = support.counted(f)
  for _, first in ipairs({ 1, 3, -4, 2 }) do
    local wanted = x:clone()
    local expected = { f(wanted, first) }
    for _, g in ipairs({ f, compiled }) do
      local given = x:clone()
      same({ g(given, whole(first)) }, expected)
      same(given, wanted)
    end
  end
  return runs()
end

describe("narrow from a tensor", function()
  it("reads a range, with every derivative, from one trace", function()
    local function f(x, first)
      local function part(y) return y:narrow(2, first, 3):sin() end
      local function loss(y) return (part(y) * y:narrow(-1, 1, 3)):sum() end
      local _, tangent = lg.jvp(part, x, x:cos())
      return part(x),
        lg.grad(loss)(x),
        tangent,
        lg.hessian(loss)(x),
        lg.vmap(part)(lg.stack({ x, -x }, 1))
    end
    assert.equal(1, acts_alike(f, random(2, 6)))
  end)

  it("writes through, also by views and ranges of the range", function()
    local function f(x, first)
      x:narrow(2, first, 2):copy_(x:narrow(2, 5, 2) * 2)
      x:narrow(2, first, 3)[1]:add_(1)
      x:narrow(2, first, 4):t():narrow(1, first, 1):mul_(3)
      x:narrow(2, first, 2)[whole(2)] = 9
      lg.vmap(function(row) return row:narrow(1, first, 1):sub_(4) end)(x)
      return x:sum(1)
    end
    assert.equal(1, acts_alike(f, random(2, 6)))
  end)

  it("sees later writes to its base", function()
    local function f(x, first)
      local a, b = x:narrow(2, first, 3), x:narrow(2, first + 1, 2)
      local inner = a:narrow(2, first * 0 + 2, 2)
      x:add_(1)
      local early = a * 1
      b:mul_(2)
      a[1]:sub_(b[{ 2, 1 }])
      return early, inner + 0, b + 0
    end
    assert.equal(1, acts_alike(f, random(2, 6)))
  end)

  it("is still a view when a compiled function returns it", function()
    local x = support.tensor({ 0, 0, 0 })
    local part = lg.compile(function(first) return x:narrow(1, first, 2) end)
    local both = lg.compile(function(first)
      local y = x * 2
      return y, y:narrow(1, first, 1)
    end)
    for first = 1, 2 do
      part(whole(first)):add_(1)
    end
    helper.holds(x, { 1, 2, 1 })
    local y, entry = both(whole(3))
    entry:fill_(9)
    helper.holds(y, { 2, 4, 9 })
  end)

  it("refuses a gradient from values that were overwritten, as a view does", function()
    local function f(x, first)
      return lg.grad(function(w)
        local y = (x:narrow(1, first, 2) * w):sum()
        x:zero_()
        return y
      end)(random(2))
    end
    for _, g in ipairs({ f, lg.compile(f) }) do
      helper.raises(function() g(random(4), whole(2)) end, "overwritten")
    end
  end)

  it("takes the memory of the range when compiled", function()
    local cache, row = lg.zeros({ 2, 8192, 4 }, { device = helper.device }), random(2, 1, 4)
    local f = lg.compile(function(first) return cache:narrow(2, first, 1):copy_(row):sum() end)
    local first, before = whole(100), helper.settled_bytes()
    f(first)
    assert.is_true(lg.memory(helper.device).peak - before < 4096)
    same(cache:narrow(2, 100, 1), row)
  end)

  it("reads at a mapped start, and refuses a write that would be lost", function()
    local x, starts = random(2, 5), whole({ 3, 1 })
    local function read(row, first) return row:narrow(1, first, 2) end
    same(lg.vmap(read)(x, starts), lg.stack({ read(x[1], 3), read(x[2], 1) }, 1))
    local write = lg.vmap(function(row, first) return read(row, first):zero_() end)
    helper.raises(function() write(x, starts) end, "mapped start", "x[positions] = value")
  end)

  it("refuses a range that does not fit, and changes nothing", function()
    local function f(x, first) x:narrow(1, first, 3):fill_(1) end
    for _, g in ipairs({ f, lg.compile(f) }) do
      local x = lg.zeros({ 5 }, { device = helper.device })
      for _, first in ipairs({ 0, 4, -2, -6 }) do
        helper.raises(function()
          g(x, whole(first))
          return x:totable()
        end, "narrow")
      end
      assert.equal(0, x:sum():item())
      helper.raises(function() g(x, support.tensor(1)) end, "narrow", "one integer")
      helper.raises(function() g(x, whole({ 1, 2 })) end, "narrow", "one integer")
    end
  end)
end)
