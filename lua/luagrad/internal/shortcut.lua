-- A call of one trace as code without loops, which the JIT compiler can take into the caller's own.
-- It serves the usual case: a few tensors in and out, and modes as they were.
local C = require("luagrad.internal.native")
local collector = require("luagrad.internal.collector")
local convert = require("luagrad.internal.convert")
local errors = require("luagrad.internal.errors")
local is_tensor = require("luagrad.internal.handle").is_tensor
local modes = require("luagrad.internal.modes")
local state = require("luagrad.internal.state")
local template = require("luagrad.internal.template")
local watch = require("luagrad.internal.watch")

local MAX_VALUES, MAX_FIELDS = 8, 16

-- The JIT compiler's code keeps the functions that it calls, so this one closes over no trace.
local SOURCE = [[
local C, recover, handle, is_tensor, current, state, watch = ...
local drain, rawequal, rawget, rawset, xpcall = state.drain, rawequal, rawget, rawset, xpcall
local function run(trace, context)
  local mark, results = C.lg_enter(context), trace.result_pointers
  state.mark = mark
  local outcome = C.lg_graph_run(trace.graph, trace.pointers, trace.parameters.n, results)
  if outcome == C.LG_GRAPH_FAILED then recover("compile", mark) end
  if outcome ~= C.LG_GRAPH_DONE then return drain(false) end
  for_results [=[ local y@ = handle(results[@ - 1]) ]=]
  drain()
  return true for_results [=[, y@ ]=]
end
return function(ARGUMENTS)
  local frame, trace, otherwise = current(), traces.latest, traces.search
  if frame.before_op or watch.log then return otherwise(ARGUMENTS) end
  if trace:changed_frame(frame) then return otherwise(ARGUMENTS) end
  local reads, writes = trace.reads, trace.writes
  local pointers = trace.pointers
  for_reads [=[
    if not rawequal(rawget(reads[@].holder, reads[@].key), reads[@].value) then
      return otherwise(ARGUMENTS)
    end ]=]
  for_arguments [=[
    if not is_tensor(x@) or x@._pointer == nil then return otherwise(ARGUMENTS) end
    pointers[@ - 1] = x@._pointer ]=]
  local ok, outcome for_results [=[, y@ ]=] = xpcall(run, drain, trace, frame.context)
  if not ok then error(outcome, 0) end
  if not outcome then return otherwise(ARGUMENTS) end
  for_writes [=[ rawset(writes[@].holder, writes[@].key, writes[@].value) ]=]
  return RESULTS
end]]

---@type table<string, function> By their source
local shortcuts = {}

--- Gives a function of a luagrad.Traces and the arguments, if `trace` is usual enough. It runs the
--- latest trace, which must be `trace`, or else searches. It must be given as many arguments as the
--- trace was, since the JIT compiler starts at no function that takes `...`.
---@param trace luagrad.Trace
---@return function|false
return function(trace)
  local counts = {
    reads = #trace.reads,
    writes = #trace.writes,
    arguments = trace.parameters.n,
    results = trace.results.n,
  }
  local is_usual = template.is_flat(trace.parameters)
    and template.is_flat(trace.results)
    and math.max(counts.arguments, counts.results) <= MAX_VALUES
    and math.max(counts.reads, counts.writes) <= MAX_FIELDS
  if not is_usual then return false end

  local function repeated(text, count, separator)
    local copies = {}
    for i = 1, count do
      copies[i] = text:gsub("@", i)
    end
    return table.concat(copies, separator)
  end
  local source = SOURCE:gsub(
    "for_(%a+) %[=%[(.-)%]=%]",
    function(name, text) return repeated(text, counts[name], "\n") end
  ):gsub("RESULTS", repeated("y@", counts.results, ", "))
  source = source:gsub("ARGUMENTS", "traces" .. repeated(", x@", counts.arguments))
  if not shortcuts[source] then
    local make = assert(loadstring(source, errors.WRAPPER_SOURCE))
    shortcuts[source] =
      make(C, collector.recover, convert.handle, is_tensor, modes.current, state, watch)
  end
  return shortcuts[source]
end
