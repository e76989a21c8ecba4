-- Splits a tree into named tensors and an outline (its structure, like a pytree's treedef) that
-- JSON can hold, and joins them again. docs/files.md gives the outline's format, which must stay
-- readable for good.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local json = require("luagrad.io.json")
local pairs = require("luagrad.internal.pairs")
local text = require("luagrad.io.text")
local tree = require("luagrad.internal.tree")

local outline = {}

local MAX_DEPTH = 1000
local NOT_FINITE = { inf = math.huge, ["-inf"] = -math.huge, nan = 0 / 0 }
local PLAIN = { boolean = true, number = true, string = true }

---@param value boolean|number|string
---@return any
local function describe_plain(value)
  if type(value) == "number" and value - value ~= 0 then
    return { number = value ~= value and "nan" or value > 0 and "inf" or "-inf" }
  end
  if type(value) ~= "string" or text.is_utf8(value) then return value end
  return { bytes = value:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end) }
end

---@param path any[]
---@param taken table<string, any>
---@return string
local function free_name(path, taken)
  local wanted = #path > 0 and tree.format_path(path) or "tensor"
  wanted = wanted:gsub(text.is_utf8(wanted) and "%z" or "[%z\128-\255]", "_")
  local name, number = wanted, 1
  while type(taken[name]) ~= "nil" or name == "__metadata__" do
    number = number + 1
    name = wanted .. "#" .. number
  end
  return name
end

--- The outline is nil where the tensors by their names are the whole tree. A tensor that one table
--- has under two names, as a state dict has tied weights, keeps both: other tools look for each.
---@param root luagrad.Tree
---@return table<string, luagrad.Tensor> tensors
---@return any outline
---@return table<string, string> ties The first name of each tensor that has another
function outline.split(root)
  local tensors, names, path, is_flat = {}, {}, {}, type(root) == "table"
  local numbers, open, ties, table_count = {}, {}, {}, 0
  local function refuse(what, advice)
    fail("cannot store %s, at %s%s", what, tree.format_path(path), advice or "")
  end

  local function visit(value, depth, siblings)
    if handle.is_tensor(value) then
      local key = handle.key(check.tensor(value, tree.format_path(path)))
      local is_named = type(path[depth - 1]) == "string"
      local name = not (is_named and siblings[key]) and names[key] or free_name(path, tensors)
      names[key], siblings[key] = names[key] or name, siblings[key] or is_named
      if name ~= names[key] then ties[name] = names[key] end
      tensors[name], is_flat = value, is_flat and name == path[1]
      return { tensor = name }
    end
    is_flat = is_flat and depth == 1
    if PLAIN[type(value)] then return describe_plain(value) end
    if type(value) == "function" then
      refuse("a function", "; of a model or an optimizer, save its state_dict()")
    end
    if type(value) ~= "table" then refuse(check.describe(value)) end
    if open[value] then refuse("a table that contains itself") end
    if numbers[value] then return { same = numbers[value] } end
    if depth > MAX_DEPTH then fail("tables are nested more than %d deep", MAX_DEPTH) end
    table_count = table_count + 1
    numbers[value], open[value] = table_count, true
    local items, entries, named, is_list = {}, {}, {}, true
    for i, key in ipairs(tree.keys(value)) do
      if not PLAIN[type(key)] then refuse(check.describe(key) .. " as a key") end
      path[depth], is_list = key, is_list and key == i
      items[i] = visit(rawget(value, key), depth + 1, named)
      entries[2 * i - 1], entries[2 * i], path[depth] = describe_plain(key), items[i], nil
    end
    open[value] = nil
    return is_list and items or { table = entries }
  end

  local described = visit(root, 1, {})
  if is_flat then return tensors, nil, ties end
  return tensors, described, ties
end

---@param source luagrad.Source
---@param described any
---@param tensors table<string, luagrad.Tensor>
---@return luagrad.Tree
function outline.join(source, described, tensors)
  local tables, closed, used = {}, {}, {}
  local function damaged() return source:fail("the tree in its metadata is damaged") end

  ---@return any
  local function build(node, depth)
    if PLAIN[type(node)] then return node end
    if type(node) ~= "table" then return damaged() end
    if type(node.tensor) == "string" then
      used[node.tensor] = true
      return tensors[node.tensor]
        or source:fail("its tree needs the missing tensor %s", check.describe(node.tensor))
    end
    if NOT_FINITE[node.number] then return NOT_FINITE[node.number] end
    if closed[node.same] then return tables[node.same] end
    if type(node.bytes) == "string" and #node.bytes % 2 == 0 and not node.bytes:find("%X") then
      return (node.bytes:gsub("..", function(digits) return string.char(tonumber(digits, 16)) end))
    end
    local items, step = node.table or node, node.table and 2 or 1
    if not json.is_list(items) then damaged() end
    if depth > MAX_DEPTH then source:fail("tables are nested more than %d deep", MAX_DEPTH) end
    local result, number = {}, #tables + 1
    tables[number] = result
    for i = 1, #items, step do
      local key = step == 1 and i or build(items[i], depth + 1)
      if not PLAIN[type(key)] or key ~= key then return damaged() end
      result[key] = build(items[i + step - 1], depth + 1)
    end
    closed[number] = true
    return result
  end

  local root = build(described, 1)
  for name in pairs(tensors) do
    if not used[name] then source:fail("its tree has no place for %s", check.describe(name)) end
  end
  return root
end

return outline
