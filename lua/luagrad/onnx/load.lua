-- lg.onnx.load: the module around a model. A trace follows this file, which reads the weights, and
-- nothing in import/, whose state never changes a result.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local layer = require("luagrad.nn.layer")
local loader = require("luagrad.internal.loader")
local module = require("luagrad.nn.module")
local scope = require("luagrad.internal.scope")

---@class luagrad.onnx
local onnx = {}

---@param call function
---@param names string[]
---@return fun(self: luagrad.Module, ...: any): ...
local function forward_of(call, names)
  return function(self, ...)
    local weights = {}
    for i = 1, #names do
      weights[i] = self[names[i]]
    end
    return call(weights, ...)
  end
end

--- Whether a name is a method's, a field's or one that modules keep for themselves.
---@param self luagrad.Module
---@param name string
---@return boolean
local function is_taken(self, name)
  local _, found = pcall(function() return self[name] end)
  return type(found) ~= "nil" or name:find("^_%a+$") ~= nil
end

--- Reads an ONNX model as a module, which can be trained, compiled and moved like any other. It
--- takes the graph's inputs in order and returns its outputs in order, with ONNX's meanings, so ids
--- count from 0. The float initializers are its parameters. `input_names` and `output_names` list
--- the graph's names. An op or option that luagrad lacks is an error.
--- ```lua
--- local ok, model = pcall(lg.onnx.load, "model.onnx")
--- print(ok and model.input_names[1] or model)
--- ```
---@param path string
---@return luagrad.Module
function onnx.load(path)
  local model, names = loader.require("luagrad.onnx.import.model")(path), {}
  local class = module.class("ONNX")
  class.forward = forward_of(model.call, names)
  class.input_names, class.output_names = model.inputs, model.outputs
  local self = layer.new(class, nil, path)
  for i, weight in ipairs(model.weights) do
    local name, x = weight.name, scope.keep(model.tensors[i])
    if is_taken(self, name) then name = name .. "_" end
    while is_taken(self, name) do
      name = name .. i
    end
    if check.FLOATS[x.dtype] and not weight.narrow then x.requires_grad = not weight.is_frozen end
    names[i], self._order[i], self._buffers[name] = name, name, weight.narrow and true
    rawset(self, name, x)
  end
  return self
end

return { load = define.caller("load", onnx.load) }
