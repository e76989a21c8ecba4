-- The Kullback-Leibler divergence. Between distributions over real numbers it is the cross-entropy
-- less the entropy. The formula `cross_entropy` of q names what it needs of p as E_mean,
-- E_mean_log and so on, so a pair needs no rule of its own.
local base = require("luagrad.distributions.base")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local scalar = require("luagrad.distributions.scalar")
local selection = require("luagrad.internal.selection")
local shapes = require("luagrad.internal.shape")

---@class luagrad.distributions
local distributions = {}

-- Two expectations are functions of t, which q gives: log E exp(t x), and E abs(x - t).
local ARGUMENTS = { log_mgf = "-1 / scale", distance = "loc" }

--- A formula of an instance's parameters.
---@param self any
---@param text string
---@param others? string
---@param ... luagrad.Operand
---@return luagrad.Tensor
local function evaluate(self, text, others, ...)
  return scalar.formula(base.kind(self), text, others)(self, ...)
end

--- Nil if p lacks an expectation that q needs.
---@param p any
---@param q any
---@return luagrad.Tensor?
local function cross_entropy(p, q)
  local known, text = base.kind(p).formulas, base.kind(q).formulas.cross_entropy
  if not text then return nil end
  local names, values = {}, {}
  for name in text:gmatch("E_([%w_]+)") do
    -- Kinds with neither of these two formulas have heavy tails, and their mean may be NaN.
    if not (known[name] and (known.cross_entropy or known.mean_log)) then return nil end
    local t = ARGUMENTS[name] and evaluate(q, ARGUMENTS[name]) or 0
    names[#names + 1], values[#names + 1] = "E_" .. name, evaluate(p, known[name], "t", t)
  end
  return evaluate(q, text, table.concat(names, " "), unpack(values))
end

---@param p any
---@param q any
---@return luagrad.Tensor?
local function by_expectations(p, q)
  local of_p, of_q = base.kind(p), base.kind(q)
  local cross = cross_entropy(p, q)
  if not cross then return nil end
  -- Like terms then cancel exactly, and the divergence from a distribution to itself is 0.
  local divergence = cross - (of_p == of_q and cross_entropy(p, p) or p:entropy())
  if not of_q.low then return divergence end
  local low, high = evaluate(p, of_p.low), evaluate(p, of_p.high or "inf")
  local text = ("where((from < %s) + (to > %s), inf, d)"):format(of_q.low, of_q.high or "inf")
  return evaluate(q, text, "d from to", divergence, low, high)
end

local normals =
  fused("kl_divergence", "m s n t", "r = s / t; (r * r - 1 + square((m - n) / t)) / 2 - log(r)")
local cauchys =
  fused("kl_divergence", "m s n t", "log1p((square(s - t) + square(m - n)) / (4 * s * t))")
local poissons = fused("kl_divergence", "a b", "xlogy(a, a) - xlogy(a, b) + b - a")

---@param formula function
---@return fun(p: any, q: any): luagrad.Tensor
local function of_locations(formula)
  return function(p, q) return formula(p.loc, p.scale, q.loc, q.scale) end
end

--- Between two distributions of tries, where p expects these successes and failures.
---@param p any
---@param q any
---@param successes string
---@param failures string
---@return luagrad.Tensor
local function of_tries(p, q, successes, failures)
  local s, f = evaluate(p, successes), evaluate(p, failures)
  local text = "log_p(s) + log_q(f)"
  return evaluate(p, text, "s f", s, f) - evaluate(q, text, "s f", s, f)
end

-- The pairs that need a rule of their own, or are common enough to want one kernel.
local PAIRS = {
  ["Normal Normal"] = of_locations(normals),
  ["LogNormal LogNormal"] = of_locations(normals),
  ["Cauchy Cauchy"] = of_locations(cauchys),
  ["Poisson Poisson"] = function(p, q) return poissons(p.rate, q.rate) end,
  ["Bernoulli Bernoulli"] = function(p, q) return of_tries(p, q, "p", "q") end,
  ["Geometric Geometric"] = function(p, q) return of_tries(p, q, "1", "q / p") end,
  ["Bernoulli Poisson"] = function(p, q) return q.rate - p.probs:xlogy(q.rate) - p:entropy() end,
  ["Binomial Binomial"] = function(p, q)
    local faults = p.total_count:lt(q.total_count)
    engine.check_none(faults, "kl_divergence", "there is no closed form if q has more tries than p")
    local divergence = of_tries(p, q, "total_count * p", "total_count * q")
    return lg.where(p.total_count:gt(q.total_count), math.huge, divergence)
  end,
}

---@type fun(p: any, q: any): luagrad.Tensor?
local between_scalars = define.op("kl_divergence", function(p, q)
  local of_p, of_q = base.kind(p), base.kind(q)
  local rule = PAIRS[of_p.name .. " " .. of_q.name]
  if rule then return rule(p, q) end
  if not (of_p.formulas and of_q.formulas) or of_p.counts ~= of_q.counts then return nil end
  if of_q.low and not of_p.low or of_q.high and not of_p.high then
    return (of_p.example(p):detach() + of_q.example(q):detach()):full_like(math.huge)
  end
  return by_expectations(p, q)
end)

--- The Kullback-Leibler divergence of `p` from `q`: the mean under `p` of the difference of their
--- `log_prob`. It is infinite if `p` can take values that `q` cannot, and an error for a pair with
--- no closed form.
--- ```lua
--- local D = lg.distributions
--- print(D.kl_divergence(D.Normal(lg.ones(2), 0.5), D.Normal(0, 1)))
--- ```
---@param p luagrad.Distribution
---@param q luagrad.Distribution
---@return luagrad.Tensor
function distributions.kl_divergence(p, q)
  local of_p, of_q = base.kind(p, "p"), base.kind(q, "q")
  if not shapes.equal(p.event_shape, q.event_shape) then
    fail("the event shapes %s and %s differ", p.event_shape, q.event_shape)
  end
  selection.broadcast(p.batch_shape, q.batch_shape)
  local rule = of_p == of_q and of_p.divergence or between_scalars ---@type function
  local divergence = rule(base.beside_each_other(p, q))
  if not divergence then
    fail(
      "there is no closed form from a %s to a %s; estimate it from samples",
      of_p.name,
      of_q.name
    )
  end
  return divergence
end

return distributions
