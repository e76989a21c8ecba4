-- The backward pass of luagrad.h, which the Lua binding does not use.
local C = require("luagrad.internal.native")
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")

describe("lg_backward", function()
  local x, mark
  before_each(function()
    x, mark = lg.tensor({ 1, 2, 3 }, { requires_grad = true }), C.lg_pool_mark()
  end)
  after_each(function() C.lg_pool_drain(mark) end)

  local function must_fail(output, seed, reason)
    assert.is_false(C.lg_backward(output._pointer, seed))
    assert.matches(reason, ffi.string(C.lg_error_message()))
    assert.is_nil(x.grad)
  end

  it("adds the gradient, times the seed, to every leaf", function()
    local w = lg.tensor({ 4, 5, 6 }, { requires_grad = true })
    local total = (x * x * w):sum()
    assert.is_true(C.lg_backward(total._pointer, C.lg_number(2)))
    helper.holds(x.grad, { 16, 40, 72 })
    helper.holds(w.grad, { 2, 8, 18 })

    local squares, seed = x * x, lg.tensor({ 1, 0, -1 })
    assert.is_true(C.lg_backward(squares._pointer, seed._pointer))
    helper.holds(x.grad, { 18, 40, 66 })
  end)

  it("says why it cannot, and leaves no gradient", function()
    local squares, seed = x * x, lg.ones(2)
    must_fail(squares, seed._pointer, "{2}")
    must_fail(x:detach():sum(), C.lg_number(1), "gradient")
    local flip = lg.custom_op({ forward = lg.clone, backward = function(grad) return -grad end })
    must_fail(flip(x):sum(), C.lg_number(1), "in Lua")
  end)
end)
