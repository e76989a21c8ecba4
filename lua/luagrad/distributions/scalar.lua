-- Makes a kind of distribution over numbers from formulas, each of which runs as one kernel. They
-- are written over the parameters' names, the value x and the chance u.
local base = require("luagrad.distributions.base")
local draws = require("luagrad.distributions.draws")
local engine = require("luagrad.internal.engine")
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local pairs = require("luagrad.internal.pairs")
local parameters = require("luagrad.distributions.parameters")

---@class distributions.Scalar
---@field name string
---@field parameters distributions.Parameter[]
---@field low? string The ends of the support, if it has them
---@field high? string
---@field open? "low"|"high" The end at which the density is 0
---@field counts? boolean Whether its values are whole numbers
---@field is_wide? boolean Whether its terms cancel, so that `log_prob` is calculated in float64
---@field derived? table<string, string> Further fields
---@field log_density string Within the support, before `log_normaliser` is taken off
---@field log_normaliser? string The costly terms that are the same for every x
---@field formulas table<string, string> mean, variance, entropy, cdf, icdf, and those of kl.lua
---@field draw? fun(self: any, shape: integer[]): luagrad.Tensor By `icdf` unless given
---@field [string] any The rest is as in distributions.Kind, and may replace a formula

local scalar = {}

-- A distribution with `probs` or `logits` has a version of each formula for each. In them p is the
-- chance, q is 1 - p, and log_p(k) and log_q(k) are k times their logarithms.
local CHANCES = {
  probs = { "p = probs; q = 1 - p;", p = "xlogy(%s, p)", q = "xlog1py(%s, -p)" },
  logits = {
    "p = sigmoid(logits); q = sigmoid(-logits);",
    p = "times(%s, logsigmoid(logits))",
    q = "times(%s, logsigmoid(-logits))",
  },
}

---@param text string
---@param chance string
---@return string
local function in_terms_of(text, chance)
  local forms = CHANCES[chance]
  return forms[1] .. text:gsub("log_([pq])(%b())", function(of, k) return forms[of]:format(k) end)
end

--- A formula as a function of an instance, and then of the `others`.
---@param kind { name: string, parameters: distributions.Parameter[], one_of?: string[] }
---@param text string
---@param others? string
---@return fun(self: any, ...: luagrad.Operand): luagrad.Tensor
function scalar.formula(kind, text, others)
  local function version(chance)
    local names = {}
    for _, parameter in ipairs(kind.parameters) do
      local name = parameter.name
      if name == chance or not CHANCES[name] then names[#names + 1] = name end
    end
    local inputs = ("%s %s"):format(others or "", table.concat(names, " "))
    local run = fused(kind.name, inputs, chance and in_terms_of(text, chance) or text)
    return function(self, ...)
      local operands = { ... }
      for _, name in ipairs(names) do
        operands[#operands + 1] = self[name]
      end
      return run(unpack(operands))
    end
  end
  if not kind.one_of then return version() end
  local by_probs, by_logits = version("probs"), version("logits")
  return function(self, ...) return (rawget(self, "probs") and by_probs or by_logits)(self, ...) end
end

--- A copy of an instance with `f` applied to each parameter.
---@param self any
---@param f fun(x: luagrad.Tensor): luagrad.Tensor
---@return luagrad.Distribution
function scalar.map(self, f)
  local kind, copy = base.kind(self), {}
  for _, parameter in ipairs(kind.parameters) do
    local x = rawget(self, parameter.name)
    copy[parameter.name] = x and f(x)
  end
  return setmetatable(copy, kind)
end

--- `text`, with x moved inside the support, and `outside` for its value where x was not. A formula
--- that met such an x would spoil the gradient even there.
---@param spec distributions.Scalar
---@param text string
---@param outside string Over the value as `given`
---@return string
local function within_support(spec, text, outside)
  if not spec.low then return text end
  local steps, value = text:match("^(.-)([^;]*)$")
  local above, below = spec.open == "low" and ">" or ">=", "<"
  if spec.high and spec.open ~= "high" then below = "<=" end
  local inside = spec.high and ("(%s + %s) / 2"):format(spec.low, spec.high) or spec.low .. " + 1"
  local ok = ("(x %s %s) * (x %s %s)"):format(above, spec.low, below, spec.high or "inf")
  local moved = ("given = x; ok = %s; x = where(ok, x, %s);"):format(ok, inside)
  return ("%s %s where(ok, %s, where(given ~= given, given, %s))"):format(
    moved,
    steps,
    value,
    outside
  )
end

---@param spec distributions.Scalar
---@return fun(self: any, x: luagrad.Tensor, checks: boolean): luagrad.Tensor
local function log_prob(spec)
  local allowed = ("(x %s %s) * (x <= %s)%s"):format(
    spec.open == "low" and ">" or ">=",
    spec.low or "-inf",
    spec.high or "inf",
    spec.counts and " * (x == floor(x))" or ""
  )
  local faults = scalar.formula(spec, ("logical_not(%s)"):format(allowed), "x")
  local message = ("a value is not a %snumber from %s to %s, as those of a %s are"):format(
    spec.counts and "whole " or "",
    spec.low or "-inf",
    spec.high or "inf",
    spec.name
  )
  local normaliser = spec.log_normaliser and scalar.formula(spec, spec.log_normaliser)
  local density =
    scalar.formula(spec, within_support(spec, spec.log_density .. " - c", "-inf"), "x c")
  return function(self, x, checks)
    if checks and self._validates then engine.check_none(faults(self, x), "log_prob", message) end
    if not spec.is_wide then return density(self, x, normaliser and normaliser(self) or 0) end
    local wide = scalar.map(self, function(y) return engine.cast(y, "float64") end)
    local result = density(wide, engine.cast(x, "float64"), normaliser and normaliser(wide) or 0)
    return engine.cast(result, floats.common(x, base.kind(self).example(self)))
  end
end

--- Draws by inversion. A chance of 0 might give an infinity, so it moves up by half a step.
---@param spec distributions.Scalar
---@return fun(self: any, shape: integer[]): luagrad.Tensor
local function by_inversion(spec)
  local invert = scalar.formula(spec, "u = maximum(u, least);" .. spec.formulas.icdf, "u least")
  return function(self, shape)
    local like = base.kind(self).example(self)
    local u = draws.uniform(shape, like)
    return engine.cast(invert(self, u, floats.epsilon(u.dtype) / 4), like.dtype)
  end
end

---@param spec distributions.Scalar
---@return fun(...: any): luagrad.Distribution constructor
function scalar.define(spec)
  local kind, texts =
    spec, --[[@as any]]
    spec.formulas
  local last = spec.parameters[#spec.parameters].name
  function kind.example(self) return rawget(self, "probs") or self[last] end
  kind.fields = kind.fields or {}
  function kind.fields.batch_shape(self) return kind.example(self).shape end
  function kind.fields.has_rsample() return not spec.counts end
  for _, name in ipairs({ "mean", "variance" }) do
    kind.fields[name] = scalar.formula(spec, texts[name])
  end
  for name, text in pairs(spec.derived or {}) do
    kind.fields[name] = scalar.formula(spec, text)
  end
  kind.log_prob, kind.draw = log_prob(spec), spec.draw or by_inversion(spec)
  kind.entropy = kind.entropy or scalar.formula(spec, texts.entropy)
  if texts.cdf then
    local text = within_support(spec, texts.cdf, "given > " .. (spec.low or ""))
    kind.cdf = scalar.formula(spec, text, "x")
  end
  if texts.icdf then
    kind.icdf = scalar.formula(spec, "u = where((u < 0) + (u > 1), nan, u);" .. texts.icdf, "u")
  end
  return parameters.constructor(base.define(kind --[[@as distributions.Kind]]))
end

return scalar
