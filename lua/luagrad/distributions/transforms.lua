-- Invertible functions, for TransformedDistribution.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")

---@class luagrad.distributions
local distributions = {}

--- An invertible function, which is called as `transform(x)`.
---@class luagrad.Bijection
---@field inv luagrad.Bijection The inverse
---@field event_dim integer How many of the last dimensions it mixes
---@field package _rule distributions.Rule
---@field package _operands luagrad.Operand[]
---@field package _inverted? boolean
---@overload fun(x: luagrad.Tensor): luagrad.Tensor
local Bijection = {}

--- Each function takes the transform's operands last.
---@class distributions.Rule
---@field forward fun(x: luagrad.Tensor, ...): luagrad.Tensor
---@field inverse fun(y: luagrad.Tensor, ...): luagrad.Tensor
---@field log_abs_det_jacobian fun(x: luagrad.Tensor, y: luagrad.Tensor, ...): luagrad.Tensor
---@field event_dim? integer
---@field sign? integer|fun(...): luagrad.Operand Negative if it falls
---@field is_affine? boolean

local metatable = {}

---@param rule distributions.Rule
---@param ... luagrad.Operand
---@return luagrad.Bijection
local function new(rule, ...)
  local self = { _rule = rule, _operands = { ... } }
  return setmetatable(self, metatable)
end

---@param self any
---@return luagrad.Bijection
local function check_self(self)
  if getmetatable(self) ~= metatable then check.refuse(self, "self", "a transform") end
  return self
end

function metatable.__index(self, name)
  if name == "event_dim" then return self._rule.event_dim or 0 end
  if name ~= "inv" then return Bijection[name] end
  local inverse = new(self._rule, unpack(self._operands))
  inverse._inverted = not self._inverted
  return inverse
end

metatable.__call = define.caller("transform", function(self, x)
  local f = self._inverted and self._rule.inverse or self._rule.forward
  return (check.tensor(f(check.tensor(x, "x"), unpack(self._operands)), "a transform's result"))
end)

--- The logarithm of the factor by which it stretches volumes at `x`, where its result is `y`.
--- ```lua
--- local x, exp = lg.tensor({ 0, 1 }), lg.distributions.ExpTransform()
--- print(exp:log_abs_det_jacobian(x, exp(x)))
--- ```
---@param x luagrad.Tensor
---@param y luagrad.Tensor
---@return luagrad.Tensor
function Bijection:log_abs_det_jacobian(x, y)
  local f = check_self(self)._rule.log_abs_det_jacobian
  x, y = check.tensor(x, "x"), check.tensor(y, "y")
  if self._inverted then
    x, y = y, x
  end
  local found = check.tensor(f(x, y, unpack(self._operands)), "the result of log_abs_det_jacobian")
  return self._inverted and -found or found
end
Bijection.log_abs_det_jacobian =
  define.caller("log_abs_det_jacobian", Bijection.log_abs_det_jacobian)

--- A rule from formulas. The inverse's `top` is the largest value below 1: a draw may have rounded
--- to the end of a range, where the inverse is infinite.
---@param operands string
---@param forward string
---@param inverse string
---@param log_slope string
---@return distributions.Rule
local function elementwise(operands, forward, inverse, log_slope)
  local invert = fused("transform", "y top " .. operands, inverse)
  return {
    forward = fused("transform", "x " .. operands, forward),
    inverse = function(y, ...) return invert(y, 1 - floats.epsilon(floats.common(y)) / 2, ...) end,
    log_abs_det_jacobian = fused("log_abs_det_jacobian", "x y " .. operands, log_slope),
    sign = 1,
  }
end

local AFFINE = elementwise("loc scale", "loc + scale * x", "(y - loc) / scale", "log(abs(scale))")
AFFINE.is_affine, AFFINE.sign = true, function(_, scale) return scale end

--- `loc + scale * x`.
--- ```lua
--- print(lg.distributions.AffineTransform(1, 2)(lg.tensor(3)))
--- ```
---@param loc luagrad.Operand
---@param scale luagrad.Operand
---@return luagrad.Bijection
function distributions.AffineTransform(loc, scale)
  return new(AFFINE, check.operand(loc, "loc"), check.operand(scale, "scale"))
end

local EXP = elementwise("", "exp(x)", "log(y)", "x")

--- `exp(x)`.
--- ```lua
--- print(lg.distributions.ExpTransform().inv(lg.tensor(1)))
--- ```
---@return luagrad.Bijection
function distributions.ExpTransform() return new(EXP) end

local POWER = elementwise("n", "x ^ n", "y ^ (1 / n)", "log(abs(n)) + xlogy(n - 1, x)")
POWER.sign = function(exponent) return exponent end

--- `x ^ exponent`, for positive `x`.
--- ```lua
--- print(lg.distributions.PowerTransform(2)(lg.tensor(3)))
--- ```
---@param exponent luagrad.Operand
---@return luagrad.Bijection
function distributions.PowerTransform(exponent)
  return new(POWER, check.operand(exponent, "exponent"))
end

local SIGMOID = elementwise(
  "",
  "sigmoid(x)",
  "p = where(y == 1, top, where(y == 0, 1e-37, y)); log(p) - log1p(-p)",
  "logsigmoid(x) + logsigmoid(-x)"
)

--- `sigmoid(x)`.
--- ```lua
--- print(lg.distributions.SigmoidTransform()(lg.tensor(0)))
--- ```
---@return luagrad.Bijection
function distributions.SigmoidTransform() return new(SIGMOID) end

local TANH = elementwise(
  "",
  "tanh(x)",
  "atanh(where(abs(y) == 1, y * top, y))",
  "2 * (0.6931471805599453 - x - softplus(-2 * x))"
)

--- `tanh(x)`.
--- ```lua
--- print(lg.distributions.TanhTransform()(lg.tensor(1)))
--- ```
---@return luagrad.Bijection
function distributions.TanhTransform() return new(TANH) end

local SOFTPLUS = elementwise("", "softplus(x)", "y + log(-expm1(-y))", "logsigmoid(x)")

--- `softplus(x)`.
--- ```lua
--- print(lg.distributions.SoftplusTransform()(lg.tensor(0)))
--- ```
---@return luagrad.Bijection
function distributions.SoftplusTransform() return new(SOFTPLUS) end

---@class luagrad.TransformDefinition
---@field forward luagrad.Callable
---@field inverse luagrad.Callable
---@field log_abs_det_jacobian luagrad.Callable Takes `x` and `y`
---@field event_dim? integer How many of the last dimensions it mixes: 0 unless given
---@field sign? integer 1 if it rises and -1 if it falls, for `cdf` and `icdf`

local FIELDS = {
  forward = check.callable,
  inverse = check.callable,
  log_abs_det_jacobian = check.callable,
  event_dim = function(value, name) check.whole(value, name, 0, 16) end,
  sign = check.number,
}

--- A transform of your own, such as a layer of a normalising flow. It must keep its input's shape.
--- ```lua
--- local function log_slope(x) return x:cosh():log() end
--- local definition = { forward = lg.sinh, inverse = lg.asinh, log_abs_det_jacobian = log_slope }
--- print(lg.distributions.Transform(definition)(lg.tensor(1)))
--- ```
---@param definition luagrad.TransformDefinition
---@return luagrad.Bijection
function distributions.Transform(definition)
  check.options(check.table(definition, "the definition"), FIELDS)
  ---@type table<string, any>
  local rule = { event_dim = definition.event_dim, sign = definition.sign }
  for _, name in ipairs({ "forward", "inverse", "log_abs_det_jacobian" }) do
    rule[name] = check.callable(definition[name], name)
  end
  return new(rule)
end

-- What compound.lua needs.
local transforms = { public = distributions }

--- A transform or a list of them, as a new list.
---@param given any
---@return luagrad.Bijection[]
function transforms.list(given)
  local list = getmetatable(given) == metatable and { given }
    or { unpack(check.list(given, "transforms")) }
  for _, each in ipairs(list) do
    if getmetatable(each) ~= metatable then
      check.refuse(each, "each of transforms", "a transform")
    end
  end
  return list
end

--- The tensors among a transform's operands.
---@param transform luagrad.Bijection
---@return luagrad.Tensor[]
function transforms.tensors(transform)
  local found = {}
  for _, x in ipairs(transform._operands) do
    if lg.is_tensor(x) then found[#found + 1] = x end
  end
  return found
end

--- Negative where a transform falls.
---@param transform luagrad.Bijection
---@return luagrad.Operand
function transforms.sign(transform)
  local sign = transform._rule.sign or fail("a transform has no sign")
  return type(sign) == "function" and sign(unpack(transform._operands)) or sign --[[@as number]]
end

--- The slope of an affine transform.
---@param transform luagrad.Bijection
---@return luagrad.Operand
function transforms.slope(transform)
  if not transform._rule.is_affine then
    fail("it has a closed form only if every transform is affine; estimate it from samples")
  end
  local scale = transform._operands[2]
  return transform._inverted and 1 / scale or scale
end

--- Whether two are one function of the very same operands.
---@param a luagrad.Bijection
---@param b luagrad.Bijection
---@return boolean
function transforms.same(a, b)
  local same = a._rule == b._rule and not a._inverted == not b._inverted
  for i, x in ipairs(a._operands) do
    same = same and rawequal(x, b._operands[i])
  end
  return same
end

return transforms
