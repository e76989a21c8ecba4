-- The mean of losses, of which one may be past the dtype's range when the mean is not.
local engine = require("luagrad.internal.engine")

--- Gives each loss, times the square of `scale` if there is one.
---@alias luagrad.ScaledLosses fun(input: any, target: any, scale?: number, option?: any): any

--- Only on the CPU does it cost nothing to try with no scale first, and look.
---@param losses luagrad.ScaledLosses
---@param input luagrad.Tensor
---@param target luagrad.Tensor
---@param excess number If the mean fits, no loss is over this many times the largest float
---@param option? any For `losses`
---@return luagrad.Tensor
return function(losses, input, target, excess, option)
  if input.device == "cpu" and engine.has_values(input) then
    local y = engine.mean((losses(input, target, nil, option)))
    if engine.has_values(y) and y:item() ~= math.huge then return y end
  end
  -- A power of two changes no digit.
  local scale = 2 ^ -math.ceil(math.log(math.max(excess, 2), 4))
  return engine.mean((losses(input, target, scale, option))) * scale ^ -2
end
