local helper = require("spec.helper")
local lg = require("luagrad")

local D, holds, raises, inf = lg.distributions, helper.holds, helper.raises, math.huge

local function T(values) return lg.tensor(values, { dtype = "float64" }) end

-- The tanh-sinh rule from `low` to `high`, which takes a density that is infinite at an end.
local STEP = 1 / 1024
local function quadrature(low, high)
  local t = lg.range(-3 / STEP, 3 / STEP):to("float64") * STEP
  local z = math.pi * t:sinh()
  return low + (high - low) * z:sigmoid(),
    (high - low) * z:sigmoid() * (-z):sigmoid() * math.pi * t:cosh() * STEP
end

-- Each with the range that holds its mass.
local CONTINUOUS = {
  Normal = { D.Normal(T(0.5), 0.7), -12, 12 },
  LogNormal = { D.LogNormal(T(-0.5), 0.4), 0, 40 },
  Uniform = { D.Uniform(T(0.25), 0.75), 0.25, 0.75 },
  Exponential = { D.Exponential(T(1.5)), 0, 40 },
  Laplace = { D.Laplace(T(0), 0.3), -6, 6 },
  Gumbel = { D.Gumbel(T(1), 0.8), -4, 40 },
  Pareto = { D.Pareto(T(0.2), 9), 0.2, 40 },
  Gamma = { D.Gamma(T(2.5), 3), 0, 40 },
  Chisquare = { D.Chisquare(T(3)), 0, 90 },
  Beta = { D.Beta(T(1.5), 3), 0, 1 },
}

describe("integrals of the density", function()
  for name, case in pairs(CONTINUOUS) do
    it("give the moments, entropy, cdf and divergences of " .. name, function()
      local p = case[1]
      local x, weights = quadrature(case[2], case[3])
      local own = p:log_prob(x)
      local function expect(values) return (weights * own:exp() * values):sum() end
      holds(lg.stack({ expect(1), expect(x), expect((x - p.mean) ^ 2), expect(-own) }), {
        1,
        p.mean:item(),
        p.variance:item(),
        p:entropy():item(),
      }, 1e-3)
      if name ~= "Beta" then
        local below, parts = quadrature(case[2], p.mean:item())
        holds(p:cdf(p.mean), (parts * p:log_prob(below):exp()):sum(), 1e-6)
      end
      holds(D.kl_divergence(p, p), 0, 0)
      local others = { D.Normal(1, 2), D.Gumbel(0, 2), D.Exponential(2), D.Gamma(3, 2) }
      others[5], others[6], others[7] = D.Beta(2, 4), D.Uniform(0, 2), D.Pareto(0.1, 2)
      if name == "Normal" or name == "Laplace" then others[8] = D.Laplace(0.2, 2) end
      for _, q in ipairs(others) do
        local ok, divergence = pcall(D.kl_divergence, p, q)
        if not ok then
          assert.matches("no closed form from a [LPB]%a+ to a Gumbel", divergence)
        elseif pcall(q.log_prob, q, x) then
          holds(divergence, expect(own - q:log_prob(x)), 1e-3)
        else
          holds(divergence, inf)
        end
      end
    end)
  end
end)

describe("sums of the chances", function()
  it("give the entropy and divergences of counts", function()
    local lax = { validate_args = false }
    local k = lg.range(0, 400):to("float64")
    for _, pair in ipairs({
      { D.Bernoulli(T(0.3), lax), D.Bernoulli(nil, 1), 2 },
      { D.Bernoulli(T(0.3), lax), D.Poisson(2), 2 },
      { D.Binomial(40, T(0.3), lax), D.Binomial(40, nil, -2), 41 },
      { D.Geometric(nil, T(-1)), D.Geometric(0.6), 401 },
      { D.Poisson(T(150)), D.Poisson(120), 401 },
    }) do
      local p, q, counts = pair[1], pair[2], k:narrow(1, 1, pair[3])
      local own = p:log_prob(counts)
      holds(p:entropy(), -(own:exp() * own):sum(), 1e-10)
      holds(D.kl_divergence(p, q), (own:exp() * (own - q:log_prob(counts))):sum(), 1e-10)
    end
    holds(D.kl_divergence(D.Poisson(1), D.Binomial(9, 0.5)), inf)
  end)
end)

describe("a distribution", function()
  it("has shapes that follow its parameters", function()
    local d = D.Independent(D.Normal(lg.zeros(4, 1), lg.ones(3)), 1)
    assert.equal("Independent(batch_shape = {4}, event_shape = {3})", tostring(d))
    assert.same({ 2, 5, 4, 3 }, d:sample(2, 5).shape)
    assert.same({ 0, 4 }, d:log_prob(d:sample({ 0 })).shape)
    assert.same({ 0, 2 }, D.Categorical(lg.ones(2, 3)):sample(0).shape)
  end)

  it("passes through vmap and compile, and sees changes to its parameters", function()
    local normals = lg.vmap(function(x) return D.Normal(x, 2) end)(lg.tensor({ 1, 5 }))
    holds(normals:cdf(5), { 0.97725, 0.5 })
    local mean = lg.compile(function() return normals.mean end)
    mean()
    normals.loc:add_(1)
    holds(mean(), { 2, 6 })
    normals.loc = lg.zeros(2)
    holds(mean(), { 0, 0 })
  end)

  it("can be differentiated again and again", function()
    local scale = lg.tensor(2, { requires_grad = true })
    local d = D.Normal(lg.zeros(3), scale)
    d:entropy():sum():backward()
    d:entropy():sum():backward()
    holds(scale.grad, 3)
    assert.is_false(d:sample().requires_grad)
  end)

  it("of numbers takes the dtype and device of what it meets", function()
    holds(D.Normal(0.1, 1):cdf(T(0.1)), 0.5, 0)
    local there = D.Normal(lg.zeros(2, { device = "meta" }), 1)
    assert.equal("meta", D.kl_divergence(there, D.Normal(0, 1)).device)
    assert.equal("float16", D.Gamma(2, 1, { dtype = "float16" }):sample().dtype)
  end)

  it("is exact at chances of 0 and 1, and keeps finite gradients there", function()
    holds(D.Bernoulli(T({ 0, 1, 1 })):log_prob({ 0, 1, 0 }), { 0, 0, -inf })
    holds(D.Bernoulli({ logits = T({ -inf, inf, 800 }) }):entropy(), { 0, 0, 0 })
    local function entropy(x) return D.Categorical({ logits = x }):entropy() end
    holds(lg.grad(entropy)(T({ 0, -inf, 0 })), { 0, 0, 0 })
    holds(
      D.kl_divergence(D.Categorical({ { 1, 0 }, { 1, 1 } }), D.Categorical({ 1, 0 })),
      { 0, inf }
    )
    local function mixed(w)
      return D.MixtureSameFamily(D.Categorical(w), D.Normal({ 0, 1 }, 1)):log_prob(0)
    end
    holds(lg.grad(mixed)(T({ 1, 0 }))[1], 0)
    local squashed = D.TransformedDistribution(D.Normal(0, 9), D.TanhTransform())
    assert.is_true(squashed:log_prob({ -1, 1 }):isfinite():all():item())
  end)

  it("gives -inf outside its support if it does not validate, and in a mixture", function()
    local function density(rate) return D.Gamma(2, rate, { validate_args = false }):log_prob(-1) end
    holds(lg.stack({ lg.value_and_grad(density)(T(1)) }), { -inf, 0 })
    holds(
      D.Categorical({ 1, 1 }, { validate_args = false }):log_prob({ 0, 2 }),
      { -inf, -math.log(2) }
    )
    local steps = D.MixtureSameFamily(D.Categorical({ 1, 3 }), D.Uniform({ 0, 1 }, { 1, 2 }))
    holds(steps:log_prob({ 0.5, 1.5, 3 }):exp(), { 0.25, 0.75, 0 })
  end)

  it("takes a transform of vectors", function()
    local flow = D.Transform({
      forward = function(x) return x:cumsum(-1) * 2 end,
      inverse = function(y) return y:diff({ prepend = 0 }) / 2 end,
      log_abs_det_jacobian = function(x) return x:full_like(math.log(2)):sum(-1) end,
      event_dim = 1,
    })
    local walk = D.TransformedDistribution(D.Normal(lg.zeros(3), 1), flow)
    local same = D.MultivariateNormal(lg.zeros(3), { scale_tril = lg.ones(3, 3):tril() * 2 })
    local y = walk:sample(4)
    holds(walk:log_prob(y), same:log_prob(y))
    holds(D.kl_divergence(walk, D.TransformedDistribution(D.Normal(lg.ones(3), 1), flow)), 1.5)
  end)

  it("names what is wrong", function()
    raises(function() D.Normal(0, -1) end, "Normal", "scale must be above 0, not -1")
    raises(function() D.Normal(0, lg.zeros(2)) end, "Normal", "scale must be above 0")
    raises(function() D.Bernoulli(0.5, 0) end, "give one of probs, logits")
    raises(function() D.Categorical({ 0, 0 }) end, "all 0")
    raises(function() D.Categorical({ 1, 1 }):log_prob(0) end, "log_prob", "count from 1")
    raises(function() D.Categorical({ 1, 1 }):log_prob(-1) end, "count from 1")
    raises(function() D.Poisson(1):log_prob(0.5) end, "whole number from 0")
    raises(function() D.Dirichlet({ 1, 1 }):log_prob({ 0.5, 0.6 }) end, "sum to 1")
    raises(function() D.Dirichlet({ 1, 1 }):log_prob({ 1 }) end, "event shape {2}")
    raises(function() D.Poisson(1):rsample() end, "rsample", "no derivative")
    raises(function() D.MultivariateNormal({ 0, 0 }, { { 2, 1 }, { 0, 2 } }) end, "symmetric")
    raises(function() D.kl_divergence(D.Normal(0, 1), D.Poisson(1)) end, "Normal to a Poisson")
    local bent = D.TransformedDistribution(D.Normal(0, 1), D.ExpTransform())
    raises(function() return bent.mean end, "mean", "affine")
  end)
end)
