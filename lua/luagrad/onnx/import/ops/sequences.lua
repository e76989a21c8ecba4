-- Sequences, which are Lua lists that never change, and optionals, which are nil when empty.
local fail = require("luagrad.internal.errors").fail
local known = require("luagrad.onnx.import.known")
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

local join, part = op.join, op.part

op("SequenceEmpty", "| dtype:type", function() return {} end)
op("SequenceConstruct", "tensors*", function(_, ...) return { ... } end)
op(
  "SequenceAt",
  "list:sequence position:number",
  function(a, list) return list[op.dim(a.position, #list)] end
)

op("SequenceLength", "list:sequence", function(_, list) return known.scalar(#list, "int64") end)

op("SequenceInsert", "list:sequence x position:number?", function(a, list, x)
  local at = (a.position or #list) == #list and #list + 1 or op.dim(a.position, #list)
  return join(part(list, 1, at - 1), { x }, part(list, at))
end)

op("SequenceErase", "list:sequence position:number?", function(a, list)
  local at = op.dim(a.position or -1, #list)
  return join(part(list, 1, at - 1), part(list, at + 1))
end)

op("SplitToSequence", "x split:list? | axis=0 keepdims=1", function(a, x)
  local d = op.dim(a.axis, x.ndim)
  if not a.split then
    return a.keepdims == 0 and x:unbind(d) or x:split(op.repeated(1, x:size(d)), d)
  end
  -- One size that is the whole length means the same as a list of it.
  return x:split(#a.split == 1 and a.split[1] or a.split, d)
end)

op("ConcatFromSequence", "list:sequence | axis! new_axis=0", function(a, list)
  if not list[1] then fail("the sequence is empty") end
  if a.new_axis == 0 then return lg.cat(list, op.dim(a.axis, list[1].ndim)) end
  return lg.stack(list, op.dim(a.axis, list[1].ndim + 1))
end)

op("Optional", "x:any? | type:any", function(_, x) return x end)
op("OptionalHasElement", "x:any?", function(_, x) return known.scalar(type(x) ~= "nil", "bool") end)
op("OptionalGetElement", "x:any", function(_, x) return x or fail("the optional is empty") end)
