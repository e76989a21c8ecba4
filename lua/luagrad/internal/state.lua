-- Which modes are in force. Lua gives no notice of a switch between coroutines, so while any of
-- them is inside a mode, every call into the engine first asks which one is running.
local C = require("luagrad.internal.native")
local ffi = require("ffi")
local next = require("luagrad.internal.next")
local resets = require("luagrad.internal.resets")

--- The modes of one coroutine. A frame inherits its parent's fields.
---@class luagrad.Frame
---@field context any The engine's lg_context
---@field parent? luagrad.Frame
---@field depth integer How many parents it has
---@field links integer How many frames it inherits through
---@field scope luagrad.Scope|false
---@field before_op? fun(context: any)
---@field trace? luagrad.Trace The one being made
---@field under_vmap? boolean
---@field [string] any

---@type luagrad.Frame
local DEFAULTS = { context = C.lg_context_new(nil), scope = false, depth = 0, links = 0 }
if DEFAULTS.context == nil then error(ffi.string(C.lg_error_message()), 0) end
DEFAULTS.__index = DEFAULTS
local MAIN = {}
local frames = setmetatable({}, { __mode = "k" })

local state = {
  -- Its context holds this Lua state's generator, which other states on the thread do not see.
  defaults = DEFAULTS,
  frame = DEFAULTS,
  -- Whether a coroutine is inside a mode.
  any_mode = false,
  -- Whether an op is running. Ops run no user code, so they cannot yield.
  in_op = false,
  -- Whether `frame` may be another coroutine's.
  unsure = false,
  -- Whether a complex tensor may have been made. Until then, no op looks for one.
  has_complex = false,
  -- What lg_enter gave, until the pool has been drained to it.
  ---@type integer|false
  mark = false,
}

--- Frees a context whose coroutine was abandoned, or whose Lua state is closing.
---@param context any
local function abandon(context)
  if rawequal(state.frame.context, context) then state.frame = DEFAULTS end
  if rawequal(DEFAULTS.context, context) then DEFAULTS.context = nil end
  C.lg_context_free(context)
end
ffi.gc(DEFAULTS.context, abandon)

--- A message handler that ends the call into the engine that an interrupt has cut short, if any.
---@param problem any
---@return any problem
function state.drain(problem)
  if state.mark then C.lg_pool_drain(state.mark) end
  state.mark = false
  return problem
end

--- Makes `frame` the running coroutine's.
---@param frame luagrad.Frame
local function set_frame(frame)
  state.frame = frame
  if state.in_op then return end
  local running, is_main = coroutine.running()
  local in_mode = frame ~= DEFAULTS
  if resets and running and not is_main then (in_mode and resets.watch or resets.unwatch)() end
  frames[running or MAIN] = in_mode and frame or nil
  state.any_mode = in_mode or next(frames) ~= nil
  state.unsure = state.any_mode
end

---@param frame luagrad.Frame
---@param ... any
---@return any ...
local function leave(frame, ...)
  set_frame(frame.parent)
  return select(1, ...) -- For the JIT compiler: see define.lua.
end

---@param frame luagrad.Frame
---@param configure fun(context: any, frame: luagrad.Frame)
---@param f function
---@param ... any
---@return any ...
local function enter(frame, configure, f, ...)
  configure(frame.context, frame)
  set_frame(frame)
  return leave(frame, f(...))
end

--- Switches to the running coroutine's modes.
function state.follow_coroutine()
  local running, is_main = coroutine.running()
  local frame = frames[running or MAIN]
  if frame and resets and running and not is_main and resets.happened(enter) then
    return set_frame(DEFAULTS)
  end
  state.frame = frame or DEFAULTS
end

-- For each depth, a message handler that goes back to the frame at that depth. They are kept,
-- since the JIT compiler gives up where a closure is made.
local unwinders = setmetatable({}, {
  __index = function(made, depth)
    made[depth] = function(problem)
      local frame = state.in_op and state.frame or frames[coroutine.running() or MAIN] or DEFAULTS
      while frame.depth > depth do
        frame = frame.parent --[[@as luagrad.Frame]]
      end
      set_frame(frame)
      return state.drain(problem)
    end
    return made[depth]
  end,
})

---@param frame luagrad.Frame
---@param ok boolean
---@param ... any
---@return any ...
local function finish(frame, ok, ...)
  if not ok then set_frame(frame.parent) end
  C.lg_context_free(ffi.gc(frame.context, nil))
  if not ok then error((...), 0) end
  return ...
end

--- Calls `f(...)` under a new frame, whose parent is in force, and then frees its context. It ends
--- even on an interrupt, in the way of internal/finally.lua.
---@param frame luagrad.Frame
---@param configure fun(context: any, frame: luagrad.Frame)
---@param f function
---@param ... any
---@return any ...
function state.run(frame, configure, f, ...)
  -- Only user code can yield, and so never come back.
  if not state.in_op then ffi.gc(frame.context, abandon) end
  return finish(frame, xpcall(enter, unwinders[frame.depth - 1], frame, configure, f, ...))
end

return state
