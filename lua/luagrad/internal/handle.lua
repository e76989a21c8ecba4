-- The Lua value for a tensor: a struct around one counted reference. A bare pointer would turn `x +
-- 1` and `x[1]` into pointer arithmetic.
local C = require("luagrad.internal.native")
local collector = require("luagrad.internal.collector")
local ffi = require("ffi")
local state = require("luagrad.internal.state")

local handle = {
  -- syntax.lua completes the metatable before any handle is made, which is as late as the FFI
  -- allows.
  metatable = {},
  ---@type table<string, function>
  methods = {},
  -- The handles made so far by the op that is running.
  temporaries = {},
  temporary_count = 0,
  -- The handles that the user has said require no gradient, which modules leave so.
  frozen = setmetatable({}, { __mode = "k" }),
}

ffi.cdef("typedef struct luagrad_handle { lg_tensor *_pointer; } luagrad_handle;")
local Handle = ffi.typeof("luagrad_handle")
local temporaries = handle.temporaries

---@param x any
local function release(x)
  local pointer = x._pointer
  x._pointer = nil
  collector.handles = collector.handles - 1
  C.lg_release(pointer)
end
handle.metatable.__gc = release

--- Fixes the metatable.
function handle.seal() ffi.metatype(Handle, handle.metatable) end

---@param value any
---@return boolean
function handle.is_tensor(value) return ffi.istype(Handle, value) end

--- Takes over a reference to an lg_tensor.
---@param pointer any
---@return luagrad.Tensor
function handle.wrap(pointer)
  local x = Handle(pointer) --[[@as luagrad.Tensor]]
  if state.in_op then
    local count = handle.temporary_count + 1
    handle.temporary_count, temporaries[count] = count, x
  elseif state.frame.scope then
    state.frame.scope:add(x)
  end
  local handles, bytes = collector.handles + 1, tonumber(C.lg_live_bytes())
  collector.handles = handles
  if
    handles > collector.handle_limit
    or bytes > collector.byte_limit
    or bytes < collector.byte_floor
  then
    collector.consider()
  end
  return x
end

--- Another handle for the same tensor, which is not dropped along with the first.
---@param x any
---@return luagrad.Tensor
function handle.copy(x) return handle.wrap(C.lg_retain(x._pointer)) end

--- Releases the tensor now. Any later use of this handle is an error.
---@param x any
function handle.drop(x)
  if x._pointer == nil then return end
  ffi.gc(x, nil)
  release(x)
end

--- A table key that all the handles of one tensor share.
---@param x any
---@return number
function handle.key(x)
  return tonumber(ffi.cast("intptr_t", x._pointer)) --[[@as number]]
end

return handle
