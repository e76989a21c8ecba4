-- The traces of one function, most recently used first, and how a call finds its own.
local Budget = require("luagrad.internal.tracing.budget")
local C = require("luagrad.internal.native")
local Journal = require("luagrad.internal.tracing.journal")
local Trace = require("luagrad.internal.trace")
local collector = require("luagrad.internal.collector")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local modes = require("luagrad.internal.modes")
local shortcut = require("luagrad.internal.shortcut")

local MAX_TRACES = 64
-- Traces share an arena, but not their constants. Those may take this much, or four times the most
-- that one trace has.
local SOME_BYTES = 2 ^ 28
local has_warned_of_compiler = false

---@class luagrad.Traces
---@field f function
---@field options luagrad.TraceOptions
---@field budget luagrad.Budget
---@field trace_set any The engine's lg_trace_set
---@field made integer
---@field has_warned? boolean
---@field latest? luagrad.Trace That of the last call, if it has a shortcut
---@field bytes table<luagrad.Trace, number> Of those that have run fused
---@field [integer] luagrad.Trace
local Traces = {}
Traces.__index = Traces

--- Adds a trace. One that only says to run eagerly goes last, since it ignores the tensors' types.
---@param self luagrad.Traces
---@param trace luagrad.Trace
local function add(self, trace)
  if trace.graph then C.lg_graph_join(trace.graph, self.trace_set) end
  self[MAX_TRACES] = nil
  table.insert(self, trace.graph and 1 or #self + 1, trace)
  self.made = self.made + 1
  self.budget:spend(trace.sizes)
end

---@param f function
---@param first? luagrad.Trace
---@return luagrad.Traces
function Traces.new(f, first)
  local self = { f = f, made = 0, bytes = setmetatable({}, { __mode = "k" }) }
  self.options, self.budget = { history = Journal.new_history() }, Budget.new()
  self.trace_set = ffi.gc(engine.trace_set_new(), C.lg_trace_set_free)
  collector.caches[self] = true
  if first then add(self, first) end
  return setmetatable(self, Traces)
end

--- Lets go of the arena, and of all but the latest trace.
function Traces:shed()
  C.lg_trace_set_release_memory(self.trace_set)
  for i = #self, 2, -1 do
    self[i] = nil
  end
end

---@param format string
---@param ... any
local function warn(format, ...)
  io.stderr:write((errors.blame()), "warning: compile: ", format:format(...), "\n")
end

---@param self luagrad.Traces
---@param format string
---@param ... any
local function warn_once(self, format, ...)
  if not self.has_warned then warn(format, ...) end
  self.has_warned = true
end

--- Takes note of a trace's first fused run, and makes room for its memory.
---@param self luagrad.Traces
---@param trace luagrad.Trace
local function admit(self, trace)
  local stats = trace:stats()
  if stats.unfused_because ~= nil and not has_warned_of_compiler then
    has_warned_of_compiler = true
    warn("graphs run unfused, because %s", ffi.string(stats.unfused_because))
  end
  self.bytes[trace] = tonumber(stats.own_bytes)
  local total, largest = 0, 0
  for i, kept in ipairs(self) do
    local bytes = self.bytes[kept] or 0
    total, largest = total + bytes, math.max(largest, bytes)
    if total > math.max(SOME_BYTES, 4 * largest) then self[i] = nil end
    if not self[i] then
      for k = i + 1, MAX_TRACES do
        self[k] = nil
      end
    end
  end
end

--- Runs a trace on its `leaves`, in the fastest way that is right.
---@param self luagrad.Traces
---@param trace luagrad.Trace
---@return integer outcome
---@return luagrad.Tensor[]? results
local function attempt(self, trace)
  local outcome, results = trace:run(false)
  if results and not self.bytes[trace] then admit(self, trace) end
  return outcome, results
end

--- Why a call is not that of any trace, as told by the one that came nearest.
---@class luagrad.Miss
---@field depth number How many guards held
---@field trace? luagrad.Trace
---@field value? any What the guard at `depth` found
---@field text? string If it is not a guard that failed

--- Finds the trace that serves a call. `serve` is tried on each whose guards hold.
---@param self luagrad.Traces
---@param serve fun(self: luagrad.Traces, trace: luagrad.Trace): integer, any
---@param ... any
---@return luagrad.Trace?
---@return any # What `serve` gave besides the outcome, or else a luagrad.Miss
local function look_up(self, serve, ...)
  local frame, i, depth, nearest, found, text = modes.current(), 1, -math.huge, nil, nil, nil
  while self[i] do
    local trace = self[i]
    local change, index, value = trace:changed_frame(frame), nil, nil
    if not change then
      index, value = trace:check(...)
    end
    if change then
      text = text or not nearest and change or nil
    elseif index then
      if index > depth then
        depth, nearest, found, text = index, trace, value, nil
      end
    elseif not trace.graph then
      return trace
    else
      local outcome, results = serve(self, trace)
      if outcome == C.LG_GRAPH_DONE or outcome == C.LG_GRAPH_NEEDS_FUNCTION then
        if i > 1 and self[i] == trace then table.insert(self, 1, table.remove(self, i)) end
        return trace, results
      end
      if depth < math.huge then
        depth, nearest, text = math.huge, trace, trace:name_inputs(ffi.string(C.lg_error_message()))
      end
      trace:forget_leaves()
      if outcome == C.LG_GRAPH_STALE then
        table.remove(self, i)
        i = i - 1
      end
    end
    i = i + 1
  end
  return nil, { depth = depth, trace = nearest, value = found, text = text }
end

--- Whether to trace a call that has missed, with a warning if the function keeps missing.
---@param self luagrad.Traces
---@param miss luagrad.Miss
---@return boolean
---@return string reason
local function is_worth_tracing(self, miss)
  local reason = miss.text or "tracing fails"
  local identity = reason:gsub(", not .*", "")
  if miss.trace and not miss.text then
    reason, identity = miss.trace:explain(miss.depth, miss.value)
  end
  if self.budget:allows(identity) then return true, reason end
  local is_endless = self.budget.is_endless or false
  warn_once(
    self,
    "%s, and traces are not being reused, %s. %s",
    reason,
    is_endless and "which is slow" or "so new cases run eagerly",
    "Keep a number that changes in a tensor, and pad to a few shapes"
  )
  return is_endless, reason
end

--- Keeps a trace that an error cut short, now that the function has run without one. So the fault
--- was the trace's, as when the function asks for a tensor's value.
---@param self luagrad.Traces
---@param trace luagrad.Trace
---@param ... any
---@return any ...
local function confirm(self, trace, ...)
  if not trace.obstacle:find("out of memory", 1, true) then add(self, trace) end
  return ...
end

---@param ... any
---@return any ...
function Traces:search(...)
  local f, budget = self.f, self.budget
  self.latest = nil
  -- detect_anomaly names the line of each op.
  if modes.current().before_op then return f(...) end
  local trace, results = look_up(self, attempt, ...)
  if trace then
    budget.hits = budget.hits + 1
    if trace.obstacle then warn_once(self, "running eagerly, as %s", trace.obstacle) end
  else
    if not is_worth_tracing(self, results) then return f(...) end
    trace = Trace.record(self.options, f, ...)
    if not trace.graph then return confirm(self, trace, f(...)) end
    add(self, trace)
    results = not trace:check(...) and select(2, attempt(self, trace)) or nil
  end
  trace:forget_leaves()
  if self[1] == trace and (self.bytes[trace] and results or not trace.graph) then
    if trace.shortcut == nil then trace.shortcut = shortcut(trace) end
    self.latest = trace.shortcut and trace or nil
  end
  if not results then return f(...) end
  return trace:finish(results)
end

---@param _ luagrad.Traces
---@param trace luagrad.Trace
---@return integer outcome
local function fits(_, trace) return trace:fits() end

--- A trace of `f(...)` that is valid now, for an op that holds a graph. Under
--- another trace its reads become that one's too.
---
--- Its `leaves` are the tensors to give the graph: tree.leaves of the arguments, and then those
--- that `f` reads from variables which have been rebound. Call `forget_leaves` when done with them.
--- `finish` makes the results from the graph's.
---@param cache table Any table, kept from call to call
---@param f function
---@param ... any
---@return luagrad.Trace?
---@return string? reason Why `f` must be called instead
function Traces.find(cache, f, ...)
  local self = cache[f] or Traces.new(f)
  cache[f], self.options.takes_trees, self.options.lifts = self, true, true
  for _ = 1, 3 do
    local trace = look_up(self, fits, ...)
    if not trace then
      trace = Trace.record(self.options, f, ...)
      -- An error may be the tensors' fault, which its guards would not tell.
      if trace.has_failed then return nil, trace.obstacle end
      add(self, trace)
    end
    if not trace.graph then return nil, trace.obstacle end
    if trace.changes then return nil, "it changes " .. trace.changes end
    if trace:holds(...) then return trace end
  end
  return nil, "its guards do not hold"
end

return Traces
