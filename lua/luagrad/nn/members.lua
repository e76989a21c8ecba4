-- Finds the tensors and modules inside a module, under PyTorch's names.
local handle = require("luagrad.internal.handle")
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

local members = {
  -- The handles given to nn.buffer, with true or TRANSIENT.
  marked = setmetatable({}, { __mode = "k" }),
  -- The name under which a module last listed each handle, which an optimizer's state records.
  names = setmetatable({}, { __mode = "k" }),
  -- And that module, which data_parallel finds from an optimizer.
  roots = setmetatable({}, { __mode = "kv" }),
  -- The one field of a compiled module. It is no part of any name.
  INNER = "_module",
  -- The mark of a buffer that stays out of the state dict.
  TRANSIENT = "transient",
}

---@class luagrad.Member
---@field name string
---@field value any
---@field owner luagrad.Module The nearest module around it
---@field own_name string Its name within `owner`
---@field depth integer How many modules are around it

---@param value any
---@return boolean
function members.is_module(value)
  local class = type(value) == "table" and getmetatable(value)
  return type(class) == "table" and rawget(class, "_class_name") ~= nil
end

---@param value any
---@return any
function members.uncompiled(value)
  return members.is_module(value) and rawget(value, "_order") == nil and value[members.INNER]
    or value
end

--- A module's keys in the order in which they were first set, or a plain table's in a tree's order.
---@param node table
---@return any[]
local function keys_of(node)
  if not members.is_module(node) then return tree.keys(node) end
  local keys, listed = {}, { _order = true, _buffers = true, _hooks = true }
  for _, source in ipairs({ node._order, tree.keys(node) }) do
    for _, key in ipairs(source) do
      if not listed[key] then
        keys[#keys + 1], listed[key] = key, true
      end
    end
  end
  return keys
end

--- Every tensor and every module below `root`, once for each way to reach it. Each table's own
--- tensors come before those of what it holds.
---@param root luagrad.Module
---@return luagrad.Member[] tensors
---@return luagrad.Member[] modules
function members.find(root)
  local tensors, modules, open, nesting = {}, {}, {}, 0
  local function visit(node, prefix, owner, own_prefix, depth)
    open[node], nesting = true, nesting + 1
    tree.check_depth(nesting)
    local below, shift = {}, type(rawget(node, 0)) == "nil" and 1 or 0
    for _, key in ipairs(keys_of(node)) do
      local value = members.uncompiled(rawget(node, key))
      local label = tostring(type(key) == "number" and key >= 1 and key - shift or key)
      local member = { name = prefix .. label, own_name = own_prefix .. label }
      member.value, member.owner, member.depth = value, owner, depth
      if handle.is_tensor(value) then
        tensors[#tensors + 1] = member
        check.tensor(value, member.name)
      elseif type(value) == "table" and not open[value] then
        below[#below + 1] = member
      end
    end
    for _, member in ipairs(below) do
      if members.is_module(member.value) then
        modules[#modules + 1] = member
        visit(member.value, member.name .. ".", member.value, "", depth + 1)
      elseif getmetatable(member.value) == nil then
        visit(member.value, member.name .. ".", owner, member.own_name .. ".", depth)
      end
    end
    open[node], nesting = nil, nesting - 1
  end
  root = members.uncompiled(root)
  visit(root, "", root, "", 1)
  return tensors, modules
end

--- Whether a tensor is state that is saved but not trained. The owner remembers the mark by name,
--- so that it survives lg.tree_map.
---@param member luagrad.Member
---@return boolean
function members.is_buffer(member)
  local buffers = member.owner._buffers
  local mark = members.marked[member.value]
  if mark then buffers[member.own_name] = mark end
  return buffers[member.own_name] ~= nil or not check.INEXACT[member.value.dtype]
end

--- The tensors of members.find that belong in a state dict.
---@param root luagrad.Module
---@return luagrad.Member[]
function members.persistent(root)
  local list = {}
  for _, member in ipairs((members.find(root))) do
    local mark = members.marked[member.value] or member.owner._buffers[member.own_name]
    if mark ~= members.TRANSIENT then list[#list + 1] = member end
  end
  return list
end

--- The first member for each distinct tensor of one kind.
---@param root luagrad.Module
---@param kind "parameter"|"buffer"
---@return luagrad.Member[]
function members.distinct(root, kind)
  local found, seen = {}, {}
  for _, member in ipairs((members.find(root))) do
    local key = handle.key(member.value)
    if not seen[key] and members.is_buffer(member) == (kind == "buffer") then
      found[#found + 1] = member
    end
    seen[key] = true
  end
  return found
end

--- The distinct parameters, for a caller that hands them out.
---@param root luagrad.Module
---@return luagrad.Member[]
function members.parameters(root)
  local list = members.distinct(root, "parameter")
  for _, member in ipairs(list) do
    members.names[member.value], members.roots[member.value] = member.name, root
  end
  return list
end

--- Clears the parameters' gradients. It runs at every step, so it makes no names and sorts nothing.
---@param node table
---@param seen table<table, true>
---@param depth integer
function members.clear_grads(node, seen, depth)
  seen[node] = true
  tree.check_depth(depth)
  for _, value in pairs(node) do
    if type(value) == "table" then
      local is_inside = getmetatable(value) == nil or members.is_module(value)
      if is_inside and not seen[value] then members.clear_grads(value, seen, depth + 1) end
    elseif handle.is_tensor(value) and not members.marked[value] then
      engine.clear_grad(value)
    end
  end
end

--- Every tensor by name, an order that does not depend on how the module was built.
---@param root luagrad.Module
---@return luagrad.Member[]
function members.sorted(root)
  local list = members.find(root)
  table.sort(list, function(a, b) return a.name < b.name end)
  return list
end

--- The first member for each distinct tensor, in groups that have one storage.
---@param list luagrad.Member[]
---@return luagrad.Member[][]
function members.by_storage(list)
  local groups, by_id, seen = {}, {}, {}
  for _, member in ipairs(list) do
    local key, id = handle.key(member.value), engine.storage_id(member.value)
    if not by_id[id] then
      by_id[id] = {}
      groups[#groups + 1] = by_id[id]
    end
    if not seen[key] then table.insert(by_id[id], member) end
    seen[key] = true
  end
  return groups
end

---@param list luagrad.Member[]
---@return any[]
function members.values(list)
  local values = {}
  for i, member in ipairs(list) do
    values[i] = member.value
  end
  return values
end

--- A table from names to values, which `for name, value in table do` also walks, in order.
---@param list luagrad.Member[]
---@return table<string, any>
function members.by_name(list)
  local named, after = {}, {}
  for i, member in ipairs(list) do
    named[member.name], after[member.name] = member.value, list[i + 1]
  end
  local function step(self, _, previous)
    local member = after[previous]
    if not previous then member = list[1] end
    if member then return member.name, self[member.name] end
  end
  return setmetatable(named, { __call = step })
end

return members
