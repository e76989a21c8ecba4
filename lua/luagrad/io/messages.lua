-- Lua values in an lg_message, which another Lua state reads. Its tensors are not copied.
local C = require("luagrad.io.native")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local serialize = require("luagrad.data.workers.serialize")

local messages = {}

--- Raises the engine's latest failure, unless the call `succeeded`.
---@param succeeded boolean
function messages.expect(succeeded)
  if not succeeded then fail("%s", ffi.string(C.lg_error_message())) end
end

--- `add(x)` gives the message its tensor for `x`, and says whether it could.
---@param message any
---@param value any
---@param what string What to call `value` in an error
---@param add fun(x: luagrad.Tensor): boolean
---@param is_plain? boolean Whether to refuse functions and objects
function messages.write(message, value, what, add, is_plain)
  local function send(x)
    messages.expect(add(x))
    return tonumber(message.tensor_count) - 1
  end
  local bytes = serialize.encode(value, what, send, is_plain)
  messages.expect(C.lg_message_write(message, bytes, #bytes))
end

---@param message any
---@return any
function messages.read(message)
  local bytes = ffi.string(message.bytes, message.length)
  return serialize.decode(bytes, function(i) return handle.of(message.tensors[i]) end)
end

return messages
