-- Trades time for memory: a checkpoint's saved values are made again when a backward pass needs
-- them.
local check = require("luagrad.internal.check")
local collector = require("luagrad.internal.collector")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local modes = require("luagrad.internal.modes")
local objects = require("luagrad.internal.objects")
local pack = require("luagrad.internal.pullback").pack
local scope = require("luagrad.internal.scope")
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

---@return any
local function random_state()
  local state = ffi.new("uint64_t[2]")
  engine.random_state(state, state + 1)
  return state
end

---@param context any
---@param frame luagrad.Frame
local function begin(context, frame)
  engine.context_begin_checkpoint(context)
  frame.is_thrifty = true
  collector.tighten()
end

--- What a backward pass calls to have `f(...)` repeated as it would run now.
---@param f function
---@param ... any
---@return fun(pass: any)
local function repeater(f, ...)
  local arguments = tree.map(pack(...), function(x) return scope.keep(handle.copy(x)) end)
  local modes_then, random_then = modes.snapshot(), random_state()
  local function again(pass)
    f(unpack(arguments, 1, arguments.n))
    engine.pass_answer_recomputing(pass, modes.current().context)
  end
  local function begin_repeat(context, frame)
    engine.context_set_generator(context, random_then[0], random_then[1])
    frame.is_repeat = true
    begin(context, frame)
  end
  return function(pass)
    modes.run_under(modes_then, begin_repeat, again, pass)
    collector.tidy()
  end
end

---@param repeat_call function
---@param ... any
---@return any ...
local function finish(repeat_call, ...)
  local context = modes.current().context
  objects.lend(repeat_call, function(id) engine.context_end_checkpoint(context, id) end)
  return ...
end

---@param repeat_call function
---@param f function
---@param ... any
---@return any ...
local function first_call(repeat_call, f, ...) return finish(repeat_call, f(...)) end

---@param ... any
---@return any ...
local function tidy(...)
  collector.tidy()
  return ...
end

--- A function like `f` that keeps only its arguments for the backward pass, which then calls `f`
--- again, under the same modes and with the same random numbers.
--- ```lua
--- local block = lg.checkpoint(function(x) return x:tanh():exp():sum() end)
--- print(lg.grad(block)(lg.ones(2)))
--- ```
---@generic F: function|table
---@param f F
---@return F
function callers.checkpoint(f)
  check.callable(f, "f")
  return define.caller("checkpoint", function(...)
    if not engine.is_recording() then return f(...) end
    modes.note_lua_rule()
    return tidy(modes.run(begin, first_call, repeater(f, ...), f, ...))
  end)
end

define.callers(callers)
