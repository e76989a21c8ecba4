-- Finds what converting saved values would lose, beyond rounding.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fused = require("luagrad.internal.fused")

local casts = {}

local unequal = fused("load_state_dict", "a b", "(a != b) * (1 - (a != a) * (b != b))")

--- Whether two tensors of one dtype differ, where NaN is equal to NaN. Under a trace, it is false.
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return boolean
function casts.differ(a, b) return engine.has_values(a) and unequal(a, b):any():item() end

--- Why `y`, a conversion of `x`, does not stand for it, or nil. It reads values.
---@param x luagrad.Tensor
---@param y luagrad.Tensor
---@param may_be_mask? boolean A very negative number may become -inf, which masks as well
---@return string?
function casts.loss(x, y, may_be_mask)
  if x.device == "meta" then return y.device ~= "meta" and "is on meta, with no values" or nil end
  if x.dtype == y.dtype or not engine.has_values(y) then return nil end
  local lost
  if check.INEXACT[y.dtype] then
    lost = (may_be_mask and check.FLOATS[y.dtype] and y:eq(math.huge) or y:isinf()):logical_and(
      x:isfinite():to(y.device)
    )
  else
    x = x:to(y.device)
    lost = y:to(x.dtype):ne(x):logical_or(y:lt(0):ne(x:lt(0)))
  end
  return lost:any():item() and "has values that do not fit " .. y.dtype or nil
end

return define.submodule(casts)
