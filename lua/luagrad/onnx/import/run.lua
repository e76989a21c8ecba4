-- Runs a loaded graph, one node at a time. A node whose inputs are known runs outside any trace,
-- and again only when they change. So a trace sees the model's real work alone, with fixed sizes.
local check = require("luagrad.internal.check")
local errors = require("luagrad.internal.errors")
local is_tensor = require("luagrad.internal.handle").is_tensor
local known = require("luagrad.onnx.import.known")
local modes = require("luagrad.internal.modes")
local op = require("luagrad.onnx.import.op")
local pack = require("luagrad.internal.tree").pack
local shape = require("luagrad.internal.shape")
local watch = require("luagrad.internal.watch")

local fail = errors.fail

-- lg.onnx.save tries huge sizes, at which a known mask would fill the memory.
local MAX_KNOWN_TWIN = 2 ^ 16
-- stylua: ignore
local COMPARES = {
  Equal = true, Less = true, LessOrEqual = true, Greater = true, GreaterOrEqual = true,
}

--- One call of a model.
---@class luagrad.onnx.Run
---@field values table<luagrad.onnx.Value, any>
---@field device string
---@field dtypes table<luagrad.Dtype, luagrad.Dtype> What `Module:to` has made of the weights' dtype
---@field twins table<luagrad.Tensor, luagrad.Tensor> Known tensors as an export has traced them
---@field node? luagrad.onnx.Node The one that is running
local Run = {}
Run.__index = Run

--- A value that can meet the inputs and the weights: on their device, and in their precision.
---@param value any
---@return any
function Run:lift(value)
  if type(value) == "table" then
    local list = {}
    for i, x in ipairs(value) do
      list[i] = self:lift(x)
    end
    return list
  end
  if not (is_tensor(value) and known.is(value)) then return value end
  local dtype, twin = self.dtypes[value.dtype] or value.dtype, self.twins[value]
  return twin and twin:to(dtype):to(self.device) or known.copy(value, dtype, self.device)
end

-- What each kind of input becomes, for those that are not given as they are.
local READERS = {
  list = known.list,
  shape = function(x) return x.shape end,
  dtype = function(x) return x.dtype end,
  number = function(x)
    if x:numel() ~= 1 then fail("one number is needed, not a tensor of shape %s", x.shape) end
    return known.list(x)[1]
  end,
  scalar = function(x)
    local number = x.ndim == 0 and known.is(x) and known.list(x)[1]
    return number and not (x.dtype == "int64" and math.abs(number) >= 2 ^ 53) and number or x
  end,
}

--- A node's `a`, the arguments that follow it, and all of its inputs as its op will see them.
---@param node luagrad.onnx.Node
---@return table a
---@return table arguments
---@return table seen
function Run:read_inputs(node)
  local a, wanted = setmetatable({ run = self }, node.attributes), node.op.inputs
  local arguments, seen = { n = 0 }, {}
  for i, value in ipairs(node.inputs) do
    local input = wanted[math.min(i, #wanted)]
    local kind, x = input.kind, value and (value.tensor or self.values[value]) or nil
    if
      value
      and kind ~= "any"
      and not (kind == "sequence" and type(x) == "table" or kind ~= "sequence" and is_tensor(x))
    then
      check.refuse(x, "its input " .. input.name, kind == "sequence" and "a sequence" or "a tensor")
    end
    seen[i] = x and READERS[kind] and READERS[kind](x) or x or false
    if op.READS_VALUES[kind] == nil then
      arguments.n, arguments[arguments.n + 1] = arguments.n + 1, seen[i] or nil
    elseif x then
      a[input.name] = seen[i]
      if i == 1 then a.first_dtype = x.dtype end
    end
  end
  return a, arguments, seen
end

---@param before table
---@param now table
---@return boolean
local function are_alike(before, now)
  for i, value in ipairs(now) do
    local old = before[i]
    local is_list = type(value) == "table" and type(old) == "table"
    if not (rawequal(value, old) or is_list and shape.equal(value, old)) then return false end
  end
  return true
end

--- An exported file must work out for itself what follows from sizes. So such a node is traced as
--- well as run, and what meets the real work is the traced twin of its result.
---@param node luagrad.onnx.Node
---@param a table
---@param arguments table
---@return table? twins
function Run:trace_known(node, a, arguments)
  local follows_sizes, lifted = false, {}
  for i, value in ipairs(node.inputs) do
    local kind = node.op.inputs[math.min(i, #node.op.inputs)].kind
    follows_sizes = follows_sizes
      or kind == "shape"
      or value and self.twins[self.values[value]] ~= nil
  end
  if not follows_sizes then return nil end
  local x, y, on_compare = arguments[1], arguments[2], watch.log and watch.log.on_compare
  -- An If may branch on the result.
  if on_compare and COMPARES[node.op.name] and x:numel() == 1 and y:numel() == 1 then
    on_compare(known.list(x)[1], known.list(y)[1], node.op.name == "Equal")
  end
  for i = 1, arguments.n do
    lifted[i] = self:lift(arguments[i])
  end
  -- An op whose shape depends on values, such as NonZero, cannot be traced.
  local found = pack(pcall(node.op.convert, a, unpack(lifted, 1, arguments.n)))
  return found[1] and pack(unpack(found, 2, found.n)) or nil
end

---@param node luagrad.onnx.Node
---@return table results
function Run:evaluate(node)
  local entry = node.op
  local a, arguments, seen = self:read_inputs(node)
  local is_known = not (entry.is_random or entry.is_control)
  for i = 1, arguments.n do
    is_known = is_known and known.is(arguments[i])
  end
  if not is_known then
    for i = 1, entry.is_control and 0 or arguments.n do
      arguments[i] = self:lift(arguments[i])
    end
    return pack(entry.convert(a, unpack(arguments, 1, arguments.n)))
  end
  local twins = modes.current().exports and self:trace_known(node, a, arguments)
  if twins and is_tensor(twins[1]) and twins[1]:numel() > MAX_KNOWN_TWIN then return twins end
  if not (node.memo and are_alike(node.memo.seen, seen)) then
    a.run = nil
    local results = pack(known.outside(entry.convert, a, unpack(arguments, 1, arguments.n)))
    for i = 1, results.n do
      known.mark(results[i])
    end
    node.memo = { seen = seen, results = results }
  end
  for i, twin in ipairs(twins or {}) do
    if is_tensor(twin) then self.twins[node.memo.results[i]] = twin end
  end
  return node.memo.results
end

---@param nodes luagrad.onnx.Node[]
function Run:nodes(nodes)
  local values, around = self.values, self.node
  for _, node in ipairs(nodes) do
    self.node = node
    local results = self:evaluate(node)
    if node.pieces and not results[1] then
      self:nodes(node.pieces)
    elseif results.n < node.attributes.outputs then
      fail("it has %d outputs, and luagrad gives %d", node.attributes.outputs, results.n)
    else
      for i, value in ipairs(node.outputs) do
        if value then values[value] = results[i] end
      end
    end
    for _, value in ipairs(node.dying) do
      values[value] = nil
    end
  end
  self.node = around
end

--- A graph's outputs, with their count in `n`. Subgraphs see the values around them.
---@param graph luagrad.onnx.Graph
---@param inputs table
---@return table
function Run:graph(graph, inputs)
  local count = inputs.n or #inputs
  if count ~= #graph.inputs then fail("its graph takes %d inputs, not %d", #graph.inputs, count) end
  for i, value in ipairs(graph.inputs) do
    self.values[value] = inputs[i]
  end
  self:nodes(graph.nodes)
  local outputs = { n = #graph.outputs }
  for i, value in ipairs(graph.outputs) do
    outputs[i] = value.tensor or self.values[value]
  end
  return outputs
end

--- An output that the caller may write to, which a known tensor is not.
---@param value any
---@return any
function Run:hand_over(value)
  if type(value) == "table" then
    local list = {}
    for i, x in ipairs(value) do
      list[i] = self:hand_over(x)
    end
    return list
  end
  return value and known.is(value) and self:lift(value):clone() or value
end

--- The model's outputs. An error names the file, and the node that raised it.
---@param path string
---@param graph luagrad.onnx.Graph
---@param inputs table
---@return any ...
function Run:model(path, graph, inputs)
  local ok, outputs = pcall(self.graph, self, graph, inputs)
  if not ok then
    if type(outputs) ~= "string" or not self.node then error(outputs, 0) end
    local problem = outputs:gsub("^[^\n]-:%d+: ", "", 1)
    errors.raise_as(nil, ("%s: %s: %s"):format(path, self.node.label, problem))
  end
  for i = 1, outputs.n do
    outputs[i] = self:hand_over(outputs[i])
  end
  return unpack(outputs --[[@as table]], 1, outputs.n)
end

return Run
