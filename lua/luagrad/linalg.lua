-- lg.linalg: solving and factorising. Each function takes a matrix, or a batch in front of one.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local keywords = require("luagrad.internal.keywords")
local lg = require("luagrad.internal.api")
local loader = require("luagrad.internal.loader")
local shapes = require("luagrad.internal.shape")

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

---@param a luagrad.Tensor
---@return luagrad.Tensor
local function transposed(a) return a:transpose(-1, -2) end

--- Checks a matrix, and gives it in the dtype to calculate in.
---@param a any
---@return luagrad.Tensor
local function matrix(a)
  dims.require(a, "a", 2)
  return floats.widen(a, "a")
end

---@param a luagrad.Tensor
---@return number
local function default_rtol(a) return floats.epsilon(a.dtype) * math.max(a:size(-1), a:size(-2)) end

local invert_above =
  fused("pinv", "s top atol rtol", "where(s > maximum(atol, rtol * top), 1 / s, 0)")

---@param a luagrad.Tensor
---@param atol number
---@param rtol number
---@return luagrad.Tensor inverse
---@return luagrad.Tensor rank
local function pseudo_inverse(a, atol, rtol)
  if a:size(-2) < a:size(-1) then
    local inverse, rank = pseudo_inverse(transposed(a), atol, rtol)
    return transposed(inverse), rank
  end
  local u, s, vt = engine.svd(a:detach())
  local scales = invert_above(s, s:narrow(-1, 1, math.min(s:size(-1), 1)), atol, rtol)
  local inverse = engine.matmul(transposed(vt) * scales:unsqueeze(-2), transposed(u))
  return engine.as_pinv_of(a, inverse), scales:count_nonzero(-1)
end

local read_pinv = keywords(
  "rtol hermitian",
  { atol = check.not_negative, rtol = check.not_negative, hermitian = check.boolean }
)

--- The Moore-Penrose pseudo-inverse. Singular values up to `atol`, or `rtol` times the largest,
--- count as 0. Unless one is given, `rtol` is the dtype's epsilon times the longer side. Its
--- derivatives are those at constant rank.
--- ```lua
--- print(lg.linalg.pinv(lg.tensor({ { 1, 1 }, { 1, 1 }, { 0, 0 } })))
--- ```
---@param a luagrad.Tensor
---@param options? number|{ atol?: number, rtol?: number, hermitian?: boolean }
---@return luagrad.Tensor
function linalg.pinv(a, options)
  options = read_pinv(options)
  local wide, atol = matrix(a), options.atol or 0
  if options.hermitian then wide = wide:tril() + transposed(wide:tril(-1)) end
  local rtol = options.rtol or atol > 0 and 0 or default_rtol(wide)
  return engine.cast(pseudo_inverse(wide, atol, rtol), a.dtype)
end

--- `lstsq` by QR, which is several times as quick, if `a` is tall and sure to have full rank.
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param rcond number
---@return luagrad.Tensor?
local function solve_by_qr(a, b, rcond)
  if a:size(-2) < a:size(-1) or a:numel() == 0 or not engine.has_values(a) then return nil end
  local q, r = engine.qr(a)
  local plain = r:detach()
  if not plain:diagonal(0, -2, -1):abs():gt(0):all():item() then return nil end
  local eye = lg.eye(r:size(-1), { dtype = r.dtype, device = r.device }):expand(r.shape)
  local inverse = engine.solve_triangular(plain, eye, true, true, false)
  -- The 2-norm is at most the Frobenius norm, and the geometric mean of the 1- and inf-norms.
  local function bound(x)
    local sizes = x:abs()
    return (sizes:sum(-1):max(-1) * sizes:sum(-2):max(-1)):sqrt():minimum(x:norm({ -2, -1 }))
  end
  if not (bound(plain) * bound(inverse) * rcond):lt(1):all():item() then return nil end
  return engine.solve_triangular(r, engine.matmul(transposed(q), b), true, true, false)
end

local read_lstsq = keywords("rcond", { rcond = check.not_negative })

--- The `x` that brings `a:matmul(x)` nearest to `b`, and the shortest if several do. `b` is read as
--- for `solve`, and `rcond` is `pinv`'s `rtol`.
--- ```lua
--- print(lg.linalg.lstsq(lg.tensor({ { 1, 0 }, { 1, 1 }, { 1, 2 } }), lg.tensor({ 1, 2, 4 })))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param options? number|{ rcond?: number }
---@return luagrad.Tensor x
---@return luagrad.Tensor residuals The sum of squared errors, for each column of `b`
---@return luagrad.Tensor rank
function linalg.lstsq(a, b, options)
  local wide, rows = matrix(a), { unpack(a.shape, 1, a.ndim - 1) }
  local is_vector = #dims.require(b, "b", 1) == 1 or shapes.equal(b.shape, rows)
  if b:size(is_vector and -1 or -2) ~= a:size(-2) then
    fail("shapes %s and %s differ in their rows", a.shape, b.shape)
  end
  local dtype = floats.common(a, b)
  local rcond = read_lstsq(options).rcond or default_rtol(wide)
  b = floats.widen(engine.cast(is_vector and dims.append(b, 1) or b, dtype))
  wide = engine.cast(wide, b.dtype)
  local x = solve_by_qr(wide, b, rcond)
  local rank = engine.full({ unpack(rows, 1, #rows - 1) }, a:size(-1), "int64", a.device)
  if not x then
    x, rank = pseudo_inverse(wide, 0, rcond)
    x = engine.matmul(x, b)
  end
  local residuals = engine.sum((engine.matmul(wide, x) - b):square(), -2, false)
  return engine.cast(is_vector and x:select(-1, 1) or x, dtype), engine.cast(residuals, dtype), rank
end

define.submodule(linalg)

--- The matrix exponential, by scaling and squaring a Taylor polynomial.
--- ```lua
--- print(lg.linalg.matrix_exp(lg.tensor({ { 0, -math.pi }, { math.pi, 0 } })))
--- ```
---@param a luagrad.Tensor
---@return luagrad.Tensor
function linalg.matrix_exp(a) return loader.require("luagrad.internal.matrix_exp")(a) end
-- Its loop may be traced, which an op's may not.
linalg.matrix_exp = define.caller("matrix_exp", linalg.matrix_exp)

return linalg
