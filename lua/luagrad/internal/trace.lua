-- One trace of a function: the engine's graph, the guards on what it read in Lua, and its effects.
local C = require("luagrad.internal.native")
local collector = require("luagrad.internal.collector")
local convert = require("luagrad.internal.convert")
local effects = require("luagrad.internal.tracing.effects")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local modes = require("luagrad.internal.modes")
local record = require("luagrad.internal.tracing.record")
local scope = require("luagrad.internal.scope")
local state = require("luagrad.internal.state")
local template = require("luagrad.internal.template")
local watch = require("luagrad.internal.watch")

---@class luagrad.Trace
---@field graph any The engine's lg_graph. Without one, the calls that it serves run eagerly
---@field obstacle? string Why the graph is not all that the function does
---@field has_failed? boolean The obstacle is an error that the function raised
---@field has_lua_rules? boolean Its gradient calls Lua code
---@field guards luagrad.Guards
---@field changes? string The first variable that it writes
---@field arity integer
---@field inputs integer[] Where the guards find the graph's arguments
---@field sizes string Their shapes, for the budget
---@field parameters luagrad.Template If it takes trees
---@field results luagrad.Template With its writes
---@field outputs luagrad.Tensor[] Placeholders like the tensors among those
---@field autocast? string
---@field no_sync? boolean
---@field under_vmap? boolean
---@field needs_grad boolean[] For each of those
---@field leaves (luagrad.Tensor|false)[] The tensors of the call in progress
---@field shortcut? function|false
---@field pointers any
---@field result_pointers any
local Trace = {}
Trace.__index = Trace

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Trace.placeholder_like(x) return engine.placeholder(x.shape, x.dtype, x.device) end

---@return luagrad.Trace
local function blank()
  local self, outer = { leaves = {}, outputs = {}, needs_grad = {} }, modes.current()
  self.autocast, self.no_sync = outer.autocast, outer.no_sync
  self.under_vmap = outer.under_vmap
  return setmetatable(self, Trace)
end

--- Traces `f(...)`, which has no effect on any tensor or on Lua.
---@param options luagrad.TraceOptions
---@param f any
---@param ... any
---@return luagrad.Trace
function Trace.record(options, f, ...)
  local parameters = options.takes_trees and template.of(...) --[[@as luagrad.Template]]
  local self, outputs, problem = record(blank, options, f, ...)
  self.arity, self.parameters = select("#", ...), parameters
  if not outputs then
    -- Any other error comes again from running the function, if it is not the trace's own.
    if options.goes_on or tostring(problem):find("interrupted") then error(problem, 0) end
    self.graph, self.has_failed = nil, not self.obstacle
    self.obstacle = self.obstacle or ("tracing stopped at %s"):format(tostring(problem))
    return self
  end
  for i = 1, #self.inputs do
    self.leaves[i] = false
  end
  for i, x in ipairs(outputs) do
    self.outputs[i], self.needs_grad[i] = Trace.placeholder_like(x), x.requires_grad
  end
  scope.keep(self.outputs)
  self.pointers, self.result_pointers =
    convert.tensor_array(#self.inputs), convert.tensor_array(#outputs)
  return self
end

--- A trace with a graph whatever `f` does, whose arguments are tree.leaves of `...`.
---@param f any
---@param ... any
---@return luagrad.Trace
function Trace.new(f, ...)
  local self = Trace.record({ takes_trees = true, goes_on = true }, f, ...)
  if watch.log and self.obstacle then watch.log:give_up("%s", self.obstacle) end
  if watch.log then self:holds(...) end
  self:forget_leaves()
  return self
end

--- Releases the graph and its memory now.
function Trace:free() engine.graph_free(ffi.gc(self.graph, nil)) end

--- Says which of the coroutine's modes is not as it was traced, if any.
---@param frame luagrad.Frame
---@return string?
function Trace:changed_frame(frame)
  if frame.autocast ~= self.autocast then return "the dtype of autocast changes" end
  if frame.no_sync ~= self.no_sync then return "it is called both inside and outside no_sync" end
  if frame.under_vmap ~= self.under_vmap then return "it is called both inside and outside vmap" end
end

--- Checks the guards. If they hold, `leaves` has the call's tensors.
---@param ... any
---@return integer? index That of the guard which fails
---@return any value What it found
function Trace:check(...)
  local guards, count = self.guards, select("#", ...)
  if count ~= self.arity then return -1, count end
  local found, inputs, leaves = guards.found, self.inputs, self.leaves
  for i = 1, count do
    found[i] = select(i, ...)
  end
  local index, value = guards.check(guards.constants, found)
  if index then return index, value end
  for i = 1, #inputs do
    leaves[i] = found[inputs[i]]
  end
end

--- Whether the guards hold. Under another trace, they become that one's too.
---@param ... any
---@return boolean
function Trace:holds(...)
  if self:check(...) then return false end
  if not watch.log then return true end
  self.guards:repeat_in(watch.log)
  -- The other trace may have put proxies in place of some tensors.
  return not self:check(...)
end

--- Says what Trace:check has found, for a reader and so as to tell one value from another.
---@param index integer
---@param value any
---@return string reason
---@return string identity
function Trace:explain(index, value)
  local reason = index < 0 and ("there are %d arguments, not %d"):format(value, self.arity)
    or self.guards:explain(index, value)
  local format = type(value) == "number" and "%d %a" or "%d %p"
  return reason, format:format(index, value)
end

--- Puts the names of variables in one of the engine's messages, which numbers them.
---@param message string
---@return string
function Trace:name_inputs(message)
  local function name(position) return self.guards.nodes[self.inputs[tonumber(position)]].name end
  return (message:gsub("tensor argument (%d+)", name))
end

--- Lets go of the tensors that a check left in `leaves`.
function Trace:forget_leaves()
  local leaves = self.leaves
  for i = 1, #leaves do
    leaves[i] = false
  end
end

---@param self luagrad.Trace
---@return any
local function pointers_of(self)
  local leaves, pointers = self.leaves, self.pointers
  for i = 1, #leaves do
    pointers[i - 1] = (leaves[i] --[[@as any]])._pointer
  end
  return pointers
end

--- Whether `leaves` and the engine's modes are as they were traced.
---@return integer outcome
function Trace:fits()
  local mark = C.lg_enter(modes.current().context)
  local outcome = C.lg_graph_check(self.graph, pointers_of(self), #self.leaves)
  C.lg_pool_drain(mark)
  return tonumber(outcome) --[[@as integer]]
end

---@param self luagrad.Trace
---@param replays boolean
---@return any outcome
local function enter_engine(self, replays)
  local pointers, count = pointers_of(self), #self.leaves
  if not replays then return C.lg_graph_run(self.graph, pointers, count, self.result_pointers) end
  local done = C.lg_graph_replay(self.graph, pointers, count, self.result_pointers)
  return done and C.LG_GRAPH_DONE or C.LG_GRAPH_FAILED
end

---@param self luagrad.Trace
---@param replays boolean
---@param retried? boolean
---@return integer outcome
---@return luagrad.Tensor[]? results
local function call_graph(self, replays, retried)
  local mark = C.lg_enter(modes.current().context)
  state.mark = mark
  local outcome = tonumber(enter_engine(self, replays)) --[[@as integer]]
  if outcome == C.LG_GRAPH_FAILED then
    if retried or C.lg_error_status() ~= C.LG_OUT_OF_MEMORY then self:forget_leaves() end
    collector.recover("compile", mark, retried)
    return call_graph(self, replays, true)
  end
  local results = outcome == C.LG_GRAPH_DONE
    and convert.handles(self.result_pointers, #self.outputs)
  state.drain()
  return outcome, results or nil
end

--- Runs or replays the graph on `leaves`.
---@param replays boolean
---@return integer outcome An lg_graph_outcome
---@return luagrad.Tensor[]? results
function Trace:run(replays)
  local ok, outcome, results = xpcall(call_graph, state.drain, self, replays)
  if not ok then error(outcome, 0) end
  return outcome, results
end

--- Makes the call's writes to Lua, and gives its results, from those of the graph.
---@param results luagrad.Tensor[]
---@return any ...
function Trace:finish(results) return effects.apply(self.results, results, self.guards.found) end

--- Does what `f(...)` does, on any tensors of the traced shapes, by replaying the graph if it can.
---@param f any
---@param ... any
---@return any ...
function Trace:replay(f, ...)
  local can_replay = engine.graph_is_general(self.graph)
    and not (self.obstacle or self:changed_frame(modes.current()))
    -- The trace around it must see what is written.
    and not (watch.log and self.changes)
  local results = can_replay and self:holds(...) and select(2, self:run(true))
  self:forget_leaves()
  if not results then return watch.callee(f)(...) end
  return self:finish(results)
end

---@return any # An lg_graph_stats
function Trace:stats()
  local stats = ffi.new("lg_graph_stats")
  engine.graph_measure(self.graph, stats)
  return stats
end

---@param as_dot boolean
---@return string
function Trace:text(as_dot)
  local mark = C.lg_pool_mark()
  local pointer = C.lg_graph_text(self.graph, as_dot)
  if pointer == nil then collector.recover("trace", mark, true) end
  local text = ffi.string(pointer)
  C.lg_pool_drain(mark)
  return text
end

return Trace
