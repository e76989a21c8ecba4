-- Static graphs.
local Trace = require("luagrad.internal.trace")
local Traces = require("luagrad.internal.traces")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local scope = require("luagrad.internal.scope")
local template = require("luagrad.internal.template")
local tree = require("luagrad.internal.tree")
local watch = require("luagrad.internal.watch")

---@class luagrad.Functions
local callers = {}
---@class luagrad.Functions
local functions = {}

--- Calls `f` through its traces. Under another trace, its ops go straight into that one.
---@param traces luagrad.Traces
---@param f function|table
---@return function
local function through(traces, f)
  return function(...)
    if watch.log then return f(...) end
    local latest, budget = traces.latest, traces.budget
    if latest and select("#", ...) == latest.arity then return latest.shortcut(traces, ...) end
    if budget.rest == 0 then return traces:search(...) end
    budget.rest = budget.rest - 1
    return f(...)
  end
end
-- Until there are three closures of a function, the JIT compiler's code keeps those that it calls.
for _ = 1, 3 do
  through(Traces, tostring)
end

--- A function with the results and the effects of `f`, which runs as fused kernels in planned
--- memory. `f` is traced again when the tensors' shapes or dtypes, or any Lua value that it reads,
--- have changed. What no graph can do, such as printing or reading a tensor's value, runs eagerly
--- after a warning. A module gives a module, with the same parameters, names and methods.
--- ```lua
--- local f = lg.compile(function(x) return (x:exp() * x):sum() end)
--- print(f(lg.ones(3)))
--- ```
---@generic F: function|table
---@param f F
---@return F
function callers.compile(f)
  local traces = Traces.new(check.callable(f, "f"))
  local compiled = define.caller("compile", through(traces, f))
  local is_module = type(f) == "table" and require("luagrad.nn.members").is_module(f)
  return is_module and require("luagrad.nn.compiled")(f, compiled) or compiled
end

local PLACEHOLDER_OPTIONS =
  { dtype = check.dtype, device = check.string, requires_grad = check.boolean }

--- A tensor that has a shape, a dtype and a device but no values, to give to `lg.trace`.
--- ```lua
--- print(lg.trace(lg.exp, lg.placeholder({ 2, 3 }, { dtype = "float64" })))
--- ```
---@param ... integer[]|integer|table The shape, and `dtype`, `device` and `requires_grad`
---@return luagrad.Tensor
function functions.placeholder(...)
  local shape, options = check.sizes("shape", ...)
  options = check.options(options, PLACEHOLDER_OPTIONS)
  local x = engine.placeholder(shape, options.dtype or "float32", options.device)
  if options.requires_grad then x.requires_grad = true end
  return x
end

--- A traced function. Call it to run it, and print it for a listing.
---@class luagrad.Graph
---@field inputs luagrad.Tensor[] Placeholders like the tensors among its arguments
---@field outputs luagrad.Tensor[] Placeholders like the tensors among its results
---@field package _trace luagrad.Trace
---@field package _run function
---@field package _source function
---@overload fun(...: any): ...
local Graph = {}
local GRAPH = { __index = Graph }

---@param x luagrad.Tensor
---@return string
local function type_of(x) return ("%s %s on %s"):format(x.dtype, x.shape, x.device) end

--- What a graph does, as a function of any tensors of the right shapes.
---@param trace luagrad.Trace
---@param inputs luagrad.Tensor[]
---@param f function|table
---@return function
local function source_of(trace, inputs, f)
  return function(...)
    local leaves = {}
    if not template.matches(trace.parameters, leaves, ...) then
      fail("%s as when it was traced", template.difference(trace.parameters, ...))
    end
    for i, x in ipairs(leaves) do
      local given, traced = type_of(check.tensor(x, "an argument")), type_of(inputs[i])
      if given ~= traced then fail("input %d must be %s, not %s", i, traced, given) end
    end
    return trace:replay(f, ...)
  end
end

--- Traces `f` on tensors or placeholders, and computes nothing. A mismatch of shapes is an error at
--- its own line.
--- ```lua
--- local graph = lg.trace(function(x) return x:tanh():sum() end, lg.placeholder({ 3 }))
--- print(graph, graph.outputs[1].shape, graph(lg.ones(3)))
--- ```
---@param f function|table
---@param ... any
---@return luagrad.Graph
function callers.trace(f, ...)
  local trace = modes.run(modes.note_sites, Trace.new, check.callable(f, "f"), ...)
  local inputs = tree.leaves({ ... })
  for i, x in ipairs(inputs) do
    inputs[i] = Trace.placeholder_like(x)
  end
  local source = source_of(trace, inputs, f)
  local traces = Traces.new(source, not trace.obstacle and trace or nil)
  local graph = {
    _trace = trace,
    _source = source,
    inputs = tree.leaves(inputs),
    outputs = {},
  }
  for i = 1, trace.results.result_count or 0 do
    graph.outputs[i] = trace.outputs[i]
  end
  graph._run = define.caller("graph", through(traces, source))
  scope.keep({ graph.inputs, graph.outputs })
  return setmetatable(graph, GRAPH)
end

---@param graph any
---@return luagrad.Trace
local function trace_of(graph)
  if getmetatable(graph) ~= GRAPH then
    check.refuse(graph, "self", "a graph (call it with a colon)")
  end
  return graph._trace
end

--- The graph of the gradients of this one's first result, which must have one element. It has the
--- same arguments, and a result for each that holds tensors.
--- ```lua
--- local graph = lg.trace(function(x, y) return (x * y):sum() end, lg.ones(2), lg.ones(2))
--- print(graph:grad()(lg.tensor({ 1, 2 }), lg.tensor({ 3, 4 })))
--- ```
---@return luagrad.Graph
function Graph:grad()
  local parameters, source = trace_of(self).parameters, self._source
  local by_all = lg.grad(
    function(arguments) return (source(unpack(arguments, 1, parameters.n))) end
  )
  local function gradients(...)
    local found, kept = by_all({ ... }), {}
    for i = 1, parameters.n do
      if tree.leaves({ found[i] })[1] then kept[#kept + 1] = found[i] end
    end
    return unpack(kept)
  end
  return lg.trace(gradients, template.fill(parameters, self.inputs))
end

--- Graphviz text, with the nodes of any backward pass in a cluster of their own.
--- ```lua
--- print(lg.trace(lg.exp, lg.ones(2)):dot())
--- ```
---@return string
function Graph:dot() return trace_of(self):text(true) end

--- The nodes that are left after merging, folding and pruning; the kernels that they fuse into; and
--- the bytes that a call needs for its temporaries, constants and results.
--- ```lua
--- print(lg.trace(function(x) return x:exp() + x end, lg.ones(2)):stats().kernels)
--- ```
---@return { nodes: integer, kernels: integer, peak_bytes: integer }
function Graph:stats()
  local stats = trace_of(self):stats()
  return {
    nodes = tonumber(stats.nodes),
    kernels = tonumber(stats.kernels),
    peak_bytes = tonumber(stats.peak_bytes),
  }
end

---@param graph luagrad.Graph
---@param ... any
---@return any ...
function GRAPH.__call(graph, ...) return graph._run(...) end

---@param graph luagrad.Graph
---@return string
function GRAPH.__tostring(graph) return (graph._trace:text(false):gsub("\n$", "")) end

for name, method in
  pairs(Graph --[[@as table]])
do
  Graph[name] = define.caller(name, method)
end
define.callers(callers)
define.functions(functions)

--- As `lg.compile`, but whether a call runs as a graph does not depend on the calls before it.
---@generic F: function
---@param f F
---@return F
local function compile_repeatably(f)
  local traces = Traces.new(f)
  traces.budget.is_endless = true
  return define.caller("compile", through(traces, f))
end

return { methods = Graph, trace_of = trace_of, compile_repeatably = compile_repeatably }
