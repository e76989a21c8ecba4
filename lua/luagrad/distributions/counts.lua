-- Distributions over counts.
local base = require("luagrad.distributions.base")
local draws = require("luagrad.distributions.draws")
local engine = require("luagrad.internal.engine")
local fused = require("luagrad.internal.fused")
local parameters = require("luagrad.distributions.parameters")
local scalar = require("luagrad.distributions.scalar")

---@class luagrad.distributions
local distributions = {}

local PROBS, LOGITS = parameters.chance("probs"), parameters.real("logits")
local CHOICE, EITHER = { "probs", "logits" }, { probs = "p", logits = "log_p(1) - log_q(1)" }

local TERMS, MAX_VARIANCE = 128, 1e4
local node = fused(
  "entropy",
  "i mean step",
  ("maximum(floor(mean) - %d * step, 0) + (i - 1) * step"):format(TERMS / 2)
)
local surprise = fused("entropy", "l", "m = where(l == -inf, 0, l); -exp(m) * m")
local summed_or_normal = fused(
  "entropy",
  "sum mean variance",
  ("wide = variance > %d; v = where(wide, variance, 1);"):format(MAX_VARIANCE)
    .. "skew = 2 * v / where(wide, mean, 1) - 1;"
    .. "where(wide, (log(2 * pi * v) + 1) / 2 - skew * skew / (12 * v), sum)"
)

--- The entropy of a Poisson or a binomial, which has no closed form. The sum covers ten standard
--- deviations each way, in steps over which the chances are smooth. A wide distribution has the
--- normal's entropy, less a term for its skew.
---@param self any
---@return luagrad.Tensor
local function summed_entropy(self)
  local kind = base.kind(self)
  local wide = scalar.map(self, function(x) return engine.cast(x, "float64"):unsqueeze(-1) end)
  local mean, variance = wide.mean, wide.variance
  local step = (variance:detach():sqrt() / 6):ceil():maximum(1)
  local counts = node(engine.iota(TERMS, mean.device), mean:detach(), step)
  local sum = engine.sum(surprise(kind.log_prob(wide, counts, false)), -1, true) * step
  return engine.cast(summed_or_normal(sum, mean, variance):select(-1, 1), kind.example(self).dtype)
end

--- Draws that are a formula of uniform noise.
---@param text string
---@return fun(self: any, shape: integer[]): luagrad.Tensor
local function from_uniform(text)
  local spec = { name = "sample", parameters = { PROBS, LOGITS }, one_of = CHOICE }
  local formula = scalar.formula(spec, text, "u")
  return function(self, shape)
    local like = base.kind(self).example(self)
    return engine.cast(formula(self, draws.uniform(shape, like)), like.dtype)
  end
end

local new_bernoulli = scalar.define({
  name = "Bernoulli",
  parameters = { PROBS, LOGITS },
  one_of = CHOICE,
  low = "0",
  high = "1",
  counts = true,
  log_density = "log_p(x) + log_q(1 - x)",
  formulas = { mean = "p", variance = "p * q", entropy = "-log_p(p) - log_q(q)" },
  derived = EITHER,
  draw = from_uniform("u < p"),
})

--- 1 with the chance `probs`, or `sigmoid(logits)`, and otherwise 0. With `validate_args = false`,
--- `log_prob` also takes the values between, as binary cross-entropy does.
--- ```lua
--- print(lg.distributions.Bernoulli({ logits = lg.zeros(4) }):sample())
--- ```
---@param probs? luagrad.DistributionParameter
---@param logits? luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Bernoulli(probs, logits, options)
  return new_bernoulli(probs, logits, options)
end

local new_binomial = scalar.define({
  name = "Binomial",
  parameters = { parameters.count("total_count", { default = 1 }), PROBS, LOGITS },
  one_of = CHOICE,
  low = "0",
  high = "total_count",
  counts = true,
  is_wide = true,
  log_density = "n = total_count; log_p(x) + log_q(n - x) - lgamma(x + 1) - lgamma(n - x + 1)",
  log_normaliser = "-lgamma(total_count + 1)",
  formulas = { mean = "total_count * p", variance = "total_count * p * q" },
  derived = EITHER,
  entropy = summed_entropy,
  draw = function(self, shape)
    local logits = rawget(self, "logits")
    return draws.in_chunks(shape, function(part, n, p)
      if logits then p = engine.cast(p, "float64"):sigmoid() end
      return draws.by_rejection("binomial_draw", part, n, p)
    end, self.total_count, logits or self.probs)
  end,
})

--- The successes among `total_count` tries, which is 1 unless given.
--- ```lua
--- print(lg.distributions.Binomial(100, 0.3):sample({ 3 }))
--- ```
---@param total_count? luagrad.DistributionParameter
---@param probs? luagrad.DistributionParameter
---@param logits? luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Binomial(total_count, probs, logits, options)
  return new_binomial(total_count, probs, logits, options)
end

local new_geometric = scalar.define({
  name = "Geometric",
  parameters = { parameters.some_chance("probs"), LOGITS },
  one_of = CHOICE,
  low = "0",
  counts = true,
  log_density = "log_q(x) + log_p(1)",
  formulas = { mean = "q / p", variance = "q / (p * p)", entropy = "-log_q(q / p) - log_p(1)" },
  derived = EITHER,
  draw = from_uniform("abs(floor(log1p(-u) / log_q(1)))"),
})

--- The failures before the first success, from 0.
--- ```lua
--- print(lg.distributions.Geometric(0.25).mean)
--- ```
---@param probs? luagrad.DistributionParameter
---@param logits? luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Geometric(probs, logits, options)
  return new_geometric(probs, logits, options)
end

local new_poisson = scalar.define({
  name = "Poisson",
  parameters = { parameters.not_negative("rate") },
  low = "0",
  counts = true,
  is_wide = true,
  log_density = "xlogy(x, rate) - rate - lgamma(x + 1)",
  formulas = { mean = "rate", variance = "rate" },
  entropy = summed_entropy,
  draw = function(self, shape)
    local function draw(part, rate) return draws.by_rejection("poisson_draw", part, rate) end
    return draws.in_chunks(shape, draw, self.rate)
  end,
})

--- The number of independent events, of which `rate` are expected.
--- ```lua
--- print(lg.distributions.Poisson(4):log_prob(2))
--- ```
---@param rate luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Poisson(rate, options) return new_poisson(rate, options) end

return distributions
