-- Looking inside a graph: its nodes, a part of it, and what each pass does.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local cut = require("luagrad.internal.cut")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local graphs = require("luagrad.transforms.graph")
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")
local read_nodes = require("luagrad.internal.nodes")
local template = require("luagrad.internal.template")

---@class luagrad.Graph
local Graph = {}

---@type table<luagrad.Graph, luagrad.Nodes>
local known = setmetatable({}, { __mode = "k" })

---@param graph any
---@return luagrad.Nodes
local function nodes_of(graph)
  local trace = graphs.trace_of(graph)
  if known[graph] then return known[graph] end
  local nodes = read_nodes(trace.graph)
  local kernels = ffi.new("int[?]", #nodes.list)
  engine.graph_read_kernels(trace.graph, kernels)
  for i, node in ipairs(nodes.list) do
    node.kernel = kernels[i - 1] > 0 and kernels[i - 1] or nil
  end
  known[graph] = nodes
  return nodes
end

--- The ops as they were traced, in order, with their inputs, options, shapes and source lines.
--- ```lua
--- local graph = lg.trace(function(x) return x:softmax(2) + 1 end, lg.ones(2, 3))
--- for _, node in ipairs(graph:nodes()) do print(node.op, node.shape, node.options.dim) end
--- ```
---@return luagrad.GraphNode[]
function Graph:nodes()
  local list = {}
  for i, node in ipairs(nodes_of(self).list) do
    list[i] = node
  end
  return list
end

---@param nodes luagrad.Nodes
---@param chosen any[]
---@param what string
---@return luagrad.Point[]
local function points_of(nodes, chosen, what)
  local points = {}
  for i, item in ipairs(chosen) do
    local found = nodes.points[item]
    if not found and type(item) == "string" then fail("the graph watches no %q", item) end
    if not found then
      fail("%s[%d] is not a node, a value or a watched name of this graph", what, i)
    end
    for _, point in ipairs(found) do
      points[#points + 1] = point
    end
  end
  return points
end

local CUT_OPTIONS = { inputs = check.list, outputs = check.list }

--- The graph from `inputs` to `outputs`, with only the nodes that they need. Each is a list of
--- nodes, values or names given to `lg.watch`; by default, the graph's own tensors.
--- ```lua
--- local graph = lg.trace(function(x) return x:exp():tanh():sum() end, lg.ones(2))
--- local nodes = graph:nodes()
--- print(graph:cut({ inputs = { nodes[1] }, outputs = { nodes[2] } })(lg.zeros(2)))
--- ```
---@param options { inputs?: luagrad.Chosen[], outputs?: luagrad.Chosen[] }
---@return luagrad.Graph
function Graph:cut(options)
  local nodes = nodes_of(self)
  options = check.options(options, CUT_OPTIONS)
  local inputs = options.inputs and points_of(nodes, options.inputs, "inputs") or nodes.arguments
  local outputs = options.outputs and points_of(nodes, options.outputs, "outputs") or nodes.results
  if graphs.trace_of(self).has_lua_rules then
    fail("the graph has a gradient written in Lua, which a part of it would lose")
  end
  local placeholders = {}
  for i, point in ipairs(inputs) do
    placeholders[i] = engine.placeholder(point.value.shape, point.value.dtype, point.value.device)
  end
  return lg.trace(cut(nodes, inputs, outputs), unpack(placeholders))
end

--- The same graph, with only the named rewrite rules applied, to see what each does.
--- ```lua
--- local graph = lg.trace(function(x) return x:exp() + x:exp() end, lg.ones(2))
--- print(graph:with_rules({}), graph:with_rules({ "merge_duplicates" }))
--- ```
---@param names string[]
---@return luagrad.Graph
function Graph:with_rules(names)
  local all, bits = {}, {}
  while C.lg_rule_name(#all + 1) ~= nil do
    all[#all + 1] = ffi.string(C.lg_rule_name(#all + 1))
    bits[all[#all]] = 2 ^ (#all - 1)
  end
  local skipped = 2 ^ #all - 1
  for _, name in ipairs(check.list(names, "names")) do
    skipped, bits[name] = skipped - bits[check.choice(name, "a rule", all)], 0
  end
  local parameters = graphs.trace_of(self).parameters
  local graph = lg.trace(self, template.fill(parameters, self.inputs))
  engine.graph_skip_rules(graphs.trace_of(graph).graph, skipped)
  return graph
end

for name, method in
  pairs(Graph --[[@as table]])
do
  graphs.methods[name] = define.caller(name, method)
end
