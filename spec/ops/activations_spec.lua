local helper = require "spec.helper"
local lg = require "luagrad"

describe("elementwise functions with options", function()
  it("clamp keeps NaN, and gives the gradient to x at a bound", function()
    local x = lg.tensor({ -2, 0, 0.5, 1, 3 }, { requires_grad = true })
    x:clamp(0, 1):sum():backward()
    helper.holds(x.grad, { 0, 1, 1, 1, 0 })
    helper.holds(lg.tensor({ 0 / 0, 5 }):clamp(0, 1), { 0 / 0, 1 })
    helper.holds(lg.ones(1):clamp(0 / 0, 2), { 0 / 0 })
  end)

  it("masked_fill keeps the dtype", function()
    local mask = lg.tensor({ true, false })
    for _, dtype in ipairs({ "bool", "int8", "float16" }) do
      assert.equal(dtype, lg.zeros({ 2 }, { dtype = dtype }):masked_fill(mask, 1).dtype)
    end
    helper.holds(lg.zeros({ 2 }, { dtype = "int32" }):masked_fill(mask, 2.5), { 2, 0 })
  end)

  it("name what is wrong", function()
    local x = lg.ones(2)
    helper.raises(function() x:clamp() end, "clamp", "min, max or both")
    helper.raises(function() x:gelu({ approximate = "erf" }) end, "gelu", "tanh")
    helper.raises(function() x:elu({ slope = 1 }) end, "elu", "unknown option")
    helper.raises(function() x:softplus({ beta = 0 }) end, "softplus", "beta")
    helper.raises(function() x:masked_fill(x, 0) end, "masked_fill", "bool", "float32")
    helper.raises(
      function() x:to("int32"):masked_fill(x:eq(1), -math.huge) end,
      "does not fit in int32"
    )
    helper.raises(function() lg.polygamma(-1, x) end, "polygamma", "at least 0")
  end)
end)
