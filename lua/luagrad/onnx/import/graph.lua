-- Turns a ModelProto into graphs of nodes and values, with its functions inlined, and refuses any
-- op or option that the table of ops lacks.
local Tensors = require("luagrad.onnx.import.tensors")
local attributes = require("luagrad.onnx.import.attributes")
local describe = require("luagrad.internal.check").describe
local known = require("luagrad.onnx.import.known")
local op = require("luagrad.onnx.import.op")
local tree = require("luagrad.internal.tree")
local types = require("luagrad.onnx.import.types")

-- stylua: ignore
for _, part in ipairs({
  "attention", "control", "elementwise", "indexing", "losses", "make", "norms", "optimizers",
  "products", "quantize", "recurrent", "reduce", "resize", "sequences", "shapes", "signal",
  "vision", "windows",
}) do
  require("luagrad.onnx.import.ops." .. part)
end

local NEWEST_OPSET, MAX_NODES, MAX_DEPTH, MAX_OPERANDS = 29, 2 ^ 18, 64, 4096

---@class luagrad.onnx.Value
---@field name string
---@field node? luagrad.onnx.Node What makes it
---@field tensor? luagrad.Tensor Its value, if it is a constant or an initializer
---@field is_initializer? boolean
---@field is_weight? boolean It is one of the module's tensors, and `tensor` is gone
---@field is_frozen? boolean
---@field type? table Its TypeProto, for a graph's input
---@field narrow? string Its type, if that is a narrow one
---@field varies? boolean It depends on the elements of an input
---@field has_weights? boolean It depends on an initializer of several floats
---@field origin? luagrad.onnx.Value What it is a copy or a cast of
---@field is_constant? boolean It is read as an option, so its initializers are no weights
---@field uses integer

---@class luagrad.onnx.Node
---@field op luagrad.onnx.Op
---@field label string For errors
---@field inputs (luagrad.onnx.Value|false)[]
---@field outputs (luagrad.onnx.Value|false)[]
---@field attributes table Also the metatable of each `a`
---@field graphs luagrad.onnx.Graph[]
---@field pieces? luagrad.onnx.Node[] What a rewrite rule made it of
---@field dying? luagrad.onnx.Value[] What nothing after it reads
---@field memo? table Its last known inputs and results

---@class luagrad.onnx.Graph
---@field inputs luagrad.onnx.Value[]
---@field outputs luagrad.onnx.Value[]
---@field output_types table[]
---@field nodes luagrad.onnx.Node[]

--- The names in a graph, or in one call of a function.
---@class luagrad.onnx.Scope
---@field values table<string, luagrad.onnx.Value|false>
---@field opsets table<string, integer>
---@field arguments table<string, { message: table, scope: luagrad.onnx.Scope }> A call's attributes
---@field depth integer

---@class luagrad.onnx.Builder
---@field source luagrad.Source
---@field tensors luagrad.onnx.Tensors
---@field functions table<string, table>
---@field initializers luagrad.onnx.Value[]
---@field missing table<string, true> The ops that the table lacks
---@field count integer
local Builder = {}
Builder.__index = Builder

--- An op's or a function's name with its domain, unless that is ONNX's own.
---@param domain? string
---@param name? string
---@return string
local function qualified(domain, name)
  return ((domain or "") ~= "" and domain ~= "ai.onnx" and domain .. "." or "") .. (name or "")
end

--- Functions that call each other can multiply a small file, so each piece of work is counted.
---@param count integer
function Builder:spend(count)
  self.count = self.count + count
  if self.count > MAX_NODES then
    self.source:fail(
      "it has over %d nodes once functions are inlined, which is the limit",
      MAX_NODES
    )
  end
end

---@param imports table[]
---@return table<string, integer>
function Builder:opsets(imports)
  local opsets = {}
  for _, import in ipairs(imports) do
    opsets[qualified(import.domain)] = tonumber(import.version)
  end
  if (opsets[""] or 0) > NEWEST_OPSET then
    self.source:fail(
      "it has opset %.0f, and luagrad knows those up to %d",
      opsets[""],
      NEWEST_OPSET
    )
  end
  return opsets
end

---@param scope luagrad.onnx.Scope
---@param name? string
---@param reader string
---@return luagrad.onnx.Value|false
function Builder:find(scope, name, reader)
  local value = (name or "") ~= "" and scope.values[name]
  if value ~= nil then return value end
  return self.source:fail(
    "it is damaged: %s reads %s, which nothing before it makes",
    reader,
    describe(name)
  )
end

---@param scope luagrad.onnx.Scope
---@param name? string
---@param value luagrad.onnx.Value|false
---@return luagrad.onnx.Value|false
function Builder:define(scope, name, value)
  if not name or name == "" then return false end
  if rawget(scope.values, name) then
    self.source:fail("it is damaged: two values are named %s", describe(name))
  end
  scope.values[name] = value
  return value
end

---@param name? string
---@param x luagrad.Tensor
---@param type_name string
---@return luagrad.onnx.Value
local function constant(name, x, type_name)
  return { name = name, tensor = x, narrow = types.NARROW[type_name] and type_name, uses = 0 }
end

---@param scope luagrad.onnx.Scope
---@param around? luagrad.onnx.Scope Whose values it sees
---@return luagrad.onnx.Scope
function Builder:nest(scope, around)
  if scope.depth == MAX_DEPTH then
    self.source:fail("its functions and subgraphs nest over %d deep, which is the limit", MAX_DEPTH)
  end
  local values = setmetatable({}, { __index = around and around.values })
  return {
    values = values,
    opsets = scope.opsets,
    arguments = scope.arguments,
    depth = scope.depth + 1,
  }
end

---@param message table A NodeProto
---@param definition table A FunctionProto
---@param scope luagrad.onnx.Scope
---@param nodes luagrad.onnx.Node[]
---@param label string
function Builder:inline(message, definition, scope, nodes, label)
  local inner = self:nest(scope)
  inner.opsets = setmetatable(self:opsets(definition.opset_import), { __index = scope.opsets })
  inner.arguments = {}
  self:spend((#definition.input + #definition.attribute_proto + #definition.opset_import) / 8)
  for _, default in ipairs(definition.attribute_proto) do
    inner.arguments[default.name or ""] = { message = default, scope = inner }
  end
  for _, given in ipairs(message.attribute) do
    local name = given.name or ""
    inner.arguments[name] = attributes.resolve(given, scope) or inner.arguments[name]
  end
  if #message.input > #definition.input or #message.output > #definition.output then
    self.source:fail("%s has more inputs or outputs than its function", label)
  end
  for i, name in ipairs(definition.input) do
    self:define(inner, name, self:find(scope, message.input[i], label))
  end
  for _, node in ipairs(definition.node) do
    self:add_node(node, inner, nodes)
  end
  for i, name in ipairs(message.output) do
    if name ~= "" then self:define(scope, name, self:find(inner, definition.output[i], label)) end
  end
end

--- The narrow type of a node's first output. Carried values do not show it, so a node whose result
--- has the type of a narrow input is told that type here.
---@param node luagrad.onnx.Node
---@return string?
local function narrow_type(node)
  local a, name = node.attributes, node.op.name
  local function of(i) return node.inputs[i] and node.inputs[i].narrow or nil end
  if name == "CastLike" then a.to = of(2) end
  if name == "QuantizeLinear" then a.output_dtype = a.output_dtype or of(3) end
  if name == "QLinearMatMul" then a.output_dtype = of(8) end
  if name == "BitCast" then a.from = of(1) end
  local stated = a.to or a.output_dtype or a.value_type
  if stated then return types.NARROW[stated] and stated end
  if name:find("^Cast") or name:find("Linear") or name:find("^Is") then return nil end
  return name ~= "Shape" and name ~= "Size" and of(1) or nil
end

---@param node luagrad.onnx.Node
function Builder:check_inputs(node)
  local wanted, count = node.op.inputs, #node.inputs
  if
    count > #wanted and (wanted[#wanted] or {}).mark ~= "*"
    or count + #node.outputs > MAX_OPERANDS
  then
    self.source:fail("%s has too many inputs or outputs", node.label)
  end
  for i = 1, math.max(count, #wanted) do
    local input = wanted[math.min(i, #wanted)]
    local is_needed = input.mark == "" or input.mark == "*" and i <= count
    if is_needed and not node.inputs[i] and not node.attributes[input.name] then
      self.source:fail("%s lacks its input %s", node.label, input.name)
    end
  end
end

---@param message table A NodeProto
---@param scope luagrad.onnx.Scope
---@param nodes luagrad.onnx.Node[]
function Builder:add_node(message, scope, nodes)
  self:spend(1 + (#message.input + #message.output + #message.attribute) / 8)
  local name = qualified(message.domain, message.op_type)
  local title = (message.name or "") ~= "" and message.name or message.output[1]
  local label = ("the %s node %s"):format(name:sub(1, 60):gsub("%c", "?"), describe(title or ""))
  local definition = self.functions[name .. "\0" .. (message.overload or "")]
  if definition then return self:inline(message, definition, scope, nodes, label) end
  local entry, opset = op.by_name[name], scope.opsets[qualified(message.domain)]
  local node = { op = entry, label = label, inputs = {}, outputs = {}, graphs = {} }
  for i, input in ipairs(message.input) do
    node.inputs[i] = self:find(scope, input, label)
  end
  if not entry then
    self.missing[describe(name)] = true
  elseif not opset then
    self.source:fail("it is cut short or damaged: there is no opset for %s", label)
  else
    node.attributes = attributes.read(self, node, message, scope)
    self:check_inputs(node)
    local a = node.attributes
    a.opset, a.outputs, a.node_outputs = opset, 0, #message.output
  end
  if name == "Constant" then
    local x, type_name = attributes.constant(self, node)
    self:define(scope, message.output[1], constant(message.output[1], known.mark(x), type_name))
    return
  end
  for i, output in ipairs(message.output) do
    node.outputs[i] = self:define(scope, output, { name = output, node = node, uses = 0 })
    if entry and node.outputs[i] then node.attributes.outputs = i end
  end
  if entry and node.outputs[1] then node.outputs[1].narrow = narrow_type(node) end
  nodes[#nodes + 1] = node
end

--- A graph that a function holds is built for each call, and the calls share its initializers.
---@param message table
---@param name? string
---@param read function
---@return luagrad.onnx.Value
function Builder:initializer(message, name, read)
  if not message.value then
    message.value =
      constant(name, read(self.tensors, message, "the tensor " .. describe(name or "")))
    message.value.is_initializer = true
    table.insert(self.initializers, message.value)
  end
  return message.value
end

---@param message table A GraphProto
---@param around luagrad.onnx.Scope
---@return luagrad.onnx.Graph
function Builder:graph(message, around)
  local scope, graph =
    self:nest(around, around), { inputs = {}, outputs = {}, output_types = {}, nodes = {} }
  self:spend(
    (#message.initializer + #message.sparse_initializer + #message.input + #message.output) / 8
  )
  for _, tensor in ipairs(message.initializer) do
    self:define(scope, tensor.name, self:initializer(tensor, tensor.name, Tensors.read))
  end
  for _, tensor in ipairs(message.sparse_initializer) do
    local name = tensor.values and tensor.values.name
    self:define(scope, name, self:initializer(tensor, name, Tensors.read_sparse))
  end
  for _, input in ipairs(message.input) do
    local name, stated = input.name or "", input.type and input.type.tensor_type
    if not (rawget(scope.values, name) or {}).is_initializer then
      local value = { name = name, type = input.type, varies = true, uses = 0 }
      if stated and (stated.elem_type or 0) ~= 0 then
        local type_name = self.tensors:type_name(stated.elem_type, "the input " .. describe(name))
        value.narrow = types.NARROW[type_name] and type_name
      end
      self:define(scope, name, value)
      table.insert(graph.inputs, value)
    end
  end
  for _, node in ipairs(message.node) do
    self:add_node(node, scope, graph.nodes)
  end
  for i, output in ipairs(message.output) do
    graph.output_types[i] = output.type or {}
    graph.outputs[i] = self:find(scope, output.name, "an output")
      or self.source:fail("it is damaged: an output has no value")
  end
  if #graph.inputs + #graph.outputs > MAX_OPERANDS then
    self.source:fail("a graph has over %d inputs and outputs, which is the limit", MAX_OPERANDS)
  end
  return graph
end

--- The model's graph, and the initializers of it and of its subgraphs.
---@param source luagrad.Source
---@param model table A ModelProto
---@return luagrad.onnx.Graph
---@return luagrad.onnx.Value[]
return function(source, model)
  local self = { source = source, tensors = Tensors.new(source), count = 0 }
  self.functions, self.initializers, self.missing = {}, {}, {}
  setmetatable(self, Builder)
  if not (model.graph and model.opset_import[1]) then
    source:fail("it is cut short or damaged: it has no %s", model.graph and "opset" or "graph")
  end
  for _, f in ipairs(model.functions) do
    self.functions[qualified(f.domain, f.name) .. "\0" .. (f.overload or "")] = f
  end
  local top = { values = {}, opsets = self:opsets(model.opset_import), arguments = {}, depth = 0 }
  local graph = self:graph(model.graph, top)
  local missing = tree.keys(self.missing)
  if missing[1] then
    local names = table.concat(missing, ", ", 1, math.min(#missing, 20))
    source:fail("it uses the op%s %s, which luagrad lacks", missing[2] and "s" or "", names)
  end
  return graph, self.initializers
end
