-- Writes small ONNX models for the specs. A graph is text, with a line for each node:
--
--   { inputs = "x n:int64", outputs = "y", values = { w = tensor }, "y = Gemm x w | transB=1" }
--
-- An attribute's value is a Lua expression over `values`, or @name for a function's own. Among a
-- node's inputs, `_` is one that is left out, and a number is a float32 initializer of shape {}.
local ffi = require("ffi")
local lg = require("luagrad")
local proto = require("luagrad.onnx.proto")

local writer = {}

local function words(text)
  local list = {}
  for word in (text or ""):gmatch("%S+") do
    list[#list + 1] = word == "_" and "" or word
  end
  return list
end

local function tensor(x, name)
  local message = x
  if lg.is_tensor(x) then
    message = { dims = x.shape, data_type = proto.code_of[x.dtype], raw_data = x }
  end
  message.name = name
  return message
end

local function declared(text)
  local list = words(text)
  for i, word in ipairs(list) do
    local name, dtype = word:match("([^:]*):?(.*)")
    list[i] = { name = name, type = { tensor_type = { elem_type = proto.code_of[dtype] } } }
  end
  return list
end

local graph

local function attribute(name, text, values)
  if text:find("^@") then return { name = name, ref_attr_name = text:sub(2) } end
  local value, field = setfenv(assert(loadstring("return " .. text)), values)(), "s"
  if type(value) == "number" then
    field = text:find("[.e]") and "f" or "i"
  elseif lg.is_tensor(value) then
    field, value = "t", tensor(value)
  elseif type(value) == "table" then
    field = value.outputs and "g" or "ints"
    value = value.outputs and graph(value) or value
  end
  return { name = name, type = proto.ATTRIBUTE_TYPES[field], [field] = value }
end

function graph(given)
  local message = { node = {}, input = declared(given.inputs), output = declared(given.outputs) }
  local values, seen = given.values or {}, {}
  message.initializer = {}
  for i, line in ipairs(given) do
    local outputs, op, inputs, attributes = line:match("^(.-) = (%S+)([^|]*)|?(.*)")
    local node = { input = words(inputs), output = words(outputs), attribute = {} }
    node.domain, node.op_type = op:match("^(.-)%.?(%w+)$")
    for name, text in attributes:gmatch("(%S-)=(%S+)") do
      table.insert(node.attribute, attribute(name, text, values))
    end
    for _, name in ipairs(node.input) do
      local x = not seen[name] and (tonumber(name) and lg.tensor(tonumber(name)) or values[name])
      if x then table.insert(message.initializer, tensor(x, name)) end
      seen[name] = true
    end
    message.node[i] = node
  end
  return message
end

--- The ModelProto of a graph, which may also give its `opset`, and `functions` by their names.
function writer.model(given)
  local opsets = { { version = given.opset or 20 }, { domain = "own", version = 1 } }
  local model = { ir_version = 10, graph = graph(given), opset_import = opsets, functions = {} }
  for _, body in ipairs(given.functions or {}) do
    local f = { name = body.name, domain = "own", node = graph(body).node, opset_import = opsets }
    f.input, f.output = words(body.inputs), words(body.outputs)
    table.insert(model.functions, f)
  end
  return model
end

function writer.bytes(message, name)
  local parts, _, write = {}, proto.encode(name or "ModelProto", message)
  write(function(data, length) parts[#parts + 1] = length and ffi.string(data, length) or data end)
  return table.concat(parts)
end

--- The module that `lg.onnx.load` makes of a graph.
function writer.load(given)
  local path = os.tmpname()
  local file = assert(io.open(path, "wb"))
  file:write(writer.bytes(given.graph and given or writer.model(given)))
  file:close()
  local ok, model = pcall(lg.onnx.load, path)
  os.remove(path)
  return ok and model or error(model, 0)
end

function writer.ints(values) return lg.tensor(values, { dtype = "int64" }) end

return writer
