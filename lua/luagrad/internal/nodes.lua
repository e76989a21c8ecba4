-- Reads a traced graph's ops into Lua tables.
local C = require("luagrad.internal.native")
local convert = require("luagrad.internal.convert")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local shapes = require("luagrad.internal.shape")

--- A tensor in a graph. Each write gives a new value, which has the memory of the one before.
---@class luagrad.GraphValue
---@field id integer Unique in its graph
---@field shape luagrad.Shape Its sizes
---@field dtype string The type of its elements
---@field device string Where it is
---@field origin "node"|"input"|"captured"|"constant"|"gradient"|"random key" Where it comes from
---@field node? luagrad.GraphNode That made or wrote it

--- One traced op.
---@class luagrad.GraphNode
---@field op string The name of the primitive
---@field inputs (luagrad.GraphValue|number)[] Values, and numbers
---@field outputs luagrad.GraphValue[] None for a check or a watch
---@field options table<string, number|boolean|string|number[]> Dimensions count from 1
---@field shape? luagrad.Shape Of its first output
---@field source? string The file and line that called it, or the op that it is the gradient of
---@field backward boolean Whether a backward pass made it
---@field writes boolean Whether its outputs overwrite earlier values
---@field kernel? integer As in the listing. A view has none, nor has a node that a pass removed

---@alias luagrad.Chosen luagrad.GraphNode|luagrad.GraphValue|string

--- One of the engine's values at one time. Users never see it, so they cannot change it.
---@class luagrad.Point
---@field index integer In the engine
---@field memory integer Views of one tensor have the same
---@field time integer The number of nodes that have run
---@field value? luagrad.GraphValue Nothing for a number
---@field number number Its value, or a random key's position from 0
---@field integer? any The exact value of an int64 number that `number` rounds

---@class luagrad.Step
---@field inputs luagrad.Point[]
---@field outputs luagrad.Point[]
---@field targets luagrad.Point[] What the outputs of a write overwrite
---@field kernel string Unlike a node's `op`, no user chooses it
---@field formula? any The lg_formula of an elementwise op
---@field is_check boolean It has no result, and raises if its input is at fault

---@class luagrad.Nodes
---@field graph any The engine's
---@field list luagrad.GraphNode[]
---@field steps luagrad.Step[] One for each of `list`
---@field points table<luagrad.Chosen, luagrad.Point[]> What each stands for in a cut
---@field arguments luagrad.Point[]
---@field results luagrad.Point[]
---@field key_count integer

---@param options any An lg_options
---@return table
local function read_options(options)
  local found = {}
  for i = 0, options.count - 1 do
    local option, list = options.at[i], {}
    local name = ffi.string(option.name)
    for k = 1, option.count do
      list[k] = option.values[k - 1]
    end
    if option.kind == C.LG_OPTION_TEXT then
      found[name] = ffi.string(option.text)
    elseif option.kind == C.LG_OPTION_FLAG then
      found[name] = list[1] ~= 0
    else
      found[name] = option.kind == C.LG_OPTION_LIST and list or list[1]
    end
  end
  return found
end

---@param point luagrad.Point
---@param time integer
---@return luagrad.Point
local function later(point, time)
  local index, memory = point.index, point.memory
  return { index = index, memory = memory, time = time, value = point.value, number = 0 }
end

---@class luagrad.NodeReader: luagrad.Nodes
---@field latest table<integer, luagrad.Point> By their index
---@field value_count integer

---@param self luagrad.NodeReader
---@param index integer
---@param node? luagrad.GraphNode
---@param time integer
---@return luagrad.Point
local function new_point(self, index, node, time)
  local view = ffi.new("lg_value_view") --[[@as any]]
  engine.graph_read_value(self.graph, index, view)
  local point = { index = index, memory = view.memory, time = time, number = view.number }
  self.latest[index] = point
  if math.abs(view.number) >= 2 ^ 53 and view.integer ~= 0 then point.integer = view.integer end
  if view.origin == nil then return point end
  local shape = {}
  for dim = 1, view.ndim do
    shape[dim] = tonumber(view.shape[dim - 1])
  end
  self.value_count = self.value_count + 1
  point.value = {
    id = self.value_count,
    shape = shapes.new(shape),
    dtype = convert.dtype_names[tonumber(view.dtype)],
    device = ffi.string(view.device),
    origin = node and "node" or ffi.string(view.origin),
    node = node,
  }
  self.points[point.value] = { point }
  return point
end

---@param self luagrad.NodeReader
---@param index integer
---@return luagrad.Point
local function point_of(self, index) return self.latest[index] or new_point(self, index, nil, 0) end

---@param self luagrad.NodeReader
---@param view any An lg_node_view
---@param time integer
---@return luagrad.GraphNode
local function read_node(self, view, time)
  local node = { op = ffi.string(view.op), inputs = {}, outputs = {}, writes = view.writes }
  local step = { inputs = {}, outputs = {}, targets = {}, is_check = view.is_check }
  step.kernel, step.formula = ffi.string(view.kernel), view.formula ~= nil and view.formula or nil
  for i = 1, view.input_count do
    local point = point_of(self, view.values[i - 1])
    step.inputs[i], node.inputs[i] = point, point.value or point.number
  end
  for i = 1, view.output_count do
    local index = view.values[view.input_count + i - 1]
    if view.writes then step.targets[i] = point_of(self, index) end
    step.outputs[i] = new_point(self, index, node, time)
    node.outputs[i] = step.outputs[i].value
  end
  node.options = read_options(view.options)
  node.shape, node.backward = node.outputs[1] and node.outputs[1].shape, view.in_backward
  node.source = view.source ~= nil and ffi.string(view.source) or nil
  self.steps[time], self.points[node] = step, step.outputs
  if node.op == "watch" and view.output_count == 0 then
    local named = self.points[node.options.name] or {}
    named[#named + 1], self.points[node.options.name] = later(step.inputs[1], time), named
  end
  return node
end

---@param graph any The engine's
---@return luagrad.Nodes
return function(graph)
  local counts, view = ffi.new("lg_graph_counts"), ffi.new("lg_node_view")
  ---@cast counts any
  engine.graph_outline(graph, counts)
  ---@type luagrad.NodeReader
  local self = {
    graph = graph,
    list = {},
    steps = {},
    points = {},
    arguments = {},
    results = {},
    key_count = counts.keys,
    latest = {},
    value_count = 0,
  }
  for i = 1, counts.arguments do
    self.arguments[i] = point_of(self, engine.graph_argument_value(graph, i))
  end
  for time = 1, counts.nodes do
    engine.graph_read_node(graph, time, view)
    self.list[time] = read_node(self, view, time)
  end
  for i = 1, counts.results do
    self.results[i] = later(point_of(self, engine.graph_result_value(graph, i)), counts.nodes)
  end
  return self
end
