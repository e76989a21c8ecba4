-- The normal distribution over vectors.
local base = require("luagrad.distributions.base")
local dims = require("luagrad.internal.dims")
local draws = require("luagrad.distributions.draws")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local parameters = require("luagrad.distributions.parameters")
local selection = require("luagrad.internal.selection")

---@class luagrad.distributions
local distributions = {}

local MATRIX = { rank = 2 }
local LOG_TAU = math.log(2 * math.pi)

---@param a luagrad.Tensor
---@return luagrad.Tensor
local function transposed(a) return a:transpose(-1, -2) end

---@param factor luagrad.Tensor
---@param b luagrad.Tensor Matrices, in as many dimensions as `factor` at least
---@return luagrad.Tensor
local function solve_lower(factor, b)
  local batch = selection.broadcast(
    { unpack(factor.shape, 1, factor.ndim - 2) },
    { unpack(b.shape, 1, b.ndim - 2) }
  )
  b = engine.expand(b, dims.splice(b.shape, 1, b.ndim - 2, batch))
  return engine.solve_triangular(factor, b, false, true, false)
end

---@param factor luagrad.Tensor
---@return luagrad.Tensor
local function invert_lower(factor)
  return solve_lower(factor, dims.constant(factor, { factor:size(-1) }, 1):diag())
end

--- Applies `f(factor, columns)` to vectors. Those that share a factor become columns of one matrix.
---@param f fun(factor: luagrad.Tensor, columns: luagrad.Tensor): luagrad.Tensor
---@param factor luagrad.Tensor
---@param vectors luagrad.Tensor With all the dimensions of the batch
---@return luagrad.Tensor
local function to_vectors(f, factor, vectors)
  local shape, leading = vectors.shape, vectors.ndim - factor.ndim + 1
  local columns =
    dims.reshape(vectors, 1, leading, { dims.count(shape, 1, leading) }):movedim(1, -1)
  return engine.reshape(f(factor, columns):movedim(-1, 1), shape)
end

--- The squared length of each vector in the units of the factor.
---@param factor luagrad.Tensor
---@param vectors luagrad.Tensor
---@return luagrad.Tensor
local function mahalanobis(factor, vectors)
  return to_vectors(solve_lower, engine.cast(factor, vectors.dtype), vectors):square():sum(-1)
end

---@param self any
---@return luagrad.Tensor
local function half_log_det(self) return self.scale_tril:diagonal(0, -2, -1):log():sum(-1) end

--- Keeps only the Cholesky factor of the covariance.
---@param self table
---@param validates boolean
local function prepare(self, validates)
  local given, size =
    self.scale_tril or self.covariance_matrix or self.precision_matrix, self.loc:size(-1)
  if given:size(-1) ~= size or given:size(-2) ~= size then
    fail(
      "a mean of shape %s needs matrices of %d x %d, not shape %s",
      self.loc.shape,
      size,
      size,
      given.shape
    )
  end
  if validates and self.scale_tril then
    engine.check_none(
      given:triu(1):ne(0),
      "MultivariateNormal",
      "scale_tril must be lower triangular"
    )
    engine.check_none(
      given:diagonal(0, -2, -1):le(0),
      "MultivariateNormal",
      "scale_tril's diagonal must be above 0"
    )
  elseif validates then
    local scale = given:diagonal(0, -2, -1):abs():sqrt()
    local slack = dims.append(scale, 1)
      * scale:unsqueeze(-2)
      * math.sqrt(floats.epsilon(given.dtype))
    engine.check_none(
      (given - transposed(given)):abs():gt(slack),
      "MultivariateNormal",
      "the matrix must be symmetric"
    )
  end
  if self.covariance_matrix then
    self.scale_tril = engine.cholesky(given, false)
  elseif self.precision_matrix then
    -- In reverse order, the precision's factor is the transposed inverse of the covariance's.
    self.scale_tril =
      invert_lower(transposed(engine.cholesky(given:flip({ -2, -1 }), false):flip({ -2, -1 })))
  end
  self.covariance_matrix, self.precision_matrix = nil, nil
end

local new_multivariate_normal = parameters.constructor(base.define({
  name = "MultivariateNormal",
  parameters = {
    parameters.real("loc", { rank = 1 }),
    parameters.real("covariance_matrix", MATRIX),
    parameters.real("precision_matrix", MATRIX),
    parameters.real("scale_tril", MATRIX),
  },
  one_of = { "covariance_matrix", "precision_matrix", "scale_tril" },
  prepare = prepare,
  example = function(self) return self.loc end,
  fields = {
    batch_shape = function(self) return { unpack(self.loc.shape, 1, self.loc.ndim - 1) } end,
    event_shape = function(self) return { self.loc:size(-1) } end,
    mean = function(self) return engine.clone(self.loc) end,
    variance = function(self)
      return engine.expand(self.scale_tril:square():sum(-1), self.loc.shape)
    end,
    covariance_matrix = function(self)
      return engine.matmul(self.scale_tril, transposed(self.scale_tril))
    end,
    precision_matrix = function(self)
      local inverse = invert_lower(self.scale_tril)
      return engine.matmul(transposed(inverse), inverse)
    end,
  },
  draw = function(self, shape)
    local noise = draws.normal(dims.join(shape, self.event_shape), self.loc)
    return self.loc + to_vectors(engine.matmul, self.scale_tril, noise)
  end,
  log_prob = function(self, x, _)
    return (mahalanobis(self.scale_tril, x - self.loc) + x:size(-1) * LOG_TAU) / -2
      - half_log_det(self)
  end,
  entropy = function(self)
    return engine.expand(
      half_log_det(self) + self.loc:size(-1) * (1 + LOG_TAU) / 2,
      self.batch_shape
    )
  end,
  divergence = function(p, q)
    local dtype = floats.common(p.loc, q.loc)
    local trace = solve_lower(engine.cast(q.scale_tril, dtype), engine.cast(p.scale_tril, dtype))
      :square()
      :sum({ -2, -1 })
    local squares = trace + mahalanobis(q.scale_tril, p.loc - q.loc) - p.loc:size(-1)
    return squares / 2 + half_log_det(q) - half_log_det(p)
  end,
}))

--- The normal distribution over vectors with the mean `loc`. Give one of the covariance, its
--- inverse and its lower Cholesky factor.
--- ```lua
--- local normal = lg.distributions.MultivariateNormal(lg.zeros(2), { scale_tril = lg.eye(2) })
--- print(normal:rsample({ 3 }))
--- ```
---@param loc luagrad.DistributionParameter
---@param covariance_matrix? luagrad.DistributionParameter
---@param precision_matrix? luagrad.DistributionParameter
---@param scale_tril? luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.MultivariateNormal(
  loc,
  covariance_matrix,
  precision_matrix,
  scale_tril,
  options
)
  return new_multivariate_normal(loc, covariance_matrix, precision_matrix, scale_tril, options)
end

return distributions
