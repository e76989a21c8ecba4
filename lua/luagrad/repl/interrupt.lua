-- Turns Ctrl-C into an error in the code that is running, compiled loops included.
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local state = require("luagrad.internal.state")
local system = require("luagrad.internal.system")

ffi.cdef([[
void lg_repl_catch_interrupts(void *set_hook, void *state);
void lg_repl_arm(void *hook);
int luagrad_sethook(void *state, void *hook, int mask, int count) __asm__("lua_sethook");
void *luagrad_gethook(void *state) __asm__("lua_gethook");
]])
local handler = assert(system.load_part("luagrad.libluagrad_repl"))

-- `happened` is about the latest call of `interrupt.xpcall`.
local interrupt = { happened = false }

-- The package's own code gets this many instructions to finish what it is changing.
local PATIENCE = 200000
local waited, is_running = 0, false

-- Hooks belong to the whole VM, so any coroutine stands for it.
interrupt._thread = coroutine.create(function() end)
local vm = ffi.cast("void *", tonumber(("%p"):format(interrupt._thread)))

-- It stays set, so that a pcall in the user's loop cannot swallow the interruption.
local function hook()
  waited = waited + 1
  local source = debug.getinfo(2, "S").source
  if is_running and (not errors.is_ours(source) or waited > PATIENCE and state.in_op) then
    waited, interrupt.happened = 0, true
    error("interrupted", 0)
  end
end

--- From here on, Ctrl-C outside `interrupt.xpcall` only ends a wait for input.
function interrupt.catch()
  handler.lg_repl_catch_interrupts(ffi.C.luagrad_sethook, vm)
  -- The mode "l" makes compiled code check for a sample at each line.
  -- There is one profiler, so a user's run of it gets that mode too, and ours resumes afterwards.
  local profile = require("jit.profile")
  local start, stop = profile.start, profile.stop
  rawset(profile, "start", function(mode, on_sample)
    stop()
    start((mode or "") .. "l", on_sample)
  end)
  rawset(profile, "stop", function()
    profile.start("i" .. system.PROFILER_MILLISECONDS, function() end)
  end)
  profile.stop()
end

---@param ... any
---@return any ...
local function disarm(...)
  is_running = false
  handler.lg_repl_arm(nil)
  debug.sethook()
  return ...
end

--- Lua's xpcall, which Ctrl-C ends.
---@param f function
---@param on_error function
---@return boolean ok
---@return any ...
function interrupt.xpcall(f, on_error)
  -- Lua keeps the function, and the C hook that calls it is all that the handler has to set.
  debug.sethook(hook, "", 1e9)
  local calls_hook = ffi.C.luagrad_gethook(vm)
  ffi.C.luagrad_sethook(vm, nil, 0, 0)
  waited, is_running, interrupt.happened = 0, true, false
  handler.lg_repl_arm(calls_hook)
  return disarm(xpcall(f, on_error))
end

return interrupt
