local fail = require("luagrad.internal.errors").fail

--- Checks and returns the object that a method was called on, by a `field` that every one has.
---@generic T
---@param value T
---@param field string
---@param method string
---@return T
local function receiver(value, field, method)
  if type(value) ~= "table" or not rawget(value, field) then
    fail("call it with a colon, as x:%s()", method)
  end
  return value
end

return receiver
