-- Our float32 matrix product beside OpenBLAS's, in alternating rounds. An old OpenBLAS may not know
-- a new processor: then name the nearest, as in OPENBLAS_CORETYPE=SkylakeX.
local ffi = require("ffi")
local lg = require("luagrad")
local now = require("luagrad.internal.clock")

ffi.cdef([[
void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                 const void *a, int lda, const void *b, int ldb, float beta, void *c, int ldc);
const char *openblas_get_config(void);
int usleep(unsigned microseconds);
]])
local blas = ffi.load("libopenblas.so.0")
local ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112
local SIZES = {
  { 32, 256, 1024 },
  { 128, 784, 256 },
  { 2048, 256, 1024 },
  { 2048, 2048, 2048 },
}

---@param f function
---@return number seconds
local function time(f)
  ffi.C.usleep(200000) -- until the other side's threads stop spinning
  f()
  local started, count = now(), 0
  repeat
    f()
    count = count + 1
  until now() - started > 0.1
  return (now() - started) / count
end

print(ffi.string(blas.openblas_get_config()))
print("m x k x n, as in nn.Linear    GFLOP/s  OpenBLAS's   ratio")
for _, size in ipairs(SIZES) do
  local m, k, n = unpack(size)
  local a, b, c = lg.randn(m, k), lg.randn(n, k), lg.zeros(m, n)
  local a_data, b_data, c_data = a:data(), b:data(), c:data()
  local function product() lg.linear(a, b) end
  local sides = {
    function() lg.scope(product) end,
    function()
      blas.cblas_sgemm(ROW_MAJOR, PLAIN, TRANSPOSED, m, n, k, 1, a_data, k, b_data, k, 0, c_data, n)
    end,
  }
  local rates = { 0, 0 }
  for _ = 1, 3 do
    for i, side in ipairs(sides) do
      rates[i] = math.max(rates[i], 2e-9 * m * n * k / time(side))
    end
  end
  assert(lg.allclose(lg.linear(a, b), c, { atol = 1e-3 }), "the products differ")
  print(
    ("%-28s%9.0f%12.0f%8.2f"):format(
      table.concat(size, " x "),
      rates[1],
      rates[2],
      rates[1] / rates[2]
    )
  )
end
