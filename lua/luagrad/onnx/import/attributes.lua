-- A node's attributes as Lua values, checked against its op's entry.
local describe = require("luagrad.internal.check").describe
local lg = require("luagrad.internal.api")
local known = require("luagrad.onnx.import.known")
local pairs = require("luagrad.internal.pairs")
local TYPES = require("luagrad.onnx.proto").ATTRIBUTE_TYPES

local attributes = {}

--- An attribute and the scope that it was written in, after following a function's reference to its
--- caller's. There is none if the caller gave none.
---@param message table An AttributeProto
---@param scope luagrad.onnx.Scope
---@return { message: table, scope: luagrad.onnx.Scope }?
function attributes.resolve(message, scope)
  if (message.ref_attr_name or "") ~= "" then return scope.arguments[message.ref_attr_name] end
  return { message = message, scope = scope }
end

--- Whether an attribute is of one of two types. Writers may leave out a value of 0, or the type.
---@param message table
---@param field string
---@param other? string
---@return boolean
local function holds(message, field, other)
  if (message.type or 0) == 0 then
    return rawget(message, field) or rawget(message, other or field)
  end
  return message.type == TYPES[field] or message.type == TYPES[other or field]
end

-- Each gives false for an attribute of another kind.
local READERS = {
  any = function(m) return m end,
  number = function(m) return holds(m, "i", "f") and tonumber(m.i or m.f or 0) end,
  string = function(m) return holds(m, "s") and (m.s or "") end,
  strings = function(m) return holds(m, "strings") and m.strings end,
  tensor = function(m) return m.t end,
  graph = function(m) return m.g end,
  list = function(m)
    if not holds(m, "ints", "floats") then return false end
    local list = m.ints[1] and m.ints or m.floats
    for i, value in ipairs(m.is_rounded and {} or list) do
      list[i] = tonumber(value)
    end
    m.is_rounded = true
    return list
  end,
}
READERS.type = READERS.number

---@param builder luagrad.onnx.Builder
---@param node luagrad.onnx.Node
---@param a table
---@param name string
---@param given { message: table, scope: luagrad.onnx.Scope }
local function read_one(builder, node, a, name, given)
  local source, spec = builder.source, node.op.attributes[name]
  if not spec then
    source:fail("%s has the attribute %s, which luagrad lacks", node.label, describe(name))
  end
  local what = ("the %s of %s"):format(name, node.label)
  local value = READERS[spec.kind](given.message)
  if not value then source:fail("it is damaged: %s is of the wrong type", what) end
  if spec.choices and (value:find("/") or not spec.choices:find("/" .. value .. "/", 1, true)) then
    source:fail("%s is %s, which luagrad lacks", what, describe(value))
  elseif spec.kind == "type" then
    value = value ~= 0 and builder.tensors:type_name(value, what) or nil
  elseif spec.kind == "tensor" then
    value, a.value_type = builder.tensors:read(value, what)
    known.mark(value)
  elseif spec.kind == "graph" then
    value = builder:graph(value, given.scope)
    table.insert(node.graphs, value)
  end
  a[name] = value
end

---@param builder luagrad.onnx.Builder
---@param node luagrad.onnx.Node
---@param message table Its NodeProto
---@param scope luagrad.onnx.Scope
---@return table
function attributes.read(builder, node, message, scope)
  local a = {}
  for _, attribute in ipairs(message.attribute) do
    local given = attributes.resolve(attribute, scope)
    if given then read_one(builder, node, a, attribute.name or "", given) end
  end
  for name, spec in pairs(node.op.attributes) do
    a[name] = a[name] or spec.default
    if spec.is_required and not a[name] then
      builder.source:fail("%s lacks its attribute %s", node.label, name)
    end
  end
  a.__index = a
  return a
end

--- The value of a Constant node, and the name of its type.
---@param builder luagrad.onnx.Builder
---@param node luagrad.onnx.Node
---@return luagrad.Tensor
---@return string
function attributes.constant(builder, node)
  local a = node.attributes
  if a.value then return a.value, a.value_type end
  if a.sparse_value then
    return builder.tensors:read_sparse(a.sparse_value.sparse_tensor or { dims = {} }, node.label)
  end
  -- These are read from the message, which holds every int64 exactly.
  local m = a.value_int or a.value_ints or a.value_float or a.value_floats
  if not m then builder.source:fail("it is damaged: %s has no value", node.label) end
  local values = a.value_ints and m.ints
    or a.value_floats and m.floats
    or a.value_int and m.i
    or a.value_float and m.f
    or 0
  local dtype = (a.value_int or a.value_ints) and "int64" or "float32"
  m.tensor = m.tensor or lg.tensor(values, { dtype = dtype })
  return m.tensor, dtype
end

return attributes
