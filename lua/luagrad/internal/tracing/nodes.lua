-- The half of a journal that says what a trace depends on. journal.lua adds tables and upvalues.
--
-- Each read is a node: how to find a value from the call's function and arguments, and what must be
-- true of it. A table is *followed* once a node has led to it. Any other was made by this call, or
-- is the package's own.
local check = require("luagrad.internal.check")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local origins = require("luagrad.internal.tracing.origins")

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

--- What the earlier traces of a function have found.
---@class luagrad.History
---@field last table<string, any> The value of each node, by its name
---@field varies table<string, boolean> The names of those that have differed

--- The tensors that are the graph's arguments, by handle.key.
---@alias luagrad.Proxies table<number, luagrad.Tensor>

---@class luagrad.Journal
---@field history luagrad.History
---@field outer luagrad.Journal|false
---@field nodes luagrad.Node[]
---@field node_of table<any, luagrad.Node> By the table, function or tensor that the function sees
---@field symbols table<userdata, luagrad.Node>
---@field held table<table, table> The symbols whose numbers are in the tables that this call made
---@field fresh table<table, boolean> Objects that this call made, of which a copy would not do
---@field makers table<function, luagrad.Links> For each closure that it made, those of the maker
---@field writes luagrad.Place[]
---@field inputs luagrad.Node[] Those with tensors that should be the graph's arguments
---@field proxies luagrad.Proxies
---@field pins table<number, "handle"|"tensor"> Arguments that must be the same at each call
---@field needs_redo? boolean `proxies` or `pins` were not as the function needed
---@field obstacle? string Why the function must run eagerly
---@field goes_on? boolean It is traced to its end even so
---@field on_compare? fun(a: number, b: number|table, is_equality?: boolean) Is shown each number
--- that the user's code compares with another, or looks up in a table
---@field [string] any
local Journal = {}
Journal.__index = Journal
jit.off(true, true)

---@return luagrad.History
function Journal.new_history() return { last = setmetatable({}, { __mode = "v" }), varies = {} } end

---@param history luagrad.History
---@param pins table<number, "handle"|"tensor">
---@param outer luagrad.Journal|false That of the trace around this one
---@return luagrad.Journal
function Journal.new(history, pins, outer)
  local self = { history = history, pins = pins, outer = outer, callees = { user = {}, ours = {} } }
  self.nodes, self.node_of, self.symbols, self.names, self.fresh = {}, {}, {}, {}, {}
  self.inputs, self.input_of, self.proxies, self.held = {}, {}, {}, {}
  self.writes, self.changed, self.cells, self.links_of, self.makers = {}, {}, {}, {}, {}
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
  local value = apply(unpack({ from.value, other.value }, 1, op == "call_one" and 1 or 2))
  return self:add({ op = op, from = from, other = other, value = value, name = name })
end

--- `f(a, b)`, for a function that depends on nothing else. If either is a symbol, so is a number
--- that it gives. Any other result must be the same at each call.
---@param f function
---@param a any
---@param b any
---@return any
function Journal:compute(f, a, b)
  local op = type(b) == "nil" and "call_one" or "call"
  local node = (self.symbols[a] or self.symbols[b]) and self:operate(op, a, b or 0, f)
  if not node then return f(self:plain(a), self:plain(b)) end
  node.key = f
  if type(node.value) == "number" then return self:symbol(node) end
  node.test = "same"
  return node.value
end

---@param node luagrad.Node
---@return luagrad.Tensor
function Journal:admit_tensor(node)
  local x = node.value
  local is_input = x._pointer ~= nil and (node.is_argument or self:varies(node))
  if is_input then
    local key = handle.key(x)
    local proxy, pin = self.proxies[key], self.pins[key]
    node.twin = self.input_of[key]
    node.test = pin == "handle" and "same" or node.twin and "same_tensor" or "tensor"
    if not node.twin then
      self.input_of[key], self.inputs[#self.inputs + 1] = node, node
    end
    self.needs_redo = self.needs_redo or not proxy
    x, node.is_input = not pin and proxy or x, true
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
---@param name string With %s for the other's
---@return any
function Journal:measure(from, op, value, name)
  from.facts = from.facts or {}
  if not from.facts[op] then
    local node = { op = op, from = from, value = value, name = name:format(from.name) }
    from.facts[op] = { self:admit(node, op ~= "length") }
  end
  return from.facts[op][1]
end

--- Whether a value is FFI data or a userdata, whose contents can change unseen.
---@param value any
---@return boolean
function Journal:is_foreign(value)
  if type(value) == "userdata" then return not self.symbols[value] end
  return type(value) == "cdata"
    and not (is_tensor(value) or ffi.istype("int64_t", value) or ffi.istype("uint64_t", value))
    and not check.is_complex_number(value)
end

return Journal
