-- Products of two tensors, other than matmul.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local contract = require("luagrad.internal.contraction")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local loader = require("luagrad.internal.loader")

---@class luagrad.Ops
local ops = {}

local inner_product = autocast.lower_precision(engine.matmul)

--- The matrix of `a[i] * b[j]`, for two vectors.
--- ```lua
--- print(lg.outer(lg.range(1, 2), lg.range(1, 3)))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
function ops.outer(a, b)
  dims.require(a, "a", 1, 1)
  dims.require(b, "b", 1, 1)
  return dims.append(a, 1) * b
end

--- Given two vectors, their dot product. Given one tensor or a list, Graphviz text for the nearest
--- 2,000 recorded ops that led to it. Leaves that require a gradient are blue, and constants grey.
--- `names` is then a model or a table, whose keys label its tensors.
--- ```lua
--- local w = lg.tensor({ 1, 2 }, { requires_grad = true })
--- local y = lg.dot(w, lg.tensor({ 3, 4 })):exp()
--- print(lg.dot(y, { names = { w = w } }))
--- ```
---@param a luagrad.Tensor|luagrad.Tensor[]
---@param b? luagrad.Tensor|{ names?: luagrad.Tree }
---@return luagrad.Tensor|string
function ops.dot(a, b)
  if type(b) == "nil" or type(b) == "table" then
    return loader.require("luagrad.inspect.dot")(a, b)
  end
  dims.require(a, "a", 1, 1)
  dims.require(b, "b", 1, 1)
  return inner_product(a, b)
end

-- The products may overflow where their difference does not, and are then scaled down first.
local minor = fused(
  "cross",
  "a b c d s",
  "q = a * b - c * d; where(isfinite(q), q, (a * s * (b * s) - c * s * (d * s)) / s / s)",
  "b, a, -d, -c, 0"
)

--- The cross product along the last dimension, which has size 3. The others broadcast.
--- ```lua
--- print(lg.cross(lg.tensor({ 1, 0, 0 }), lg.tensor({ 0, 1, 0 })))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
function ops.cross(a, b)
  local of_a, of_b = dims.require(a, "a", 1), dims.require(b, "b", 1)
  if of_a[#of_a] ~= 3 or of_b[#of_b] ~= 3 then
    fail("needs a last size of 3, not shapes %s and %s", of_a, of_b)
  end
  local next_a, next_b = a:roll(-1, -1), b:roll(-1, -1)
  if
    check.is_complex(a)
    or check.is_complex(b)
    or not (check.FLOATS[a.dtype] or check.FLOATS[b.dtype])
  then
    return (a * next_b - next_a * b):roll(-1, -1)
  end
  local unit = (a.dtype == "float64" or b.dtype == "float64") and 2 ^ -513 or 2 ^ -65
  return minor(a, next_b, next_a, b, unit):roll(-1, -1)
end

--- The Kronecker product: a block for each element of `a`, which is `b` times that element.
--- ```lua
--- print(lg.kron(lg.eye(2), lg.ones(2, 2)))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
function ops.kron(a, b)
  local outer, inner = check.tensor(a, "a").shape, check.tensor(b, "b").shape
  local ndim, blocks, within, shape = math.max(#outer, #inner), {}, {}, {}
  for dim = 1, ndim do
    blocks[2 * dim - 1], blocks[2 * dim] = outer[dim - ndim + #outer] or 1, 1
    within[2 * dim - 1], within[2 * dim] = 1, inner[dim - ndim + #inner] or 1
    shape[dim] = blocks[2 * dim - 1] * within[2 * dim]
  end
  return engine.reshape(engine.reshape(a, blocks) * engine.reshape(b, within), shape)
end

---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param summed any
---@return integer[] of_a
---@return integer[] of_b
local function paired_dims(a, b, summed)
  if type(summed) == "table" then
    if #check.list(summed, "dims") ~= 2 then fail("dims must be a count, or two lists") end
    return dims.list(a, summed[1]), dims.list(b, summed[2])
  end
  local count, of_a, of_b = type(summed) == "nil" and 2 or check.whole(summed, "dims", 0), {}, {}
  if count > math.min(a.ndim, b.ndim) then
    fail("cannot sum over %d dimensions of shapes %s and %s", count, a.shape, b.shape)
  end
  for i = 1, count do
    of_a[i], of_b[i] = a.ndim - count + i, i
  end
  return of_a, of_b
end

--- Sums products over pairs of dimensions: the last few of `a` with the first few of `b`, or those
--- in two lists. The result has the other dimensions of `a`, and then those of `b`.
--- ```lua
--- print(lg.tensordot(lg.ones(2, 3, 4), lg.ones(4, 5, 2), { { 1, 3 }, { 3, 1 } }).shape)
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param summed? integer|integer[][] 2 unless given
---@return luagrad.Tensor
function ops.tensordot(a, b, summed)
  local of_a, of_b = paired_dims(check.tensor(a, "a"), check.tensor(b, "b"), summed)
  if #of_a ~= #of_b then fail("cannot pair %d dimensions with %d", #of_a, #of_b) end
  local terms, sizes, result = { { tensor = a, labels = {} }, { tensor = b, labels = {} } }, {}, {}
  for pair, dim in ipairs(of_a) do
    local size, other = a:size(dim), b:size(of_b[pair])
    if size ~= other then
      fail("cannot multiply %s by %s: %d ~= %d", a.shape, b.shape, size, other)
    end
    sizes[pair], terms[1].labels[dim], terms[2].labels[of_b[pair]] = size, pair, pair
  end
  for _, term in ipairs(terms) do
    for dim, size in ipairs(term.tensor.shape) do
      if not term.labels[dim] then
        sizes[#sizes + 1] = size
        term.labels[dim], result[#result + 1] = #sizes, #sizes
      end
    end
  end
  return contract(terms, result, sizes)
end

define.ops(ops)
