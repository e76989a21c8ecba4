-- Passes over a loaded graph: what each value depends on, which nodes are needed, and which
-- initializers are the module's tensors.
local FLOATS = require("luagrad.internal.check").FLOATS
local known = require("luagrad.onnx.import.known")
local op = require("luagrad.onnx.import.op")

local analyse = {}

--- Calls `visit` on each node, after those of its subgraphs.
---@param graph luagrad.onnx.Graph
---@param visit fun(node: luagrad.onnx.Node)
function analyse.each_node(graph, visit)
  for _, node in ipairs(graph.nodes) do
    for _, inner in ipairs(node.graphs) do
      analyse.each_node(inner, visit)
    end
    visit(node)
  end
end

--- Calls `visit(value, kind, position)` on each input that a node has.
---@param node luagrad.onnx.Node
---@param visit fun(value: luagrad.onnx.Value, kind: string, position: integer)
local function each_input(node, visit)
  local wanted = node.op.inputs
  for i, value in ipairs(node.inputs) do
    if value then visit(value, wanted[math.min(i, #wanted)].kind, i) end
  end
end

local CONVERSIONS = { Identity = true, Cast = true, CastLike = true }

--- Sets each value's `uses`, `varies`, `has_weights` and `origin`.
---@param graph luagrad.onnx.Graph
---@param initializers luagrad.onnx.Value[]
function analyse.dependence(graph, initializers)
  for _, value in ipairs(initializers) do
    value.has_weights = FLOATS[value.tensor.dtype] and value.tensor:numel() > 1
  end
  local function count_outputs(of)
    for _, value in ipairs(of.outputs) do
      value.uses = value.uses + 1
    end
  end
  count_outputs(graph)
  analyse.each_node(graph, function(node)
    local varies, has_weights = node.op.is_random or node.op.is_control, nil
    each_input(node, function(value, kind)
      value.uses = value.uses + 1
      if op.READS_VALUES[kind] == false then return end
      varies, has_weights = varies or value.varies, has_weights or value.has_weights
    end)
    for _, inner in ipairs(node.graphs) do
      count_outputs(inner)
    end
    for _, value in ipairs(node.outputs) do
      if value then
        value.varies, value.has_weights = varies, has_weights
        local source = CONVERSIONS[node.op.name] and node.inputs[1]
        value.origin = source and (source.origin or source) or nil
      end
    end
  end)
end

--- Makes constants of the initializers that a value is computed from, unless it varies.
---@param root luagrad.onnx.Value
function analyse.make_constant(root)
  local pending = { root }
  while pending[1] do
    local value = table.remove(pending)
    if not (value.varies or value.is_constant) then
      value.is_constant = true
      each_input(value.node or { op = {}, inputs = {} }, function(input, kind)
        if op.READS_VALUES[kind] ~= false then pending[#pending + 1] = input end
      end)
    end
  end
end

---@param text string
---@return table<string, true>
local function set_of(text)
  local set = {}
  for word in text:gmatch("%S+") do
    set[word] = true
  end
  return set
end

-- A single number that one of these reads is an exponent, a bound or a filling, not a weight.
local TAKE_OPTIONS =
  set_of("Pow Clip Where Max Min Pad Equal Less LessOrEqual Greater GreaterOrEqual")
-- The inputs that hold statistics or scales, which gradients must not move.
local NOT_TRAINED = set_of([[
  BatchNormalization4 BatchNormalization5 QuantizeLinear2 DequantizeLinear2 QLinearConv2
  QLinearConv5 QLinearConv7 QLinearMatMul2 QLinearMatMul5 QLinearMatMul7 RotaryEmbedding2
  RotaryEmbedding3 ]])

--- Decides which initializers are the module's tensors, and gives those. The rest become known.
---@param graph luagrad.onnx.Graph
---@param initializers luagrad.onnx.Value[]
---@return luagrad.onnx.Value[]
function analyse.weights(graph, initializers)
  analyse.each_node(graph, function(node)
    each_input(node, function(value, kind, position)
      local origin = value.origin or value
      local is_option = TAKE_OPTIONS[node.op.name] and origin.tensor and origin.tensor:numel() == 1
      if op.READS_VALUES[kind] or is_option then analyse.make_constant(value) end
      origin.is_frozen = origin.is_frozen or NOT_TRAINED[node.op.name .. position]
    end)
  end)
  local weights = {}
  for _, value in ipairs(initializers) do
    local x = value.tensor --[[@as luagrad.Tensor]]
    if FLOATS[x.dtype] then
      -- An epsilon or a mask's stand-in for infinity would not survive an optimizer's step.
      local size = x.ndim == 0 and math.abs(x:item() --[[@as number]]) or 1
      value.is_weight = size == 0 or size > 1e-3 and size < 1e4
      -- PyTorch's exporter gives these names to the numbers in a model's code.
      if x.ndim == 0 and value.name:find("^val_%d+$") then value.is_weight = false end
    else
      value.is_weight = x.dtype:find("int8") and x:numel() > 1
    end
    if value.is_weight and not value.is_constant then
      weights[#weights + 1] = value
    else
      value.is_weight = false
      known.mark(x)
    end
  end
  return weights
end

--- Removes the nodes that no output needs, and sets each one's `dying`. Gives the values that the
--- graph reads from outside it.
---@param graph luagrad.onnx.Graph
---@return luagrad.onnx.Value[]
function analyse.lifetimes(graph)
  local is_own, is_live, outer, kept = {}, {}, {}, {}
  for _, node in ipairs(graph.nodes) do
    for _, value in ipairs(node.outputs) do
      if value then is_own[value] = true end
    end
  end
  local function read(values, dying)
    for _, value in ipairs(values) do
      if value and not is_live[value] then
        is_live[value] = true
        table.insert(is_own[value] and dying or outer, value)
      end
    end
  end
  read(graph.outputs, {})
  for i = #graph.nodes, 1, -1 do
    local node, is_needed = graph.nodes[i], false
    for _, value in ipairs(node.outputs) do
      is_needed = is_needed or is_live[value]
    end
    if is_needed then
      kept[#kept + 1], node.dying = node, {}
      read(node.inputs, node.dying)
      local pieces = node.pieces and { nodes = node.pieces, outputs = node.outputs }
      for _, inner in ipairs(pieces and { pieces } or node.graphs) do
        read(analyse.lifetimes(inner --[[@as luagrad.onnx.Graph]]), node.dying)
      end
    end
  end
  graph.nodes = {}
  for i = #kept, 1, -1 do
    graph.nodes[#graph.nodes + 1] = kept[i]
  end
  return outer
end

return analyse
