-- Runs a function with the engine's tracer noting its ops, and a journal its use of Lua state.
local C = require("luagrad.internal.native")
local Guards = require("luagrad.internal.tracing.guards")
local Journal = require("luagrad.internal.tracing.journal")
local callee = require("luagrad.internal.tracing.callees")
local effects = require("luagrad.internal.tracing.effects")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local finally = require("luagrad.internal.finally")
local handle = require("luagrad.internal.handle")
local modes = require("luagrad.internal.modes")
local tree = require("luagrad.internal.tree")
local watch = require("luagrad.internal.watch")

local MAX_PASSES, ENTRIES_TO_GUESS = 16, 2000

---@class luagrad.TraceOptions
---@field history? luagrad.History
---@field takes_trees? boolean All the tensors in its arguments and results are the graph's
---@field lifts? boolean It is the body of a loop or a branch: see lg_graph_lift_transforms
---@field goes_on? boolean It is finished even if the function must run eagerly
---@field on_reads? fun(reads: luagrad.Node[]) Is shown the Lua values that the function read
---@field on_compare? fun(a: number, b: number|table, is_equality?: boolean) See Journal

--- Calls `body` from C, which no coroutine can yield across.
---@param body function
local function without_yielding(body)
  local ok, problem = pcall(string.gsub, "x", "x", body)
  if ok then return end
  if type(problem) == "string" and problem:find("attempt to yield", 1, true) then
    errors.raise("compile", "cannot yield under compile or trace, where nothing has run yet")
  end
  error(problem, 0)
end

--- The graph's arguments must be given before its ops, and so before it is known which tensors the
--- function reads. This guesses all of those in the arguments, unless that is a long walk.
---@param arguments table
---@param budget number
---@return luagrad.Tensor[]
local function guess_inputs(arguments, budget)
  local inputs, seen = {}, {}
  local function visit(value, depth)
    if handle.is_tensor(value) and value._pointer ~= nil and not seen[handle.key(value)] then
      inputs[#inputs + 1], seen[handle.key(value)] = value, true
    elseif type(value) == "table" and not seen[value] and #value < budget and depth < 100 then
      seen[value] = true
      for _, key in ipairs(tree.keys(value)) do
        budget = budget - 1
        visit(rawget(value, key), depth + 1)
      end
    end
  end
  visit(arguments, 1)
  return inputs
end

--- One run of the function. It sets the trace's `graph`, and its `results` if it gets to the end.
---@param trace luagrad.Trace
---@param journal luagrad.Journal
---@param options luagrad.TraceOptions
---@param inputs luagrad.Tensor[]
---@param f any
---@param arguments table
---@return luagrad.Tensor[] outputs
local function run(trace, journal, options, inputs, f, arguments)
  local outputs = {}
  local function begin(context, frame)
    trace.graph, frame.trace = ffi.gc(engine.graph_begin(context), C.lg_graph_free), trace
    if options.lifts then engine.graph_lift_transforms(trace.graph) end
  end
  local function body()
    for _, x in ipairs(inputs) do
      local key = handle.key(x)
      journal.proxies[key] = engine.graph_argument(trace.graph, x, journal.pins[key] ~= nil)
    end
    local given = {}
    for i = 1, arguments.n do
      local node = { op = "argument", key = i, value = arguments[i], is_argument = true }
      node.name = "argument " .. i
      given[i] = journal:admit(node)
    end
    journal:follow(f, type(f) == "table" and "self" or "the function")
    for i = 1, options.takes_trees and arguments.n or 0 do
      journal:read_tree(given[i])
    end
    trace.results, outputs = effects.capture(
      journal,
      options.takes_trees,
      callee(journal, f)(unpack(given, 1, arguments.n))
    )
    for _, node in ipairs(journal.nodes) do
      local x = node.value
      if handle.is_tensor(x) and x._pointer ~= nil and not node.is_input then
        engine.graph_capture(trace.graph, x)
      end
    end
  end
  local function stop()
    journal:undo()
    watch.log = journal.outer
  end
  finally(stop, without_yielding, function()
    watch.log = journal
    modes.run(begin, body)
  end)
  return outputs
end

--- The tensors that the graph should have had as its arguments, unless it had just those.
---@param trace luagrad.Trace
---@param journal luagrad.Journal
---@param inputs luagrad.Tensor[]
---@param is_complete boolean
---@return luagrad.Tensor[]?
local function better_inputs(trace, journal, inputs, is_complete)
  local needs_redo, better = journal.needs_redo, {}
  for i, x in ipairs(trace.graph and inputs or {}) do
    if engine.graph_has_captured_argument(trace.graph, i) then
      journal.pins[handle.key(x)], needs_redo = "tensor", true
    end
    if journal.input_of[handle.key(x)] or not is_complete then better[#better + 1] = x end
  end
  needs_redo = needs_redo or #better < #inputs
  for _, node in ipairs(journal.inputs) do
    if not journal.proxies[handle.key(node.value)] then better[#better + 1] = node.value end
  end
  return needs_redo and better or nil
end

--- Fills in `trace` from a call of `f`, which has no effect on any tensor or on Lua. If the
--- function must run eagerly, it gets an `obstacle`, and guards on all that led there.
---@param make fun(): luagrad.Trace Gives a blank one
---@param options luagrad.TraceOptions
---@param f any
---@param ... any
---@return luagrad.Trace
---@return luagrad.Tensor[]? outputs Nothing if it stopped short
---@return any problem The error that it stopped with
return function(make, options, f, ...)
  local arguments = { n = select("#", ...), ... }
  local history = options.history or Journal.new_history()
  local pins, inputs =
    {}, guess_inputs(arguments, options.takes_trees and math.huge or ENTRIES_TO_GUESS)
  for pass = 1, MAX_PASSES do
    local trace, journal = make(), Journal.new(history, pins, watch.log)
    journal.goes_on, journal.callee = options.goes_on, callee
    journal.on_compare = options.on_compare or watch.log and watch.log.on_compare or nil
    local ok, outputs = pcall(run, trace, journal, options, inputs, f, arguments)
    local problem = not ok and outputs or nil ---@type any
    local better = better_inputs(trace, journal, inputs, ok)
    if better and pass == MAX_PASSES then
      ok, better, problem = false, nil, "the tensors that it reads differ from one run to the next"
    end
    ok = ok and not better and (options.goes_on or not journal.obstacle)
    if ok then
      ok, problem = pcall(engine.graph_end, trace.graph, outputs)
    end
    if not ok and trace.graph then trace:free() end
    if not better then
      trace.obstacle, trace.inputs, trace.sizes = journal.obstacle, {}, ""
      if options.on_reads then options.on_reads(journal.nodes) end
      local written = {}
      for _, place in ipairs(journal.writes) do
        written[place.name] = true
      end
      for i, x in ipairs(ok and inputs or {}) do
        local node = journal.input_of[handle.key(x)]
        trace.inputs[i], node.is_kept = node.index, true
        -- A tensor that the function itself makes longer, such as a cache, has no size twice.
        if not written[node.name] then trace.sizes = trace.sizes .. tostring(x.shape) end
      end
      -- Running eagerly is always right, and quicker than so many guards.
      if journal.is_too_long and not ok then
        journal.nodes, journal.writes = {}, {}
      end
      trace.guards, trace.changes =
        Guards.new(journal), journal.writes[1] and journal.writes[1].name
      return trace, ok and outputs or nil, problem
    end
    inputs = better
  end
  error("unreachable")
end
