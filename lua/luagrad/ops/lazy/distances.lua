-- Directions of vectors, and distances between them.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fold = require("luagrad.internal.fold")
local fused = require("luagrad.internal.fused")
local keywords = require("luagrad.internal.keywords")
local selection = require("luagrad.internal.selection")

---@class luagrad.Ops
local ops = {}

local read_normalize =
  keywords("p dim eps", { p = check.number, dim = true, eps = check.not_negative })

--- `x` divided by its `p`-norm along `dim`, or by `eps` if that is larger. They are 2, 2 and 1e-12
--- unless given, in order or as options.
--- ```lua
--- print(lg.tensor({ { 3, 4 } }):normalize(), lg.tensor({ 1, 3 }):normalize({ p = 1, dim = -1 }))
--- ```
---@param x luagrad.Tensor
---@param p? number|table
---@param dim? integer|table
---@param eps? number|table
---@return luagrad.Tensor
function ops.normalize(x, p, dim, eps)
  local given, wide = read_normalize(p, dim, eps), floats.widen(x)
  local length = wide:norm(given.dim or 2, { p = given.p, keepdim = true })
  return engine.cast(wide / length:maximum(given.eps or 1e-12), x.dtype)
end
ops.normalize = autocast.float32(ops.normalize)

local read_cosine = keywords("dim eps", { dim = check.whole, eps = check.not_negative })
local product_of_units = fused("cosine_similarity", "a b m n", "a / m * (b / n)")

--- The cosine of the angle between `a` and `b` along `dim`, after they are broadcast. A norm below
--- `eps` counts as `eps`. They are 2 and 1e-8 unless given, in order or as options.
--- ```lua
--- print(lg.cosine_similarity(lg.eye(2), lg.ones(1, 2)))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param dim? integer|table
---@param eps? number|table
---@return luagrad.Tensor
function ops.cosine_similarity(a, b, dim, eps)
  local given = read_cosine(dim, eps)
  local shape = selection.broadcast(check.tensor(a, "a").shape, check.tensor(b, "b").shape)
  local dtype, ndim = floats.common(a, b), math.max(#shape, 1)
  dim = check.dim(given.dim or 2, ndim) - ndim - 1
  ---@param x luagrad.Tensor
  local function with_length(x)
    x = floats.widen(engine.cast(x, dtype))
    local own = {}
    for i = 1, ndim do
      own[i] = i == ndim + dim + 1 and shape[i] or x.shape[i - ndim + x.ndim] or 1
    end
    x = engine.expand(x, own)
    return x, x:norm(dim, { keepdim = true }):maximum(given.eps or 1e-8)
  end
  local x, m = with_length(a)
  local y, n = with_length(b)
  return engine.cast(engine.sum(product_of_units(x, y, m, n), dim, false), dtype)
end
ops.cosine_similarity = autocast.float32(ops.cosine_similarity)

local MODES = {
  "use_mm_for_euclid_dist_if_necessary",
  "use_mm_for_euclid_dist",
  "donot_use_mm_for_euclid_dist",
}
local read_cdist = keywords("p compute_mode", { p = check.not_negative, compute_mode = MODES })
local MAX_DIRECT_ROWS, MIN_CHUNK = 25, 2 ^ 18

-- None of these slopes reads its own result, so the tape keeps no differences.
local TERMS = {
  [0] = fused("cdist", "a b p", "sign(abs(a - b))"),
  [1] = fused("cdist", "a b p", "abs(a - b)"),
  [2] = fused("cdist", "a b p", "square(a - b)"),
  other = fused("cdist", "a b p", "d = abs(a - b); where(d == 0, 0, where(d == 0, 1, d) ^ p)"),
}
local root = fused("cdist", "x p", "where(x <= 0, 0, where(x <= 0, 1, x) ^ p)")
local finite_or_zero = fused("cdist", "x", "where(isfinite(x), x, 0)")

--- By |a - b|^2 = |a|^2 + |b|^2 - 2 a.b, as one product. Centring first keeps it from cancelling.
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
local function distances_by_product(a, b)
  local centre = finite_or_zero(engine.mean(b:detach(), -2, true))
  a, b = a - centre, b - centre
  local of_a, of_b = engine.sum(a * a, -1, true), engine.sum(b * b, -1, true)
  local left = engine.cat({ a * -2, of_a, dims.constant(a, of_a.shape, 1) }, -1)
  local right = engine.cat({ b, dims.constant(b, of_b.shape, 1), of_b }, -1)
  return root(engine.matmul(left, right:transpose(-1, -2)), 0.5)
end

---@param a luagrad.Tensor {..., rows, features, 1}
---@param b luagrad.Tensor {..., 1, features, columns}
---@param p number
---@return luagrad.Tensor
local function distances_by_differences(a, b, p)
  if p < math.huge or a:size(-2) == 0 then
    local total = engine.sum((TERMS[p] or TERMS.other)(a, b, p), -2, false)
    return (p == 0 or p == 1) and total or root(total, 1 / p)
  end
  local gaps = TERMS[1](a:detach(), b:detach(), p)
  local farthest = engine.argmax(gaps, -2, true)
  local function pick(x) return engine.gather(engine.expand(x, gaps.shape), -2, farthest) end
  return TERMS[1](pick(a), pick(b), p):select(-2, 1)
end

--- The distance from each row of `a` to each row of `b`, by the `p`-norm: 2 unless given. Batches
--- broadcast, and where a distance is 0, so is its gradient. Past 25 rows, Euclidean distances come
--- from a matrix product, which keeps only half the digits of those near 0. To avoid that, give
--- `compute_mode = "donot_use_mm_for_euclid_dist"`.
--- ```lua
--- print(lg.cdist(lg.tensor({ { 0, 0 }, { 3, 4 } }), lg.tensor({ { 3, 0 } })))
--- ```
---@param a luagrad.Tensor {..., rows, features}
---@param b luagrad.Tensor {..., other rows, features}
---@param p? number|{ p?: number, compute_mode?: string }
---@param options? string|{ compute_mode?: string }
---@return luagrad.Tensor
function ops.cdist(a, b, p, options)
  options = read_cdist(p, options)
  p = options.p or 2
  local of_a, of_b = dims.require(a, "a", 2), dims.require(b, "b", 2)
  local rows, columns, features = a:size(-2), b:size(-2), a:size(-1)
  if features ~= b:size(-1) then
    fail("the rows of shapes %s and %s differ in length", of_a, of_b)
  end
  local batch = selection.broadcast({ unpack(of_a, 1, #of_a - 2) }, { unpack(of_b, 1, #of_b - 2) })
  local dtype, mode = floats.common(a, b), options.compute_mode or MODES[1]
  a, b = floats.widen(a), floats.widen(b)
  local is_large = math.max(rows, columns) > MAX_DIRECT_ROWS
  if p == 2 and (mode == MODES[2] or mode == MODES[1] and is_large) then
    return engine.cast(distances_by_product(a, b), dtype)
  end
  -- The differences exist for a few rows at a time, and the longer side fills the vectors.
  local swaps = rows > columns
  if swaps then
    a, b, rows, columns = b, a, columns, rows
  end
  b = engine.unsqueeze(b:transpose(-1, -2):contiguous(), -3)
  local step = math.max(MIN_CHUNK / math.max(dims.count(batch) * columns, 1), rows / 4)
  local parts = dims.append(a, 1):split(math.ceil(step / math.max(features, 1)), -3)
  for i, part in ipairs(parts) do
    parts[i] = fold(part, 1, function() return distances_by_differences(part, b, p) end)
  end
  local all = engine.cast(#parts > 1 and engine.cat(parts, -2) or parts[1], dtype)
  return swaps and all:transpose(-1, -2):contiguous() or all
end
ops.cdist = autocast.float32(ops.cdist)

define.ops(ops)
