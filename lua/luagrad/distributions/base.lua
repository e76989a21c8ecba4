-- What every distribution has. An instance holds only its parameters, so it passes through vmap and
-- compile as any table of tensors does, and nothing that is derived from them goes stale.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")
local selection = require("luagrad.internal.selection")
local shapes = require("luagrad.internal.shape")

--- A batch of probability distributions. Its parameters are fields too.
---@class luagrad.Distribution
---@field batch_shape luagrad.Shape The shape of the batch, to which the parameters broadcast
---@field event_shape luagrad.Shape The shape of one draw from one distribution
---@field mean luagrad.Tensor The expected value
---@field variance luagrad.Tensor The variance of each element
---@field stddev luagrad.Tensor The square root of the variance
---@field has_rsample boolean Whether `rsample` exists
---@field private [string] any
local Distribution = {}

--- A kind of distribution, and the metatable of its instances. Its functions take the instance.
---@class distributions.Kind
---@field name string
---@field fields table<string, fun(self: any): any> Those of luagrad.Distribution, and its own
---@field example fun(self: any): luagrad.Tensor A tensor with the parameters' dtype and device
---@field draw fun(self: any, shape: integer[]): luagrad.Tensor The batch broadcasts to `shape`
---@field log_prob fun(self: any, x: luagrad.Tensor, checks: boolean): luagrad.Tensor
---@field entropy? fun(self: any): luagrad.Tensor
---@field cdf? fun(self: any, x: luagrad.Tensor): luagrad.Tensor
---@field icdf? fun(self: any, p: luagrad.Tensor): luagrad.Tensor
---@field is_compound? boolean Whether it holds others, and so may run the user's transforms
---@field rebuild? fun(given: table, dtype: string, device: string): luagrad.Distribution
---@field [string] any

local base = {}

local COMMON_FIELDS = {
  event_shape = function() return {} end,
  stddev = function(self) return self.variance:sqrt() end,
  has_rsample = function() return true end,
}

---@param value any
---@return distributions.Kind?
local function kind_of(value)
  local kind = type(value) == "table" and getmetatable(value)
  return type(kind) == "table" and rawget(kind, "is_distribution") and kind or nil
end

--- Checks a distribution, and gives its kind.
---@param value any
---@param name? string
---@return distributions.Kind
function base.kind(value, name)
  return kind_of(value) or check.refuse(value, name or "self", "a distribution") --[[@as any]]
end

--- Completes a kind.
---@param kind distributions.Kind
---@return distributions.Kind
function base.define(kind)
  local wrap, fields = kind.is_compound and define.caller or define.op, kind.fields
  for _, name in ipairs({ "mean", "variance" }) do
    fields[name] = wrap(name, fields[name])
  end
  for _, name in ipairs({ "log_prob", "entropy", "cdf", "icdf" }) do
    kind[name] = kind[name] and wrap(name, kind[name])
  end
  kind.draw, kind.is_distribution = wrap("sample", kind.draw), true
  function kind.__index(self, name)
    local field = fields[name] or COMMON_FIELDS[name]
    if not field then return Distribution[name] end
    local value = field(self)
    return type(value) == "table" and shapes.new(value) or value
  end
  function kind.__tostring(self)
    local text = "%s(batch_shape = %s, event_shape = %s)"
    return text:format(kind.name, self.batch_shape, self.event_shape)
  end
  return kind
end

--- `self`, with any parameters that were all given as numbers placed where they can meet `x`.
---@param self any
---@param x luagrad.Tensor
---@return luagrad.Distribution
function base.beside(self, x)
  local kind, dtype = base.kind(self), x.dtype == "float64" and "float64" or "float32"
  if kind.is_compound then
    local copy = {}
    for name, part in pairs(self) do
      copy[name] = kind_of(part) and base.beside(part, x) or part
    end
    return setmetatable(copy, kind)
  end
  local numbers, example = rawget(self, "_numbers"), kind.example(self)
  if not numbers or example.dtype == dtype and example.device == x.device then return self end
  return kind.rebuild(numbers, dtype, x.device)
end

--- Two distributions, placed where they can meet.
---@param p any
---@param q any
---@return luagrad.Distribution
---@return luagrad.Distribution
function base.beside_each_other(p, q)
  p = base.beside(p, base.kind(q).example(q))
  return p, base.beside(q, base.kind(p).example(p))
end

--- Calls one of a kind's functions, which it may lack.
---@param self any
---@param name string
---@param ... any
---@return luagrad.Tensor
function base.call(self, name, ...)
  local kind = base.kind(self)
  return (kind[name] or fail("a %s has no %s", kind.name, name))(self, ...)
end

--- The distribution and a value of it, both ready to meet.
---@param self any
---@param x any
---@param name string
---@return luagrad.Distribution
---@return luagrad.Tensor
local function with_value(self, x, name)
  local example = base.kind(self).example(self)
  if type(x) == "table" or not lg.is_tensor(check.operand(x, name)) then
    x = lg.tensor(x, { dtype = example.dtype, device = example.device })
  end
  local event, shape = self.event_shape, x.shape
  if #shape < #event or not shapes.equal({ unpack(shape, #shape - #event + 1) }, event) then
    fail("a value of shape %s does not end in the event shape %s", shape, event)
  end
  selection.broadcast({ unpack(shape, 1, #shape - #event) }, self.batch_shape)
  return base.beside(self, x), x
end

---@param self any
---@param ... any
---@return luagrad.Tensor
local function draw(self, ...)
  local kind, sizes, options = base.kind(self), {}, nil
  if type((...)) ~= "nil" then
    sizes, options = check.sizes("shape", ...)
  end
  check.options(options, {})
  return kind.draw(self, dims.join(sizes, self.batch_shape))
end

--- Random draws, with no gradient. Their shape is the given one, then `batch_shape`, and then
--- `event_shape`.
--- ```lua
--- print(lg.distributions.Poisson(lg.tensor({ 1, 100 })):sample({ 3 }))
--- ```
---@param ... integer|integer[] The shape, as a list or one by one. Without it, one draw
---@return luagrad.Tensor
function Distribution:sample(...) return draw(self, ...):detach() end

--- As `sample`, but the draws have derivatives by the parameters (the reparameterisation trick).
--- ```lua
--- local normal = lg.distributions.Normal(lg.zeros(2, { requires_grad = true }), 1)
--- normal:rsample({ 5 }):square():mean():backward()
--- ```
---@param ... integer|integer[]
---@return luagrad.Tensor
function Distribution:rsample(...)
  local kind = base.kind(self)
  if not self.has_rsample then
    fail("a draw from this %s has no derivative; use sample, with log_prob", kind.name)
  end
  return (draw(self, ...))
end

--- The logarithm of the density at `value`, or of its chance. A value outside the support is an
--- error, or with `validate_args = false` gives -inf.
--- ```lua
--- print(lg.distributions.Normal(0, 1):log_prob(lg.tensor({ 0, 1 })))
--- ```
---@param value luagrad.Operand|table
---@return luagrad.Tensor
function Distribution:log_prob(value)
  local placed, x = with_value(self, value, "value")
  return (base.call(placed, "log_prob", x, true))
end

--- The entropy of each distribution in the batch, in nats.
--- ```lua
--- print(lg.distributions.Bernoulli(0.5):entropy())
--- ```
---@return luagrad.Tensor
function Distribution:entropy() return (base.call(self, "entropy")) end

--- The chance that a draw is at most `value`.
--- ```lua
--- print(lg.distributions.Normal(0, 1):cdf(1.96))
--- ```
---@param value luagrad.Operand|table
---@return luagrad.Tensor
function Distribution:cdf(value)
  local placed, x = with_value(self, value, "value")
  return (base.call(placed, "cdf", x))
end

--- The inverse of `cdf`: the quantile function.
--- ```lua
--- print(lg.distributions.Normal(0, 1):icdf(0.975))
--- ```
---@param chance luagrad.Operand|table
---@return luagrad.Tensor
function Distribution:icdf(chance)
  local placed, p = with_value(self, chance, "chance")
  return (base.call(placed, "icdf", p))
end

for name, method in pairs(Distribution) do
  Distribution[name] = define.caller(name, method)
end

return base
