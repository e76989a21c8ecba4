-- Trades time for memory: a checkpoint's saved values are made again when a backward pass needs
-- them.
local check = require("luagrad.internal.check")
local collector = require("luagrad.internal.collector")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local modes = require("luagrad.internal.modes")

---@class luagrad.Functions
local callers = {}

---@param context any
---@param frame luagrad.Frame
local function begin(context, frame)
  engine.context_begin_checkpoint(context)
  frame.is_thrifty = true
  collector.tighten()
end

---@param ... any
---@return any ...
local function finish(...)
  engine.context_end_checkpoint(modes.current().context)
  return ...
end

---@param f function
---@param ... any
---@return any ...
local function call(f, ...) return finish(f(...)) end

---@param ... any
---@return any ...
local function tidy(...)
  collector.tidy()
  return ...
end

--- Activation checkpointing: returns a function like `f` that saves only its inputs and the tensors
--- that it closes over. The backward pass recomputes the rest. `f` itself is called once, so its
--- writes and other effects happen once.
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
    return tidy(modes.run(begin, call, f, ...))
  end)
end

define.callers(callers)
