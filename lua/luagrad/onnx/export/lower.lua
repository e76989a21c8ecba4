-- Writes a program's ops as ONNX nodes.
local dtypes = require("luagrad.internal.dtypes")
local rules = require("luagrad.onnx.export.rules")
local sizes = require("luagrad.onnx.export.sizes")

-- These take and give tensors in their own dtypes. The others calculate as the engine's kernels do:
-- in float32 for the half types, and in int64 for integers.
-- stylua: ignore
local KEEP_DTYPES = {
  weight = true, constant = true, map = true, check = true, attention_kept = true, reshape = true,
  expand = true, permute = true, slice = true, diagonal = true, concat = true, gather = true,
  loop = true, cond = true,
}

--- Gives the names of `results`.
---@param b luagrad.export.Builder
---@param ops luagrad.export.Op[]
---@param results luagrad.export.Value[]
---@return string[]
return function(b, ops, results)
  for _, op in ipairs(ops) do
    local function working(value)
      return KEEP_DTYPES[op.kind] and value.dtype or dtypes.traits[value.dtype].compute
    end
    local inputs = {}
    for i, x in ipairs(op.inputs) do
      local name = type(x) == "table" and b.names[x]
      inputs[i] = name and b:cast(name, x.dtype, working(x)) or false
    end
    b.file.op = op
    local first = op.outputs[1]
    if #op.outputs == 1 and op.kind ~= "weight" and sizes.product(first.shape) == 0 then
      -- ONNX Runtime takes an Expand from 1 to 0 for a copy, and refuses a TopK of nothing.
      b:define(first, b:reshape(b:constant({}, first.dtype), first.shape))
    else
      for i, name in ipairs({ rules[op.kind](b, op, unpack(inputs)) }) do
        local y = op.outputs[i]
        b:define(y, b:cast(name, working(y), y.dtype))
      end
    end
  end
  local names = {}
  for i, value in ipairs(results) do
    names[i] = b.names[value]
  end
  return names
end
