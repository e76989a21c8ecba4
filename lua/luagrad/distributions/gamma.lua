-- Distributions that are drawn by way of gamma variates.
local base = require("luagrad.distributions.base")
local dims = require("luagrad.internal.dims")
local draws = require("luagrad.distributions.draws")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local parameters = require("luagrad.distributions.parameters")
local scalar = require("luagrad.distributions.scalar")

---@class luagrad.distributions
local distributions = {}

local real, positive = parameters.real, parameters.positive

local scaled_exp = fused("sample", "t rate", "exp(t) / rate")

local function draw_gamma(self, shape)
  local function draw(part, a, rate)
    return draws.inside(scaled_exp(draws.log_gamma(part, a), rate), a.dtype)
  end
  return draws.in_chunks(shape, draw, self.concentration, self.rate)
end

--- Gamma's formulas, over parameters from which `a` and `b` follow.
---@param name string
---@param given distributions.Parameter[]
---@param a string The concentration
---@param b string The rate
---@return fun(...: any): luagrad.Distribution
local function gamma_kind(name, given, a, b)
  local function with(text) return ("a = %s; b = %s; %s"):format(a, b, text) end
  local log_normaliser = "lgamma(a) - a * log(b)"
  return (
    scalar.define({
      name = name,
      parameters = given,
      low = "0",
      log_density = with("xlogy(a - 1, x) - b * x"),
      log_normaliser = with(log_normaliser),
      formulas = {
        mean = with("a / b"),
        variance = with("a / (b * b)"),
        entropy = with("a - log(b) + lgamma(a) + (1 - a) * digamma(a)"),
        cdf = with("incomplete_gamma(a, b * x, 0)"),
        mean_log = with("digamma(a) - log(b)"),
        log_mgf = with("-a * log1p(-t / b)"),
        cross_entropy = with("b * E_mean - (a - 1) * E_mean_log + " .. log_normaliser),
      },
      derived = { concentration = a, rate = b },
      draw = draw_gamma,
    })
  )
end

local new_gamma =
  gamma_kind("Gamma", { positive("concentration"), positive("rate") }, "concentration", "rate")

--- The gamma distribution, with mean `concentration / rate`.
--- ```lua
--- print(lg.distributions.Gamma(2, 0.5):rsample({ 3 }))
--- ```
---@param concentration luagrad.DistributionParameter
---@param rate luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Gamma(concentration, rate, options)
  return new_gamma(concentration, rate, options)
end

local new_chi2 = gamma_kind("Chi2", { positive("df") }, "df / 2", "0.5")

--- The chi-squared distribution, with `df` degrees of freedom.
--- ```lua
--- print(lg.distributions.Chi2(3):cdf(7.81))
--- ```
---@param df luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Chi2(df, options) return new_chi2(df, options) end

--- Chainer's name for `Chi2`.
--- ```lua
--- print(lg.distributions.Chisquare(3).mean)
--- ```
---@param df luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Chisquare(df, options) return new_chi2(df, options) end

local SHAPES = "a = concentration1; b = concentration0;"
local LOG_BETA = "lgamma(a) + lgamma(b) - lgamma(a + b)"
local share = fused("sample", "s t", "sigmoid(s - t)")

local new_beta = scalar.define({
  name = "Beta",
  parameters = { positive("concentration1"), positive("concentration0") },
  low = "0",
  high = "1",
  log_density = SHAPES .. "xlogy(a - 1, x) + xlog1py(b - 1, -x)",
  log_normaliser = SHAPES .. LOG_BETA,
  formulas = {
    mean = SHAPES .. "a / (a + b)",
    variance = SHAPES .. "a / (a + b) * (b / (a + b)) / (a + b + 1)",
    entropy = SHAPES
      .. "(1 - a) * digamma(a) + (1 - b) * digamma(b) + (a + b - 2) * digamma(a + b) + "
      .. LOG_BETA,
    mean_log = SHAPES .. "digamma(a) - digamma(a + b)",
    mean_log1m = SHAPES .. "digamma(b) - digamma(a + b)",
    cross_entropy = SHAPES .. "(1 - a) * E_mean_log + (1 - b) * E_mean_log1m + " .. LOG_BETA,
  },
  draw = function(self, shape)
    local function draw(part, a, b)
      return draws.inside(share(draws.log_gamma(part, a), draws.log_gamma(part, b)), a.dtype, true)
    end
    return draws.in_chunks(shape, draw, self.concentration1, self.concentration0)
  end,
})

--- The beta distribution, from 0 to 1. `concentration1` draws it towards 1.
--- ```lua
--- print(lg.distributions.Beta(8, 2).mean)
--- ```
---@param concentration1 luagrad.DistributionParameter
---@param concentration0 luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Beta(concentration1, concentration0, options)
  return new_beta(concentration1, concentration0, options)
end

local LOG_T = "lgamma(df / 2) - lgamma((df + 1) / 2) + log(pi * df) / 2 + log(scale)"
local studentise =
  fused("sample", "z t df loc scale", "loc + scale * z * sqrt(df / 2) * exp(-t / 2)")

local new_student_t = scalar.define({
  name = "StudentT",
  parameters = { positive("df"), real("loc", { default = 0 }), positive("scale", { default = 1 }) },
  log_density = "z = (x - loc) / scale; -(df + 1) / 2 * log1p(z * z / df)",
  log_normaliser = LOG_T,
  formulas = {
    mean = "where(df > 1, loc, nan)",
    variance = "n = where(df > 2, df, 3);"
      .. "where(df > 2, scale * scale * n / (n - 2), where(df > 1, inf, nan))",
    entropy = "(df + 1) / 2 * (digamma((df + 1) / 2) - digamma(df / 2)) + " .. LOG_T,
  },
  draw = function(self, shape)
    local function draw(part, df, ...)
      return studentise(draws.normal(part, df), draws.log_gamma(part, df / 2), df, ...)
    end
    return draws.in_chunks(shape, draw, self.df, self.loc, self.scale)
  end,
})

--- Student's t with `df` degrees of freedom. `loc` is 0 and `scale` 1 unless given.
--- ```lua
--- print(lg.distributions.StudentT(4).variance)
--- ```
---@param df luagrad.DistributionParameter
---@param loc? luagrad.DistributionParameter
---@param scale? luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.StudentT(df, loc, scale, options)
  return new_student_t(df, loc, scale, options)
end

local KEEPDIM = { keepdim = true }
local dirichlet_variance =
  fused("variance", "a total", "a / total * ((total - a) / total) / (total + 1)")
local dirichlet_term =
  fused("log_prob", "x a", "where(x < 0, -inf, xlogy(a - 1, where(x < 0, 1, x)))")

--- The logarithm of the multivariate beta function.
---@param a luagrad.Tensor
---@return luagrad.Tensor
local function log_beta(a) return a:lgamma():sum(-1) - a:sum(-1):lgamma() end

--- The cross-entropy from the Dirichlet with concentration `a` to that with `b`.
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
local function dirichlet_cross_entropy(a, b)
  return log_beta(b) + ((1 - b) * (a:digamma() - a:sum(-1, KEEPDIM):digamma())):sum(-1)
end

local new_dirichlet = parameters.constructor(base.define({
  name = "Dirichlet",
  parameters = { positive("concentration", { rank = 1 }) },
  prepare = function(self)
    if self.concentration:size(-1) == 0 then fail("there must be at least one class") end
  end,
  example = function(self) return self.concentration end,
  fields = {
    batch_shape = function(self) return self.concentration:select(-1, 1).shape end,
    event_shape = function(self) return { self.concentration:size(-1) } end,
    mean = function(self) return self.concentration / self.concentration:sum(-1, KEEPDIM) end,
    variance = function(self)
      return dirichlet_variance(self.concentration, self.concentration:sum(-1, KEEPDIM))
    end,
  },
  draw = function(self, shape)
    local a = self.concentration
    return draws.inside(
      engine.softmax(draws.log_gamma(dims.join(shape, { a:size(-1) }), a), -1),
      a.dtype,
      true
    )
  end,
  log_prob = function(self, x, checks)
    local a = self.concentration
    if checks and self._validates then
      local slack = math.max(1e-4, 2 * floats.epsilon(floats.common(x)))
      local fits = x:ge(0):all(-1):logical_and((x:sum(-1) - 1):abs():le(slack))
      engine.check_none(
        fits:logical_not(),
        "log_prob",
        "a value is not a list of chances that sum to 1"
      )
    end
    return dirichlet_term(x, a):sum(-1) - log_beta(a)
  end,
  entropy = function(self)
    local a = self.concentration
    return dirichlet_cross_entropy(a, a)
  end,
  divergence = function(p, q)
    local a = p.concentration
    return dirichlet_cross_entropy(a, q.concentration) - dirichlet_cross_entropy(a, a)
  end,
}))

--- Lists of chances that sum to 1, along the last dimension of `concentration`.
--- ```lua
--- print(lg.distributions.Dirichlet({ 1, 2, 7 }):rsample())
--- ```
---@param concentration luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Dirichlet(concentration, options)
  return new_dirichlet(concentration, options)
end

return distributions
