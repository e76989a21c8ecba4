local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same, tensor = support.random, support.same, support.tensor

local function make(value, partials)
  local inputs = { "x", "y" }
  return lg.elementwise({ name = "mine", inputs = inputs, value = value, partials = partials })
end

describe("lg.elementwise", function()
  it("broadcasts, and takes numbers", function()
    local op, x, y = make("x * exp(y)"), random(3, 1), random(4)
    same(op(x, y), x * y:exp())
    same(op(x, 0), x)
  end)

  it("follows Lua's precedence", function()
    local cases = {
      ["-x ^ 2 + y"] = -1,
      ["x ^ y ^ 2"] = 512,
      ["x ^ -1 - y - 1"] = -3.5,
      ["y / x / 2 * 4 % 2"] = 1,
      ["where(x + 1 >= y, 1.5e1, .5)"] = 15,
    }
    for text, expected in pairs(cases) do
      helper.holds(make(text)(tensor(2), tensor(3)), expected)
    end
  end)

  it("has derivatives of the second order, derived or given", function()
    for _, op in ipairs({ make("x * exp(y)"), make("x * exp(y)", { "exp(y)", "x * exp(y)" }) }) do
      local inputs = { random(2, 1):to("float64"), random(3):to("float64") }
      assert(lg.gradcheck(op, inputs, { order = 2 }))
    end
  end)

  it("believes the partials that it is given", function()
    local straight_through = make("round(x) * y", { "y", "round(x)" })
    local function f(x) return straight_through(x, 3):sum() end
    helper.holds(lg.grad(f)(tensor({ 0.2 })), 3)
    helper.holds(lg.compile(lg.grad(f))(tensor({ 0.2 })), 3)
  end)

  it("fuses like a built-in op, with its gradient", function()
    local op = make("x * exp(y)")
    local function f(x, y) return (op(x:tanh(), y) + 1):sum() end
    local x, y = random(9), random(9)
    local graph = lg.trace(f, x, y)
    assert.same({ 1, 1 }, { graph:stats().kernels, graph:grad():stats().kernels })
    same({ graph:grad()(x, y) }, lg.grad(function(both) return f(unpack(both)) end)({ x, y }))
  end)

  it("points at the place of a mistake", function()
    local cases = {
      ["x * z"] = "unknown name 'z' at character 5: \"x * <here>z\"",
      ["x + expp(y)"] = "unknown function 'expp' at character 5",
      ["(x + y"] = "expected ')' at character 7",
      ["x y"] = "expected an operator at character 3",
      ["maximum(x)"] = "maximum takes 2 arguments",
      ["1.2.3"] = "malformed number at character 1",
      [""] = "at character 1",
      ["x, y"] = "one expression",
      [("("):rep(1e4) .. "x"] = "nested more than 200 deep",
    }
    for text, message in pairs(cases) do
      helper.raises(function() make(text) end, "elementwise_spec.lua", message)
    end
    helper.raises(function() make("x", { "1", "y +" }) end, "y +<here>")
    helper.raises(function() make("x", { "1" }) end, "1 partials for 2 inputs")
    helper.raises(function() make("x")(random(1)) end, "mine: expected 2 inputs, got 1")
  end)

  it("lets no text of the user's into a kernel", function()
    local texts = { "x; } void f() {", "x /* */", "x\n#include <y>", "abort()", "x\0 junk" }
    for _, text in ipairs(texts) do
      helper.raises(function() make(text) end, "elementwise")
    end
    local op =
      lg.elementwise({ name = '*/ "\n#error', inputs = { "int", "x0" }, value = "int - x0" })
    helper.holds(lg.compile(function(x) return op(x, 1) * 2 end)(tensor({ 4 })), 6)
  end)
end)
