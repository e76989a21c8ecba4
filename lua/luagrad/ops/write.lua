-- Writes. Each returns the tensor that it changed.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local elements = require("luagrad.internal.elements")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local formulas = require("luagrad.internal.formulas")
local is_tensor = require("luagrad.internal.handle").is_tensor

---@class luagrad.Ops
local ops = {}

local SCALE_OPTIONS = { alpha = check.number }

---@param name string
---@param x luagrad.Tensor
---@param other luagrad.Operand
---@return luagrad.Tensor
local function update(name, x, other)
  check.tensor(x, "x")
  engine.map_into(formulas[name], { x }, { x, check.operand(other, "other") })
  return x
end

---@param other luagrad.Operand
---@param options? table
---@return luagrad.Operand
local function scaled(other, options)
  local alpha = check.options(options, SCALE_OPTIONS).alpha
  if not alpha then return other end
  if type(other) == "boolean" then return other and alpha or 0 end
  return check.operand(other, "other") * alpha
end

--- Writes `source` into `x`, broadcasting it and converting its dtype and device.
--- ```lua
--- print(lg.zeros(2, 2):copy_(lg.tensor({ 1, 2 })))
--- ```
---@param x luagrad.Tensor
---@param source luagrad.Operand|table A tensor, a number, a boolean or a nested list
---@return luagrad.Tensor
function ops.copy_(x, source)
  local dtype = engine.dtype_of(x)
  if type(source) == "table" then
    source = elements.from_nested(source, dtype, x.device)
  elseif not is_tensor(check.operand(source, "source")) then
    elements.check_fits(source, dtype)
  end
  engine.copy(x, source)
  return x
end

--- Sets every element to `value`.
--- ```lua
--- print(lg.zeros(3):fill_(7))
--- ```
---@param x luagrad.Tensor
---@param value luagrad.Operand A number, a boolean or a tensor of shape `{}`
---@return luagrad.Tensor
function ops.fill_(x, value)
  if is_tensor(check.operand(value, "value")) and engine.ndim(value) > 0 then
    ---@cast value luagrad.Tensor
    fail("the value has shape %s, not {}; copy_ takes any", value.shape)
  end
  return ops.copy_(x, value)
end

--- Sets every element to 0.
--- ```lua
--- print(lg.ones(3):zero_())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.zero_(x) return ops.copy_(x, 0) end

--- Adds `other`, times `alpha` if that is given, to `x` in place.
--- ```lua
--- print(lg.ones(2):add_(lg.ones(2), { alpha = 0.5 }))
--- ```
---@param x luagrad.Tensor
---@param other luagrad.Operand
---@param options? { alpha?: number }
---@return luagrad.Tensor
function ops.add_(x, other, options) return update("add", x, scaled(other, options)) end

--- Subtracts `other`, times `alpha` if that is given, from `x` in place.
--- ```lua
--- print(lg.ones(2):sub_(0.25))
--- ```
---@param x luagrad.Tensor
---@param other luagrad.Operand
---@param options? { alpha?: number }
---@return luagrad.Tensor
function ops.sub_(x, other, options) return update("sub", x, scaled(other, options)) end

--- Multiplies `x` by `other` in place.
--- ```lua
--- print(lg.ones(2):mul_(3))
--- ```
---@param x luagrad.Tensor
---@param other luagrad.Operand
---@return luagrad.Tensor
function ops.mul_(x, other) return update("mul", x, other) end

--- Divides `x` by `other` in place.
--- ```lua
--- print(lg.ones(2):div_(4))
--- ```
---@param x luagrad.Tensor
---@param other luagrad.Operand
---@return luagrad.Tensor
function ops.div_(x, other) return update("div", x, other) end

define.ops(ops)
