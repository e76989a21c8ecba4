-- Which modes are in force. Lua gives no notice of a switch between coroutines, so while any of
-- them is inside a mode, every call into the engine first asks which one is running.
local C = require("luagrad.internal.native")

--- The modes of one coroutine. A frame inherits its parent's fields.
---@class luagrad.Frame
---@field context any The engine's lg_context
---@field parent? luagrad.Frame
---@field links integer How many frames it inherits through
---@field scope luagrad.Scope|false
---@field before_op? fun(context: any)
---@field trace? luagrad.Trace The one being made
---@field under_vmap? boolean
---@field is_repeat? boolean Whether a checkpoint is being recomputed, and so has had its effects
---@field [string] any

---@type luagrad.Frame
local DEFAULTS = { scope = false, links = 0 }
DEFAULTS.__index = DEFAULTS
local MAIN = {}
local frames = setmetatable({}, { __mode = "k" })

local state = {
  frame = DEFAULTS,
  -- Whether a coroutine is inside a mode.
  any_mode = false,
  -- Whether an op is running. Ops run no user code, so they cannot yield.
  in_op = false,
  -- Whether `frame` may be another coroutine's.
  unsure = false,
}

---@param frame luagrad.Frame
local function use(frame)
  state.frame = frame
  C.lg_context_use(frame.context)
end

--- Switches to the running coroutine's modes.
function state.follow_coroutine()
  local frame = frames[coroutine.running() or MAIN] or DEFAULTS
  if frame ~= state.frame then use(frame) end
end

--- Makes `frame` the running coroutine's.
---@param frame luagrad.Frame
function state.set_frame(frame)
  use(frame)
  if state.in_op then return end
  frames[coroutine.running() or MAIN] = frame ~= DEFAULTS and frame or nil
  state.any_mode = frame ~= DEFAULTS or next(frames) ~= nil
  state.unsure = state.any_mode
end

--- Frees a context whose coroutine was abandoned, or whose Lua state is closing.
---@param context any
function state.abandon(context)
  if rawequal(state.frame.context, context) then use(DEFAULTS) end
  C.lg_context_free(context)
end

return state
