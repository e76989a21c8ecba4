-- What the op table cannot say of lg.linalg: errors, singular matrices and large ones.
local helper = require("spec.helper")
local lg = require("luagrad")

local linalg, holds, raises = lg.linalg, helper.holds, helper.raises

local function matrix(values) return lg.tensor(values, { dtype = "float64" }) end

-- The determinant as a polynomial, whose derivatives owe nothing to lg.linalg.
local function expansion(a)
  local n, total = #a, 0
  if n == 1 then return a:sum() end
  for j = 1, n do
    local rest = lg.cat({ a:narrow(2, 1, j - 1), a:flip(2):narrow(2, 1, n - j):flip(2) }, 2)
    total = total + (-1) ^ (1 + j) * a[1][j] * expansion(rest:narrow(1, 2, n - 1))
  end
  return total
end

describe("lg.linalg", function()
  before_each(function() lg.seed(1) end)

  it("refuses singular matrices whose pivots round away from 0, in every mode", function()
    local modes = { linalg.inv, lg.compile(linalg.inv), lg.vmap(linalg.inv) }
    for _, dtype in ipairs({ "float32", "float64" }) do
      for n = 3, 40 do
        local left, right = lg.randint(-9, 9, { 1, n, n - 1 }), lg.randint(-9, 9, { 1, n - 1, n })
        local a = left:to(dtype):matmul(right:to(dtype))
        raises(function() return modes[n < 6 and n - 2 or 1](a) end, "singular")
        local sign, size = (n == 3 and lg.compile or n == 4 and lg.vmap or assert)(linalg.slogdet)(
          a
        )
        holds(lg.cat({ sign, size }), { 0, -math.huge })
      end
    end
    local steps = lg.range(1, 9)
    local hilbert = 1 / (steps + steps:unsqueeze(2) - 1)
    holds(select(2, linalg.slogdet(hilbert)), select(2, linalg.slogdet(hilbert:to("float64"))))
  end)

  it("solves matrices that are badly scaled, or ill-conditioned but regular", function()
    local scales = lg.tensor({ 1e-12, 1, 1e12 })
    local a = lg.tensor({ { 2, 1, 0 }, { 1, 3, 1 }, { 0, 1, 4 } })
    holds(linalg.solve(a * scales, a:sum(2)) * scales, { 1, 1, 1 })
    holds(linalg.solve(a * scales:unsqueeze(2), a:sum(2) * scales), { 1, 1, 1 })
    for dtype, n in pairs({ float32 = 5, float64 = 10 }) do
      local steps = lg.range(1, n):to(dtype)
      local hilbert = 1 / (steps + steps:unsqueeze(2) - 1)
      holds(linalg.solve(hilbert, hilbert:sum(2)), lg.ones(n), 0.05)
    end
  end)

  it("refuses a Cholesky factor of NaN or inf, wherever it lies", function()
    for _, value in ipairs({ 0 / 0, math.huge }) do
      for i = 1, 9 do
        local a = lg.eye(3)
        a:reshape(9)[i] = value
        raises(function() return linalg.cholesky(a) end, "cholesky", "NaN or inf")
      end
    end
  end)

  it("differentiates a vector while others tie, and gives NaN if those are used", function()
    local function top_eigenvector(a)
      local v = select(2, linalg.eigh(a))
      return v[{ 3, 3 }] * v[{ 2, 3 }]
    end
    local a, expected = matrix({ 2, 2, 4 }):diag(), { 0, 0, 0, 0, 0, 0.25, 0, 0.25, 0 }
    holds(lg.grad(top_eigenvector)(a), expected)
    holds(lg.jacobian(top_eigenvector, { mode = "forward" })(a), expected)
    local function top_singular_vectors(b)
      local u, _, vt = linalg.svd(b)
      return (u[{ {}, 1 }]:sum() * vt[1]:sum())
    end
    local rank_one = matrix({ { 2, 0, 0 }, { 0, 0, 0 }, { 0, 0, 0 }, { 0, 0, 0 } })
    assert.is_true(lg.gradcheck(top_singular_vectors, { rank_one }))
    local function logarithm(b)
      local values, v = linalg.eigh(b)
      return (v * values:log()):matmul(v:t()):sum()
    end
    assert.is_true(lg.grad(logarithm)(lg.eye(2)):isnan():any():item())
  end)

  it("says when a matrix is singular, indefinite or not finite", function()
    local singular, b = matrix({ { 1, 2 }, { 2, 4 } }), matrix({ { 1 }, { 1 } })
    raises(function() return linalg.solve(singular, b) end, "solve", "singular")
    raises(
      function() return linalg.inv(lg.stack({ singular + 1, singular })) end,
      "inv",
      "singular"
    )
    raises(
      function() return linalg.solve_triangular(singular - 1, b, { upper = true }) end,
      "singular"
    )
    raises(function() return linalg.cholesky(singular - 2) end, "cholesky", "not positive definite")
    raises(function() return linalg.cholesky(singular * (0 / 0)) end, "not positive definite")
    raises(function() return linalg.svd(singular / 0) end, "svd", "NaN or inf")
    raises(function() return linalg.eigh(singular * (0 / 0)) end, "eigh", "NaN or inf")
  end)

  it("names wrong shapes, dtypes and options", function()
    raises(function() return linalg.det(lg.ones(2, 3)) end, "det", "square", "{2, 3}")
    raises(function() return linalg.qr(lg.ones(3)) end, "qr", "{3}")
    raises(function() return linalg.solve(lg.eye(2), lg.ones(3, 1)) end, "{2, 2}", "{3, 1}")
    raises(
      function() return linalg.solve(lg.eye(2):expand(3, 2, 2), lg.ones(4, 2, 1)) end,
      "broadcast"
    )
    raises(function() return linalg.solve(lg.eye(2), matrix({ 1, 2 })) end, "float32", "float64")
    raises(function() return linalg.solve_triangular(lg.eye(2), lg.ones(2, 1)) end, "upper")
    raises(function() return linalg.inv(lg.ones(1, 1):expand(50000, 50000)) end, "2^31")
  end)

  it("gives det its first three derivatives at every rank", function()
    local direction = lg.randn({ 3, 3 }, { dtype = "float64" })
    local function along(f)
      return function(a) return (lg.grad(f)(a) * direction):sum() end
    end
    for _, values in ipairs({
      { { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } },
      { { 0, 1, 0 }, { 0, 0, 1 }, { 0, 0, 0 } },
      { { 1, 2, 3 }, { 2, 4, 6 }, { 3, 6, 9 } },
      { { 0, 0, 0 }, { 0, 0, 0 }, { 0, 0, 0 } },
      { { 1, 0, 0 }, { 0, 1, 0 }, { 0, 0, 1 } },
    }) do
      local ours, plain = linalg.det, expansion
      for _ = 1, 3 do
        holds(lg.grad(ours)(matrix(values)), lg.grad(plain)(matrix(values)), 1e-11)
        ours, plain = along(ours), along(plain)
      end
    end
  end)

  it(
    "gives determinants whose partial products overflow, and the logarithm of ones that do",
    function()
      holds(linalg.det(matrix({ 1e300, 1e300, 1e-300, 1e-300 }):diag()), 1, 1e-14)
      holds(lg.stack({ linalg.slogdet(-1000 * lg.eye(201)) }), { -1, 201 * math.log(1000) })
      holds(lg.stack({ linalg.slogdet(lg.zeros(2, 2)) }), { 0, -math.huge })
    end
  )

  it("differentiates values that tie", function()
    holds(lg.grad(function(a) return linalg.eigh(a):sum() end)(lg.eye(3)), lg.eye(3))
    holds(lg.grad(function(a) return select(2, linalg.svd(a)):sum() end)(lg.eye(3)), lg.eye(3))
  end)

  it("factorises matrices that LAPACK works on in blocks, a batch at a time", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      local tolerance = dtype == "float32" and 1e-3 or 1e-10
      local a = lg.randn({ 3, 170, 140 }, { dtype = dtype })
      local q, r = linalg.qr(a)
      holds(q:matmul(r), a, tolerance)
      local u, s, vt = linalg.svd(a:transpose(2, 3))
      holds((u * s:unsqueeze(2)):matmul(vt), a:transpose(2, 3), tolerance)
      local gram = a:transpose(2, 3):matmul(a)
      holds(linalg.eigh(gram):flip(2):sqrt(), s, tolerance)
      holds(linalg.cholesky(gram, { upper = true }):abs(), r:abs(), tolerance)
      holds(gram:matmul(linalg.solve(gram, s):unsqueeze(3)), s, tolerance)
    end
  end)
end)
