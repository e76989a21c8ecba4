-- Builds an ONNX graph, or the body of one of its nodes. Values are known by their names.
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local fit = require("luagrad.onnx.export.fit")
local pairs = require("luagrad.internal.pairs")
local proto = require("luagrad.onnx.proto")
local sizes = require("luagrad.onnx.export.sizes")
local tree = require("luagrad.internal.tree")

local varies = sizes.varies

--- What a graph shares with its bodies.
---@class luagrad.export.File
---@field taken table<string, boolean> Names
---@field count integer
---@field weights table[] TensorProtos
---@field input_sizes table<luagrad.export.Varying, string> Their names
---@field op? luagrad.export.Op The one that is being written
---@field problem? string Why it failed
---@field is_unexplained? boolean It failed on a number that varies
---@field is_random? boolean

---@class luagrad.export.Builder
---@field file luagrad.export.File
---@field nodes table[] NodeProtos
---@field made table<any, any> The outputs of each node, and the values that have each size
---@field known luagrad.export.Varying[] The sizes that can be read
---@field names table<luagrad.export.Value, string>
local Builder = {}
Builder.__index = Builder

local FLOAT_ATTRIBUTES = { epsilon = true, spatial_scale = true }

---@param file luagrad.export.File
---@param outer? luagrad.export.Builder
---@return luagrad.export.Builder
function Builder.new(file, outer)
  return setmetatable({
    file = file,
    nodes = {},
    made = setmetatable({}, { __index = outer and outer.made }),
    names = setmetatable({}, { __index = outer and outer.names }),
    known = { unpack(outer and outer.known or {}) },
  }, Builder)
end

--- `wanted`, or that with a number if it is taken.
---@param wanted string
---@param is_numbered? boolean
---@return string
function Builder:name(wanted, is_numbered)
  local file, name = self.file, not is_numbered and wanted
  while not name or file.taken[name] do
    file.count = file.count + 1
    name = ("%s_%d"):format(wanted, file.count)
  end
  file.taken[name] = true
  return name
end

--- Fails in the name of the op that is being written.
---@param format string
---@param ... any
---@return any
function Builder:refuse(format, ...)
  local op = self.file.op --[[@as luagrad.export.Op]]
  local place = op.source and (", at %s,"):format(op.source) or ""
  self.file.problem = ("%s%s %s"):format(op.label, place, format:format(...))
  fail("%s", self.file.problem)
end

---@param dtype luagrad.Dtype
---@return integer
function Builder.code_of(dtype) return proto.code_of[dtype] or fail("ONNX has no %s", dtype) end

---@param name string
---@param value any
---@return table
local function attribute(name, value)
  local field = type(value) == "string" and "s" or FLOAT_ATTRIBUTES[name] and "f" or "i"
  if type(value) == "table" then field = value.node and "g" or value.dims and "t" or "ints" end
  if type(value) == "boolean" then value = value and 1 or 0 end
  return { name = name, type = proto.ATTRIBUTE_TYPES[field], [field] = value }
end

--- Adds a node, unless there is one just like it, and gives the names of its outputs.
---@param op_type string
---@param inputs string[]
---@param attributes? table<string, any>
---@param count? integer
---@return string ...
function Builder:node(op_type, inputs, attributes, count)
  local node = { op_type = op_type, input = inputs, output = {}, attribute = {} }
  local words = { op_type, count or 1, table.concat(inputs, "\0") }
  for i, name in ipairs(tree.keys(attributes or {})) do
    local value = (attributes --[[@as table]])[name]
    for _, number in ipairs(type(value) == "table" and not varies(value) and value or { value }) do
      if varies(number) then
        self.file.is_unexplained = true
        self:refuse("needs ONNX's attribute %s, which cannot vary with the sizes", name)
      end
    end
    node.attribute[i] = attribute(name, value)
    words[#words + 1] = name
      .. (node.attribute[i].ints and table.concat(value, ",") or tostring(value))
  end
  local key = table.concat(words, "\0")
  if self.made[key] and not op_type:find("^Random") then return unpack(self.made[key]) end
  for i = 1, count or 1 do
    node.output[i] = self:name(op_type, true)
  end
  node.name, self.made[key], self.nodes[#self.nodes + 1] = node.output[1], node.output, node
  return unpack(node.output)
end

---@param x luagrad.Tensor
---@return table # A TensorProto
function Builder.tensor(x)
  return { dims = { unpack(x.shape) }, data_type = Builder.code_of(x.dtype), raw_data = x }
end

--- A number, or a list of them, that does not vary.
---@param value any
---@param dtype luagrad.Dtype
---@return string
function Builder:constant(value, dtype)
  local list, wide = type(value) == "table" and value or { value }, dtypes.traits[dtype].compute
  local elements = ffi.new(dtypes.traits[wide].ffi .. "[?]", #list, list)
  local bytes, dims = ffi.string(elements, ffi.sizeof(elements)), { list == value and #list or nil }
  local key = wide .. #dims .. bytes
  self.made[key] = self.made[key]
    or self:node("Constant", {}, {
      value = { dims = dims, data_type = Builder.code_of(wide), raw_data = bytes },
    })
  return self:cast(self.made[key], wide, dtype)
end

---@param x string
---@param from luagrad.Dtype
---@param to luagrad.Dtype
---@return string
function Builder:cast(x, from, to)
  return from == to and x or self:node("Cast", { x }, { to = Builder.code_of(to) })
end

--- Names a value of the program. Its sizes can be read from then on.
---@param value luagrad.export.Value
---@param name string
function Builder:define(value, name)
  self.names[value] = name
  for dim, size in ipairs(value.shape) do
    if varies(size) and not self.made[size] then
      self.made[size], self.known[#self.known + 1] = { name = name, dim = dim }, size
    end
  end
end

--- The size of a dimension, as a vector of one element.
---@param x string
---@param dim integer
---@return string
function Builder:size_of(x, dim)
  return self:node("Shape", { x }, { start = dim - 1, ["end"] = dim })
end

---@param formula luagrad.export.Formula
---@param dtype "int64"|"float64"
---@return string
function Builder:calculate(formula, dtype)
  if type(formula) == "number" then return self:constant({ formula }, dtype) end
  if varies(formula) then
    return self:cast(self:size_of(self.made[formula].name, self.made[formula].dim), "int64", dtype)
  end
  local inputs =
    { self:calculate(formula[2], dtype), formula[3] and self:calculate(formula[3], dtype) }
  return self:node(formula[1] == "Quotient" and "Div" or formula[1], inputs)
end

--- A number that varies, as a vector of one element.
---@param size luagrad.export.Varying
---@param dtype luagrad.Dtype
---@return string
function Builder:varying(size, dtype)
  if self.made[size] then return self:cast(self:calculate(size, "int64"), "int64", dtype) end
  local key, is_whole = tostring(size) .. dtype, sizes.map(math.floor, size, 0) == size
  if self.made[key] then return self.made[key].name end
  local formula, as = is_whole and fit(size, self.known, 0), "int64"
  if not formula and dtypes.traits[dtype].category == "float" then
    -- A number from a tensor has been rounded to its dtype.
    local rounding = math.max(2 ^ (2 - dtypes.traits[dtype].digits), 1e-10)
    formula, as = fit(size, self.known, 1e-10) or fit(size, self.known, rounding), "float64"
  end
  if not formula then
    self.file.is_unexplained = true
    local text = "is given a number that varies with the sizes, by no formula that can be found. "
    self:refuse(text .. "If one holds only for some sizes, give the dimension a min or a max")
  end
  -- The size is held, so that no other gets its address.
  self.made[key] = { name = self:cast(self:calculate(formula, as), as, dtype), size = size }
  return self.made[key].name
end

--- A number, as a 0-d tensor.
---@param value luagrad.export.Size
---@param dtype luagrad.Dtype
---@return string
function Builder:number(value, dtype)
  if not varies(value) then return self:constant(value, dtype) end
  return self:node("Squeeze", { self:varying(value, dtype), self:ints({ 0 }) })
end

---@param list luagrad.export.Size[]
---@param dtype luagrad.Dtype
---@return string
function Builder:vector(list, dtype)
  local parts, run = {}, {}
  for _, size in ipairs(list) do
    if varies(size) then
      parts[#parts + 1], run = run[1] and self:constant(run, dtype), {}
      parts[#parts + 1] = self:varying(size, dtype)
    else
      run[#run + 1] = size
    end
  end
  if run[1] or not parts[1] then parts[#parts + 1] = self:constant(run, dtype) end
  return parts[2] and self:node("Concat", parts, { axis = 0 }) or parts[1]
end

---@param list luagrad.export.Size[]
---@return string
function Builder:ints(list) return self:vector(list, "int64") end

---@param x string
---@param shape luagrad.export.Size[]
---@return string
function Builder:reshape(x, shape)
  local free, count, is_empty = { unpack(shape) }, 0, false
  for dim, size in ipairs(shape) do
    if varies(size) then
      free[dim], count = -1, count + 1
    end
    is_empty = is_empty or size == 0
  end
  if count == 1 and not is_empty then return self:node("Reshape", { x, self:ints(free) }) end
  return self:node("Reshape", { x, self:ints(shape) }, { allowzero = 1 })
end

---@param x string
---@param shape luagrad.export.Size[]
---@return string
function Builder:expand(x, shape) return self:node("Expand", { x, self:ints(shape) }) end

---@param like luagrad.export.Value
---@param value number
---@return string
function Builder:full(like, value)
  local wide = dtypes.traits[like.dtype].compute
  return self:cast(self:expand(self:constant(value, wide), like.shape), wide, like.dtype)
end

--- Makes a run fail if any element is true. ONNX has no assertion, so this indexes out of range, in
--- a node whose name runtimes quote.
---@param faults string
---@param message string
---@return string zero A vector of one element
function Builder:check(faults, message)
  local count = self:node("ReduceSum", { self:cast(faults, "bool", "int64") })
  local node = { op_type = "Gather", input = { self:ints({ 0 }), count }, is_check = true }
  node.name, node.output = self:name(message), { self:name("check", true) }
  self.nodes[#self.nodes + 1] = node
  return node.output[1]
end

---@param name string
---@param like { dtype: luagrad.Dtype, shape: luagrad.export.Size[] }
---@param dim_names? table<luagrad.export.Varying, string>
---@return table # A ValueInfoProto
function Builder.describe(name, like, dim_names)
  local dims = {}
  for i, size in ipairs(like.shape) do
    dims[i] = varies(size) and { dim_param = dim_names and dim_names[size] } or { dim_value = size }
  end
  local tensor_type = { elem_type = Builder.code_of(like.dtype), shape = { dim = dims } }
  return { name = name, type = { tensor_type = tensor_type } }
end

--- The GraphProto, without the nodes that nothing reads.
---@param inputs table[]
---@param outputs table[]
---@return table
function Builder:finish(inputs, outputs)
  local graph =
    { name = self:name("graph"), node = {}, input = inputs, output = outputs, reads = {} }
  local reads, is_live = graph.reads, {}
  for _, output in ipairs(outputs) do
    reads[output.name] = true
  end
  for i = #self.nodes, 1, -1 do
    local node = self.nodes[i]
    is_live[i] = node.is_check
    for _, name in ipairs(node.output) do
      is_live[i] = is_live[i] or reads[name]
    end
    for _, name in ipairs(is_live[i] and node.input or {}) do
      reads[name] = true
    end
    for _, each in ipairs(is_live[i] and node.attribute or {}) do
      for name in pairs(each.g and each.g.reads or {}) do
        reads[name] = true
      end
    end
  end
  for i, node in ipairs(self.nodes) do
    graph.node[#graph.node + 1] = is_live[i] and node or nil
  end
  return graph
end

--- Gives a value the name of one of the graph's outputs.
---@param x string
---@param name string
function Builder:output(x, name)
  self.nodes[#self.nodes + 1] =
    { op_type = "Identity", input = { x }, output = { name }, name = name }
end

---@param x luagrad.Tensor
---@param name string
---@return string
function Builder:weight(x, name)
  local tensor = Builder.tensor(x)
  tensor.name = self:name(name)
  table.insert(self.file.weights, tensor)
  return tensor.name
end

return Builder
