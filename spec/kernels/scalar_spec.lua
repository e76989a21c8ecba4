local ffi = require "ffi"
local helper = require "spec.helper"
local lg = require "luagrad"
local libm = require "spec.libm"

local inf, nan = math.huge, 0 / 0
local FLOATS = { "float32", "float64" }
local PRECISION = { float32 = { 24, -149 }, float64 = { 53, -1074 } }

local function tensor(values, dtype, requires_grad)
  return lg.tensor(values, { dtype = dtype, requires_grad = requires_grad })
end

local function error_in_ulp(got, want, dtype)
  local rounded = dtype == "float32" and ffi.new("float[1]", want)[0] or want
  if want ~= want then return got ~= got and 0 or inf end
  if math.abs(rounded) == inf or got ~= got then return got == rounded and 0 or inf end
  if want == 0 then return 1 / got == 1 / want and 0 or inf end
  local bits, least = unpack(PRECISION[dtype])
  return math.abs(got - want) / 2 ^ math.max(select(2, math.frexp(want)) - bits, least)
end

-- Every magnitude, with more of the ordinary ones, and the special values.
local function sample(dtype)
  local values =
    { 0, -1 / inf, 1, -1, 2, -2, 3, 0.5, inf, -inf, nan, 88.72, 89.4, -103.9, 709.7, 710.4 }
  local least = PRECISION[dtype][2]
  for _ = 1, 700 do
    local sign = math.random() < 0.5 and -1 or 1
    values[#values + 1] = sign * 2 ^ (least + math.random() * -1.9 * least)
    values[#values + 1] = sign * 2 ^ (16 * math.random() - 9)
    values[#values + 1] = sign + (math.random() - 0.5) * 2 ^ (-20 * math.random())
  end
  return tensor(values, dtype)
end

local function assert_within(ulp, f, reference, ...)
  local got, a, b = f(...):totable(), (...):totable(), select(2, ...)
  b = b and b:totable()
  for i = 1, #got do
    local want = b and reference(a[i], b[i]) or reference(a[i])
    if error_in_ulp(got[i], want, (...).dtype) > ulp then
      error(("at %.17g, %s: %.17g, not %.17g"):format(a[i], b and b[i], got[i], want))
    end
  end
end

describe("scalar functions #scalar", function()
  before_each(function() math.randomseed(7) end)

  -- stylua: ignore
  local bounds = {
    exp = 2, log = 2, log2 = 2, log10 = 2, tanh = 2, erf = 2, exp2 = 2, expm1 = 2, log1p = 2,
    sin = 2, cos = 2, tan = 4, asin = 3, acos = 2, atan = 2,
    sinh = 3, cosh = 2, asinh = 3, acosh = 3, atanh = 3, erfc = 6, lgamma = 2,
  }
  for name, ulp in pairs(bounds) do
    it(("%s is within %d ULP, with IEEE's special values"):format(name, ulp), function()
      assert_within(ulp, lg[name], libm(name), sample("float32"))
      -- The reference has an error of its own in float64.
      assert_within(ulp + 2, lg[name], libm(name), sample("float64"))
    end)
  end

  it("float64 angles get the same answer beside huge ones as without them", function()
    local small = (lg.range(-500, 500):to("float64") * 997.5) % 2 ^ 19
    for _, f in ipairs({ lg.sin, lg.cos, lg.tan }) do
      local mixed = lg.stack({ small, small + 1e20 }, 2)
      helper.holds(f(mixed):select(2, 1), f(small), 0)
    end
    assert_within(3, lg.sin, libm("sin"), lg.range(1, 600000, 599):to("float64") * (math.pi / 2))
  end)

  it("sigmoid is within 2 ULP", function()
    assert_within(2, lg.sigmoid, function(x) return 1 / (1 + math.exp(-x)) end, sample("float32"))
  end)

  it("pow, atan2, hypot and remainder follow C on every pair of special values", function()
    local fmod = libm("fmod", "double, double")
    local references = {
      pow = libm("pow", "double, double"),
      atan2 = libm("atan2", "double, double"),
      hypot = libm("hypot", "double, double"),
      remainder = function(a, b)
        local rest = fmod(a, b)
        return rest ~= 0 and (rest < 0) ~= (b < 0) and rest + b or rest
      end,
    }
    for _, dtype in ipairs(FLOATS) do
      local a, b = sample(dtype), sample(dtype):flip(1)
      local special = a:narrow(1, 1, 16):expand({ 16, 16 })
      for name, reference in pairs(references) do
        assert_within(3, lg[name], reference, a, b)
        assert_within(3, lg[name], reference, special:reshape(-1), special:t():reshape(-1))
      end
    end
  end)

  it("a power is the same whether its exponent is a number or a tensor", function()
    for _, dtype in ipairs(FLOATS) do
      local x = sample(dtype)
      for _, exponent in ipairs({ 1, 2, 3, -1, 0.5, -0.5, 1.5 }) do
        helper.holds(x ^ exponent, x ^ lg.full(x.shape, exponent, { dtype = dtype }), 0)
      end
    end
  end)

  it("logarithms of powers of the base are exact", function()
    for _, dtype in ipairs(FLOATS) do
      local twos, tens, least = {}, {}, PRECISION[dtype][2]
      for k = least, 127 do
        twos[#twos + 1] = 2 ^ k
      end
      for k = -37, 38 do
        tens[#tens + 1] = tonumber("1e" .. k)
      end
      helper.holds(tensor(twos, dtype):log2(), lg.range(least, 127), 0)
      helper.holds(tensor(tens, dtype):log10(), lg.range(-37, 38), 0)
      helper.holds(lg.range(least, 127):to(dtype):exp2(), twos, 0)
    end
  end)

  it("integers wrap and never trap", function()
    local least = lg.full({ 1 }, -2 ^ 63, { dtype = "int64" })
    helper.holds(least % -1, { 0 })
    helper.holds(lg.stack({ -least, least:abs(), least - 1 + 1 }):eq(least), { true, true, true })
    helper.holds(
      tensor({ 7, -7, 7, -7 }, "int32") % tensor({ 3, 3, -3, -3 }, "int32"),
      { 1, 2, -2, -1 }
    )
    helper.holds(
      tensor({ 2, -1, 1, 3 }, "int8") ^ tensor({ 7, -3, -2, -1 }, "int8"),
      { -128, -1, 1, 0 }
    )
  end)

  -- The values are mpmath's.
  it("special functions are accurate at the ends of their ranges", function()
    local function polygamma(n)
      return function(x) return x:polygamma(n) end
    end
    -- stylua: ignore
    local known = {
      { lg.erfcx, -9, 3.0121946291700612e+35 }, { lg.erfcx, 26.5, 0.021275046685371106 },
      { lg.erfcx, 1e6, 5.641895835474742e-07 }, { lg.erfcx, inf, 0 },
      { lg.erfinv, 2 ^ -100, 6.991097746438969e-31 },
      { lg.erfinv, 1 - 2 ^ -24, 3.832506856900711 },
      { lg.erfinv, -1, -inf }, { lg.erfinv, 1.5, nan },
      { lg.ndtr, -12, 1.776482112077679e-33 }, { lg.ndtr, -37, 5.725571222524577e-300 },
      { lg.ndtri, 2 ^ -120, -12.626696560491395 },
      { lg.ndtri, 1 - 2 ^ -20, 4.7630010342678135 },
      { lg.ndtri, 2 ^ -1060, -38.214478272074906, only = "float64" }, { lg.ndtri, 0, -inf },
      { lg.log_ndtr, -1000, -500007.82669481216 }, { lg.log_ndtr, 9, -1.1285884059538405e-19 },
      { lg.digamma, 1.4609375, -0.0006724023902428804 },
      { lg.digamma, -1000.25, 10.050097693066705 },
      { lg.digamma, 2 ^ -60, -1.152921504606847e+18 }, { lg.digamma, 2 ^ 70, 48.520302639196174 },
      { lg.digamma, 0, -inf }, { lg.digamma, -3, nan },
      { polygamma(1), -1000.25, 19.738209551699786 }, { polygamma(4), -0.75, -24483.2395861688 },
      { polygamma(100), 2000, -7.547742835794974e-175 }, { polygamma(1), -2, inf },
    }
    for i, case in ipairs(known) do
      for _, dtype in ipairs(case.only and { case.only } or FLOATS) do
        local got = case[1](tensor(case[2], dtype)):item()
        assert(
          error_in_ulp(got, case[3], dtype) <= 16,
          ("case %d, %s: %.17g"):format(i, dtype, got)
        )
      end
    end
  end)

  local function derivatives(f, values, dtype)
    local x = tensor(values, dtype, true)
    local first = lg.gradients({ f(x):sum() }, { x }, { create_graph = true })[1]
    return first, lg.gradients({ first:sum() }, { x })[1]
  end

  it("activations keep their slopes far from zero, and have no curvature there", function()
    local function gelu_tanh(x) return x:gelu({ approximate = "tanh" }) end
    -- stylua: ignore
    local slopes = {
      { lg.gelu, 0, 1 }, { gelu_tanh, 0, 1 }, { lg.silu, 0, 1 }, { lg.mish, 0, 1 },
      { lg.softplus, 0, 1 }, { lg.elu, 0, 1 }, { lg.selu, 0, 1.05070098735548 },
      { lg.logsigmoid, 1, 0 }, { lg.sigmoid, 0, 0 },
      { lg.tanh, 0, 0 }, { lg.erf, 0, 0 }, { lg.ndtr, 0, 0 }, { lg.atan, 0, 0 },
    }
    for _, case in ipairs(slopes) do
      for _, dtype in ipairs(FLOATS) do
        local first, second = derivatives(case[1], { -1e30, -2000, 2000, 1e30 }, dtype)
        helper.holds(first, { case[2], case[2], case[3], case[3] }, 1e-6)
        helper.holds(second, { 0, 0, 0, 0 }, 1e-6)
      end
    end
  end)

  it("derivatives do not cancel or overflow far from zero", function()
    local known = {
      { lg.erfcx, 1e4, -5.641895750849127e-09, 1.1283791332441388e-12 },
      { lg.log_ndtr, -1e4, 10000.000099999997, -0.9999999900000006 },
      { lg.asinh, 2 ^ 40, 9.094947017729282e-13, -8.271806125530277e-25 },
      { lg.expm1, -50, math.exp(-50), math.exp(-50) },
    }
    for _, case in ipairs(known) do
      local first, second = derivatives(case[1], { case[2] }, "float32")
      helper.holds(lg.cat({ first / case[3], second / case[4] }, 1), { 1, 1 }, 2e-6)
    end
    local first, second = derivatives(lg.log_ndtr, { 50, 1e30 }, "float32")
    helper.holds(lg.cat({ first, second }, 1), { 0, 0, 0, 0 })
    first = derivatives(function(x) return lg.logaddexp(x, -inf) end, { -inf, 0, inf }, "float32")
    helper.holds(first, { 0, 1, 1 })
  end)
end)
