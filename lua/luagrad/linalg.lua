-- lg.linalg: solving and factorising. Each function takes a matrix, or a batch in front of one.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

---@class luagrad
---@field linalg luagrad.linalg

--- Linear algebra, on matrices or batches of them.
---@class luagrad.linalg
local linalg = {}

local SOLVE_OPTIONS = { left = check.boolean }

--- The `x` for which `a:matmul(x)` is `b`. Batches broadcast. `b` is taken as vectors if it is 1-d,
--- or has the shape of `a` without the last dimension. An `a` that is singular, or so nearly that
--- no digit of `x` would be right, is an error.
--- ```lua
--- print(lg.linalg.solve(lg.tensor({ { 2, 1 }, { 1, 3 } }), lg.tensor({ 3, 4 })))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param options? { left?: boolean } With `left = false`, `x:matmul(a)` is `b`
---@return luagrad.Tensor
function linalg.solve(a, b, options)
  return engine.solve(a, b, check.options(options, SOLVE_OPTIONS).left ~= false)
end

---@class luagrad.TriangularOptions
---@field upper boolean Which triangle of `a` is read
---@field left? boolean If false, `x:matmul(a)` is `b`
---@field unitriangular? boolean Whether the diagonal is taken to hold ones

local TRIANGULAR_OPTIONS =
  { upper = check.boolean, left = check.boolean, unitriangular = check.boolean }

--- `solve` for one triangle of `a`. A zero on its diagonal is an error.
--- ```lua
--- print(lg.linalg.solve_triangular(lg.ones(2, 2), lg.ones(2, 1), { upper = false }))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param options luagrad.TriangularOptions
---@return luagrad.Tensor
function linalg.solve_triangular(a, b, options)
  options = check.options(options, TRIANGULAR_OPTIONS)
  if options.upper == nil then fail("needs the option upper, to say which triangle to read") end
  return engine.solve_triangular(a, b, options.upper, options.left ~= false, options.unitriangular)
end

--- The inverse. It refuses the same matrices as `solve`, which is quicker and more accurate than
--- multiplying by it.
--- ```lua
--- print(lg.linalg.inv(lg.tensor({ { 2, 1 }, { 1, 1 } })))
--- ```
---@param a luagrad.Tensor
---@return luagrad.Tensor
function linalg.inv(a) return engine.inv(a) end

--- The determinant. Its derivatives of every order are right at singular matrices too.
--- ```lua
--- print(lg.linalg.det(lg.tensor({ { 1, 2 }, { 3, 4 } })))
--- ```
---@param a luagrad.Tensor
---@return luagrad.Tensor
function linalg.det(a) return engine.det(a) end

--- The determinant's sign, and the logarithm of its magnitude: 0 and -inf for a singular matrix.
--- ```lua
--- print(lg.linalg.slogdet(lg.tensor({ { 1, 2 }, { 3, 4 } })))
--- ```
---@param a luagrad.Tensor
---@return luagrad.Tensor sign
---@return luagrad.Tensor log_magnitude
function linalg.slogdet(a) return engine.slogdet(a) end

local CHOLESKY_OPTIONS = { upper = check.boolean }

--- The lower triangular `l` for which `l:matmul(l:t())` is the symmetric `a`. Any other `a` is
--- averaged with its transpose. One that is not positive definite is an error.
--- ```lua
--- print(lg.linalg.cholesky(lg.tensor({ { 4, 2 }, { 2, 5 } })))
--- ```
---@param a luagrad.Tensor
---@param options? { upper?: boolean } With `upper`, the transpose of `l`
---@return luagrad.Tensor
function linalg.cholesky(a, options)
  return engine.cholesky(a, check.options(options, CHOLESKY_OPTIONS).upper)
end

--- Orthonormal columns `q` and an upper triangular `r` whose product is `a`. For m x n they are
--- m x k and k x n, with k = min(m, n). Derivatives need the first k columns to be independent.
--- ```lua
--- print(lg.linalg.qr(lg.tensor({ { 3, 1 }, { 4, 2 }, { 0, 2 } })))
--- ```
---@param a luagrad.Tensor
---@return luagrad.Tensor q
---@return luagrad.Tensor r
function linalg.qr(a) return engine.qr(a) end

--- The reduced singular value decomposition: `a` is `(u * s:unsqueeze(-2)):matmul(vt)`, and `s`
--- descends. Singular vectors have no derivative where singular values are equal. The gradient is
--- NaN if the result depends on those vectors, or on those values and on any vector.
--- ```lua
--- print(lg.linalg.svd(lg.tensor({ { 3, 0 }, { 0, 4 }, { 0, 0 } })))
--- ```
---@param a luagrad.Tensor
---@return luagrad.Tensor u
---@return luagrad.Tensor s
---@return luagrad.Tensor vt
function linalg.svd(a) return engine.svd(a) end

--- The ascending eigenvalues of the symmetric `a`, and its eigenvectors as columns. Any other `a`
--- is first averaged with its transpose. Eigenvectors have no derivative where eigenvalues are
--- equal. The gradient is NaN if the result depends on those vectors, or on those values and on any
--- vector.
--- ```lua
--- print(lg.linalg.eigh(lg.tensor({ { 2, 1 }, { 1, 2 } })))
--- ```
---@param a luagrad.Tensor
---@return luagrad.Tensor values
---@return luagrad.Tensor vectors
function linalg.eigh(a) return engine.eigh(a) end

return define.submodule(linalg)
