-- The elementwise functions that take options or check their arguments. The others are generated
-- from kernels/elementwise.def.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local elements = require("luagrad.internal.elements")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local formulas = require("luagrad.internal.formulas")
local fused = require("luagrad.internal.fused")
local is_tensor = require("luagrad.internal.handle").is_tensor

---@class luagrad.Ops
local ops = {}

--- The one option of an activation, which may also be given bare.
---@param options any
---@param name string
---@param kinds table
---@return number?
local function only_option(options, name, kinds)
  return type(options) == "number" and options or check.options(options, kinds)[name]
end

local DIV_OPTIONS = { rounding_mode = { "trunc", "floor" } }
local DIVISIONS = { trunc = "trunc_divide", floor = "floor_divide" }

--- The quotient, also written `a / b`. With a `rounding_mode` it is rounded towards 0 or down, and
--- integers stay integers.
--- ```lua
--- print(lg.div(lg.range(-3, 3), 2), lg.div(lg.range(-3, 3), 2, { rounding_mode = "trunc" }))
--- ```
---@param a luagrad.Operand
---@param b luagrad.Operand
---@param options? { rounding_mode?: "trunc"|"floor" }
---@return luagrad.Tensor
function ops.div(a, b, options)
  if type(options) == "nil" then return engine.map2(formulas.div, a, b) end
  local mode = check.options(options, DIV_OPTIONS).rounding_mode
  return engine.map2(formulas[DIVISIONS[mode] or "div"], a, b)
end

local GELU_OPTIONS = { approximate = { "none", "tanh" } }

--- `x * ndtr(x)`, or its approximation by `tanh`.
--- ```lua
--- print(lg.tensor({ -1, 0, 1 }):gelu({ approximate = "tanh" }))
--- ```
---@param x luagrad.Tensor
---@param options? { approximate?: "none"|"tanh" }
---@return luagrad.Tensor
function ops.gelu(x, options)
  local by_tanh = check.options(options, GELU_OPTIONS).approximate == "tanh"
  return engine.map1(by_tanh and formulas.gelu_tanh or formulas.gelu, check.operand(x, "x"))
end

local SOFTPLUS_OPTIONS = { beta = check.number, threshold = check.number }
local scaled_softplus = fused("softplus", "x k most", "where(k * x > most, x, softplus(k * x) / k)")

--- `log(1 + exp(beta * x)) / beta`, a smooth `relu` that never overflows. `beta` is 1 unless given.
--- With a `threshold`, the result is `x` itself where `beta * x` is above it.
--- ```lua
--- print(lg.tensor({ -1, 0, 200 }):softplus({ beta = 2 }))
--- ```
---@param x luagrad.Tensor
---@param options? { beta?: number, threshold?: number }
---@return luagrad.Tensor
function ops.softplus(x, options)
  check.operand(x, "x")
  options = check.options(options, SOFTPLUS_OPTIONS)
  if not options.beta and not options.threshold then return engine.map1(formulas.softplus, x) end
  if options.beta == 0 then fail("beta must not be 0") end
  return scaled_softplus(x, options.beta or 1, options.threshold or math.huge)
end

local ELU_OPTIONS = { alpha = check.number }
local scaled_elu = fused("elu", "x alpha", "leaky_relu(elu(x), alpha)")

--- `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere. `alpha` is 1 unless given.
--- ```lua
--- print(lg.tensor({ -1, 0, 1 }):elu())
--- ```
---@param x luagrad.Tensor
---@param options? number|{ alpha?: number }
---@return luagrad.Tensor
function ops.elu(x, options)
  check.operand(x, "x")
  local alpha = only_option(options, "alpha", ELU_OPTIONS) or 1
  if alpha == 1 then return engine.map1(formulas.elu, x) end
  return scaled_elu(x, alpha)
end

local LEAKY_OPTIONS = { negative_slope = check.number }

--- `x` where it is positive, and `negative_slope * x` elsewhere. The slope is 0.01 unless given.
--- ```lua
--- print(lg.tensor({ -1, 0, 1 }):leaky_relu({ negative_slope = 0.2 }))
--- ```
---@param x luagrad.Tensor
---@param options? number|{ negative_slope?: number }
---@return luagrad.Tensor
function ops.leaky_relu(x, options)
  local slope = only_option(options, "negative_slope", LEAKY_OPTIONS) or 0.01
  return engine.map2(formulas.leaky_relu, check.operand(x, "x"), slope)
end

local CLAMP_OPTIONS = { min = check.operand, max = check.operand }

--- `minimum(maximum(x, min), max)`. Either bound may be nil, and they may also be given as
--- options. At a bound the gradient goes to `x`.
--- ```lua
--- print(lg.tensor({ -2, 0.5, 3 }):clamp(0, 1), lg.tensor({ -2, 3 }):clamp({ max = 1 }))
--- ```
---@param x luagrad.Tensor
---@param min? luagrad.Operand|{ min?: luagrad.Operand, max?: luagrad.Operand }
---@param max? luagrad.Operand
---@return luagrad.Tensor
function ops.clamp(x, min, max)
  check.tensor(x, "x")
  if type(min) == "table" and type(max) == "nil" then
    local options = check.options(min, CLAMP_OPTIONS)
    min, max = options.min, options.max
  end
  local has_min, has_max = type(min) ~= "nil", type(max) ~= "nil"
  if not has_min and not has_max then fail("give min, max or both") end
  if not has_min then return engine.map2(formulas.minimum, x, check.operand(max, "max")) end
  if not has_max then return engine.map2(formulas.maximum, x, check.operand(min, "min")) end
  return engine.map3(formulas.clamp, x, check.operand(min, "min"), check.operand(max, "max"))
end

--- A copy of `x`, in its own dtype, with `value` wherever `mask` is true.
--- ```lua
--- print(lg.ones(2, 2):masked_fill(lg.tensor({ false, true }), -math.huge))
--- ```
---@param x luagrad.Tensor
---@param mask luagrad.Tensor Of dtype bool. It broadcasts
---@param value luagrad.Operand
---@return luagrad.Tensor
function ops.masked_fill(x, mask, value)
  local dtype = check.tensor(x, "x").dtype
  if check.tensor(mask, "mask").dtype ~= "bool" then
    fail("mask must be bool, not %s", mask.dtype)
  end
  if is_tensor(check.operand(value, "value")) then
    value = engine.cast(value, dtype)
  elseif not check.FLOATS[dtype] then
    elements.check_fits(value, dtype)
    value = engine.full({}, value, dtype, x.device)
  end
  return engine.map3(formulas.where, mask, value, x)
end

define.ops(ops)

---@class luagrad.Functions
local functions = {}

--- The `n`th derivative of `digamma`, for `n` from 0 to 170.
--- ```lua
--- print(lg.polygamma(1, lg.tensor({ 1, 2 })))
--- ```
---@param n integer
---@param x luagrad.Tensor
---@return luagrad.Tensor
function functions.polygamma(n, x)
  return engine.map2(formulas.polygamma, check.whole(n, "n", 0, 170), check.operand(x, "x"))
end

define.functions(functions)

---@class luagrad.Methods
local methods = {}

--- `lg.polygamma(n, x)`.
--- ```lua
--- print(lg.tensor({ 1, 2 }):polygamma(1))
--- ```
---@param x luagrad.Tensor
---@param n integer
---@return luagrad.Tensor
function methods.polygamma(x, n) return functions.polygamma(n, x) end

define.methods(methods)
