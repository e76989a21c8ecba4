-- Reads the tables of metrics that the progress bar and the log take.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor

--- A metric's value, with a tensor read as a number.
---@param value any
---@param name any
---@return number|string|boolean|nil
return function(value, name)
  if is_tensor(value) then
    if value:numel() ~= 1 then fail("%s must have one element, and is %s", name, value.shape) end
    return value:item()
  end
  local kind = type(value)
  if kind ~= "number" and kind ~= "string" and kind ~= "boolean" and kind ~= "nil" then
    check.refuse(value, tostring(name), "a number, a string or a tensor of one element")
  end
  return value
end
