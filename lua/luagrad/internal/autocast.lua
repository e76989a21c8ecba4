-- What ops ask of lg.autocast.
local modes = require("luagrad.internal.modes")
local is_tensor = require("luagrad.internal.handle").is_tensor

local autocast = {}

-- float64 is used on purpose, so it is left alone.
local ELIGIBLE = { float16 = true, bfloat16 = true, float32 = true }

---@param dtype luagrad.Dtype
---@param x any
---@param ... any
---@return any ...
local function cast(dtype, x, ...)
  if is_tensor(x) and ELIGIBLE[x.dtype] then x = x:to(dtype) end
  if select("#", ...) == 0 then return x end
  return x, cast(dtype, ...)
end

--- For products: the arguments, with float tensors in the mode's half type.
---@param ... any
---@return any ...
function autocast.narrow(...)
  local dtype = modes.current().autocast
  if not dtype then return ... end
  return cast(dtype, ...)
end

--- For losses, softmax and norms: the arguments, with half tensors in float32 under the mode.
---@param ... any
---@return any ...
function autocast.widen(...)
  if not modes.current().autocast then return ... end
  return cast("float32", ...)
end

---@return boolean
function autocast.is_on() return modes.current().autocast ~= nil end

return autocast
