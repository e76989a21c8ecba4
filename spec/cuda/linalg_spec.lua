-- The factorisations against the CPU's, by the batched routines and a matrix at a time.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.cuda.support")
local agrees, draw, linalg = support.agrees, support.draw, lg.linalg
local on_cuda = support.describer(describe, pending)

local function transposed(a) return a:transpose(-1, -2) end

on_cuda("CUDA's factorisations", function()
  before_each(function() lg.seed(11) end)

  it("solve, alone and in broadcast batches", function()
    for _, case in ipairs({ { 1, "float64" }, { 3, "float64" }, { 3, "float32" } }) do
      local count, dtype = case[1], case[2]
      local a = draw({ count, 6, 6 }, dtype) / 4 + lg.eye(6, { dtype = dtype })
      agrees(
        function(x, b)
          return linalg.solve(x:flip(2), b),
            linalg.solve(transposed(x), b[1]),
            linalg.solve(x[1], b),
            linalg.solve_triangular(x:triu(), b, { upper = true }),
            linalg.solve_triangular(transposed(x:triu()), b, { upper = false }),
            linalg.cholesky(x:matmul(transposed(x))),
            linalg.det(x:flip(2)),
            linalg.slogdet(x)
        end,
        a,
        draw({ count, 6, 2 }, dtype)
      )
    end
  end)

  -- A library may choose any signs for its vectors, so their squares are compared.
  it("give the same factors of tall, wide and large matrices", function()
    for _, shape in ipairs({ { 5, 3 }, { 2, 3, 5 }, { 2, 34, 33 } }) do
      agrees(function(a)
        local q, r = linalg.qr(a)
        local u, s, vt = linalg.svd(a)
        local values, vectors =
          linalg.eigh(a:matmul(transposed(a)):narrow(-1, 1, 3):narrow(-2, 1, 3))
        return q:matmul(r),
          q * q,
          (u * s:unsqueeze(-2)):matmul(vt),
          s,
          values,
          vectors * vectors,
          (linalg.eigh(transposed(a):matmul(a)))
      end, draw(shape, "float64"))
    end
  end)

  it("give whole factors of batches that lack rank, or are near the ends of the range", function()
    local a = draw({ 3, 35, 7 })
    a[1]:narrow(2, 3, 4):copy_(a[1]:narrow(2, 1, 1))
    a[2], a[3] = a[2] * 1e30, 0
    local scales = lg.tensor({ 1, 1e30, 1 }):reshape(3, 1, 1)
    agrees(function(x, scale)
      local q, r = linalg.qr(x)
      local u, s, vt = linalg.svd(x)
      s = s:unsqueeze(-2) / scale
      return q:matmul(r / scale),
        transposed(q):matmul(q),
        s,
        (u * s):matmul(vt),
        transposed(u):matmul(u),
        vt:matmul(transposed(vt))
    end, a, scales)
  end)

  it("name a matrix that they cannot take", function()
    local flat = lg.ones({ 2, 3, 3 }, { device = "cuda" })
    helper.raises(function() return linalg.inv(flat):sum():item() end, "singular")
    helper.raises(function() return linalg.cholesky(-flat[1]):sum():item() end, "definite")
  end)

  it("name a matrix that is not finite, alone or in a batch", function()
    for _, case in ipairs({ { 0 / 0, "float32" }, { math.huge, "float64" } }) do
      local a = lg.ones({ 2, 3, 3 }, { device = "cuda", dtype = case[2] })
      a[1]:copy_(lg.eye(3, { device = "cuda", dtype = case[2] }))
      a[2]:fill_(case[1])
      for _, x in ipairs({ a, a[2] }) do
        helper.raises(function() return linalg.svd(x):sum():item() end, "svd", "NaN or inf")
        helper.raises(function() return linalg.eigh(x):sum():item() end, "eigh", "NaN or inf")
        helper.raises(function() return linalg.cholesky(x):sum():item() end, "definite")
      end
    end
  end)

  it("take a batch that is too long for one of NVIDIA's calls #once", function()
    local a = draw({ 2 ^ 15 + 3, 2, 2 }, "float64") / 4 + lg.eye(2, { dtype = "float64" })
    agrees(function(x, square)
      local u, s, vt = linalg.svd(x)
      local values, vectors = linalg.eigh(square)
      return linalg.solve(x, square),
        linalg.solve_triangular(x, square, { upper = true }),
        linalg.cholesky(square),
        (u * s:unsqueeze(-2)):matmul(vt),
        (vectors * values:unsqueeze(-2)):matmul(transposed(vectors))
    end, a, a + transposed(a))
  end)
end)
