-- x[index] and x[index] = value.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")
local selection = require("luagrad.internal.selection")

local indexing = {}

local RANGE_KEYS = { true, true, step = true }

--- Narrows a dimension to `{ first, last, step = 1 }`. A missing end is as far as the step can go.
---@param x luagrad.Tensor
---@param dim integer
---@param range table
---@return luagrad.Tensor
local function slice(x, dim, range)
  if next(range) == nil then return x end
  for key in pairs(range) do
    if rawequal(key, 3) then
      fail("a range is { first, last, step = n }, not three bare numbers")
    end
    if not RANGE_KEYS[key] then
      fail("a range is { first, last, step = n }, and has no %s", check.describe(key))
    end
  end
  local step = type(range.step) == "nil" and 1 or check.whole(range.step, "step")
  local first, last = range[1], range[2]
  if type(first) ~= "nil" and type(last) == "nil" then
    fail(
      "a range needs both ends: { first, -1 } goes to the end, and a bare number is one position"
    )
  end
  if type(last) == "nil" then
    if x:size(dim) == 0 then return x end
    first, last = step > 0 and 1 or -1, step > 0 and -1 or 1
  end
  return engine.slice(x, dim, first, last, step)
end

--- The view that a number, or a list with one entry for each dimension, picks.
---@param x luagrad.Tensor
---@param index any
---@return luagrad.Tensor
local function view(x, index)
  local ndim = engine.ndim(x)
  if type(index) == "number" then
    if ndim == 0 then fail("a tensor of shape {} has no positions; use item() for its value") end
    return engine.select(x, 1, index)
  end
  if type(index) ~= "table" then check.refuse(index, "an index", "a number, a list or a tensor") end
  if #check.list(index, "an index") > ndim then
    fail("%d entries are too many for shape %s", #index, x.shape)
  end
  -- Backwards, so that the dimensions still to come keep their numbers.
  for dim = #index, 1, -1 do
    local entry = index[dim]
    x = type(entry) == "table" and slice(x, dim, entry) or engine.select(x, dim, entry)
  end
  return x
end

--- The entries of an index that is a tensor or holds one.
---@param index any
---@return table?
local function with_tensors(index)
  if type(index) ~= "table" then return is_tensor(index) and { index } or nil end
  for _, entry in ipairs(index) do
    if is_tensor(entry) then return index end
  end
end

---@param x luagrad.Tensor
---@param index any
---@return luagrad.Tensor
function indexing.read(x, index)
  local entries = with_tensors(index)
  return entries and selection.read(x, entries) or view(x, index)
end

--- The entries with a number for each tensor, if all of those are single positions that can be
--- read without waiting for a device.
---@param x luagrad.Tensor
---@param entries table
---@return table?
local function as_numbers(x, entries)
  if engine.device_of(x) ~= "cpu" then return nil end
  local numbers = {}
  for i, entry in ipairs(check.list(entries, "an index")) do
    if is_tensor(entry) then
      local is_position = engine.ndim(entry) == 0 and engine.dtype_of(entry) == "int64"
      if not (is_position and engine.device_of(entry) == "cpu" and engine.has_values(entry)) then
        return nil
      end
      entry = entry:item()
      if type(entry) ~= "number" then return nil end
    end
    numbers[i] = entry
  end
  return numbers
end

---@param x luagrad.Tensor
---@param index any
---@param value any A tensor, a number, a boolean or a nested list
function indexing.write(x, index, value)
  -- As in PyTorch, a value may have more dimensions than its place if they lead and have size 1.
  while is_tensor(value) and value.ndim > 0 and value:size(1) == 1 do
    value = value[1]
  end
  local entries = with_tensors(index)
  if entries then
    index = as_numbers(x, entries)
    if not index then return selection.write(x, entries, value) end
  end
  view(x, index):copy_(value)
end

return indexing
