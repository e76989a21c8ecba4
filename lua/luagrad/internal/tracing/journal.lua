-- What a function reads and writes in Lua while it is traced. Reads become the nodes of nodes.lua.
-- Writes are made, so that the function sees them, and undone at the end.
local handle = require("luagrad.internal.handle")
local pairs = require("luagrad.internal.pairs")
local same = require("luagrad.internal.template").same
local tree = require("luagrad.internal.tree")

---@class luagrad.Journal
local Journal = require("luagrad.internal.tracing.nodes")
local is_tensor = handle.is_tensor
jit.off(true, true)

--- A field of a followed table, or an upvalue.
---@class luagrad.Place
---@field holder luagrad.Node
---@field key any
---@field before any Its value before the call
---@field seen? any What the function gets by reading it
---@field is_known? boolean Whether `seen` is set
---@field is_written? boolean
---@field [string] any

-- ---- Places

---@param place luagrad.Place
---@param value any
local function store(place, value)
  if not place.is_upvalue then return rawset(place.holder.value, place.key, value) end
  debug.setupvalue(place.holder.value, place.key, value)
end

---@param place luagrad.Place
---@param value any
function Journal:change(place, value)
  local symbol = self.symbols[value]
  place.seen, place.is_known, place.is_exact = value, true, false
  if not place.is_changed then
    self.changed[#self.changed + 1], place.is_changed = place, true
  end
  store(place, symbol and symbol.value or value)
end

---@param place luagrad.Place
---@param node table
---@param is_exact? boolean
---@return any
function Journal:first_read(place, node, is_exact)
  local seen = self:admit(node, is_exact)
  place.seen, place.is_known = seen, true
  -- A proxy takes the tensor's place, where code that is not followed will find it too.
  if is_tensor(seen) and not rawequal(seen, place.before) then self:change(place, seen) end
  return seen
end

---@param place luagrad.Place
---@param value any
function Journal:assign(place, value)
  if not place.is_written then
    self.writes[#self.writes + 1], place.is_written = place, true
  end
  self:change(place, value)
end

--- Takes back every change.
function Journal:undo()
  for i = #self.changed, 1, -1 do
    store(self.changed[i], self.changed[i].before)
    self.changed[i] = nil
  end
end

-- ---- Tables

--- Fixes the positions that were written by symbols, before anything that could meet them.
---@param holder luagrad.Node
function Journal:settle(holder)
  if holder.moving_key then self:plain(holder.moving_key) end
end

---@param holder luagrad.Node
---@param key any
---@return luagrad.Place
function Journal:field(holder, key)
  if type(key) == "number" then self:settle(holder) end
  holder.places = holder.places or {}
  if not holder.places[key] then
    self:pin(key)
    local name = type(key) == "string" and holder.name .. "." .. key
      or ("%s[%s]"):format(holder.name, type(key) == "number" and key or "...")
    local place = { holder = holder, key = key, before = rawget(holder.value, key) }
    holder.places[key], place.name = place, name:gsub("^_G%.", "")
  end
  return holder.places[key]
end

--- An entry of a table that this call made, as the symbol that was stored if there was one.
---@param t table
---@param key any
---@return any
function Journal:peek(t, key)
  local value, symbol = rawget(t, key), self.held[t] and self.held[t][key]
  return symbol and same(self.symbols[symbol].value, value) and symbol or value
end

--- Fixes the symbols in such a table, before code that is not followed reads their numbers.
---@param t any
function Journal:expose(t)
  if not self.held[t] then return end
  for _, symbol in pairs(self.held[t]) do
    self:plain(symbol)
  end
  self.held[t] = nil
end

--- `rawget`, which may give a symbol.
---@param t table
---@param key any
---@param is_exact? boolean
---@return any
function Journal:read(t, key, is_exact)
  local holder = self.node_of[t]
  key = self:plain(key)
  if rawequal(t, handle.frozen) and self.node_of[key] then
    local node = self.node_of[key]
    return self:measure(node, "frozen", t[node.value], "whether %s is frozen")
  end
  if not holder or type(key) == "nil" or type(key) == "number" and key ~= key then
    self:identify(key)
    return self:peek(t, key)
  end
  local place = self:field(holder, key)
  if place.is_known then return place.seen end
  local node = { op = "field", from = holder, key = key, value = place.before, name = place.name }
  return self:first_read(place, node, is_exact)
end

--- Whether a table has the key, whatever its value.
---@param t table
---@param key any
---@return boolean
function Journal:has(t, key)
  local holder = self.node_of[t]
  local place = holder and self:field(holder, key)
  if place and not place.is_known then self:test_presence(place) end
  return type(rawget(t, key)) ~= "nil"
end

---@param place luagrad.Place
function Journal:test_presence(place)
  if place.is_tested then return end
  local test = type(place.before) == "nil" and "same" or "present"
  place.is_tested = true
  self:add({ op = "field", from = place.holder, key = place.key, name = place.name, test = test })
end

--- `rawset`.
---@param t table
---@param key any
---@param value any
---@return luagrad.Place?
function Journal:write(t, key, value)
  local holder, symbol = self.node_of[t], self.symbols[key]
  if not holder then
    self:identify(key)
    local stored = self.symbols[value]
    key = self:plain(key)
    rawset(t, key, stored and stored.value or value)
    self.held[t] = self.held[t] or stored and {}
    if self.held[t] then self.held[t][key] = stored and value end
    return nil
  end
  -- One position in a table may vary from call to call, as when a list is appended to.
  local moves = symbol and not holder.first_length
  local place = self:field(holder, moves and symbol.value or self:plain(key))
  if type(place.key) == "number" then holder.first_length = holder.first_length or #t end
  if moves then
    holder.moving_key, place.moving_key = key, key
  end
  self:assign(place, value)
  return place
end

--- The length operator, without metamethods. It may give a symbol.
---@param t table
---@return any
function Journal:length(t)
  local holder = self.node_of[t]
  if not holder then return #t end
  local length = self:measure(holder, "length", holder.first_length or #t, "#%s")
  if not holder.first_length then return length end
  self:settle(holder)
  self:plain(length)
  return #t
end

--- Reads all of a table's entries, and that it has no others.
---@param t table
function Journal:read_all(t)
  local holder = self.node_of[t]
  if not holder or holder.is_whole then return end
  self:settle(holder)
  local keys = tree.keys(t)
  local count = #keys
  for key, place in pairs(holder.places or {}) do
    if place.is_written then
      self:test_presence(place)
      count = count - (type(rawget(t, key)) == "nil" and 0 or 1)
      count = count + (type(place.before) == "nil" and 0 or 1)
    end
  end
  for _, key in ipairs(keys) do
    self:read(t, key)
  end
  holder.is_whole = true
  self:measure(holder, "count", count, "the number of entries in %s")
end

--- Reads all that a tree holds, for code that is not followed.
---@param value any
---@param seen? table
function Journal:read_tree(value, seen)
  seen = seen or {}
  if type(value) ~= "table" or seen[value] then return end
  seen[value] = true
  self:read_all(value)
  self:metatable(value)
  for _, key in ipairs(tree.keys(value)) do
    self:read_tree(self:plain(self:read(value, key)), seen)
  end
end

---@param t table
---@return table?
function Journal:metatable(t)
  local holder, metatable = self.node_of[t], debug.getmetatable(t)
  return holder and self:measure(holder, "metatable", metatable, "getmetatable(%s)") or metatable
end

--- A metamethod of a table or a tensor.
---@param value any
---@param name string
---@return any
function Journal:metamethod(value, name)
  if is_tensor(value) then return handle.metatable[name] end
  local metatable = type(value) == "table" and self:metatable(value) or nil
  return metatable and self:plain(self:read(metatable, name))
end

-- ---- Upvalues

--- One upvalue of one function from outside the call.
---@class luagrad.Link
---@field f function
---@field index integer
---@field name string
---@field id any
---@field is_read? boolean
---@field matters? boolean

--- The links of a function's upvalues, and false for each that is a local of this call.
---@class luagrad.Links
---@field root function The function from outside the call that made it, or else itself
---@field [integer] luagrad.Link|false

---@param f function
---@return luagrad.Links
function Journal:links(f)
  if self.links_of[f] then return self.links_of[f] end
  local links = { root = self.makers[f] and self.makers[f].root or f }
  local inherited = self.makers[f] and {}
  for _, link in ipairs(self.makers[f] or {}) do
    if link then inherited[link.id] = link end
  end
  for index = 1, debug.getinfo(f, "u").nups do
    local id, name = debug.upvalueid(f, index), debug.getupvalue(f, index)
    links[index] = inherited and (inherited[id] or false)
    if not inherited then
      links[index] = { f = f, index = index, id = id, name = name ~= "" and name or "an upvalue" }
    end
  end
  self.links_of[f] = links
  return links
end

--- The table of a function's globals.
---@param f function
---@return table
function Journal:globals(f)
  return self:measure(self:follow(f, "a function"), "globals", getfenv(f), "_G")
end

---@param link luagrad.Link
---@return luagrad.Place
function Journal:cell(link)
  if self.cells[link.id] then return self.cells[link.id] end
  local outer, _, value = self.outer, debug.getupvalue(link.f, link.index)
  -- A local of the trace around this one may hold one of its symbols.
  while outer do
    if outer.symbols[value] then
      value = outer:plain(value)
      debug.setupvalue(link.f, link.index, value)
    end
    outer = outer.outer
  end
  self.cells[link.id] = {
    holder = self:follow(link.f, "a function"),
    key = link.index,
    name = link.name,
    before = value,
    is_upvalue = true,
  }
  return self.cells[link.id]
end

--- An upvalue's value, which may be a symbol.
---@param link luagrad.Link
---@return any
function Journal:read_upvalue(link)
  local place = self:cell(link)
  -- Other closures of the same code might not share it, so each function reads it for itself.
  if place.is_written or link.is_read then return place.seen end
  link.is_read = true
  local from = self:follow(link.f, "a function")
  local node = { op = "upvalue", from = from, key = link.index, value = place.before }
  node.name = link.name
  return self:first_read(place, node)
end

---@param link luagrad.Link
---@param value any
function Journal:write_upvalue(link, value) self:assign(self:cell(link), value) end

-- ---- The end

--- Adds what the writes need: that no table is one which was taken for another, and that the same
--- closures share each upvalue.
function Journal:separate()
  local written, writes_upvalues = {}, false
  for _, place in ipairs(self.writes) do
    writes_upvalues = writes_upvalues or place.is_upvalue
    if not place.is_upvalue then
      place.holder.is_distinct, written[type(place.key) == "number" and 1 or place.key] = true, true
    end
  end
  for _, node in ipairs(next(self.writes) and self.nodes or {}) do
    if writes_upvalues and node.test == "code" then node.test = "same" end
    if node.op == "count" or node.op == "length" and written[1] then
      node.from.is_distinct = true
    end
    if node.op == "field" and written[type(node.key) == "number" and 1 or node.key] then
      node.from.is_distinct = true
    end
  end
end

return Journal
