-- The structure of a list of arguments or results, like a pytree's treedef: their tables and plain
-- values, with a numbered hole for each distinct tensor.
local check = require("luagrad.internal.check")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

local template = {}
local Hole, Reference = {}, {}
local frozen, is_tensor, metatable_of = handle.frozen, handle.is_tensor, debug.getmetatable

---@class luagrad.Template
---@field values table With a hole in place of each tensor
---@field n integer
---@field length integer Past `n`, the values are those of a trace's writes
---@field result_count? integer How many of the leaves are in the first `n`
---@field stored? integer[] The leaves that are in the rest
---@field shares_tables? boolean

--- Adds a tensor to `leaves`, and gives the hole for it.
---@param leaves luagrad.Tensor[]
---@param x luagrad.Tensor
---@return table
local function hole(leaves, x)
  leaves[#leaves + 1] = x
  return setmetatable({ index = #leaves, frozen = frozen[x] or false }, Hole)
end

---@param ... any
---@return luagrad.Template
---@return luagrad.Tensor[] leaves
function template.of(...)
  local leaves = {}
  local values = tree.map({ ... }, function(x) return hole(leaves, x) end)
  return { values = values, n = select("#", ...), length = select("#", ...) }, leaves
end

---@param a any
---@param b any
---@return boolean
local function same(a, b)
  if type(a) == "number" then
    return type(b) == "number" and (a == b and 1 / a == 1 / b or a ~= a and b ~= b)
  end
  if type(a) == "cdata" and check.is_complex_number(a) and check.is_complex_number(b) then
    return same(a.re, b.re) and same(a.im, b.im)
  end
  return rawequal(a, b) or ffi.istype("int64_t", a) and ffi.istype("int64_t", b) and a == b
end
template.same = same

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
  if form.length > form.n then return false end
  for i = 1, form.n do
    local value = form.values[i]
    if metatable_of(value) ~= Hole or value.index ~= i or value.frozen then return false end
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

--- Like template.of, for any tables at all. `refer` is asked about each value, and gives a number
--- if `fill` is to take that value from its `found`.
---@param values any[]
---@param n integer How many of them are results
---@param length integer
---@param refer fun(value: any, position: integer, is_key?: boolean): integer?
---@param get fun(t: table, key: any): any In place of rawget
---@return luagrad.Template
---@return luagrad.Tensor[] leaves
function template.capture(values, n, length, refer, get)
  local form, leaves, done = { values = {}, n = n, length = length, stored = {} }, {}, {}
  local function visit(value, position, depth, is_key)
    local index = refer(value, position, is_key)
    if index then return setmetatable({ index = index }, Reference) end
    if is_tensor(value) then
      local key = handle.key(check.tensor(value, "a result"))
      done[key] = done[key] or hole(leaves, value)
      if position > n then form.stored[#form.stored + 1] = done[key].index end
      return done[key]
    end
    if type(value) ~= "table" then return value end
    form.shares_tables = form.shares_tables or done[value] ~= nil
    if done[value] then return done[value] end
    tree.check_depth(depth)
    local copy = {}
    done[value] = copy
    for _, key in ipairs(tree.keys(value)) do
      copy[visit(key, position, depth + 1, true)] = visit(get(value, key), position, depth + 1)
    end
    return setmetatable(copy, metatable_of(value))
  end
  for i = 1, length do
    form.values[i] = visit(values[i], i, 1)
    if i <= n then form.result_count = #leaves end
  end
  return form, leaves
end

---@param form any
---@param leaves any[]
---@param found? table
---@param made? table<table, table>
---@return any
local function fill(form, leaves, found, made)
  if type(form) ~= "table" then return form end
  local metatable = metatable_of(form)
  if metatable == Hole then
    if form.frozen then frozen[leaves[form.index]] = true end
    return leaves[form.index]
  end
  if found and metatable == Reference then return found[form.index] end
  if made and made[form] then return made[form] end
  local copy = {}
  if made then made[form] = copy end
  for key, item in pairs(form) do
    copy[fill(key, leaves, found, made)] = fill(item, leaves, found, made)
  end
  return setmetatable(copy, metatable)
end

--- A list of all the values, with `leaves` in their holes.
---@param form luagrad.Template
---@param leaves any[]
---@param found? table
---@return any[]
function template.fill_list(form, leaves, found)
  local values, made = {}, form.shares_tables and {} or nil
  for i = 1, form.length do
    values[i] = fill(form.values[i], leaves, found, made)
  end
  return values
end

--- The first `n` of them.
---@param form luagrad.Template
---@param leaves any[]
---@param found? table
---@return any ...
function template.fill(form, leaves, found)
  if form.n == 1 and not form.shares_tables then return fill(form.values[1], leaves, found) end
  return unpack(template.fill_list(form, leaves, found), 1, form.n)
end

return template
