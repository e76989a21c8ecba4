-- A call of one trace as code without loops, which LuaJIT can inline into the caller.
-- It serves the usual case: a few tensors in and out, and guards that hold.
local C = require("luagrad.internal.native")
local collector = require("luagrad.internal.collector")
local convert = require("luagrad.internal.convert")
local errors = require("luagrad.internal.errors")
local modes = require("luagrad.internal.modes")
local state = require("luagrad.internal.state")
local template = require("luagrad.internal.template")

local MAX_VALUES = 16

-- The JIT compiler's code keeps the functions that it calls, so this one closes over no trace.
local SOURCE = [[
local C, recover, handle, current, state = ...
local drain, xpcall = state.drain, xpcall
local function run(trace, context)
  local mark, results = C.lg_enter(context), trace.result_pointers
  state.mark = mark
  local outcome = C.lg_graph_run(trace.graph, trace.pointers, #trace.inputs, results)
  if outcome == C.LG_GRAPH_FAILED then recover("compile", mark) end
  if outcome ~= C.LG_GRAPH_DONE then return drain(false) end
  for_results [=[ local y@ = handle(results[@ - 1]) ]=]
  drain()
  return true for_results [=[, y@ ]=]
end
return function(ARGUMENTS)
  local frame, trace, otherwise = current(), traces.latest, traces.search
  if frame.before_op or trace:changed_frame(frame) then return otherwise(ARGUMENTS) end
  local guards, budget = trace.guards, traces.budget
  local found = guards.found
  for_arguments [=[ found[@] = x@ ]=]
  if guards.check(guards.constants, found) then return otherwise(ARGUMENTS) end
  for_eager [=[ do budget.hits = budget.hits + 1 return traces.f(VALUES) end ]=]
  local pointers, inputs = trace.pointers, trace.inputs
  for_inputs [=[ pointers[@ - 1] = found[inputs[@] ]._pointer ]=]
  local ok, outcome for_results [=[, y@ ]=] = xpcall(run, drain, trace, frame.context)
  if not ok then error(outcome, 0) end
  if not outcome then return otherwise(ARGUMENTS) end
  budget.hits = budget.hits + 1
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
    arguments = trace.arity,
    inputs = #trace.inputs,
    results = #trace.outputs,
    eager = trace.graph and 0 or 1,
  }
  if math.max(counts.arguments, counts.inputs, counts.results) > MAX_VALUES then return false end

  local function repeated(text, count, separator)
    local copies = {}
    for i = 1, count do
      copies[i] = text:gsub("@", i)
    end
    return table.concat(copies, separator)
  end
  local results = repeated("y@", counts.results, ", ")
  local is_flat = not trace.graph or template.is_flat(trace.results)
  local source = SOURCE:gsub(
    "for_(%a+) %[=%[(.-)%]=%]",
    function(name, text) return repeated(text, counts[name], "\n") end
  ):gsub("%u%u+", {
    ARGUMENTS = "traces" .. repeated(", x@", counts.arguments),
    VALUES = repeated("x@", counts.arguments, ", "),
    RESULTS = is_flat and results or ("trace:finish({ %s })"):format(results),
  })
  if not shortcuts[source] then
    local make = assert(loadstring(source, errors.WRAPPER_SOURCE))
    shortcuts[source] = make(C, collector.recover, convert.handle, modes.current, state)
  end
  return shortcuts[source]
end
