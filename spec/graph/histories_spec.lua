local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local counted, tensor = support.counted, support.tensor

local function slope(y, x) return lg.gradients({ y:sum() }, { x })[1] end

describe("a compiled backward pass", function()
  local p
  before_each(function() p = tensor({ 1, 2 }, true) end)

  it("follows one argument's history to another", function()
    local compiled = lg.compile(slope)
    helper.holds(compiled(tensor({ 3, 4 }, true), p), { 0, 0 })
    for _, f in ipairs({ compiled, lg.compile(compiled), lg.trace(slope, p * p, p) }) do
      helper.holds(f(p * p, p), { 2, 4 })
    end
  end)

  it("follows an argument's history to a tensor that it closes over", function()
    helper.holds(lg.compile(function(y) return slope(y, p) end)(p * p), { 2, 4 })
  end)

  it("follows the history of a tensor that it closes over to an argument", function()
    local y, total = p * p, (p * p):sum()
    helper.holds(lg.compile(function(x) return slope(y, x) end)(p), { 2, 4 })
    local function by(x) return lg.gradients({ total }, { x })[1] end
    helper.holds(lg.compile(by)(p), { 2, 4 })
  end)

  it("leaves a loss that cannot be differentiated again, by an argument either", function()
    local step, runs = counted(function(x)
      local loss = (x * x * p):sum()
      loss:backward()
      return loss
    end)
    for _, x in ipairs({ tensor({ 3, 4 }, true), tensor({ 5, 6 }, true) }) do
      local loss = step(x)
      helper.holds(x.grad, (2 * x * p):totable())
      for _, target in ipairs({ x, p }) do
        helper.raises(function() slope(loss, target) end, "an earlier backward pass freed")
      end
    end
    assert.is_true(runs() <= 2)
  end)

  it("stays compiled where an argument with a history is its only target", function()
    local compiled, runs = counted(function(x) return slope(x * x, x) end)
    helper.holds(compiled(p * 3), { 6, 12 })
    helper.holds(compiled(p * 2), { 4, 8 })
    assert.equal(1, runs())
  end)

  it("reads values that were saved earlier, until they are overwritten", function()
    local factor = tensor({ 3, 4 })
    local compiled, runs = counted(select(2, lg.vjp(function(x) return x * factor end, factor * 0)))
    helper.holds(compiled(tensor({ 1, 1 })), { 3, 4 })
    helper.holds(compiled(tensor({ 2, 1 })), { 6, 4 })
    assert.equal(1, runs())
    factor:zero_()
    helper.raises(function() compiled(tensor({ 1, 1 })) end, "overwritten")
  end)

  it("frees values that were saved earlier when it runs, not when it is traced", function()
    local y = p * p
    local function f() y:sum():backward() end
    lg.trace(f)
    lg.compile(f)()
    helper.holds(p.grad, { 2, 4 })
    helper.raises(f, "freed")
  end)

  it("leaves a result differentiable by what it did not reach", function()
    local compiled, q =
      lg.compile(function(extra)
        local loss = (p * p):sum()
        loss:backward()
        return loss + extra * 3
      end), tensor(1, true)
    helper.holds(slope(compiled(q), q), 3)
  end)

  it("notices a value that was overwritten by another name", function()
    local x = tensor({ 1, 1 })
    local compiled = lg.compile(function(target)
      local y = x * p
      target:add_(1)
      return slope(y, p)
    end)
    helper.holds(compiled(tensor({ 0, 0 })), { 1, 1 })
    helper.raises(function() compiled(x) end, "overwritten")
  end)
end)
