-- The form of a list of arguments or results: their tables and plain values, with a numbered hole
-- for each distinct tensor. A compiled function checks its arguments against one at every call.
local check = require("luagrad.internal.check")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

local template = {}
local Hole = {}
local frozen, is_tensor = handle.frozen, handle.is_tensor
local metatable_of = debug.getmetatable

---@class luagrad.Template
---@field values table With a hole in place of each tensor
---@field n integer

---@param ... any
---@return luagrad.Template
---@return luagrad.Tensor[] leaves
function template.of(...)
  local leaves = {}
  local values = tree.map({ ... }, function(x)
    leaves[#leaves + 1] = x
    return setmetatable({ index = #leaves, frozen = frozen[x] or false }, Hole)
  end)
  return { values = values, n = select("#", ...) }, leaves
end

---@param a any
---@param b any
---@return boolean
local function same(a, b)
  if type(a) == "number" then
    return type(b) == "number" and (a == b and 1 / a == 1 / b or a ~= a and b ~= b)
  end
  return rawequal(a, b) or ffi.istype("int64_t", a) and ffi.istype("int64_t", b) and a == b
end

--- Whether `value` has the form. If not, `path` gains the keys that lead to the difference.
---@param form any
---@param value any
---@param leaves (luagrad.Tensor|false)[]
---@param path? any[]
---@return boolean
local function match(form, value, leaves, path)
  if type(form) ~= "table" then return same(form, value) end
  if metatable_of(form) == Hole then
    if not is_tensor(value) then return false end
    local earlier = leaves[form.index] --[[@as any]]
    if earlier then return earlier._pointer == value._pointer end
    leaves[form.index] = value
    return form.frozen == (frozen[value] or false)
  end
  if type(value) ~= "table" or not rawequal(metatable_of(value), metatable_of(form)) then
    return false
  end
  for key, item in pairs(form) do
    if not match(item, rawget(value, key), leaves, path) then
      if path then table.insert(path, 1, key) end
      return false
    end
  end
  for key in pairs(value) do
    if type(rawget(form, key)) == "nil" then return false end
  end
  return true
end

--- Whether the values have this form. Their tensors go into `leaves`, or must equal those there.
---@param form luagrad.Template
---@param leaves (luagrad.Tensor|false)[]
---@param ... any
---@return boolean
function template.matches(form, leaves, ...)
  if select("#", ...) ~= form.n then return false end
  for i = 1, form.n do
    if not match(form.values[i], (select(i, ...)), leaves) then return false end
  end
  return true
end

--- Whether the values are just distinct tensors.
---@param form luagrad.Template
---@return boolean
function template.is_flat(form)
  for i = 1, form.n do
    local value = form.values[i]
    if metatable_of(value) ~= Hole or value.index ~= i then return false end
  end
  return true
end

--- Says how arguments differ from the form, if they do.
---@param form luagrad.Template
---@param ... any
---@return string?
function template.difference(form, ...)
  local count, leaves = select("#", ...), {}
  if count ~= form.n then return ("there are %d arguments, not %d"):format(count, form.n) end
  for i = 1, count do
    local path, before, now = {}, form.values[i], (select(i, ...))
    if not match(before, now, leaves, path) then
      for _, key in ipairs(path) do
        before, now = rawget(before, key), rawget(now, key)
      end
      local place = ("argument %d%s"):format(i, path[1] and " at " .. tree.format_path(path) or "")
      local was = metatable_of(before) == Hole and "a tensor" or check.describe(before)
      local is = check.describe(now)
      if is ~= was then return ("%s is %s, not %s"):format(place, is, was) end
      if is_tensor(now) and before.frozen ~= (frozen[now] or false) then
        return place .. (before.frozen and " is no longer frozen" or " is frozen")
      end
      if is_tensor(now) then return place .. " is no longer the same tensor as another" end
      return ("%s is %s that differs from the one before"):format(place, is)
    end
  end
end

---@param form any
---@param leaves any[]
---@return any
local function fill(form, leaves)
  if type(form) ~= "table" then return form end
  if metatable_of(form) == Hole then
    local leaf = leaves[form.index]
    if form.frozen then frozen[leaf] = true end
    return leaf
  end
  local copy = {}
  for key, item in pairs(form) do
    copy[key] = fill(item, leaves)
  end
  return setmetatable(copy, metatable_of(form))
end

--- The values, with `leaves` in their holes.
---@param form luagrad.Template
---@param leaves any[]
---@return any ...
function template.fill(form, leaves)
  if form.n == 1 then return fill(form.values[1], leaves) end
  local values = {}
  for i = 1, form.n do
    values[i] = fill(form.values[i], leaves)
  end
  return unpack(values, 1, form.n)
end

return template
