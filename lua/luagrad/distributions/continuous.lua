-- Distributions over real numbers whose quantiles have a closed form.
local draws = require("luagrad.distributions.draws")
local engine = require("luagrad.internal.engine")
local fused = require("luagrad.internal.fused")
local parameters = require("luagrad.distributions.parameters")
local scalar = require("luagrad.distributions.scalar")

---@class luagrad.distributions
local distributions = {}

local real, positive = parameters.real, parameters.positive
local LOCATION_AND_SCALE = { real("loc"), positive("scale") }
local Z = "z = (x - loc) / scale;"
local HALF_LOG_TAU, EULER = "0.9189385332046727", "0.5772156649015329"

local shift = fused("sample", "z loc scale", "loc + scale * z")

local function draw_normal(self, shape)
  return shift(draws.normal(shape, self.loc), self.loc, self.scale)
end

local new_normal = scalar.define({
  name = "Normal",
  parameters = LOCATION_AND_SCALE,
  log_density = Z .. "-0.5 * z * z - log(scale) - " .. HALF_LOG_TAU,
  formulas = {
    mean = "loc",
    variance = "scale * scale",
    entropy = "log(scale) + 0.5 + " .. HALF_LOG_TAU,
    cdf = Z .. "ndtr(z)",
    icdf = "loc + scale * ndtri(u)",
    log_mgf = "t * loc + square(t * scale) / 2",
    distance = "z = (t - loc) / scale;"
      .. "scale * (0.7978845608028654 * bell(z) + z * (2 * ndtr(z) - 1))",
    cross_entropy = "(E_variance + square(E_mean - loc)) / (2 * scale * scale) + log(scale) + "
      .. HALF_LOG_TAU,
  },
  derived = { stddev = "scale" },
  draw = draw_normal,
})

--- The normal distribution, with mean `loc` and standard deviation `scale`.
--- ```lua
--- print(lg.distributions.Normal(lg.zeros(3), 2):sample())
--- ```
---@param loc luagrad.DistributionParameter
---@param scale luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Normal(loc, scale, options) return new_normal(loc, scale, options) end

local new_log_normal = scalar.define({
  name = "LogNormal",
  parameters = LOCATION_AND_SCALE,
  low = "0",
  open = "low",
  log_density = "t = log(x); z = (t - loc) / scale; -z * z / 2 - t - log(scale) - " .. HALF_LOG_TAU,
  formulas = {
    mean = "exp(loc + scale * scale / 2)",
    variance = "expm1(scale * scale) * exp(2 * loc + scale * scale)",
    entropy = "loc + log(scale) + 0.5 + " .. HALF_LOG_TAU,
    cdf = "ndtr((log(x) - loc) / scale)",
    icdf = "exp(loc + scale * ndtri(u))",
    mean_log = "loc",
  },
  draw = function(self, shape)
    local x = draw_normal(self, shape):exp()
    return draws.inside(x, x.dtype)
  end,
})

--- The exponential of a `Normal` with these parameters.
--- ```lua
--- print(lg.distributions.LogNormal(0, 0.5).mean)
--- ```
---@param loc luagrad.DistributionParameter
---@param scale luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.LogNormal(loc, scale, options) return new_log_normal(loc, scale, options) end

local stretch = fused("sample", "u low high", "low + u * (high - low)")
local wrap = fused("sample", "x low high", "where(x < high, x, low)")

local new_uniform = scalar.define({
  name = "Uniform",
  parameters = { real("low"), real("high") },
  low = "low",
  high = "high",
  open = "high",
  log_density = "-log(high - low)",
  formulas = {
    mean = "(low + high) / 2",
    variance = "square(high - low) / 12",
    entropy = "log(high - low)",
    cdf = "(x - low) / (high - low)",
    icdf = "low + u * (high - low)",
    mean_log = "(xlogy(high, high) - xlogy(low, low)) / (high - low) - 1",
    mean_log1m = "(xlog1py(1 - low, -low) - xlog1py(1 - high, -high)) / (high - low) - 1",
    log_mgf = "w = abs(t) * (high - low); maximum(t * low, t * high) + log(-expm1(-w) / w)",
    cross_entropy = "log(high - low)",
  },
  prepare = function(self, validates)
    if validates then
      engine.check_none(self.low:ge(self.high), "Uniform", "low must be below high")
    end
  end,
  -- A draw may round up to `high`.
  draw = function(self, shape)
    local x = stretch(draws.uniform(shape, self.low), self.low, self.high)
    return wrap(engine.cast(x, self.low.dtype), self.low, self.high)
  end,
})

--- Equal density from `low` up to, but not including, `high`.
--- ```lua
--- print(lg.distributions.Uniform(-1, 1):sample({ 3 }))
--- ```
---@param low luagrad.DistributionParameter
---@param high luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Uniform(low, high, options) return new_uniform(low, high, options) end

local new_exponential = scalar.define({
  name = "Exponential",
  parameters = { positive("rate") },
  low = "0",
  log_density = "log(rate) - rate * x",
  formulas = {
    mean = "1 / rate",
    variance = "1 / (rate * rate)",
    entropy = "1 - log(rate)",
    cdf = "-expm1(-rate * x)",
    icdf = "-log1p(-u) / rate",
    mean_log = "-log(rate) - " .. EULER,
    log_mgf = "-log1p(-t / rate)",
    cross_entropy = "rate * E_mean - log(rate)",
  },
})

--- The wait for an event that comes at a constant `rate`.
--- ```lua
--- print(lg.distributions.Exponential(2).mean)
--- ```
---@param rate luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Exponential(rate, options) return new_exponential(rate, options) end

local new_laplace = scalar.define({
  name = "Laplace",
  parameters = LOCATION_AND_SCALE,
  log_density = Z .. "-abs(z) - log(2 * scale)",
  formulas = {
    mean = "loc",
    variance = "2 * scale * scale",
    entropy = "1 + log(2 * scale)",
    cdf = Z .. "tail = exp(where(z < 0, z, -z)) / 2; where(z < 0, tail, 1 - tail)",
    icdf = "z = log(2 * where(u < 0.5, u, 1 - u)); loc + scale * where(u < 0.5, z, -z)",
    distance = "d = where(t < loc, loc - t, t - loc); d + scale * exp(-d / scale)",
    cross_entropy = "E_distance / scale + log(2 * scale)",
  },
})

--- The density `exp(-abs(x - loc) / scale) / (2 * scale)`.
--- ```lua
--- print(lg.distributions.Laplace(0, 1):log_prob(2))
--- ```
---@param loc luagrad.DistributionParameter
---@param scale luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Laplace(loc, scale, options) return new_laplace(loc, scale, options) end

local new_cauchy = scalar.define({
  name = "Cauchy",
  parameters = LOCATION_AND_SCALE,
  log_density = Z .. "-2 * log(hypot(z, 1)) - log(pi * scale)",
  formulas = {
    mean = "nan",
    variance = "inf",
    entropy = "log(4 * pi * scale)",
    cdf = Z .. "atan2(1, -z) / pi",
    -- Measured from the nearer end, the angle keeps its digits in the tails.
    icdf = "z = 1 / tan(pi * where(u < 0.5, u, 1 - u)); loc + scale * where(u < 0.5, -z, z)",
  },
})

--- The Cauchy distribution, with median `loc`. Its mean is NaN and its variance infinite.
--- ```lua
--- print(lg.distributions.Cauchy(0, 1):cdf(1))
--- ```
---@param loc luagrad.DistributionParameter
---@param scale luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Cauchy(loc, scale, options) return new_cauchy(loc, scale, options) end

local new_gumbel = scalar.define({
  name = "Gumbel",
  parameters = LOCATION_AND_SCALE,
  log_density = Z .. "-maximum(z, -1000) - exp(-z) - log(scale)",
  formulas = {
    mean = "loc + scale * " .. EULER,
    variance = "square(pi * scale) / 6",
    entropy = "log(scale) + 1 + " .. EULER,
    cdf = Z .. "exp(-exp(-maximum(z, -10)))",
    icdf = "loc - scale * log(-log(u))",
    log_mgf = "t * loc + lgamma(1 - t * scale)",
    cross_entropy = "(E_mean - loc) / scale + exp(E_log_mgf + loc / scale) + log(scale)",
  },
})

--- The Gumbel distribution of maxima, with mode `loc`.
--- ```lua
--- print(lg.distributions.Gumbel(0, 1):sample({ 3 }))
--- ```
---@param loc luagrad.DistributionParameter
---@param scale luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Gumbel(loc, scale, options) return new_gumbel(loc, scale, options) end

local new_pareto = scalar.define({
  name = "Pareto",
  parameters = { positive("scale"), positive("alpha") },
  low = "scale",
  log_density = "log(alpha / scale) - (alpha + 1) * log(x / scale)",
  formulas = {
    mean = "a = where(alpha > 1, alpha, 2); where(alpha > 1, scale * a / (a - 1), inf)",
    variance = "a = where(alpha > 2, alpha, 3);"
      .. "where(alpha > 2, square(scale / (a - 1)) * a / (a - 2), inf)",
    entropy = "log(scale / alpha) + 1 + 1 / alpha",
    cdf = "-expm1(-alpha * log(x / scale))",
    icdf = "scale * exp(-log1p(-u) / alpha)",
    mean_log = "log(scale) + 1 / alpha",
    cross_entropy = "(alpha + 1) * (E_mean_log - log(scale)) - log(alpha / scale)",
  },
})

--- The power law in which a value is above `x` with the chance `(scale / x) ^ alpha`.
--- ```lua
--- print(lg.distributions.Pareto(1, 3).mean)
--- ```
---@param scale luagrad.DistributionParameter
---@param alpha luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Pareto(scale, alpha, options) return new_pareto(scale, alpha, options) end

return distributions
