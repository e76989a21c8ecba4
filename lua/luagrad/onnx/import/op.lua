-- The table of ONNX's operators, and how an entry is written:
--
--   op("Trilu", "x k:number? | upper=1", function(a, x) ... end)
--
-- Before the bar are the inputs. `?` marks an optional one, and `*` any number of them. An input is
-- a tensor, given to the function in order, unless it names a kind:
--
--   sequence, any   A list of tensors; or a tensor, a list or an empty optional, which is nil
--   scalar          A tensor, or a Lua number if it is known and has shape {}
--   number, list    Its values, which are put in `a`. Compiling needs them to be known
--   shape, dtype    Only that of it, likewise in `a`
--
-- After the bar are the attributes, also in `a`. One is a number unless it names a kind (list,
-- string, strings, type, tensor, graph or any). `=` gives a default, or choices with the default
-- first, and `!` marks a required one. A node with any other attribute is refused. An option that
-- moved from an attribute to an input between opsets is listed on both sides.
--
-- `a` also has `opset`, `outputs` (the last that the node wants), `node_outputs` (how many it
-- lists), `first_dtype` if it holds the first
-- input, and `run` unless the result is to be known.
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")

---@class luagrad.onnx.Op
---@field name string
---@field inputs { name: string, kind: string, mark: string }[]
---@field attributes table<string, table>
---@field convert fun(a: table, ...: any): ...
---@field is_random? boolean
---@field is_control? boolean It runs subgraphs, and gets its inputs as they are

---@class luagrad.onnx.OpTable
---@overload fun(name: string, signature: string, convert: function): luagrad.onnx.Op
local op = {
  ---@type table<string, luagrad.onnx.Op>
  by_name = {},
  -- The kinds of input that are read into `a`, and whether that takes their values.
  READS_VALUES = { number = true, list = true, shape = false, dtype = false },
}

--- An entry that is not in the table.
---@param name string
---@param signature string
---@param convert fun(a: table, ...: any): ...
---@return luagrad.onnx.Op
function op.new(name, signature, convert)
  local entry = { name = name, inputs = {}, attributes = {}, convert = convert }
  local inputs, attributes = signature:match("^([^|]*)|?(.*)$")
  for input, kind, mark in inputs:gmatch("([%w_]+):?(%a*)([?*]?)") do
    table.insert(
      entry.inputs,
      { name = input, kind = kind == "" and "tensor" or kind, mark = mark }
    )
  end
  for attribute, kind, mark, default in attributes:gmatch("([%w_]+):?(%a*)([=!]?)(%S*)") do
    local spec = { kind = kind == "" and "number" or kind, is_required = mark == "!" }
    spec.default = tonumber(default) or default:match("^[^/]+")
    if default:find("/") then
      spec.kind, spec.choices = "string", "/" .. default .. "/"
    end
    entry.attributes[attribute] = spec
  end
  return entry
end

--- Our dimension for an axis of ONNX's, among `rank` of them.
---@param axis integer
---@param rank integer
---@return integer
function op.dim(axis, rank)
  if axis < -rank or axis >= rank then fail("there is no axis %s among %d", axis, rank) end
  return axis % rank + 1
end

--- Likewise for a list, which is all of them if it is nil.
---@param axes? integer[]
---@param rank integer
---@return integer[]
function op.dims(axes, rank)
  local dims, seen = {}, {}
  for i = 1, axes and #axes or rank do
    dims[i] = axes and op.dim(axes[i], rank) or i
    if seen[dims[i]] then fail("axis %d is listed twice", dims[i] - 1) end
    seen[dims[i]] = true
  end
  return dims
end

--- The dtype to use where the file names one, which follows the weights' through `Module:to`.
---@param a table
---@param dtype luagrad.Dtype
---@return luagrad.Dtype
function op.dtype(a, dtype) return a.run and a.run.dtypes[dtype] or dtype end

--- A list of sizes, in which our ops must not take -1 for a wildcard.
---@param sizes integer[]
---@return integer[]
function op.sizes(sizes)
  for _, size in ipairs(sizes) do
    if size < 0 then fail("a size cannot be %s", size) end
  end
  return sizes
end

local from_one = fused("index", "i", "i + (i >= 0)")

--- Positions that count from 1, for ones that count from 0. Both count back from -1.
---@param index luagrad.Tensor
---@return luagrad.Tensor
function op.positions(index)
  if not index.dtype:find("int") then fail("indices must be integers, not %s", index.dtype) end
  return from_one(index:to("int64"))
end

--- A view of `count` positions along `dim`, `step` apart, from `first`, which counts from 0.
---@param x luagrad.Tensor
---@param dim integer
---@param first integer
---@param count integer
---@param step integer
---@return luagrad.Tensor
function op.slice(x, dim, first, count, step)
  if count <= 1 then return x:narrow(dim, count == 1 and first + 1 or 1, count) end
  local index = op.repeated({}, dim)
  index[dim] = { first + 1, first + 1 + (count - 1) * step, step = step }
  return x[index]
end

--- The int64 vector 0, 1, ..., count - 1, followed by `trailing` dimensions of size 1.
---@param count integer
---@param device string
---@param trailing? integer
---@return luagrad.Tensor
function op.iota(count, device, trailing)
  return op.spread(lg.range(0, count - 1, { device = device }), trailing or 0)
end

--- `x` with `count` more dimensions of size 1 at its end.
---@param x luagrad.Tensor
---@param count integer
---@return luagrad.Tensor
function op.spread(x, count) return x:reshape(op.join(x.shape, op.repeated(1, count))) end

---@generic T
---@param value T
---@param count integer
---@return T[]
function op.repeated(value, count)
  local list = {}
  for i = 1, count do
    list[i] = value
  end
  return list
end

--- The entries of a list from `first` to `last`, or to its end.
---@param list any[]
---@param first integer
---@param last? integer
---@return any[]
function op.part(list, first, last)
  local part = {}
  for i = first, last or #list do
    part[i - first + 1] = list[i]
  end
  return part
end

--- Lists, end to end.
---@param ... any[]
---@return any[]
function op.join(...)
  local joined = {}
  for _, list in ipairs({ ... }) do
    for _, value in ipairs(list) do
      joined[#joined + 1] = value
    end
  end
  return joined
end

--- The product of the sizes from `first` to `last`, or of them all.
---@param sizes integer[]
---@param first? integer
---@param last? integer
---@return integer
function op.product(sizes, first, last)
  local product = 1
  for i = first or 1, last or #sizes do
    product = product * sizes[i]
  end
  return product
end

--- `list`, if it has `count` entries, or else that many of `default` if it is nil or empty.
---@param list? number[]
---@param count integer
---@param name string
---@param default? number
---@return number[]
function op.sized(list, count, name, default)
  if default and not (list and list[1]) then return op.repeated(default, count) end
  if #(list or {}) ~= count then fail("%s needs %d entries, not %d", name, count, #(list or {})) end
  return list or {}
end

return setmetatable(op --[[@as table]], {
  __call = function(_, name, signature, convert)
    op.by_name[name] = op.new(name, signature, convert)
    return op.by_name[name]
  end,
}) --[[@as luagrad.onnx.OpTable]]
