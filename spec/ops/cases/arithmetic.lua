-- Operators, comparisons and the core elementwise functions.
local POSITIVE = { 3, 4, low = 0.25, high = 3 }
local TIED, TIED_TOO = { values = { 1, 2, 3, -1 } }, { values = { 2, 2, 1, -1 } }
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
