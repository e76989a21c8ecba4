-- What composite ops share for working in floating point.
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor

local floats = {}

---@param x any
---@param name? string
---@return luagrad.Tensor
function floats.check(x, name)
  local dtype = check.tensor(x, name or "x").dtype
  if not check.FLOATS[dtype] then fail("needs a floating-point tensor, not %s", dtype) end
  return x
end

--- Checks that `x` holds floats, and gives it in the dtype that it, or else `like`, is calculated
--- in.
---@param x any
---@param name? string
---@param like? luagrad.Tensor
---@return luagrad.Tensor
function floats.widen(x, name, like)
  floats.check(x, name)
  return engine.cast(x, dtypes.traits[(like or x).dtype].compute)
end

--- A complex tensor as a view of its pairs, and any other as it is.
---@param x luagrad.Tensor
---@return luagrad.Tensor
function floats.as_reals(x) return check.is_complex(x) and engine.view_as_real(x) or x end

--- The gap between 1 and the next value of a dtype.
---@param dtype luagrad.Dtype
---@return number
function floats.epsilon(dtype) return 2 ^ (1 - dtypes.traits[dtype].digits) end

--- The dtype of a quotient of the operands.
---@param ... luagrad.Operand
---@return luagrad.Dtype
function floats.common(...)
  local sum = 0.5 ---@type any
  for i = 1, select("#", ...) do
    local x = select(i, ...)
    if check.is_complex(x) then fail("not defined for complex numbers") end
    if is_tensor(x) then sum = engine.full(x.ndim > 0 and { 0 } or {}, 0, x.dtype, "meta") + sum end
  end
  return type(sum) == "number" and "float32" or sum.dtype
end

return floats
