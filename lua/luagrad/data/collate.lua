-- Joins samples into a batch, in two steps. `join` stacks the tensors, and can run on any thread.
-- `finish` makes tensors of the numbers, whose dtype depends on the batches before.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

-- `made` has the tensors that `join` made, which nothing else refers to.
local collate = { made = setmetatable({}, { __mode = "k" }) }

--- One field of the samples. It has one of these.
---@alias luagrad.Column { ready?: any, numbers?: number[], parts?: table<any, luagrad.Column> }
--- What a pass knows of one field of its samples: the dtype of its numbers, or its own fields.
---@alias luagrad.SampleForm { dtype?: luagrad.Dtype, parts: table<any, luagrad.SampleForm> }

---@param tensors luagrad.Tensor[]
---@param value number
---@param multiple integer
---@return luagrad.Tensor
local function stack_padded(tensors, value, multiple)
  local first, shape = tensors[1], { #tensors }
  for _, x in ipairs(tensors) do
    for dim, size in ipairs(x.shape) do
      shape[dim + 1] = math.max(shape[dim + 1] or 0, size)
    end
  end
  shape[2] = math.ceil(shape[2] / multiple) * multiple
  local padded = lg.full(shape, value, { dtype = first.dtype, device = first.device })
  for i, x in ipairs(tensors) do
    local corner = padded[i]
    for dim, size in ipairs(x.shape) do
      corner = corner:narrow(dim, 1, size)
    end
    corner:copy_(x:detach())
  end
  return padded
end

--- What keeps two values of one field out of the same batch, if anything.
---@param one any
---@param another any
---@param is_padded boolean
---@return any? one
---@return any? another
local function difference(one, another, is_padded)
  if type(one) ~= type(another) or is_tensor(one) ~= is_tensor(another) then
    return check.describe(one), check.describe(another)
  end
  if not is_tensor(one) then return end
  if is_padded and one.dtype ~= another.dtype then return one.dtype, another.dtype end
  if one.shape ~= another.shape and not (is_padded and one.ndim == another.ndim) then
    return "shape " .. tostring(one.shape), "shape " .. tostring(another.shape)
  end
end

---@param values any[]
---@param pad? number|table
---@param batch { count: integer, pad_multiple: integer, name: fun(i: integer): string }
---@param depth integer
---@return luagrad.Column
local function join(values, pad, batch, depth)
  local first = values[1]
  for i = 2, batch.count do
    local one, another = difference(first, values[i], type(pad) == "number")
    if one then
      local problem = "the samples differ: %s holds %s where %s holds %s%s"
      local hint = one:find("^shape") and not pad and "; give them one size, or pass pad" or ""
      fail(problem, batch.name(1), one, batch.name(i), another, hint)
    end
  end
  if is_tensor(first) then
    local is_padded = type(pad) == "number" and first.ndim > 0
    local x = is_padded and stack_padded(values, pad --[[@as number]], batch.pad_multiple)
      or lg.stack(values, 1)
    collate.made[x] = not x.requires_grad or nil
    return { ready = x }
  end
  if type(first) == "number" then return { numbers = values } end
  if type(first) ~= "table" then
    return { ready = type(first) == "boolean" and lg.tensor(values) or values }
  end
  tree.check_depth(depth)
  local parts = {}
  for _, value in ipairs(values) do
    for key in pairs(value) do
      parts[key] = true
    end
  end
  for _, key in ipairs(tree.keys(parts)) do
    local column = {}
    for i, value in ipairs(values) do
      column[i] = value[key]
    end
    parts[key] = join(column, type(pad) ~= "table" and pad or pad and pad[key], batch, depth + 1)
  end
  return { parts = parts }
end
collate.join = define.op("batches", join)

---@param column luagrad.Column
---@param form luagrad.SampleForm
---@return any
local function finish(column, form)
  if column.ready then return column.ready end
  if column.numbers then
    for _, value in ipairs(column.numbers) do
      if value % 1 ~= 0 or math.abs(value) > 2 ^ 53 then form.dtype = "float32" end
    end
    return lg.tensor(column.numbers, { dtype = form.dtype or "int64" })
  end
  local fields = {}
  for key, part in pairs(column.parts) do
    form.parts[key] = form.parts[key] or { parts = {} }
    fields[key] = finish(part, form.parts[key])
  end
  return fields
end
collate.finish = define.op("batches", finish)

return collate
