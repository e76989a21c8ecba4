local helper = require "spec.helper"
local lg = require "luagrad"

local holds, inf, nan = helper.holds, math.huge, 0 / 0

local function T(values, dtype) return lg.tensor(values, { dtype = dtype or "float64" }) end

local function near(actual, expected, tolerance)
  local worst = (actual / T(expected) - 1):abs():max():item()
  assert(worst < tolerance, ("%s is off by %g"):format(actual, worst))
end

describe("division with rounding", function()
  it("agrees with the remainder", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      local a, b = T({ 1, -1, 5, -5, 1, inf }, dtype), T({ 0.1, 0.1, inf, inf, 0, 2 }, dtype)
      holds(a:floor_divide(b), { 9, -10, 0, -1, inf, nan })
    end
    holds(
      T({ 5, -5, 5, inf }, "float32"):fmod(T({ -3, inf, 0, 2 }, "float32")),
      { 2, -5, nan, nan }
    )
  end)

  it("is exact for any int64", function()
    local x = lg.full({ 1 }, 1, { dtype = "int64" }):bitwise_left_shift(62) + 3
    holds((-x):floor_divide(2) + x:div(2, { rounding_mode = "trunc" }), { -1 })
  end)
end)

describe("bitwise ops", function()
  it("wrap in the dtype, and refuse floats", function()
    holds(T({ 200, 1 }, "uint8"):bitwise_not(), { 55, 254 })
    holds(T({ 200, 1 }, "uint8"):bitwise_left_shift(T({ 1, 8 }, "uint8")), { 144, 0 })
    holds(T({ -128, 127 }, "int8"):bitwise_right_shift(9), { -1, 0 })
    helper.raises(function() T({ 1 }):bitwise_and(1) end, "bitwise_and", "integers", "float64")
    local mixed = lg.elementwise({ inputs = { "x" }, value = "exp(bitwise_or(x, 1))" })
    helper.raises(function() mixed(lg.range(1, 2)) end, "bitwise ops need integers")
  end)
end)

describe("special functions", function()
  it("xlogy is 0 where its factor is, with finite slopes", function()
    local y = T({ 0, 2, nan })
    holds(lg.xlogy(0, y), { 0, 0, nan })
    holds(lg.grad(function(b) return lg.xlogy(0, b):sum() end)(y), { 0, 0, nan })
    holds(lg.xlog1py(0, T({ -1 })), { 0 })
  end)

  it("zeta has its poles, and sums from below 0", function()
    holds(
      lg.zeta(T({ 1, 0.5, 2, 2.5, 1e300 }), T({ 1, 1, -3, -0.5, 1 })),
      { inf, nan, inf, nan, 1 }
    )
    near(lg.zeta(T({ 2, 3 }), T({ 1, -1.5 })), { math.pi ^ 2 / 6, 0.11810202582086413 }, 1e-12)
  end)

  -- The references are mpmath's.
  it("gammainc is accurate for large shapes and in the tails", function()
    near(
      lg.gammaincc(T({ 500, 1e6, 2 }), T({ 520, 1.003e6, 200 })),
      { 0.1846911490987436, 0.0013617406462175915, 2.7816320187408424e-85 },
      1e-11
    )
    holds(lg.gammainc(T({ 2, 2, 0, -1 }), T({ 0, inf, 1, 1 })), { 0, 1, 1, nan })
  end)
end)
