-- The traces of one compiled function, most recently used first, and how a call finds its own.
local C = require("luagrad.internal.native")
local Trace = require("luagrad.internal.trace")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local modes = require("luagrad.internal.modes")
local shortcut = require("luagrad.internal.shortcut")
local template = require("luagrad.internal.template")

local MAX_TRACES, TRACES_BEFORE_WARNING = 64, 8
-- Each trace keeps its own memory. Together they may have this much, or four times the largest.
local SOME_BYTES = 2 ^ 28
local has_warned_of_compiler = false

---@class luagrad.Traces
---@field f function
---@field made integer
---@field latest? luagrad.Trace That of the last call, if it has a shortcut
---@field bytes table<luagrad.Trace, number> Of those that have run fused
---@field [integer] luagrad.Trace
local Traces = {}
Traces.__index = Traces

---@param f function
---@param first? luagrad.Trace
---@return luagrad.Traces
function Traces.new(f, first)
  local self = { first, f = f, made = 0, bytes = setmetatable({}, { __mode = "k" }) }
  return setmetatable(self, Traces)
end

---@param format string
---@param ... any
local function warn(format, ...)
  io.stderr:write((errors.blame()), "warning: compile: ", format:format(...), "\n")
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
  self.bytes[trace] = tonumber(stats.peak_bytes)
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
  if trace.changes_tables then return C.LG_GRAPH_NEEDS_FUNCTION end
  local outcome, results = trace:run(false)
  if results then
    if not self.bytes[trace] then admit(self, trace) end
  elseif outcome == C.LG_GRAPH_NEEDS_REPLAY then
    if trace.has_lua_rules then return C.LG_GRAPH_NEEDS_FUNCTION end
    return trace:run(true)
  end
  return outcome, results
end

---@param self luagrad.Traces
---@param reason? string
---@param ... any
local function add_trace(self, reason, ...)
  self.made = self.made + 1
  if self.made == TRACES_BEFORE_WARNING and self[1] then
    reason = template.difference(self[1].parameters, ...)
      or self[1]:changed_mode(modes.current())
      or reason
    local advice = "Pass changing numbers as tensors, and pad to a few shapes"
    warn("traced %d times, this time because %s. %s", self.made, reason, advice)
  end
  table.insert(self, 1, Trace.new(self.f, ...))
  self[MAX_TRACES + 1] = nil
end

---@param ... any
---@return any ...
function Traces:search(...)
  self.latest = nil
  local frame, reason, is_new, i = modes.current(), nil, false, 1
  -- detect_anomaly names the line of each op.
  if frame.before_op then return self.f(...) end
  while true do
    local trace = self[i]
    if not trace then
      -- Under another trace, the function's ops go straight into that one.
      if frame.trace or is_new then return self.f(...) end
      add_trace(self, reason, ...)
      trace, i, is_new = self[1], 1, true
    end
    local outcome, results = C.LG_GRAPH_DIFFERS, nil
    if not trace:changed_mode(frame) and template.matches(trace.parameters, trace.leaves, ...) then
      outcome, results = attempt(self, trace)
      if not results then reason = reason or ffi.string(C.lg_error_message()) end
    end
    trace:forget_leaves()
    if results then
      if i > 1 and self[i] == trace then table.insert(self, 1, table.remove(self, i)) end
      if self.bytes[trace] and self[1] == trace then
        if trace.shortcut == nil then trace.shortcut = shortcut(trace) end
        self.latest = trace.shortcut and trace or nil
      end
      return template.fill(trace.results, results)
    end
    if outcome == C.LG_GRAPH_NEEDS_FUNCTION then return self.f(...) end
    if outcome == C.LG_GRAPH_STALE then
      table.remove(self, i)
    else
      i = i + 1
    end
  end
end

--- The compiled function.
---@return function
function Traces:as_function()
  return function(...)
    local latest = self.latest
    if latest and select("#", ...) == latest.parameters.n then return latest.shortcut(self, ...) end
    return self:search(...)
  end
end

-- Until there are three closures of a function, the JIT compiler's code keeps those that it calls.
for _ = 1, 3 do
  Traces:as_function()
end

return Traces
