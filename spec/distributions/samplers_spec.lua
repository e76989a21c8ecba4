-- Seeded statistical tests. Each bound is one that a right sampler passes 9,999 times in 10,000.
local helper = require("spec.helper")
local lg = require("luagrad")

local D, holds = lg.distributions, helper.holds
local ON_CPU = helper.device == "cpu"
local COUNT = ON_CPU and 20000 or 2000

local function T(values, dtype)
  return lg.tensor(values, { dtype = dtype or "float64", device = helper.device })
end

-- Kolmogorov and Smirnov's test that each column of `chances` is uniform.
local function is_uniform(chances)
  local sorted = chances:to("cpu", "float64"):reshape(#chances, -1):sort(1)
  local ranks = (lg.range(1, #sorted):unsqueeze(2) - 0.5) / #sorted
  local distance = (sorted - ranks):abs():max():item() * math.sqrt(#sorted)
  assert(distance < 2.23, "the Kolmogorov-Smirnov statistic is " .. distance)
end

-- Each column's mean is within four standard errors of the expected one.
local function averages(samples, expected)
  samples = samples:to("cpu", "float64")
  local errors = (samples:mean(1) - expected:to("cpu")):abs() / (samples:std(1) + 1e-12)
  local worst = errors:max():item() * math.sqrt(#samples)
  assert(worst < 4, ("a mean is off by %g standard errors"):format(worst))
end

before_each(function() lg.seed(1) end)

describe("draws follow the cdf of", function()
  local loc, scale = T({ -1, 30 }), T({ 0.5, 4 })
  for name, arguments in pairs({
    Normal = { loc, scale },
    LogNormal = { loc, scale },
    Uniform = { loc, loc + scale },
    Exponential = { scale },
    Laplace = { loc, scale },
    Cauchy = { loc, scale },
    Gumbel = { loc, scale },
    Pareto = { scale, scale },
    Gamma = { T({ 0.02, 0.7, 1, 3.5, 200, 1e7 }), 3 },
    Chi2 = { scale },
  }) do
    it(name, function()
      local d = D[name](unpack(arguments))
      is_uniform(d:cdf(d:sample(COUNT)))
    end)
  end

  it("Beta, Dirichlet and StudentT, where it is elementary", function()
    local a = T({ 0.05, 0.6, 9 })
    is_uniform(D.Beta(a, 1):sample(COUNT) ^ a)
    is_uniform(D.Dirichlet(T({ 0.3, 0.4, 0.6 })):sample(COUNT):select(2, 1) ^ 0.3)
    local t = (D.StudentT(T(2), 1, 3):sample(COUNT) - 1) / 3
    is_uniform(0.5 + t / (2 * (2 + t * t):sqrt()))
  end)

  it("a mixture and a transformed distribution", function()
    local mixture = D.MixtureSameFamily(D.Categorical({ 1, 3 }), D.Normal(loc, scale))
    is_uniform(mixture:cdf(mixture:sample(COUNT)))
    local steps = { D.AffineTransform(loc / 30, -scale), D.SigmoidTransform() }
    local transformed = D.TransformedDistribution(D.Normal(0, 1), steps)
    local x = transformed:sample(COUNT)
    is_uniform(transformed:cdf(x))
    averages((x[{ {}, 1 }] - x:mean(1)[1]) * x[{ {}, 2 }], T(0))
  end)
end)

describe("draws follow the chances of", function()
  local LAX = { validate_args = false }
  for name, d in pairs({
    Bernoulli = D.Bernoulli(nil, T({ -2, 0.5 }), LAX),
    Geometric = D.Geometric(T({ 0.05, 0.7, 1 })),
    Poisson = D.Poisson(T({ 0, 0.3, 9.9, 10, 45, 400 })),
    Binomial = D.Binomial(T({ 0, 7, 19, 21, 600, 500 }), T({ 0.5, 0.9, 0.5, 0.5, 0.97, 0.4 }), LAX),
    Categorical = D.Categorical(T({ { 1, 0, 3 }, { 5, 4, 1 } })),
  }) do
    it(name, function()
      -- A count less a uniform share of its own chance has a uniform cdf.
      local first = name == "Categorical" and 1 or 0
      local counts = lg.range(first, first > 0 and 3 or 600):to(helper.device):unsqueeze(2)
      local chances = d:log_prob(counts):exp()
      local positions = d:sample(COUNT):to("int64") + 1 - first
      local own = chances:gather(1, positions)
      is_uniform(chances:cumsum(1):gather(1, positions) - own * own:rand_like())
    end)
  end
end)

describe("draws have the mean, variance and entropy of", function()
  local factor = T({ { 1, 0 }, { -2, 0.5 } })
  for name, d in pairs({
    Beta = D.Beta(T({ 0.5, 30 }), 2),
    Dirichlet = D.Dirichlet(T({ 0.8, 2, 5 })),
    StudentT = D.StudentT(T(12), 1, 2),
    MultivariateNormal = D.MultivariateNormal(T({ 1, 2 }), { scale_tril = factor }),
    OneHotCategorical = D.OneHotCategorical({ logits = T({ 0, 1, -1 }) }),
    Categorical = D.Categorical(T({ 1, 2, 5 })),
    Poisson = D.Poisson(T({ 2, 700, 1e9 })),
    Binomial = D.Binomial(T({ 12, 1e4, 1e10 }), 0.2),
    TransformedDistribution = D.TransformedDistribution(
      D.Independent(D.Gamma(T({ 2, 3 }), 1), 1),
      D.AffineTransform(1, -3).inv
    ),
  }) do
    it(name, function()
      local x = d:sample(COUNT)
      averages(x, d.mean)
      averages((x - d.mean) ^ 2, d.variance)
      averages(-d:log_prob(x), d:entropy())
    end)
  end
end)

describe("implicit reparameterisation", function()
  it("moves a gamma draw so that its cdf stays", function()
    local a = T({ 0.05, 0.9, 4, 63, 65, 3000 }):expand({ 50, 6 })
    local x, slope = lg.jvp(function(b) return D.Gamma(b, 1):rsample() end, a, a:ones_like())
    local step = a:sqrt() * 1e-5
    local change = (lg.gammainc(a + step, x) - lg.gammainc(a - step, x)) / (2 * step)
    holds(slope * D.Gamma(a, 1):log_prob(x):exp() / -change, a:ones_like(), 1e-5)
  end)

  -- Each row has its own parameters, so the gradient of a sum holds each draw's own.
  local function derivative(f)
    return lg.grad(function(a) return f(a):sum() end)
  end

  for name, make in pairs({
    Gamma = function(a) return D.Gamma(a, 2) end,
    Beta = function(a) return D.Beta(a, 1.5) end,
    Dirichlet = D.Dirichlet,
  }) do
    it("gives unbiased first and second derivatives for " .. name, function()
      local a, weights = T({ 0.7, 3 }), T({ 1, -2 })
      local sampled = derivative(function(b) return make(b):rsample() ^ 2 * weights end)
      local exact = derivative(
        function(b) return (make(b).variance + make(b).mean ^ 2) * weights end
      )
      local many = a:expand({ COUNT / 4, 2 })
      averages(sampled(many), exact(a))
      if ON_CPU then averages(derivative(sampled)(many), derivative(exact)(a)) end
    end)
  end

  it("keeps draws with tiny concentrations inside the support", function()
    local a = T({ 1e-4, 1e-4 }, "float32")
    for _, make in ipairs({ D.Dirichlet, function(b) return D.Beta(b, b) end, D.Chi2 }) do
      local value, slope = lg.value_and_grad(
        function(b) return make(b):log_prob(make(b):rsample(50)):sum() end
      )(a)
      assert.is_true((slope + value):isfinite():all():item())
    end
  end)
end)

describe("a sampler", function()
  local function draw_all(a)
    return lg.stack({
      D.Gamma(a, 1):rsample(),
      D.Poisson(a * 20):sample(),
      D.Binomial(90, a / 4):sample(),
      D.Categorical(a):sample(a.shape):to(a.dtype),
    }, -1)
  end
  local a = T({ 0.5, 2 })

  it("gives each example of a vmap its own draws", function()
    local x = lg.vmap(draw_all)(a:expand({ 500, 2 }))
    averages(x, T({ { 0.5, 10, 11.25, 1.8 }, { 2, 40, 45, 1.8 } }))
    assert.is_true(x:std(1):gt(0.3):all():item())
  end)

  it("takes little more memory than a large result, and draws each part anew", function()
    local rates = T({ 3, 400 }, "float32"):repeat_interleave(2 ^ 17)
    local poisson = D.Poisson(rates)
    local before = helper.settled_bytes()
    local x = poisson:sample()
    assert.is_true(lg.memory(helper.device).peak - before < 2 * 4 * #rates)
    averages(x:reshape(2, -1):t():to("float64"), T({ 3, 400 }))
    assert.is_false(lg.equal(x:narrow(1, 1, 100), x:narrow(1, 1 + 2 ^ 15, 100)))
  end)

  it("draws the same when compiled, and on any device", function()
    local compiled, graphs = require("spec.graph.support").counted(draw_all)
    local expected = { draw_all(a:to("cpu")), draw_all(a:to("cpu")) }
    lg.seed(1)
    holds(compiled(a), expected[1], 1e-12)
    holds(compiled(a), expected[2], 1e-12)
    assert.equal(1, graphs())
  end)
end)
