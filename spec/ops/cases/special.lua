-- The other elementwise functions, and activations. The references are the C maths library's.
local libm = require "spec.libm"
local plain = require "spec.ops.support.plain"

local C = setmetatable({}, {
  __index = function(_, name)
    local f = libm(name)
    return function(a) return f(a) end
  end,
})
local erfc, expm1, log1p = C.erfc, C.expm1, C.log1p

local POSITIVE = { 3, 4, low = 0.25, high = 3 }
local INSIDE = { 3, 4, low = -0.9, high = 0.9 }
local CHANCE = { 3, 4, low = 0.05, high = 0.95 }
local HALVES = { values = { -2.5, -0.75, 0.25, 0.5, 1.5 } }
local TRUTHS, OTHERS = { values = { 0, 0, 2, -1 } }, { values = { 0, 3, 0, 1 } }
local STEPS = { gradient = "at a step", second = "at a step", jvp = "at a step" }
local SLOPES = { values = { -1.5, -0.25, 0.5, 1, 1.5, 12 } }

local function ndtr(a) return erfc(-a / math.sqrt(2)) / 2 end

local function softplus(a) return log1p(math.exp(a)) end

local function inverse_of(rising)
  return function(wanted)
    local low, high = -10, 10
    for _ = 1, 64 do
      local middle = (low + high) / 2
      if rising(middle) < wanted then
        low = middle
      else
        high = middle
      end
    end
    return low
  end
end

-- The sum of (a + k) ^ -s over k from 0, or for s = 1 its finite part, which is -digamma(a).
local function zeta(s, a)
  local far = a + 400
  local sum = (s == 1 and -math.log(far) or far ^ (1 - s) / (s - 1))
    + far ^ -s * (0.5 + s / 12 / far)
  for k = 399, 0, -1 do
    sum = sum + (a + k) ^ -s
  end
  return sum
end

local function gammainc(a, x)
  return plain.sum(
    100,
    function(k) return math.exp((a + k - 1) * math.log(x) - x - C.lgamma(a + k)) end
  )
end

-- stylua: ignore
return {
  { "a:square()", each = function(a) return a * a end, integers = "same" },
  { "a:reciprocal()", POSITIVE, each = function(a) return 1 / a end, integers = "float32" },
  { "a:rsqrt()", POSITIVE, each = function(a) return a ^ -0.5 end, integers = "float32" },
  { "lg.hypot(a, b)", { 3, 4 }, { 4 }, each = function(a, b) return math.sqrt(a * a + b * b) end, integers = "float32" },
  { "a:sign()", each = function(a) return a > 0 and 1 or -1 end, integers = "same" },
  { "a:floor()", each = math.floor, integers = "same" },
  { "a:ceil()", each = math.ceil, integers = "same" },
  { "a:trunc()", each = C.trunc, integers = "same" },
  { "a:round()", HALVES, want = { -2, -1, 0, 0, 2 }, integers = "same", skip = STEPS },
  { "lg.clamp(a, b, c)", { 3, 4 }, { 4 }, { 3, 1 }, integers = "same",
    each = function(a, b, c) return math.min(math.max(a, b), c) end },
  { "a:clamp(nil, 1) + a:clamp({ min = 0.5 })", each = function(a) return math.min(a, 1) + math.max(a, 0.5) end },
  { "a:masked_fill(b, 3)", { 3, 4 }, { 4, mask = true }, integers = "same",
    each = function(a, b) return b == 1 and 3 or a end },
  { "a:masked_fill(b, c)", { 3, 4 }, { 4, mask = true }, {}, integers = "same",
    each = function(a, b, c) return b == 1 and c or a end },

  { "(a / b):isnan()", TRUTHS, OTHERS, want = { 1, 0, 0, 0 }, integers = "bool" },
  { "(a / b):isinf()", TRUTHS, OTHERS, want = { 0, 0, 1, 0 }, integers = "bool" },
  { "(a / b):isfinite()", TRUTHS, OTHERS, want = { 0, 1, 0, 1 }, integers = "bool" },
  { "a:logical_and(b)", TRUTHS, OTHERS, want = { 0, 0, 0, 1 }, integers = "bool" },
  { "a:logical_or(b)", TRUTHS, OTHERS, want = { 0, 1, 1, 1 }, integers = "bool" },
  { "a:logical_xor(b)", TRUTHS, OTHERS, want = { 0, 1, 1, 0 }, integers = "bool" },
  { "a:logical_not()", TRUTHS, want = { 1, 1, 0, 0 }, integers = "bool" },

  { "a:exp2()", each = C.exp2, integers = "float32" },
  { "a:expm1()", each = expm1, integers = "float32" },
  { "a:log1p()", POSITIVE, each = log1p, integers = "float32" },
  { "lg.xlogy(a, b)", { 4 }, POSITIVE, each = function(a, b) return a * math.log(b) end, integers = "float32" },
  { "lg.xlog1py(a, b)", { 4 }, POSITIVE, each = function(a, b) return a * log1p(b) end, integers = "float32" },
  { "lg.logaddexp(a, b)", { 3, 4 }, { 4 }, each = function(a, b) return b + softplus(a - b) end, integers = "float32" },
  { "lg.logaddexp(a, a)", each = function(a) return a + math.log(2) end },

  { "a:sin()", each = math.sin, integers = "float32" },
  { "a:cos()", each = math.cos, integers = "float32" },
  { "a:tan()", INSIDE, each = math.tan, integers = "float32" },
  { "a:asin()", INSIDE, each = math.asin, integers = "float32" },
  { "a:acos()", INSIDE, each = math.acos, integers = "float32" },
  { "a:atan()", each = math.atan, integers = "float32" },
  { "lg.atan2(a, b)", { 3, 4 }, { 4 }, each = math.atan2, integers = "float32" },
  { "a:sinh()", each = math.sinh, integers = "float32" },
  { "a:cosh()", each = math.cosh, integers = "float32" },
  { "a:asinh()", each = C.asinh, integers = "float32" },
  { "a:acosh()", { 3, 4, low = 1.2, high = 5 }, each = C.acosh, integers = "float32" },
  { "a:atanh()", INSIDE, each = C.atanh, integers = "float32" },

  { "a:erf()", each = C.erf, integers = "float32" },
  { "a:erfc()", each = erfc, integers = "float32" },
  { "a:erfcx()", { 3, 7, low = -1, high = 6 }, each = function(a) return erfc(a) * math.exp(a * a) end, integers = "float32" },
  { "a:erfinv()", INSIDE, each = inverse_of(C.erf), integers = "float32" },
  { "a:ndtr()", each = ndtr, integers = "float32" },
  { "a:ndtri()", CHANCE, each = inverse_of(ndtr), integers = "float32" },
  { "a:log_ndtr()", { 3, 7, low = -7, high = 3 }, each = function(a) return math.log(ndtr(a)) end, integers = "float32" },
  { "a:lgamma()", SLOPES, each = C.lgamma, integers = "float32" },
  { "a:digamma()", SLOPES, each = function(a) return -zeta(1, a) end, integers = "float32" },
  { "lg.polygamma(2, a)", POSITIVE, each = function(a) return -2 * zeta(3, a) end, integers = "float32" },
  { "a:polygamma(1)", SLOPES, each = function(a) return zeta(2, a) end },
  { "lg.zeta(a, b)", { 4, low = 1.5, high = 4 }, POSITIVE, each = zeta, integers = "float32" },
  { "lg.gammainc(a, b), lg.gammaincc(a, b)", { 4, low = 0.5, high = 6 }, { 3, 4, low = 0.5, high = 14 }, integers = "float32",
    ref = function(a, b)
      local lower = plain.each(gammainc, a, b)
      return lower, plain.each(function(p) return 1 - p end, lower)
    end },
  { "(a / b):nan_to_num(7, 8, 9)", { values = { 0, 1, 2, -1 } }, { values = { 0, 0, 4, 0 } }, want = { 7, 8, 0.5, 9 }, skip = STEPS },
  { "a:nan_to_num()", each = function(a) return a end, integers = "same" },

  { "a:softplus()", each = softplus, integers = "float32" },
  { "a:softplus({ beta = 2, threshold = 3 })", each = function(a) return a > 1.5 and a or softplus(2 * a) / 2 end },
  { "a:logsigmoid()", each = function(a) return -softplus(-a) end, integers = "float32" },
  { "a:silu()", each = function(a) return a / (1 + math.exp(-a)) end, integers = "float32" },
  { "a:mish()", each = function(a) return a * math.tanh(softplus(a)) end, integers = "float32" },
  { "a:gelu()", each = function(a) return a * ndtr(a) end, integers = "float32" },
  { "a:gelu({ approximate = 'tanh' })", integers = "float32",
    each = function(a) return a / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a ^ 3))) end },
  { "a:elu()", each = function(a) return a > 0 and a or expm1(a) end, integers = "float32" },
  { "a:elu({ alpha = 0.25 })", each = function(a) return a > 0 and a or expm1(a) / 4 end },
  { "a:selu()", integers = "float32",
    each = function(a) return 1.0507009873554805 * (a > 0 and a or 1.6732632423543772 * expm1(a)) end },
  { "a:leaky_relu()", each = function(a) return a > 0 and a or a / 100 end, integers = "float32" },
  { "a:leaky_relu(0.25)", each = function(a) return a > 0 and a or a / 4 end },
}
