-- A file as a function of its weights and its inputs.
local Run = require("luagrad.onnx.import.run")
local Source = require("luagrad.io.source")
local analyse = require("luagrad.onnx.import.analyse")
local build = require("luagrad.onnx.import.graph")
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local proto = require("luagrad.onnx.proto")
local rewrite = require("luagrad.onnx.import.rules")
local shape = require("luagrad.internal.shape")
local types = require("luagrad.onnx.import.types")

--- A tensor for an input, which is checked against its declared type. Any float may stand for
--- another, so that a converted model runs, and any integer for int64.
---@param x any
---@param declared table A TensorType
---@param name string
---@return luagrad.Tensor
local function check_tensor(x, declared, name)
  check.tensor(x, name)
  local dtype = types.carrier(proto.TYPE_NAMES[declared.elem_type] or x.dtype) or x.dtype
  if dtype == "int64" and dtypes.traits[x.dtype].category == "integer" then x = x:to(dtype) end
  if x.dtype ~= dtype and not (check.FLOATS[x.dtype] and check.FLOATS[dtype]) then
    fail("%s must be %s, not %s", name, dtype, x.dtype)
  end
  if not declared.shape then return x end
  local sizes, given, fits = {}, x.shape, x.ndim == #declared.shape.dim
  for i, dim in ipairs(declared.shape.dim) do
    local size = tonumber(dim.dim_value or -1)
    sizes[i] = size >= 0 and size or dim.dim_param or "?"
    fits = fits and (size < 0 or size == given[i])
  end
  if not fits then fail("%s must have shape %s, not %s", name, shape.format(sizes), given) end
  return x
end

---@param x any
---@param declared? table A TypeProto
---@param name string
---@return any
local function check_input(x, declared, name)
  declared = declared or {}
  if declared.optional_type then
    return type(x) ~= "nil" and check_input(x, declared.optional_type.elem_type, name) or nil
  end
  if not declared.sequence_type then return check_tensor(x, declared.tensor_type or {}, name) end
  local list, element = {}, (declared.sequence_type.elem_type or {}).tensor_type or {}
  for i, item in ipairs(check.list(x, name)) do
    list[i] = check_tensor(item, { elem_type = element.elem_type }, "each entry of " .. name)
  end
  return list
end

---@param source luagrad.Source
---@return luagrad.onnx.Graph
---@return luagrad.onnx.Value[]
local function read(source)
  local model = proto.decode(source, "ModelProto", function(start)
    -- Every writer puts the field ir_version first.
    if start:byte(1) ~= 8 then source:refuse("an ONNX model", start) end
  end)
  return build(source, model)
end

---@class luagrad.onnx.Model
---@field weights luagrad.onnx.Value[]
---@field tensors luagrad.Tensor[] Their values in the file
---@field inputs string[]
---@field outputs string[]
---@field call fun(weights: luagrad.Tensor[], ...: any): ...

---@param values luagrad.onnx.Value[]
---@return string[]
local function names_of(values)
  local names = {}
  for i, value in ipairs(values) do
    names[i] = value.name
  end
  return names
end

---@param path string
---@return luagrad.onnx.Model
return function(path)
  local graph, initializers = Source.with_file(path, read)
  analyse.dependence(graph, initializers)
  rewrite(graph)
  local weights, tensors, stored = analyse.weights(graph, initializers), {}, {}
  analyse.lifetimes(graph)
  for i, value in ipairs(weights) do
    tensors[i], stored[i], value.tensor = value.tensor, value.tensor.dtype, nil
  end

  local function call(current, ...)
    local run = setmetatable({ values = {}, dtypes = {}, twins = {} }, Run)
    local inputs = { n = #graph.inputs, ... }
    if select("#", ...) > inputs.n then
      fail("%s takes %d inputs, not %d", path, inputs.n, select("#", ...))
    end
    for i, value in ipairs(weights) do
      local x = check.tensor(current[i], value.name)
      run.values[value], run.device = x, run.device or x.device
      if x.dtype ~= stored[i] then run.dtypes[stored[i]] = x.dtype end
    end
    for i, value in ipairs(graph.inputs) do
      local name = ("input %d of %s, %s,"):format(i, path, check.describe(value.name))
      inputs[i] = check_input(inputs[i], value.type, name)
      local first = type(inputs[i]) == "table" and inputs[i][1] or inputs[i]
      run.device = run.device or is_tensor(first) and first.device
    end
    run.device = run.device or "cpu"
    return run:model(path, graph, inputs)
  end
  return {
    weights = weights,
    tensors = tensors,
    inputs = names_of(graph.inputs),
    outputs = names_of(graph.outputs),
    call = call,
  }
end
