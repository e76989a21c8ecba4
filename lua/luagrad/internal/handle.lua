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
  -- The weights of sparse embeddings, which data_parallel must know before any has a gradient.
  sparse = setmetatable({}, { __mode = "k" }),
}

local Handle = ffi.typeof("lg_handle")
local temporaries = handle.temporaries

-- An empty handle. The engine fills and empties handles itself, so that an interrupt never finds a
-- reference without an owner.
handle.new = Handle

---@param x any
local function release(x)
  if C.lg_handle_clear(x) then collector.handles = collector.handles - 1 end
end
handle.metatable.__gc = release

--- Fixes the metatable.
function handle.seal() ffi.metatype(Handle, handle.metatable) end

---@param value any
---@return boolean
function handle.is_tensor(value)
  -- Not a tail call: the JIT compiler allows a trace only 15 of those.
  return (ffi.istype(Handle, value))
end

--- Accounts for a handle that has just been filled.
---@param x any
---@return luagrad.Tensor
function handle.adopt(x)
  if state.in_op then
    local count = handle.temporary_count + 1
    temporaries[count] = x
    handle.temporary_count = count
  else
    if state.unsure then state.follow_coroutine() end
    if state.frame.scope then state.frame.scope:add(x) end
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

--- A handle for an lg_tensor.
---@param pointer any
---@return luagrad.Tensor
function handle.of(pointer)
  local x = Handle()
  C.lg_handle_set(x, pointer)
  return handle.adopt(x)
end

--- Another handle for the same tensor, which is not dropped along with the first.
---@param x any
---@return luagrad.Tensor
function handle.copy(x) return handle.of(x._pointer) end

--- Releases the tensor now. Any later use of this handle is an error.
---@param x any
function handle.drop(x)
  release(x)
  ffi.gc(x, nil)
end

--- A table key that all the handles of one tensor share.
---@param x any
---@return number
function handle.key(x)
  return tonumber(ffi.cast("intptr_t", x._pointer)) --[[@as number]]
end

return handle
