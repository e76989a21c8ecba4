-- Operators, comparisons and the core elementwise functions.
local POSITIVE = { 3, 4, low = 0.25, high = 3 }
local TIED, TIED_TOO = { values = { 1, 2, 3, -1 } }, { values = { 2, 2, 1, -1 } }
local BITS = { values = { 12, -7, 6, 5, 2 }, dtype = "int16" }
local COUNTS = { values = { 1, 1, 2, 64, -3 }, dtype = "int16" }
local NO_SLOPE = { gradient = "at a kink", second = "at a kink", jvp = "at a kink" }

-- stylua: ignore
return {
  { "a + b", { 2, 1, 4 }, { 3, 1 }, each = function(a, b) return a + b end, integers = "same" },
  { "lg.add(2, a)", each = function(a) return 2 + a end },
  { "lg.sub(a, b)", { 4 }, { 3, 4 }, each = function(a, b) return a - b end, integers = "same" },
  { "1.5 - a", each = function(a) return 1.5 - a end, integers = "float32" },
  { "lg.mul(a, b)", { 3, 4 }, {}, each = function(a, b) return a * b end, integers = "same" },
  { "a * a", each = function(a) return a * a end, integers = "same" },
  { "lg.div(a, b)", { 3, 1 }, POSITIVE, each = function(a, b) return a / b end, integers = "float32" },
  { "lg.neg(a)", each = function(a) return -a end, integers = "same" },
  { "lg.pow(a, b)", POSITIVE, { 4, low = 0.1 }, each = math.pow, integers = "same" },
  { "a ^ 3", each = function(a) return a ^ 3 end },
  { "a ^ 2", each = function(a) return a ^ 2 end },
  { "a ^ -0.5", POSITIVE, each = function(a) return a ^ -0.5 end, integers = "float32" },
  { "2.5 ^ a", each = function(a) return 2.5 ^ a end, integers = "float32" },
  { "lg.remainder(a, b)", { 4, low = -5, high = 5 }, POSITIVE, each = function(a, b) return a % b end, integers = "same" },
  { "lg.fmod(a, b)", { 4, low = -5, high = 5 }, POSITIVE, each = math.fmod, integers = "same" },
  { "lg.floor_divide(a, b)", { 4, low = -5, high = 5 }, POSITIVE, integers = "same",
    each = function(a, b) return math.floor(a / b) end },
  { "a:div(b, { rounding_mode = 'floor' }), a:div(b, { rounding_mode = 'trunc' })", { 4, low = -5, high = 5 }, POSITIVE,
    like = "(a / b):floor(), (a / b):trunc()", integers = "same" },
  { "lg.lerp(a, b, c)", { 3, 4 }, { 4 }, { 3, 1 }, each = function(a, b, c) return a + c * (b - a) end },

  { "a:bitwise_and(b)", BITS, COUNTS, want = { 0, 1, 2, 0, 0 } },
  { "a:bitwise_or(b)", BITS, COUNTS, want = { 13, -7, 6, 69, -1 } },
  { "a:bitwise_xor(b)", BITS, COUNTS, want = { 13, -8, 4, 69, -1 } },
  { "a:bitwise_left_shift(b)", BITS, COUNTS, want = { 24, -14, 24, 0, 0 } },
  { "a:bitwise_right_shift(b)", BITS, COUNTS, want = { 6, -4, 1, 0, 0 } },
  { "a:bitwise_not()", BITS, want = { -13, 6, -7, -6, -3 } },
  { "a:bitwise_not():bitwise_xor(b)", { 3, 4, mask = true }, { 4, mask = true }, each = function(a, b) return a == b end },

  { "a:eq(b)", TIED, TIED_TOO, want = { 0, 1, 0, 1 }, integers = "bool" },
  { "a:ne(b)", TIED, TIED_TOO, want = { 1, 0, 1, 0 }, integers = "bool" },
  { "a:lt(b)", TIED, TIED_TOO, want = { 1, 0, 0, 0 }, integers = "bool" },
  { "a:le(b)", TIED, TIED_TOO, want = { 1, 1, 0, 1 }, integers = "bool" },
  { "a:gt(b)", TIED, TIED_TOO, want = { 0, 0, 1, 0 }, integers = "bool" },
  { "a:ge(b)", TIED, TIED_TOO, want = { 0, 1, 1, 1 }, integers = "bool" },
  { "a:gt(b) * a", { 3, 4 }, { 4 }, each = function(a, b) return a > b and a end, integers = "same" },
  { "lg.where(a, b, c)", { 3, 4, mask = true }, { 3, 1 }, { 4 }, integers = "same",
    each = function(a, b, c) return a == 1 and b or c end },

  { "lg.maximum(a, b)", { 3, 4 }, { 4 }, each = math.max, integers = "same" },
  { "lg.minimum(a, b)", { 3, 1 }, { 4 }, each = math.min, integers = "same" },
  { "lg.maximum(a, a) * lg.minimum(0.5, a)", each = function(a) return a * math.min(0.5, a) end },
  { "lg.maximum(a, b) + 10 * lg.minimum(a, b)", TIED, TIED_TOO, want = { 12, 22, 13, -11 }, skip = NO_SLOPE },
  { "a:abs()", each = math.abs, integers = "same" },
  { "a:relu()", each = function(a) return math.max(a, 0) end, integers = "same" },

  { "a:exp()", each = math.exp, integers = "float32" },
  { "a:log()", POSITIVE, each = math.log, integers = "float32" },
  { "a:log2()", POSITIVE, each = function(a) return math.log(a) / math.log(2) end, integers = "float32" },
  { "a:log10()", POSITIVE, each = math.log10, integers = "float32" },
  { "a:sqrt()", POSITIVE, each = math.sqrt, integers = "float32" },
  { "a:tanh()", each = math.tanh, integers = "float32" },
  { "a:sigmoid()", each = function(a) return 1 / (1 + math.exp(-a)) end, integers = "float32" },
}
