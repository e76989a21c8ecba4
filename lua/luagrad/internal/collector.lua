-- Decides when to collect garbage, because Lua's collector cannot see the memory behind a handle.
local C = require("luagrad.internal.native")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local objects = require("luagrad.internal.objects")
local pairs = require("luagrad.internal.pairs")
local state = require("luagrad.internal.state")

local MIB = 2 ^ 20
-- Growth past the SOME_ limits triggers a collection if that takes under a twentieth of the time.
-- Growth past the MAX_ limits always does.
local SOME_BYTES, MAX_BYTES = 8 * MIB, 96 * MIB
local SOME_HANDLES, MAX_HANDLES = 2000, 50000
local TIME_FACTOR = 20
-- A Lua heap of this size is collected in about a millisecond.
local SMALL_HEAP = 4 * MIB

-- `handles` counts those not yet released. Outside the other three bounds, `consider` must be
-- called.
local collector = { handles = 0, handle_limit = 0, byte_limit = 0, byte_floor = 0 }
-- Objects that keep memory for speed alone. Each is told to `shed` it when memory has run out.
---@type table<{ shed: fun(self: any) }, true>
collector.caches = setmetatable({}, { __mode = "k" })
local byte_cap, handle_cap, settled_bytes = 0, 0, 0
local collected_at, duration, heap = 0, 0, 0
local was_tightened = false -- since the last backward pass
local borrowed_bytes = 0 -- since the last collection

--- For checkpoints, where the user has chosen memory over time: whether a collection is quick, or
--- would take under half of the time.
---@return boolean
local function is_affordable() return heap < SMALL_HEAP or os.clock() - collected_at >= duration end

---@return number
local function live_bytes()
  return tonumber(C.lg_live_bytes()) --[[@as number]]
end

--- Has `consider` called after less growth than usual.
function collector.tighten()
  was_tightened = true
  local bytes = live_bytes()
  collector.byte_limit = math.min(collector.byte_limit, bytes + math.max(4 * MIB, bytes / 8))
end

--- Takes the present figures as what is really in use.
local function set_limits()
  -- A large Lua heap is slow to collect, so it earns more room.
  local bytes, handles = live_bytes(), collector.handles
  heap = collectgarbage("count") * 1024
  settled_bytes = bytes
  collector.byte_floor = bytes / 2 - SOME_BYTES
  -- Beside a large model, garbage would otherwise take hundreds of megabytes of fresh, slow pages.
  collector.byte_limit = bytes + math.max(SOME_BYTES, math.min(bytes / 2, MAX_BYTES))
  byte_cap = bytes + math.max(MAX_BYTES + heap, bytes * 0.75)
  collector.handle_limit = handles * 1.5 + SOME_HANDLES
  handle_cap = handles * 2 + MAX_HANDLES + heap / 256
  if state.frame.is_thrifty then collector.tighten() end
end
set_limits()

--- Releases every tensor that Lua can no longer reach.
---@param is_routine? boolean Whether it may leave what is slow to find
function collector.collect(is_routine)
  ---@diagnostic disable-next-line: param-type-mismatch
  local start, was_running = os.clock(), collectgarbage("isrunning")
  collectgarbage()
  -- What the engine held may in turn have held tensors.
  if objects.sweep() then collectgarbage() end
  if objects.break_cycles(not is_routine) then collectgarbage() end
  if not was_running then collectgarbage("stop") end
  collected_at, borrowed_bytes = os.clock(), 0
  duration = collected_at - start
  set_limits()
end

--- Collects if it is due, and otherwise moves the limits on a little, so that the clock is seldom
--- read.
function collector.consider()
  local bytes, handles = live_bytes(), collector.handles
  if bytes < collector.byte_floor then return set_limits() end
  if
    bytes > byte_cap
    or handles > handle_cap
    or os.clock() - collected_at >= TIME_FACTOR * duration
    or state.frame.is_thrifty and is_affordable()
  then
    return collector.collect(true)
  end
  collector.byte_limit = math.max(collector.byte_limit, math.min(bytes + MIB, byte_cap))
  collector.handle_limit = math.max(collector.handle_limit, handles + 256)
end

--- Counts memory that a new tensor keeps alive, but that the engine did not allocate.
---@param bytes number
function collector.borrow(bytes)
  if borrowed_bytes > MAX_BYTES + heap then collector.collect(true) end
  borrowed_bytes = borrowed_bytes + bytes
end

--- Collects if there is garbage worth having and it is affordable.
function collector.tidy()
  if live_bytes() < settled_bytes + MIB / 4 then return end
  if is_affordable() then collector.collect(true) end
end

--- No garbage is collected during a backward pass, which is where checkpoints reach their peak.
function collector.before_pass()
  if was_tightened and live_bytes() > SOME_BYTES and is_affordable() then
    collector.collect(true)
  end
  was_tightened = false
end

--- Follows a failed call into the engine: returns if it is worth a second try, and otherwise raises
--- its message.
---@param name string
---@param mark any The pool's mark from before the call
---@param retried? boolean
function collector.recover(name, mark, retried)
  local out_of_memory, message =
    C.lg_error_status() == C.LG_OUT_OF_MEMORY, ffi.string(C.lg_error_message())
  C.lg_pool_drain(mark)
  if retried or not out_of_memory then errors.raise(name, message) end
  for cache in pairs(collector.caches) do
    cache:shed()
  end
  collector.collect()
end

return collector
