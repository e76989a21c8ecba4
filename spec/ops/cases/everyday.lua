-- Distances, summaries of samples, series and updates.
local plain = require("spec.ops.support.plain")

local READS = "its shape depends on values"
local UNSHAPED = { meta = READS, vmap = READS, compile = READS }
local TIES = { gradient = "at a tie", second = "at a tie", jvp = "at a tie" }
local A, B = { 2, 3, 4 }, { 5, 4 }
local GAPS = "(a:unsqueeze(-2) - b:unsqueeze(-3))"
local MIXED = { values = { 3, -1, 4, 1.5, 9, 2 } }
local REPEATS = { values = { 5, 5, 3, 5, 7, 3 }, dtype = "int32" }
local ROWS = { values = { { 1, 2, 9 }, { 1, 2, 3 }, { 0, 7, 7 }, { 1, 2, 3 } }, dtype = "int64" }

-- The running extreme of a matrix along dimension 2, and its latest position.
local function running(sign)
  return function(a)
    local function latest(i, j)
      local best = 1
      for k = 2, j do
        if sign * a(i, k) >= sign * a(i, best) then best = k end
      end
      return best
    end
    return plain.build(a.shape, function(i, j) return a(i, latest(i, j)) end),
      plain.build(a.shape, latest)
  end
end

-- stylua: ignore
return {
  { "a:normalize(), a:normalize(3, -1, 0.01), a:normalize({ dim = { 1, 3 }, eps = 100 })", A,
    like = "a / a:norm(2, { keepdim = true }), a / a:norm(3, { p = 3, keepdim = true }):maximum(0.01), a / 100" },
  { "lg.cosine_similarity(a, b, 3)", A, { 3, 4 }, like = "(a * b):sum(3) / (a:norm(3) * b:norm(2)):maximum(1e-16)" },
  { "lg.cdist(a, b), lg.cdist(a, b, 2, 'use_mm_for_euclid_dist')", A, B, batched = true,
    like = GAPS .. ":norm(-1), " .. GAPS .. ":norm(-1)" },
  { "lg.cdist(b, a, 1), lg.cdist(a, b, { p = 3 })", A, B,
    like = GAPS .. ":norm(-1, { p = 1 }):transpose(-1, -2), " .. GAPS .. ":norm(-1, { p = 3 })" },
  { "lg.cdist(a, b, math.huge)", A, B, like = GAPS .. ":abs():pad({ { 0, 0 }, { 0, 0 }, { 0, 0 }, { 0, 1 } }):max(-1)" },

  { "a:quantile({ 0, 0.5, 0.9 })", MIXED, want = { -1, 2.5, 6.5 } },
  { "a:quantile(b)", MIXED, { values = { 0.25, 0.875 } }, want = { 1.625, 5.875 } },
  { "a:quantile(0.5, 2, { interpolation = 'lower', keepdim = true })", { 3, 6 }, like = "a:median(2, { keepdim = true })" },
  { "lg.cat({ a:histogram(3) })", { values = { 0, 1, 2.5, 6 } }, want = { 2, 1, 1, 0, 2, 4, 6 } },
  { "(a:histogram({ 0, 1.75, 3.5, 5.5 }, { weight = b, density = true }))", MIXED, { values = { 1, 2, 3, 4, 5, 6 } },
    want = { 4 / 14 / 1.75, 7 / 14 / 1.75, 3 / 14 / 2 } },
  { "a:cov(), a:corrcoef():diagonal()", { 3, 7 },
    like = "(a - a:mean(2, { keepdim = true })):matmul(a:t()) / (a:size(2) - 1), a:var(2) / a:var(2)",
    skip = { sizes = "one variable gives a number", expanded = "equal rows are at the clamp" } },
  { "a:cov({ fweights = b, aweights = c })", { values = { 1, 2, 4 } }, { values = { 2, 1, 1 }, dtype = "int64" },
    { values = { 1, 1, 2 } }, want = 9.2 / 3.6 },

  { "a:cummax(2)", { 3, 7 }, ref = running(1), integers = "same", batched = true },
  { "a:cummin(2)", { 3, 7 }, ref = running(-1), integers = "same", batched = true },
  { "select(2, a:cummax())", { values = { 1, 3, 3, 2, 0 / 0, 9 } }, want = { 1, 2, 3, 3, 5, 5 }, skip = TIES },
  { "a:diff(2, 1, b, 1)", { values = { 1, 4, 9 } }, { values = { 2, 0 } }, want = { 3, 2, 2, -13 }, integers = "same" },
  { "lg.interp(a, b, c, { right = 7 })", { values = { { 0, 1.5 }, { 3, 5 } } }, { values = { 1, 2, 4 } },
    { values = { 10, 20, 0 } }, want = { { 10, 15 }, { 10, 7 } } },

  { "lg.cat({ a:unique({ return_inverse = true, return_counts = true }) })", REPEATS, skip = UNSHAPED,
    want = { 3, 5, 7, 2, 2, 1, 2, 3, 1, 2, 3, 1 } },
  { "a:unique({ dim = 1 })", ROWS, want = { { 0, 7, 7 }, { 1, 2, 3 }, { 1, 2, 9 } }, skip = UNSHAPED },
  { "a:unique()", MIXED, want = { -1, 1.5, 2, 3, 4, 9 }, integers = "same",
    skip = { meta = READS, vmap = READS, compile = READS, integers = "bools merge" } },
  { "lg.cat({ a:unique_consecutive({ return_counts = true }) })", REPEATS, skip = UNSHAPED,
    want = { 5, 3, 5, 7, 3, 2, 1, 1, 1, 1 } },

  { "a:masked_scatter(b, c)", { values = { { 1, 2, 3 }, { 4, 5, 6 } } }, { values = { 1, 0, 1 }, dtype = "bool" },
    { values = { 7, 8, 9, 10, 11 } }, want = { { 7, 2, 8 }, { 9, 5, 10 } }, integers = "same" },
  { "a:addmm(b, c, { beta = 2 })", { 5 }, { 3, 4 }, { 4, 5 }, like = "2 * a + b:matmul(c)" },
  { "a:baddbmm(b, c, { alpha = 0.5 })", { 3, 1 }, A, { 2, 4, 5 }, like = "a + b:matmul(c) / 2" },

  { "a:softmax(1, { dtype = a.dtype }), a:log_softmax({ dtype = a.dtype })", like = "a:softmax(1), a:log_softmax(2)",
    skip = { sizes = "softmax has its own case" } },
  { "lg.meshgrid({ a, b }, { indexing = 'xy' })", { 3 }, { 4 }, like = "a:expand({ #b, #a }), b:unsqueeze(2):expand({ #b, #a })" },
  { "a:searchsorted(3), a:searchsorted(3, { side = 'right' })", { values = { 1, 3, 3, 4 } },
    like = "a:lt(3):sum() + 1, a:le(3):sum() + 1" },
  { "a:layer_norm(b, b), a:rms_norm(nil, { normalized_shape = b.shape })", A, { 3, 4 },
    like = "a:flatten(2):layer_norm():reshape(a.shape) * b + b, a:flatten(2):rms_norm():reshape(a.shape)" },

  { "lg.linalg.pinv(a), lg.linalg.pinv(a:transpose(-1, -2))", { 2, 4, 3, diagonal = 4 }, batched = true,
    like = "lg.linalg.solve(a:transpose(-1, -2):matmul(a), a:transpose(-1, -2)), lg.linalg.pinv(a):transpose(-1, -2)",
    skip = { sizes = "the reference needs a tall matrix" } },
  { "lg.linalg.pinv(a)", { values = { { 2, 0 }, { 0, 2 } } }, want = { { 0.5, 0 }, { 0, 0.5 } } },
  { "lg.linalg.pinv(a:outer(b), { rtol = 0.05 })", { values = { 1, 2, 2 } }, { values = { 1, -1 } },
    want = { { 1 / 18, 1 / 9, 1 / 9 }, { -1 / 18, -1 / 9, -1 / 9 } }, slack = 4 },
  { "lg.cat({ unpack({ lg.linalg.lstsq(a, b) }, 1, 2) })", { values = { { 1, 0 }, { 1, 1 }, { 1, 2 } } }, { values = { 1, 2, 4 } },
    want = { 5 / 6, 1.5, 1 / 6 } },
  { "(lg.linalg.lstsq(a, b))", { 2, 3, 4, diagonal = 4 }, { 2, 3, 5 }, like = "lg.linalg.pinv(a):matmul(b)" },
  { "lg.linalg.matrix_exp(a)", { values = { { { 0, -5 }, { 5, 0 } }, { { 0, 0.25 }, { 0, 0 } } } },
    want = { { { math.cos(5), -math.sin(5) }, { math.sin(5), math.cos(5) } }, { { 1, 0.25 }, { 0, 1 } } } },
}
