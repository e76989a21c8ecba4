-- What a traced call gives back to Lua: its results, and its writes to fields and upvalues.
local engine = require("luagrad.internal.engine")
local handle = require("luagrad.internal.handle")
local pairs = require("luagrad.internal.pairs")
local scope = require("luagrad.internal.scope")
local template = require("luagrad.internal.template")

local effects = {}

---@param f function
---@param index integer
---@return function
local function setter(f, index)
  local cell = nil
  local function set(value)
    cell = value
    return cell
  end
  debug.upvaluejoin(set, 1, f, index)
  return set
end
for _ = 1, 3 do -- See guards.lua.
  setter(function() return effects end, 1)
end

--- Whether a copy of a table that the call made would be as good as the table.
---@param journal luagrad.Journal
---@param t table
---@return boolean
local function can_copy(journal, t)
  local metatable = debug.getmetatable(t)
  journal:pin(metatable)
  for _, value in pairs(not journal.node_of[metatable] and metatable or {}) do
    if journal.makers[value] then return false end
  end
  return not journal.fresh[t]
end

--- An op such as `to` may give another handle of a tensor that the function has read.
---@param journal luagrad.Journal
---@param x luagrad.Tensor
---@return boolean
local function is_made(journal, x)
  for value in pairs(journal.node_of) do
    if handle.is_tensor(value) and value._pointer == x._pointer then return false end
  end
  return true
end

--- The template of a call's results, which has a holder, a key and a value for each write after
--- them. Call it before the journal is undone.
---@param journal luagrad.Journal
---@param copies_results boolean Even the tables that it did not make
---@param ... any The results
---@return luagrad.Template
---@return luagrad.Tensor[] leaves Those of the results come first
function effects.capture(journal, copies_results, ...)
  local values, count = { ... }, select("#", ...)
  local names, exact = {}, {}
  for i, place in ipairs(journal.writes) do
    local at = count + 3 * i
    local holder = place.is_upvalue and setter(place.holder.value, place.key) or place.holder.value
    values[at - 2], values[at - 1], values[at] = holder, place.moving_key or place.key, place.seen
    names[at - 2], names[at - 1], names[at] = place.name, place.name, place.name
    exact[at - 2], exact[at] = place.is_upvalue, place.is_exact
  end

  local function refer(value, position, is_key)
    local kind, name = type(value), names[position]
    local node = journal.symbols[value] or journal.node_of[value] ---@type luagrad.Node?
    if
      not node
      and handle.is_tensor(value)
      and engine.has_grad(value)
      and is_made(journal, value)
    then
      journal:give_up("it keeps a tensor that it made, with its .grad")
    end
    local is_copied = not (name or is_key)
      and (copies_results and kind == "table" or kind == "cdata")
    if is_copied then
      node = nil
      if kind == "table" then journal:read_tree(value) end
    elseif
      exact[position]
      and not node
      and (kind == "table" or kind == "function" or kind == "cdata")
    then
      node = journal:add({ op = "constant", value = value, name = name })
    end
    if node then
      node.is_kept = true
      return node.index
    end
    if kind == "function" or kind == "table" and not can_copy(journal, value) then
      local what = kind == "function" and "a function" or "an object"
      journal:give_up(
        name and "it stores %s that it made in %s" or "it returns %s that it made",
        what,
        name
      )
    end
  end
  local function get(t, key) return journal:peek(t, key) end
  return template.capture(values, count, count + 3 * #journal.writes, refer, get)
end

--- Makes a call's writes, and gives its results.
---@param form luagrad.Template
---@param leaves luagrad.Tensor[]
---@param found table See luagrad.Guards
---@return any ...
function effects.apply(form, leaves, found)
  if form.length == form.n then return template.fill(form, leaves, found) end
  local values = template.fill_list(form, leaves, found)
  for at = form.n + 3, form.length, 3 do
    local holder, value = values[at - 2], values[at]
    if type(holder) == "function" then
      holder(value)
    else
      rawset(holder, values[at - 1], value)
    end
  end
  -- A module would have told the lg.scope around the call to spare what it stores.
  for i = 1, #form.stored do
    scope.keep(leaves[form.stored[i]])
  end
  return unpack(values, 1, form.n)
end

return effects
