-- Notices that a host has reset a coroutine and given it other work, as nginx does after ngx.exit.
-- The old stack goes without being unwound, so nothing ends the modes that were open on it.
--
-- Only OpenResty's LuaJIT can reset a coroutine. That also clears its `exdata2` pointer, which
-- compiled code can read, so a mark left there spares a search of the stack at each op.
local ffi = require("ffi")

local SLOT = "thread.exdata2"
local slot = package.preload[SLOT] and require(SLOT)
if not slot then return false end

local resets = { _marked = ffi.new("char[1]") }
local MARK, NONE = ffi.cast("void *", resets._marked), ffi.new("void *")

--- Marks the running coroutine, unless the host keeps a pointer of its own there.
function resets.watch()
  if slot() == nil then slot(MARK) end
end

function resets.unwatch()
  if slot() == MARK then slot(NONE) end
end

--- Whether the running coroutine has been reset since a call of `f` began to watch it.
---@param f function
---@return boolean
function resets.happened(f)
  if slot() == MARK then return false end
  for level = 2, math.huge do
    local call = debug.getinfo(level, "f")
    if not call then break end
    if call.func == f then return false end
  end
  return true
end

return resets
