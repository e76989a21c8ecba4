-- The bodies of loops and branches: from a function of trees to an op of the engine's.
local C = require("luagrad.internal.native")
local Trace = require("luagrad.internal.trace")
local Traces = require("luagrad.internal.traces")
local collector = require("luagrad.internal.collector")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local modes = require("luagrad.internal.modes")
local tree = require("luagrad.internal.tree")

local bodies = {}

-- A trace holds the tensors that its function closes over, so it is kept only until the next
-- collection. The engine keeps what it has compiled, which holds none.
local traces = setmetatable({}, { __mode = "v" })
local compiled = nil

--- For the collector, when memory has run out.
function bodies.shed()
  if compiled then C.lg_bodies_clear(compiled) end
end
collector.caches[bodies] = true

--- A trace of one step, with each of its results at a place of its own.
---@class luagrad.Body
---@field graph any
---@field results table Placeholders, in the function's own trees
---@field picks integer[] For each place in those, its position among the graph's results
---@field needs_grad boolean[] Likewise
---@field rebound luagrad.Tensor[] The graph's arguments after the function's own

--- Traces `f(...)`, whose tensors are distinct placeholders.
---@param f function
---@param ... any
---@return luagrad.Body?
---@return string? reason Why it can only be called
function bodies.trace(f, ...)
  local trace, reason = Traces.find(traces, f, ...)
  if not trace then return nil, reason end
  local body = { graph = trace.graph, picks = {}, needs_grad = {} }
  body.rebound = { unpack(trace.leaves, #tree.leaves({ ... }) + 1) }
  trace:forget_leaves()
  local impurity = engine.graph_impurity(trace.graph)
  if impurity then return nil, "it " .. impurity end

  local positions = {}
  for i, x in ipairs(trace.outputs) do
    positions[handle.key(x)] = i
  end
  body.results = tree.pack(trace:finish(trace.outputs))
  for i, x in ipairs(tree.places(body.results)) do
    body.picks[i] = positions[handle.key(x)]
    body.needs_grad[i] = trace.needs_grad[body.picks[i]]
  end
  return body
end

--- A trace around this one must not take it for a change to a tensor of its own.
---@param example luagrad.Tensor
function bodies.require_grad(example) modes.outside(engine.set_requires_grad, example, true) end

--- A placeholder like `x`, or like one step of it.
---@param x luagrad.Tensor
---@param is_stacked? boolean
---@return luagrad.Tensor
function bodies.example(x, is_stacked)
  local example = is_stacked and engine.placeholder({ unpack(x.shape, 2) }, x.dtype, x.device)
    or Trace.placeholder_like(x)
  if x.requires_grad then bodies.require_grad(example) end
  return example
end

---@param body luagrad.Body
---@param tensors luagrad.Tensor[]
---@return any bodies
---@return any graph
---@return luagrad.Tensor[] arguments
local function prepare(body, tensors)
  compiled = compiled or ffi.gc(engine.bodies_new(), C.lg_bodies_free)
  for _, x in ipairs(body.rebound) do
    tensors[#tensors + 1] = x
  end
  return compiled, body.graph, tensors
end

--- The last carries, and then the stacked ys.
---@param body luagrad.Body
---@param carry luagrad.Tree
---@param xs luagrad.Tree
---@param length integer
---@param options luagrad.ScanOptions
---@return luagrad.Tensor[]
function bodies.scan(body, carry, xs, length, options)
  local carries = #tree.places(carry)
  local tensors = tree.places({ carry, xs })
  local stacked = #tensors - carries
  local all, graph, arguments = prepare(body, tensors)
  local reverse, recompute = options.reverse, options.recompute
  return engine.scan(
    all,
    graph,
    arguments,
    carries,
    stacked,
    length,
    reverse,
    recompute,
    body.picks
  )
end

--- The last state, and then the predicate.
---@param body luagrad.Body
---@param predicate luagrad.Tensor
---@param state luagrad.Tree
---@return luagrad.Tensor[]
function bodies.while_loop(body, predicate, state)
  local all, graph, arguments = prepare(body, tree.places(state))
  return engine.while_loop(all, graph, predicate, arguments, body.picks)
end

--- The body's results if the predicate is true, and otherwise zeros.
---@param body luagrad.Body
---@param predicate luagrad.Tensor
---@param given table
---@return luagrad.Tensor[]
function bodies.when(body, predicate, given)
  local all, graph, arguments = prepare(body, tree.places(given))
  return engine.when(all, graph, predicate, arguments, body.picks)
end

return bodies
