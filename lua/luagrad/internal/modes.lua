-- Runs functions under modes, which belong to their coroutine and end even on an error.
local C = require("luagrad.internal.native")
local engine = require("luagrad.internal.engine")
local pairs = require("luagrad.internal.pairs")
local errors = require("luagrad.internal.errors")
local state = require("luagrad.internal.state")

local modes = {}

-- LuaJIT follows at most 100 links of `__index`.
local MAX_LINKS = 64

--- One frame with the fields of `source` and of all that it inherits from.
---@param source luagrad.Frame
---@return luagrad.Frame
local function flatten(source)
  local flat = { links = 0 } ---@type table
  flat.__index = flat
  repeat
    for key, value in pairs(source) do
      if type(flat[key]) == "nil" then flat[key] = value end
    end
    source = getmetatable(source)
  until not source
  return flat
end

---@param frame table
---@param source luagrad.Frame
---@return luagrad.Frame frame
local function inherit(frame, source)
  if source.links >= MAX_LINKS then source = flatten(source) end
  frame.links, frame.__index = source.links + 1, frame
  return setmetatable(frame, source)
end

--- The running coroutine's modes.
---@return luagrad.Frame
function modes.current()
  if state.unsure then state.follow_coroutine() end
  return state.frame
end

--- Like modes.run, but starting from the modes of `source`.
---@param source luagrad.Frame
---@param configure fun(context: any, frame: luagrad.Frame)
---@param f function
---@param ... any
---@return any ...
function modes.run_under(source, configure, f, ...)
  local parent, context = modes.current(), engine.context_new(source.context)
  -- Every field is listed, so that the table need not grow.
  local frame = {
    context = context,
    parent = parent,
    scope = parent.scope,
    depth = parent.depth + 1,
    links = 0,
    __index = false,
  }
  return state.run(inherit(frame, source), configure, f, ...)
end

--- Calls `f(...)` under a copy of the modes in force, after `configure` has changed the engine's
--- context or set fields of the frame.
---@param configure fun(context: any, frame: luagrad.Frame)
---@param f function
---@param ... any
---@return any ...
function modes.run(configure, f, ...) return modes.run_under(modes.current(), configure, f, ...) end

---@param context any
local function stop_recording(context) C.lg_context_set_recording(context, false) end
---@param context any
local function start_recording(context) C.lg_context_set_recording(context, true) end

---@param context any
local function note_site(context) engine.context_set_site(context, (errors.blame():sub(1, -3))) end

--- For modes.run: has each op tell the engine the user's line.
---@param _ any
---@param frame luagrad.Frame
function modes.note_sites(_, frame) frame.before_op = note_site end

--- Calls `f(...)` without recording.
---@param f function
---@param ... any
---@return any ...
function modes.no_grad(f, ...) return modes.run(stop_recording, f, ...) end

--- Calls `f(...)` with recording on.
---@param f function
---@param ... any
---@return any ...
function modes.recording(f, ...) return modes.run(start_recording, f, ...) end

--- Calls `f` outside any trace or transform, for state that must outlive them. It runs in an op.
---@param f function
---@param ... any
function modes.outside(f, ...)
  modes.run_under(
    inherit({ context = state.defaults.context }, modes.current()),
    start_recording,
    f,
    ...
  )
end

--- Tells the trace being made, if any, that a gradient of what follows calls back into Lua.
function modes.note_lua_rule()
  local trace = modes.current().trace
  if not trace then return end
  trace.has_lua_rules = true
  engine.graph_forbid_replay(trace.graph)
end

return modes
