-- Options that give a size for each axis of an image.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail

local axes = {}

--- One whole number for each axis, from a list or from one number for all.
---@param value any
---@param name string
---@param rank integer
---@param least? integer
---@return integer[]
function axes.sizes(value, name, rank, least)
  if type(value) ~= "number" and type(value) ~= "table" then
    check.refuse(value, name, "a number or a list")
  end
  if type(value) == "table" and #check.list(value, name) ~= rank then
    fail("%s must be one number or a list of %d, not of %d", name, rank, #value)
  end
  local sizes = {}
  for i = 1, rank do
    sizes[i] = check.whole(type(value) == "table" and value[i] or value, name, least)
  end
  return sizes
end

--- The same, or `default` for nil, filled out to the three entries that the engine takes.
---@param value any
---@param name string
---@param rank integer
---@param default? any
---@return integer[]
function axes.three(value, name, rank, default)
  if type(value) == "nil" then value = default end
  local sizes = axes.sizes(value, name, rank)
  for i = rank + 1, 3 do
    sizes[i] = 0
  end
  return sizes
end

--- Refuses all but channels x image and batch x channels x image.
---@param x any
---@param rank integer
function axes.check_images(x, rank)
  local ndim = check.tensor(x, "x").ndim
  if ndim == rank + 1 or ndim == rank + 2 then return end
  fail(
    "the input needs %d dimensions, or %d with no batch, not shape %s",
    rank + 2,
    rank + 1,
    x.shape
  )
end

return axes
