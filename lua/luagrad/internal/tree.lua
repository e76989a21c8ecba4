-- Trees: tensors in nested tables, walked list part first and then by sorted key.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local pairs = require("luagrad.internal.pairs")

local tree = {}
local is_tensor = handle.is_tensor

local MAX_DEPTH = 1000
local KEY_ORDER = { number = 1, string = 2, boolean = 3 }

---@param a any
---@param b any
---@return boolean
local function key_before(a, b)
  local rank, other_rank = KEY_ORDER[type(a)] or 4, KEY_ORDER[type(b)] or 4
  if rank ~= other_rank then return rank < other_rank end
  if rank == 3 then return b and not a end
  return rank < 3 and a < b
end

--- For any walk that recurses, so that it ends before Lua's stack does.
---@param depth integer
function tree.check_depth(depth)
  if depth > MAX_DEPTH then fail("tables are nested more than %d deep", MAX_DEPTH) end
end

--- `table.pack`, which not every LuaJIT has.
---@param ... any
---@return table
function tree.pack(...) return { n = select("#", ...), ... } end

--- A table's own keys, in the order of the walk.
---@param node table
---@return any[]
function tree.keys(node)
  local keys, length, others = {}, 0, nil
  while type(rawget(node, length + 1)) ~= "nil" do
    length = length + 1
    keys[length] = length
  end
  for key in pairs(node) do
    if not keys[key] then
      others = others or {}
      others[#others + 1] = key
    end
  end
  if not others then return keys end
  table.sort(others, key_before)
  for i, key in ipairs(others) do
    keys[length + i] = key
  end
  return keys
end

--- Names a place in a tree, as "layers.1.weight".
---@param path any[]
---@return string
function tree.format_path(path)
  local names = {}
  for i, key in ipairs(path) do
    names[i] = KEY_ORDER[type(key)] and tostring(key) or check.describe(key)
  end
  return #names > 0 and table.concat(names, ".") or "the top"
end

--- `f(x, path)`. A model that is made from another keeps its frozen parameters frozen.
---@param f function
---@param x luagrad.Tensor
---@param path any[]
---@return any
local function image(f, x, path)
  local y = f(x, path)
  if handle.frozen[x] and is_tensor(y) then handle.frozen[y] = true end
  return y
end

--- Copies the tables of `root`, with their metatables, and puts `f(tensor, path)` in place of each
--- tensor. `f` must copy `path`, the list of keys, if it keeps it. A tensor or table that is met
--- twice has one copy, unless `variant` gives different names to the two places.
---@param root luagrad.Tree
---@param f fun(x: luagrad.Tensor, path: any[]): any
---@param variant? true|fun(path: any[]): string With true, every place differs
---@return luagrad.Tree
function tree.map(root, f, variant)
  local path = {}
  if is_tensor(root) then return image(f, check.tensor(root, "a tensor"), path) end
  -- `done` holds each result in a list, since it may be nil.
  local done, open = {}, {}
  local function visit(node, depth)
    local is_table = type(node) == "table"
    if not (is_table or is_tensor(node)) then return node end
    if open[node] then fail("a table contains itself, at %s", tree.format_path(path)) end
    local id = is_table and node or handle.key(check.tensor(node, "a tensor in the tree"))
    if variant then id = variant == true and {} or tree.identity(node) .. variant(path) end
    if done[id] then return done[id][1] end
    if not is_table then
      done[id] = { image(f, node, path) }
      return done[id][1]
    end
    tree.check_depth(depth)
    open[node] = true
    local copy = {}
    for _, key in ipairs(tree.keys(node)) do
      path[depth] = key
      copy[key] = visit(rawget(node, key), depth + 1)
    end
    path[depth], open[node], done[id] = nil, nil, { setmetatable(copy, debug.getmetatable(node)) }
    return copy
  end
  return visit(root, 1)
end

--- A text that differs for values that are not interchangeable.
---@param value any
---@return string
function tree.identity(value)
  if is_tensor(value) then return ("tensor %a "):format(handle.key(value)) end
  if type(value) == "number" then return ("%a "):format(value) end
  if type(value) == "boolean" then return tostring(value) .. " " end
  return (type(value) == "string" and "%q " or "%p "):format(value)
end

--- The distinct tensors, in order.
---@param root luagrad.Tree
---@return luagrad.Tensor[]
function tree.leaves(root)
  local leaves = {}
  tree.map(root, function(x) leaves[#leaves + 1] = x end)
  return leaves
end

--- The tensor at each place, in order, so that one which is met twice is listed twice.
---@param root luagrad.Tree
---@return luagrad.Tensor[]
function tree.places(root)
  local tensors = {}
  tree.map(root, function(x) tensors[#tensors + 1] = x end, true)
  return tensors
end

--- A copy of `root` with `leaves` in place of tree.leaves(root).
---@param root luagrad.Tree
---@param leaves any[]
---@param each_place? true In place of tree.places(root)
---@return luagrad.Tree
function tree.rebuild(root, leaves, each_place)
  local count = 0
  return tree.map(root, function()
    count = count + 1
    return leaves[count]
  end, each_place)
end

--- What `other` holds at `path`, if anything.
---@param other luagrad.Tree
---@param path any[]
---@return any
function tree.find(other, path)
  for i = 1, #path do
    if type(other) ~= "table" then return nil end
    other = rawget(other, path[i])
  end
  return other
end

--- The same, which must be something.
---@param other luagrad.Tree
---@param path any[]
---@param name string What to call `other` in an error
---@return any
function tree.at(other, path, name)
  local found = tree.find(other, path)
  if type(found) == "nil" then fail("%s has nothing at %s", name, tree.format_path(path)) end
  return found
end

return tree
