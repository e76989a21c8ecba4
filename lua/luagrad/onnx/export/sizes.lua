-- Numbers that depend on the inputs' sizes. Lua code reads sizes as plain numbers, so a function is
-- traced at many, and such a number is known by its value in each of those traces.
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

--- A list of values that are not all the same. Equal lists are one table, so `==` compares them.
---@class luagrad.export.Varying
---@field [integer] number
---@operator add: any
---@operator sub: any
---@operator mul: any
---@operator unm: any
local Varying = {}

---@alias luagrad.export.Size luagrad.export.Varying|number|any

local sizes = {}
local interned = setmetatable({}, { __mode = "v" })

---@param values any[] One for each trace
---@return luagrad.export.Size
function sizes.of(values)
  local first, varies = values[1], false
  for _, value in ipairs(values) do
    varies = varies or value ~= first and (value == value or first == first)
  end
  if not varies then return first end
  local texts = {}
  for i, value in ipairs(values) do
    values[i] = tonumber(value)
    texts[i] = ("%a"):format(values[i] + 0)
  end
  local key = table.concat(texts, " ")
  local size = interned[key] or setmetatable(values, Varying)
  interned[key] = size
  return size
end

---@param size luagrad.export.Size
---@return boolean
function sizes.varies(size) return getmetatable(size) == Varying end

--- Applies a function of numbers in each trace.
---@param f fun(a: number, b: number): any
---@param a luagrad.export.Size
---@param b luagrad.export.Size
---@return any
function sizes.map(f, a, b)
  local a_varies, b_varies, values = sizes.varies(a), sizes.varies(b), {}
  for i = 1, a_varies and #a or b_varies and #b or 1 do
    values[i] = f(a_varies and a[i] or a, b_varies and b[i] or b)
  end
  return sizes.of(values)
end

function Varying.__add(a, b)
  return sizes.map(function(x, y) return x + y end, a, b)
end
function Varying.__sub(a, b)
  return sizes.map(function(x, y) return x - y end, a, b)
end
function Varying.__mul(a, b)
  return sizes.map(function(x, y) return x * y end, a, b)
end
function Varying.__unm(a) return 0 - a end

--- Whether `a <= b` in every trace.
---@param a luagrad.export.Size
---@param b luagrad.export.Size
---@return boolean
function sizes.at_most(a, b) return sizes.map(math.min, a, b) == a end

---@param list luagrad.export.Size[]
---@param first? integer
---@param last? integer
---@return luagrad.export.Size
function sizes.product(list, first, last)
  local product = 1
  for i = first or 1, last or #list do
    product = product * list[i]
  end
  return product
end

---@param a luagrad.export.Size[]
---@param b luagrad.export.Size[]
---@return boolean
function sizes.same(a, b)
  for i = 1, math.max(#a, #b) do
    if a[i] ~= b[i] then return false end
  end
  return true
end

-- The numbers among the options that say what an op does, and not at what size.
local STRUCTURAL = { dim = true, dims = true, joined = true, carries = true, xs = true }

--- A text for each op, and a last one for the outputs. Programs have the same texts if they differ
--- only in their numbers.
---@param program luagrad.export.Program
---@return string[]
function sizes.outline(program)
  local lines, ids, count = {}, {}, 0
  local function list(words, values)
    for _, value in ipairs(values) do
      if type(value) == "table" and not ids[value] then
        count = count + 1
        ids[value] = count
        words[#words + 1] = value.dtype .. #value.shape
      else
        words[#words + 1] = type(value) == "table" and ids[value] or "number"
      end
    end
    return words
  end
  list({}, program.inputs)
  for i, op in ipairs(program.ops) do
    local words = list(list({ op.kind, tostring(op.formula) }, op.inputs), op.outputs)
    for _, name in ipairs(tree.keys(op.options)) do
      local value = op.options[name]
      if type(value) == "table" then
        value = STRUCTURAL[name] and table.concat(value, ",") or #value
      elseif type(value) == "number" and not STRUCTURAL[name] then
        value = name
      end
      words[#words + 1] = tostring(value)
    end
    words[#words + 1] = op.body and table.concat(sizes.outline(op.body), ";")
    lines[i] = table.concat(words, " ")
  end
  lines[#lines + 1] = table.concat(list({}, program.outputs), " ")
  return lines
end

---@param items table[]
---@param key any
---@return any[]
local function column(items, key)
  local values = {}
  for i, item in ipairs(items) do
    values[i] = item[key]
  end
  return values
end

--- One from the same option, or shape, of each trace.
---@param items any[]
---@return any
local function merge(items)
  if type(items[1]) ~= "table" then return sizes.of(items) end
  local merged = {}
  for key in pairs(items[1]) do
    merged[key] = merge(column(items, key))
  end
  return merged
end

--- One program from several that have the same outline.
---@param programs luagrad.export.Program[]
---@return luagrad.export.Program
function sizes.unify(programs)
  local images = {}
  local function values_of(owners, key, op)
    local lists, values = column(owners, key), {}
    for i, value in ipairs(lists[1]) do
      if type(value) == "table" and not images[value] then
        local shape = merge(column(column(lists, i), "shape"))
        images[value] = { shape = shape, dtype = value.dtype, op = op }
      end
      values[i] = type(value) == "table" and images[value] or sizes.of(column(lists, i))
    end
    return values
  end
  local unified, lists =
    { inputs = values_of(programs, "inputs"), ops = {} }, column(programs, "ops")
  for i, first in ipairs(lists[1]) do
    local ops, op = column(lists, i), setmetatable({}, { __index = first })
    op.inputs, op.outputs = values_of(ops, "inputs"), values_of(ops, "outputs", op)
    op.options, op.body =
      merge(column(ops, "options")), first.body and sizes.unify(column(ops, "body"))
    unified.ops[i] = op
  end
  unified.outputs = values_of(programs, "outputs")
  return unified
end

return sizes
