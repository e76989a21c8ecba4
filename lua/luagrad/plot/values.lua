-- Users' data, copied into plain arrays.
local check = require("luagrad.internal.check")
local elements = require("luagrad.internal.elements")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local is_tensor = require("luagrad.internal.handle").is_tensor
local next = require("luagrad.internal.next")
local tree = require("luagrad.internal.tree")

local values = { MAX_SERIES = 8 }

---@class plot.Values
---@field at any Doubles, from 0
---@field count integer

---@param count integer
---@param f fun(i: integer): number From 0
---@return plot.Values
function values.make(count, f)
  local at = ffi.new("double[?]", count)
  for i = 0, count - 1 do
    at[i] = f(i)
  end
  return { at = at, count = count }
end

--- A tensor's elements, or a list of numbers or of tensors with one element.
---@param data any
---@param name string
---@return plot.Values
function values.read(data, name)
  if is_tensor(data) then return { at = elements.read(data, "float64"), count = data:numel() } end
  if type(data) ~= "table" then check.refuse(data, name, "a tensor or a list of numbers") end
  return values.make(#check.list(data, name), function(i)
    local item = data[i + 1]
    if is_tensor(item) and item:numel() == 1 then item = item:to("float64"):item() end
    return check.number(item, "each entry of " .. name)
  end)
end

---@param data any
---@return boolean
function values.is_one_series(data)
  if type(data) ~= "table" or next(data) == nil then return true end
  return type(data[1]) == "number" or is_tensor(data[1]) and data[1]:numel() == 1
end

--- A single row or column is one too.
---@param x luagrad.Tensor
---@return boolean
local function is_vector(x) return x:numel() <= math.max(1, unpack(x.shape)) end

---@class plot.Series
---@field name? string
---@field y plot.Values
---@field x plot.Values

--- One series, a table of them by name, or a matrix's columns.
---@param data any
---@param flattens boolean Whether a tensor of any shape is one series
---@return plot.Series[]
function values.series(data, flattens)
  local found = {}
  local function add(name, item)
    if #found == values.MAX_SERIES then
      fail("cannot tell more than %d series apart", values.MAX_SERIES)
    end
    if is_tensor(item) and not flattens and not is_vector(item) then
      fail("a line must be a vector, not %s; lg.plot.image draws a matrix", item.shape)
    end
    found[#found + 1] = { name = name, y = values.read(item, name or "the data") }
  end
  if is_tensor(data) and data.ndim == 2 and not is_vector(data) and not flattens then
    if data:size(2) > values.MAX_SERIES then
      fail(
        "%s has too many columns to draw a line for each; transpose it, or use lg.plot.image",
        data.shape
      )
    end
    data = data:unbind(2)
  elseif values.is_one_series(data) then
    add(nil, data)
    return found
  end
  for _, key in ipairs(tree.keys(data)) do
    add(tostring(key), data[key])
  end
  return found
end

return values
