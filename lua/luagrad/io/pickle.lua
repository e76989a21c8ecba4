-- Python's pickles, protocols 1 to 5, as data. A pickle is a program for a stack machine. This one
-- builds plain values, and calls only the Lua functions that it is given.
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")

local pickle = {}

-- A few bytes can make a table, or copy one, so the work has a limit of its own.
local MAX_VALUES, TABLE_COST, MAX_LINE = 2 ^ 24, 4, 1000

---@class luagrad.Unpickler
---@field source luagrad.Source
---@field globals table<string, true|fun(self: luagrad.Unpickler, ...): any> True for a mere name
---@field resolve? fun(self: luagrad.Unpickler, id: any): any For persistent ids
---@field stack any[] None is nil here, and in lists
---@field top integer
---@field marks integer[]
---@field memo table<integer, { [1]: any }>
---@field memo_count integer
---@field lengths table<table, integer|"dict"> Of each container that the pickle made
---@field spent number
local Unpickler = {}
Unpickler.__index = Unpickler

---@param what string
---@return any never
function Unpickler:damaged(what) return self.source:fail("it is damaged: %s", what) end

---@param count number
function Unpickler:spend(count)
  self.spent = self.spent + count
  if self.spent > MAX_VALUES then
    self.source:fail("its plain values are over the limit of 2^24; put long lists in tensors")
  end
end

---@param value any
function Unpickler:push(value)
  self.top = self.top + 1
  self.stack[self.top] = value
end

---@return any
function Unpickler:peek()
  if self.top <= (self.marks[#self.marks] or 0) then self:damaged("its pickle lacks a value") end
  return self.stack[self.top]
end

--- Takes the last `count` values off the stack, or all after the last mark.
---@param count? integer
---@return any[] values
---@return integer count
function Unpickler:take(count)
  count = count or self.top - (table.remove(self.marks) or self:damaged("its pickle lacks a mark"))
  local base = self.top - count
  if base < (self.marks[#self.marks] or 0) then self:damaged("its pickle lacks a value") end
  self.top = base
  return table.move(self.stack, base + 1, base + count, 1, {}), count
end

---@param values any[]
---@param length integer|"dict"
---@return table
function Unpickler:container(values, length)
  self:spend(TABLE_COST)
  self.lengths[values] = length
  return values
end

--- The length of what must be a list, a tuple or a set.
---@param value any
---@return integer
function Unpickler:length(value)
  return tonumber(self.lengths[value])
    or self:damaged(check.describe(value) .. " stands for a list")
end

---@param dict any
---@param items any[] Keys and values in turn
---@param count integer
---@return table dict
function Unpickler:fill(dict, items, count)
  if self.lengths[dict] ~= "dict" or count % 2 == 1 then self:damaged("a dict is broken") end
  for i = 1, count, 2 do
    local key = items[i]
    if key == nil or key ~= key or type(key) == "table" and not self.lengths[key] then
      self.source:fail("a dict has None, NaN or a tensor as a key")
    end
    dict[key] = items[i + 1]
  end
  return dict
end

---@param width integer
---@return integer
function Unpickler:unsigned(width) return raw.unsigned(self.source:string(width, "the pickle")) end

--- A string after its length.
---@param width integer
---@return string
function Unpickler:counted(width)
  local length = self:unsigned(width)
  return self.source:string(length, "a string")
end

---@return string
function Unpickler:line()
  local characters = {}
  repeat
    if #characters == MAX_LINE then self:damaged("a name has no end") end
    characters[#characters + 1] = self.source:string(1, "a name")
  until characters[#characters] == "\n"
  return table.concat(characters, "", 1, #characters - 1)
end

--- A number, or its decimal digits if a Lua number would round it.
---@param digits string
---@return number|string
local function exactly(digits)
  local number = tonumber(digits) --[[@as number]]
  return math.abs(number) < 2 ^ 53 and number or digits
end

--- From two's complement, least byte first.
---@param bytes string
---@return number|string
function Unpickler:long(bytes)
  self:spend(#bytes * #bytes / 16)
  local is_negative, digits = (bytes:byte(-1) or 0) >= 128, { 0 }
  local function multiply_add(factor, carry)
    local at = 1
    while digits[at] or carry > 0 do
      carry = carry + (digits[at] or 0) * factor
      digits[at], carry, at = carry % 10, math.floor(carry / 10), at + 1
    end
  end
  for i = #bytes, 1, -1 do
    multiply_add(256, is_negative and 255 - bytes:byte(i) or bytes:byte(i))
  end
  multiply_add(1, is_negative and 1 or 0)
  return exactly((is_negative and "-" or "") .. table.concat(digits):reverse())
end

--- A class or a function stays its dotted name.
---@param module any
---@param name any
---@return string
function Unpickler:global(module, name)
  if type(module) ~= "string" or type(name) ~= "string" then self:damaged("a name is no string") end
  name = (module == "__builtin__" and "builtins" or module) .. "." .. name
  if self.globals[name] then return name end
  return self.source:fail(
    "it needs %q, and luagrad runs no code: it reads only tensors and plain containers, "
      .. "such as a state_dict()",
    name:sub(1, 200)
  )
end

---@param index integer
function Unpickler:remember(index)
  self.memo_count = self.memo_count + (self.memo[index] and 0 or 1)
  self.memo[index] = { self:peek() }
end

---@param index integer
---@return any
function Unpickler:recall(index)
  return (self.memo[index] or self:damaged("its pickle recalls a value that it never had"))[1]
end

---@param count? integer
function Unpickler:append(count)
  local items, added = self:take(count)
  local list = self:peek()
  local length = self:length(list)
  table.move(items, 1, added, length + 1, list)
  self.lengths[list] = length + added
end

---@param count? integer
function Unpickler:set_items(count)
  local items, added = self:take(count)
  self:fill(self:peek(), items, added)
end

---@alias luagrad.Opcode fun(self: luagrad.Unpickler): any

-- The opcodes that give a value to push, with their names in Python's pickletools.
---@type table<string, luagrad.Opcode>
-- stylua: ignore
local VALUES = {
  N = function() return nil end, -- NONE
  ["\136"] = function() return true end, -- NEWTRUE
  ["\137"] = function() return false end, -- NEWFALSE
  K = function(self) return self:unsigned(1) end, -- BININT1
  M = function(self) return self:unsigned(2) end, -- BININT2
  J = function(self) return self.source:number("int32", "a number") end, -- BININT
  ["\138"] = function(self) return self:long(self:counted(1)) end, -- LONG1
  ["}"] = function(self) return self:container({}, "dict") end, -- EMPTY_DICT
  h = function(self) return self:recall(self:unsigned(1)) end, -- BINGET
  j = function(self) return self:recall(self:unsigned(4)) end, -- LONG_BINGET
  c = function(self) return self:global(self:line(), self:line()) end, -- GLOBAL
  ["\147"] = function(self) return self:global(unpack((self:take(2)), 1, 2)) end, -- STACK_GLOBAL
}

-- Strings and bytes, by the width of their length.
for width, opcodes in pairs({ [1] = "UC\140", [4] = "TXB", [8] = "\141\142\150" }) do
  for opcode in opcodes:gmatch(".") do
    VALUES[opcode] = function(self) return self:counted(width) end
  end
end

-- Lists, tuples and sets, by how many values they take: all after the mark, or 0 to 3.
for i, opcodes in ipairs({ "lt\145", "])\143", "\133", "\134", "\135" }) do
  for opcode in opcodes:gmatch(".") do
    VALUES[opcode] = function(self) return self:container(self:take(i > 1 and i - 2 or nil)) end
  end
end

-- INT and LONG, as text. Protocol 1 writes its booleans so.
---@param self luagrad.Unpickler
function VALUES.I(self)
  local line = self:line()
  if line == "00" or line == "01" then return line == "01" end
  return exactly(line:match("^(%-?%d+)L?$") or self:damaged("a number is not one"))
end
VALUES.L = VALUES.I

-- BINFLOAT, which is big-endian.
---@param self luagrad.Unpickler
function VALUES.G(self)
  return Source.of_string("", self.source:string(8, "a number"):reverse()):number("float64", "")
end

-- BINPERSID
---@param self luagrad.Unpickler
function VALUES.Q(self)
  local id = self:take(1)[1]
  return (self.resolve or self:damaged("it has a misplaced storage"))(self, id)
end

-- REDUCE
---@param self luagrad.Unpickler
function VALUES.R(self)
  local name, arguments = unpack((self:take(2)), 1, 2)
  return self:call(name, arguments)
end

---@param name any
---@param arguments any
---@return any
function Unpickler:call(name, arguments)
  local f, count = self.globals[name], self:length(arguments)
  if type(f) ~= "function" or count > 8 then self:damaged("it calls " .. check.describe(name)) end
  ---@cast f function
  return f(self, unpack(arguments, 1, count))
end

-- The other opcodes.
---@type table<string, luagrad.Opcode>
-- stylua: ignore
local ACTIONS = {
  ["\128"] = function(self) self:unsigned(1) end, -- PROTO
  ["\149"] = function(self) self:unsigned(8) end, -- FRAME
  ["("] = function(self) table.insert(self.marks, self.top) end, -- MARK
  ["0"] = function(self) self:take(1) end, -- POP
  ["1"] = function(self) self:take() end, -- POP_MARK
  q = function(self) self:remember(self:unsigned(1)) end, -- BINPUT
  r = function(self) self:remember(self:unsigned(4)) end, -- LONG_BINPUT
  ["\148"] = function(self) self:remember(self.memo_count) end, -- MEMOIZE
  a = function(self) self:append(1) end, -- APPEND
  e = function(self) self:append() end, -- APPENDS
  ["\144"] = function(self) self:append() end, -- ADDITEMS
  s = function(self) self:set_items(2) end, -- SETITEM
  u = function(self) self:set_items() end, -- SETITEMS
}

-- BUILD, which sets attributes, such as a state dict's _metadata. They are left out.
---@param self luagrad.Unpickler
function ACTIONS.b(self)
  self:take(1)
  if self.lengths[self:peek()] ~= "dict" then self:damaged("it sets the state of a plain value") end
end

-- The plain values that Python pickles as calls.
---@type table<string, true|function>
pickle.GLOBALS = {}
local GLOBALS = pickle.GLOBALS

for name in ("dict list int long float str unicode"):gmatch("%S+") do
  GLOBALS["builtins." .. name] = true
end

--- From nothing, a dict, or a list of pairs.
---@param self luagrad.Unpickler
---@param items any
---@return table
local function new_dict(self, items)
  if self.lengths[items] == "dict" then return items end
  local dict, count = self:container({}, "dict"), items == nil and 0 or self:length(items)
  self:spend(count)
  for i = 1, count do
    self:fill(dict, items[i], math.min(self:length(items[i]), 3))
  end
  return dict
end
GLOBALS["collections.OrderedDict"], GLOBALS["collections.Counter"] = new_dict, new_dict
GLOBALS["collections.defaultdict"] = function(self) return new_dict(self, nil) end

---@param self luagrad.Unpickler
---@param items any
---@return table
function pickle.as_list(self, items)
  return items ~= nil and self:length(items) and items or self:container({}, 0)
end
GLOBALS["builtins.set"], GLOBALS["builtins.frozenset"] = pickle.as_list, pickle.as_list

GLOBALS["builtins.bytes"] = function(self, bytes)
  return type(bytes or "") == "string" and (bytes or "") or self:damaged("some bytes are broken")
end
GLOBALS["builtins.bytearray"] = GLOBALS["builtins.bytes"]

-- Before protocol 3, bytes are the characters U+0000 to U+00FF.
GLOBALS["_codecs.encode"] = function(self, text, encoding)
  if type(text) ~= "string" or encoding ~= "latin1" then self:damaged("some bytes are broken") end
  self:spend(#text / 16)
  local function byte_of(pair) return string.char(pair:byte(1) % 4 * 64 + pair:byte(2) % 64) end
  return (text:gsub("[\194\195].", byte_of))
end

--- Reads one pickle, and leaves `source` after it. A dict becomes a table with the same keys; a
--- list, a tuple or a set, a list; None, nil; and bytes, a string.
---@param source luagrad.Source
---@param globals? table<string, true|function>
---@param resolve? fun(self: luagrad.Unpickler, id: any): any
---@return any
function pickle.read(source, globals, resolve)
  local self = { source = source, globals = globals or GLOBALS, resolve = resolve, spent = 0 }
  self.stack, self.top, self.marks, self.memo, self.memo_count, self.lengths = {}, 0, {}, {}, 0, {}
  setmetatable(self, Unpickler)
  while true do
    local opcode = source:string(1, "the pickle")
    self:spend(1)
    if opcode == "." then return self:peek() end
    if VALUES[opcode] then
      self:push(VALUES[opcode](self))
    elseif ACTIONS[opcode] then
      ACTIONS[opcode](self)
    else
      self:damaged(("its pickle has the unknown opcode %d"):format(opcode:byte()))
    end
  end
end

return pickle
