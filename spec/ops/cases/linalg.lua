-- lg.linalg. Signs of vectors are arbitrary, so the cases use them in forms that have none.
local plain = require("spec.ops.support.plain")

-- Matrices here are functions of a row and a column.
local function minor(a, row, column)
  return function(i, j) return a(i < row and i or i + 1, j < column and j or j + 1) end
end

local function det(a, n)
  if n == 0 then return 1 end
  return plain.sum(n, function(j) return (-1) ^ (1 + j) * a(1, j) * det(minor(a, 1, j), n - 1) end)
end

local function inverse(a, n, i, j) return (-1) ^ (i + j) * det(minor(a, j, i), n - 1) / det(a, n) end

-- References for a batch of square matrices.
local function matrix(a, batch)
  return function(i, j) return a(batch, i, j) end
end

local function determinants(f)
  return function(a)
    return plain.build(
      { a.shape[1] },
      function(batch) return f(det(matrix(a, batch), a.shape[2])) end
    )
  end
end

local function inverses(a)
  return plain.build(
    a.shape,
    function(batch, i, j) return inverse(matrix(a, batch), a.shape[2], i, j) end
  )
end

local function solutions(a, b)
  local inverted = inverses(a)
  return plain.build(b.shape, function(batch, i, j)
    return plain.sum(a.shape[2], function(k) return inverted(batch, i, k) * b(batch, k, j) end)
  end)
end

local SQUARES, SQUARE, SIDES = { 2, 3, 3, diagonal = 8 }, { 3, 3, diagonal = 8 }, { 2, 3, 4 }
local SINGULAR = { values = { { 1, 2, 3 }, { 2, 4, 6 }, { 1, 0, 1 } } }
local SPACED = { values = { { 2, 0.5, 0 }, { 0.5, 2, 0 }, { 0, 0, 5 } } }
local TALL = { values = { { 1.5, 0.5 }, { 0.5, 1.5 }, { 0, 0 } } }

local QR = "(function(q, r) local s = r:diagonal(0, -2, -1):sign() return %s end)(lg.linalg.qr(a))"
local SVD = "(function(u, s, vt) return %s end)(lg.linalg.svd(a))"
local EIGH = "(function(w, v) return %s end)(lg.linalg.eigh(a))"
local GRAM = "a:transpose(-1, -2):matmul(a)"

return {
  slack = 20,
  { "lg.linalg.solve(a, b)", SQUARES, SIDES, ref = solutions, batched = true },
  { "lg.linalg.solve(a, b)", SQUARE, SIDES, like = "lg.linalg.inv(a):matmul(b)" },
  {
    "lg.linalg.solve(a, b)",
    { 2, 1, 3, 3, diagonal = 8 },
    { 3, 1, 2, 3, 2 },
    like = "lg.linalg.inv(a):matmul(b)",
  },
  { "lg.linalg.solve(a, b)", SQUARES, { 3 }, like = "lg.linalg.inv(a):matmul(b)" },
  {
    "lg.linalg.solve(a, b, { left = false })",
    SQUARE,
    { 4, 3 },
    like = "b:matmul(lg.linalg.inv(a))",
  },
  { "lg.linalg.inv(a)", SQUARES, ref = inverses, batched = true },
  {
    "lg.linalg.solve_triangular(a, b, { upper = true })",
    SQUARES,
    SIDES,
    like = "lg.linalg.solve(a:triu(), b)",
    batched = true,
  },
  {
    "lg.linalg.solve_triangular(a, b, { upper = false, left = false, unitriangular = true })",
    { 3, 3 },
    { 2, 4, 3 },
    like = "b:matmul(lg.linalg.inv(a:tril(-1) + a:eq(a):tril():triu()))",
  },
  { "lg.linalg.det(a)", { 2, 3, 3 }, ref = determinants(tonumber), batched = true },
  { "lg.linalg.det(a)", SINGULAR, want = 0 },
  {
    "(lg.linalg.slogdet(a))",
    { 2, 3, 3, diagonal = -8 },
    ref = determinants(function(d) return d < 0 and -1 or 1 end),
  },
  {
    "select(2, lg.linalg.slogdet(a))",
    SQUARES,
    ref = determinants(function(d) return math.log(math.abs(d)) end),
    batched = true,
  },
  { "lg.linalg.cholesky(a)", { values = { { 4, 2 }, { 2, 5 } } }, want = { { 2, 0 }, { 1, 2 } } },
  {
    "(function(u) return u:transpose(-1, -2):matmul(u) end)(lg.linalg.cholesky(a, { upper = true }))",
    SQUARES,
    like = "(a + a:transpose(-1, -2)) / 2",
    batched = true,
  },
  {
    QR:format("r * s:unsqueeze(-1)"),
    { 2, 4, 3, diagonal = 8 },
    like = "lg.linalg.cholesky(" .. GRAM .. ", { upper = true })",
    skip = { sizes = "the reference needs a tall matrix" },
    batched = true,
  },
  {
    QR:format("q * s"),
    { values = { { 3, 1 }, { 4, 3 }, { 0, 0 } } },
    want = { { 0.6, -0.8 }, { 0.8, 0.6 }, { 0, 0 } },
  },
  {
    QR:format("r * s:unsqueeze(-1)"),
    { values = { { 3, 1, 5 }, { 4, 3, 0 } } },
    want = { { 5, 3, 3 }, { 0, 1, -4 } },
  },
  { SVD:format("s"), TALL, want = { 2, 1 } },
  { SVD:format("u:square()"), TALL, want = { { 0.5, 0.5 }, { 0.5, 0.5 }, { 0, 0 } } },
  {
    SVD:format("(u * s:unsqueeze(-2) ^ 3):matmul(vt)"),
    { 2, 3, 4 },
    like = "a:matmul(" .. GRAM .. ")",
    batched = true,
  },
  { EIGH:format("w"), SPACED, want = { 1.5, 2.5, 5 } },
  {
    EIGH:format("(v / w:unsqueeze(-2)):matmul(v:transpose(-1, -2))"),
    SQUARES,
    like = "lg.linalg.inv((a + a:transpose(-1, -2)) / 2)",
    batched = true,
  },
}
