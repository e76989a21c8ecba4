-- Sparse matrices.
local ENTRIES = "lg.sparse_coo_tensor(lg.stack({ a, b }, 1), c, { 3, 4 })"
local DENSE = "lg.zeros(12, { dtype = c.dtype, device = c.device })"
  .. ":scatter_add(1, (a - 1) * 4 + b, c):reshape(3, 4)"
local ROWS, COLUMNS = { 7, positions = 3 }, { 7, positions = 4 }
local SKIP = { sizes = "the matrix has a fixed size" }

local function product(text, like, dense)
  return {
    text:format(ENTRIES),
    ROWS,
    COLUMNS,
    { 7 },
    dense,
    like = like:format(DENSE),
    skip = SKIP,
  }
end

-- stylua: ignore
return {
  product("lg.sparse.mm(%s, d)", "%s:matmul(d)", { 4, 5 }),
  product("lg.sparse.mm(d, %s)", "d:matmul(%s)", { 2, 3 }),
  product("%s:matmul(d)", "%s:matmul(d)", { 2, 4, 3 }),
  product("%s:to_dense() * d:to_dense()", "%s * d", { 4 }),
  { "lg.sparse_csr_tensor({ 1, 2, 2, 4 }, { 3, 1, 2 }, a, { 3, 3 }):to_dense() * 2", { values = { 5, 7, 8 } },
    want = { { 0, 0, 10 }, { 0, 0, 0 }, { 14, 16, 0 } } },
  { "lg.embedding(b, a * 1, { sparse = true })", { 5, 3 }, { 2, 4, positions = 5 }, like = "a[b]" },
}
