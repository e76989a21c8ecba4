-- What a function reads and writes in Lua while it is traced.
--
-- Each read is a node: how to find a value from the call's function and arguments, and what must be
-- true of it. A table is *followed* once a node has led to it. Any other was made by this call, or
-- is the package's own. Writes are made, so that the function sees them, and undone at the end.
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local origins = require("luagrad.internal.tracing.origins")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

local is_tensor = handle.is_tensor
local MAX_NODES, MAX_NAME = 50000, 80

---@class luagrad.Node
---@field index integer
---@field op string One of guards.lua's READS
---@field from? luagrad.Node
---@field key? any
---@field value any As it was found
---@field name string For messages, and to match it with a node of another trace
---@field test? string One of guards.lua's TESTS
---@field twin? luagrad.Node An earlier node with the same table, function or tensor
---@field is_argument? boolean It is reached from an argument
---@field is_distinct? boolean It matters that no other such node has the same table
---@field [string] any

--- A field of a followed table, or an upvalue.
---@class luagrad.Place
---@field holder luagrad.Node
---@field key any
---@field before any Its value before the call
---@field seen? any What the function gets by reading it
---@field is_known? boolean Whether `seen` is set
---@field is_written? boolean
---@field [string] any

--- What the earlier traces of a function have found.
---@class luagrad.History
---@field last table<string, any> The value of each node, by its name
---@field varies table<string, boolean> The names of those that have differed

--- The tensors that are the graph's arguments, by handle.key.
---@alias luagrad.StandIns table<number, luagrad.Tensor>

---@class luagrad.Journal
---@field nodes luagrad.Node[]
---@field node_of table<any, luagrad.Node> By the table, function or tensor that the function sees
---@field symbols table<userdata, luagrad.Node>
---@field writes luagrad.Place[]
---@field inputs luagrad.Node[] Those with tensors that should be the graph's arguments
---@field stand_ins luagrad.StandIns
---@field pins table<number, "handle"|"tensor"> Arguments that must be the same at each call
---@field needs_redo? boolean `stand_ins` or `pins` were not as the function needed
---@field obstacle? string Why the function must run eagerly
---@field goes_on? boolean It is traced to its end even so
---@field [string] any
local Journal = {}
Journal.__index = Journal
jit.off(true, true)

---@return luagrad.History
function Journal.history() return { last = setmetatable({}, { __mode = "v" }), varies = {} } end

---@param history luagrad.History
---@param pins table<number, "handle"|"tensor">
---@param outer luagrad.Journal|false That of the trace around this one
---@return luagrad.Journal
function Journal.new(history, pins, outer)
  local self = { history = history, pins = pins, outer = outer }
  for name in
    ("nodes node_of symbols writes inputs input_of stand_ins changed names cells sites"):gmatch(
      "%S+"
    )
  do
    self[name] = {}
  end
  self.fresh, self.makers, self.callees = {}, {}, { user = {}, ours = {} }
  return setmetatable(self, Journal)
end

--- Ends the trace, since the function does something that a graph cannot repeat.
---@param format string
---@param ... any
function Journal:give_up(format, ...)
  self.obstacle = self.obstacle or format:format(...)
  if not self.goes_on then error(self.obstacle, 0) end
end

--- Marks a function that needs no other in its place.
---@param f function
---@return function
function Journal:as_is(f)
  self.callees.user[f], self.callees.ours[f] = f, f
  return f
end

-- ---- Nodes

---@param node table
---@return luagrad.Node
function Journal:add(node)
  if #self.nodes == MAX_NODES then
    self.is_too_long = true
    self:give_up("it reads more than %d Lua values", MAX_NODES)
  end
  node.index, node.name = #self.nodes + 1, node.name:sub(-MAX_NAME)
  self.nodes[node.index] = node
  return node
end

--- Whether this value has been different in an earlier trace.
---@param node luagrad.Node
---@return boolean
function Journal:varies(node)
  local count, history = (self.names[node.name] or 0) + 1, self.history
  local id = node.name .. "#" .. count
  local last = history.last[id]
  self.names[node.name], history.last[id] = count, node.value
  if type(last) ~= "nil" and not rawequal(last, node.value) then history.varies[id] = true end
  return history.varies[id]
end

--- A number that varies is given to the function as a symbol, so that `count = count + 1` and
--- `count % 3 == 0` hold for every count. Any other use of it asks for its plain value.
---@param node luagrad.Node
---@return userdata
function Journal:symbol(node)
  local symbol = newproxy(false)
  self.symbols[symbol] = node
  return symbol
end

--- A symbol's number, which the trace then depends on. Any other value is returned as it is.
---@param value any
---@return any
function Journal:plain(value)
  local node = self.symbols[value]
  if not node then return value end
  node.test = "same"
  return node.value
end

--- The node for an operator on two numbers, of which one at least is a symbol.
---@param op string
---@param a any
---@param b any
---@param apply fun(a: number, b: number): any
---@return luagrad.Node?
function Journal:operate(op, a, b, apply)
  local from, other = self.symbols[a], self.symbols[b]
  if not ((from or type(a) == "number") and (other or type(b) == "number")) then return nil end
  local name = (from or other).name
  from = from or self:add({ op = "constant", value = a, name = name })
  other = other or self:add({ op = "constant", value = b, name = name })
  local value = apply(from.value, other.value)
  return self:add({ op = op, from = from, other = other, value = value, name = name })
end

---@param node luagrad.Node
---@return luagrad.Tensor
function Journal:admit_tensor(node)
  local x = node.value
  local is_input = x._pointer ~= nil and (node.is_argument or self:varies(node))
  if is_input then
    local key = handle.key(x)
    local stand_in, pin = self.stand_ins[key], self.pins[key]
    node.twin = self.input_of[key]
    node.test = pin == "handle" and "same" or node.twin and "same_tensor" or "tensor"
    if not node.twin then
      self.input_of[key], self.inputs[#self.inputs + 1] = node, node
    end
    self.needs_redo = self.needs_redo or not stand_in
    x, node.is_input = not pin and stand_in or x, true
    handle.frozen[x] = handle.frozen[node.value]
  end
  self.node_of[x] = self.node_of[x] or node
  return x
end

--- Adds a node for a value that has been read, and gives what the function should see of it.
---@param node table
---@param is_exact? boolean Code that is not followed will use it, so it must stay the same
---@return any
function Journal:admit(node, is_exact)
  local value = node.value
  local kind = type(value)
  node.test = "same"
  if node.op == "field" then node.is_argument = node.from.is_argument end
  self:add(node)
  if kind == "table" or kind == "function" then
    node.twin = self.node_of[value]
    self.node_of[value] = node.twin or node
    if node.twin then
      node.test = "twin"
    elseif kind == "table" then
      node.test = "table"
    elseif self:may_be_remade(node) then
      node.test = "code"
    end
    if is_exact then self:pin(value) end
  elseif kind == "number" and not is_exact and self:varies(node) then
    node.test = "number"
    return self:symbol(node)
  elseif is_tensor(value) and not is_exact then
    return self:admit_tensor(node)
  end
  return value
end

--- Whether another closure of the same code will do. The package's own closures must be the same
--- ones until they are seen to vary, which spares checking what they close over.
---@param node luagrad.Node
---@return boolean
function Journal:may_be_remade(node)
  local info = origins.of(node.value)
  if info.origin == "user" then return true end
  if info.is_leaf or info.origin ~= "library" and info.origin ~= "internal" then return false end
  node.is_remade = node.op == "upvalue" and node.from.is_remade or self:varies(node)
  return node.is_remade
end

--- The node of a table or function, which is followed from here on.
---@param value any
---@param name string
---@return luagrad.Node
function Journal:follow(value, name)
  self.node_of[value] = self.node_of[value]
    or self:add({ op = "constant", value = value, name = name })
  return self.node_of[value]
end

--- Has the trace depend on this very table, function or tensor.
---@param value any
function Journal:pin(value)
  local node = self.node_of[value]
  if not node or node.op == "constant" then return end
  if not node.is_input then
    node.test = "same"
  elseif self.pins[handle.key(node.value)] ~= "handle" then
    self.pins[handle.key(node.value)], self.needs_redo = "handle", true
  end
end

--- For a table or function that is compared with others, or is a key.
---@param value any
function Journal:identify(value)
  local node = self.node_of[value]
  if node and not is_tensor(value) then node.is_distinct = true end
end

--- Has the trace depend on something about a value: its metatable, its length or the like.
---@param from luagrad.Node
---@param op string
---@param value any
---@param key? any
---@param name? string
---@return any
function Journal:measure(from, op, value, key, name)
  from.facts = from.facts or {}
  local id = op .. (key or "")
  if not from.facts[id] then
    local node = { op = op, from = from, key = key, value = value }
    node.name = (name or "%s"):format(from.name)
    from.facts[id] = { self:admit(node, op ~= "length") }
  end
  return from.facts[id][1]
end

--- For a field of a tensor. The engine checks those of its arguments, and of what its ops meet.
---@param x luagrad.Tensor
---@param key string
function Journal:property(x, key)
  local node = self.node_of[x]
  if node and not node.is_input then self:measure(node, "property", x[key], key, "%s." .. key) end
end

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
  -- A stand-in takes the tensor's place, where code that is not followed will find it too.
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
    return self:measure(node, "frozen", t[node.value], nil, "whether %s is frozen")
  end
  if not holder or type(key) == "nil" or type(key) == "number" and key ~= key then
    self:identify(key)
    return rawget(t, key)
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
    rawset(t, self:plain(key), self:plain(value))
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
  local length = self:measure(holder, "length", holder.first_length or #t, nil, "#%s")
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
  self:measure(holder, "count", count, nil, "the number of entries in %s")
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
  return holder and self:measure(holder, "metatable", metatable, nil, "getmetatable(%s)")
    or metatable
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

--- The links of a function's upvalues, and false for each that is a local of this call.
---@param f function
---@return (luagrad.Link|false)[]
function Journal:links(f)
  if self.sites[f] then return self.sites[f] end
  local links, inherited = {}, self.makers[f] and {}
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
  self.sites[f] = links
  return links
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

--- Whether a value is FFI data or a userdata, whose contents can change unseen.
---@param value any
---@return boolean
function Journal:is_foreign(value)
  if type(value) == "userdata" then return not self.symbols[value] end
  return type(value) == "cdata"
    and not (is_tensor(value) or ffi.istype("int64_t", value) or ffi.istype("uint64_t", value))
end

return Journal
