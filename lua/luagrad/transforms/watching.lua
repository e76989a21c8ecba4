-- Logging chosen values of a run, eager or compiled.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local modes = require("luagrad.internal.modes")

---@class luagrad.Functions
local functions = {}
---@class luagrad.Functions
local callers = {}

--- Returns `x`, and under `lg.watching` logs a copy of it by `name`. It works in compiled code,
--- where it costs nothing at other times, and `graph:cut` takes the name.
--- ```lua
--- print(lg.watch("hidden", lg.ones(2):tanh()))
--- ```
---@param name string At most 63 bytes
---@param x luagrad.Tensor
---@return luagrad.Tensor
function functions.watch(name, x)
  engine.watch(name, x)
  return x
end

---@param ... any
---@return table<string, luagrad.Tensor[]> log
---@return any ...
local function with_log(...)
  local context, log = modes.current().context, {}
  for position = 1, math.huge do
    local name = engine.context_watched_name(context, position)
    if not name then break end
    log[name] = log[name] or {}
    table.insert(log[name], engine.context_watched_value(context, position))
  end
  return log, ...
end

---@param context any
local function begin(context) engine.context_begin_watching(context) end

--- Calls `f(...)`, and returns what `lg.watch` logged, and then the results. The log has a list of
--- values for each name, in the order that they were computed.
--- ```lua
--- local f = lg.compile(function(x) return lg.watch("hidden", x:tanh()):sum() end)
--- local log, y = lg.watching(f, lg.ones(2))
--- print(log.hidden[1], y)
--- ```
---@param f luagrad.Callable
---@param ... any
---@return table<string, luagrad.Tensor[]> log
---@return any ...
function callers.watching(f, ...)
  check.callable(f, "f")
  if modes.current().trace then
    fail("nothing has run yet under compile or trace; call it around the compiled function")
  end
  return modes.run(begin, function(...) return with_log(f(...)) end, ...)
end

define.functions(functions)
define.callers(callers)
