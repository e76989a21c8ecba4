-- Guards, as in TorchDynamo: checks that a journal's reads would give the same values again. The
-- check is Lua code without loops, written for each trace, which the JIT compiler can inline into
-- the caller.
local check = require("luagrad.internal.check")
local errors = require("luagrad.internal.errors")
local handle = require("luagrad.internal.handle")
local origins = require("luagrad.internal.tracing.origins")
local same = require("luagrad.internal.template").same

local is_tensor = handle.is_tensor

-- A function holds 200 locals, and a trace of the JIT compiler 500 branches.
local NODES_IN_PART, INLINE_PARTS, FEW_DISTINCT = 50, 5, 6
-- More would crowd the program's own code out of the JIT compiler's memory.
local MAX_COMPILED_PARTS = 30

-- How a node's value is found. A and B are earlier nodes' values, and C is a constant.
-- stylua: ignore
local READS = {
  argument = "found[C]", constant = "C", field = "rawget(A, C)", upvalue = "C()",
  metatable = "metatable_of(A)", length = "#A", globals = "getfenv(A)", frozen = "frozen[A]",
  add = "A + B", sub = "A - B", mul = "A * B", div = "A / B", mod = "A % B", pow = "A ^ B",
  unm = "-A", lt = "A < B", le = "A <= B", eq = "A == B",
  call = "C(A, B)", call_one = "C(A)",
}
-- What must be true of that value, X.
local TESTS = {
  same = "rawequal(X, C)",
  same_number = "same(C, X)",
  present = 'type(X) ~= "nil"',
  number = 'type(X) == "number"',
  table = 'type(X) == "table"',
  tensor = "is_tensor(X) and X._pointer ~= nil",
  same_tensor = "is_tensor(X) and X._pointer == B._pointer",
  twin = "rawequal(X, B)",
  code = "rawequal(X, C.f) or rejoin(C, X)",
}

-- The JIT compiler's code keeps the functions that it calls, so these close over no trace.
local PROLOGUE = [[
local all_distinct, rejoin, same, is_tensor, frozen = ...
local getfenv, metatable_of = getfenv, debug.getmetatable
local rawequal, rawget, type = rawequal, rawget, type
]]

---@class luagrad.Guards
---@field check fun(constants: table, found: table): integer?, any A node that fails, and its value
---@field constants table
---@field found table What the latest check found, by node. The arguments come first
---@field nodes table[] What is left of each node, without its value
local Guards = {}
Guards.__index = Guards

--- A function that reads an upvalue of `f`, which debug.getupvalue would do outside compiled code.
---@param f function
---@param index integer
---@return function
local function getter(f, index)
  local value = nil
  local function get() return value end
  debug.upvaluejoin(get, 1, f, index)
  return get
end
-- Until there are three closures of a function, compiled code takes each one's upvalues as fixed.
for _ = 1, 3 do
  getter(function() return Guards end, 1)
end

--- Takes `f` in place of another closure, if it has the same code.
---@param closure { f: function, getters: table[] }
---@param f any
---@return boolean
local function rejoin(closure, f)
  if type(f) ~= "function" or origins.code(f) ~= origins.code(closure.f) then return false end
  for _, upvalue in ipairs(closure.getters) do
    debug.upvaluejoin(upvalue.get, 1, f, upvalue.index)
  end
  closure.f = f
  return true
end

--- The last part of a check: that the tables which were read whole have no more entries. It is
--- interpreted, since Debian's LuaJIT can miscompile a call of `next` that gives nil.
---@param constants table
---@param found table
---@return integer?
---@return integer?
local function check_counts(constants, found)
  local counts = constants.counts
  for i = 1, #counts do
    local total = 0
    for _ in next, found[counts[i].from] do
      total = total + 1
    end
    if total ~= counts[i].total then return counts[i].index, total end
  end
end
jit.off(check_counts)

---@param found table
---@param indices integer[]
---@return boolean
local function all_distinct(found, indices)
  local seen = {}
  for i = 1, #indices do
    if seen[found[indices[i]]] then return false end
    seen[found[indices[i]]] = true
  end
  return true
end

--- Writes the code for a list of nodes.
---@param nodes luagrad.Node[]
---@param constants table Gains those that the code uses
---@return string[] parts The body of each function
local function write(nodes, constants)
  local lines, closures, distinct = {}, {}, {}
  local function part_of(node) return math.ceil(node.index / NODES_IN_PART) end
  local function constant(value)
    local kind = type(value)
    if kind == "string" and #value < 100 then return ("%q"):format(value) end
    if kind == "nil" or kind == "boolean" then return tostring(value) end
    if kind == "number" and value % 1 == 0 and value > 0 then return ("%.17g"):format(value) end
    constants[#constants + 1] = value
    return ("constants[%d]"):format(#constants)
  end
  local function expand(text, node, b, c)
    return (
      text:gsub("[ABCX]", function(letter)
        if letter == "C" then return constant(c) end
        local used = letter == "A" and node.from or letter == "B" and b or node
        if part_of(used) == part_of(node) then return "n" .. used.index end
        used.is_kept = true
        return ("found[%d]"):format(used.index)
      end)
    )
  end

  for i, node in ipairs(nodes) do
    local key, test, expected = node.key, node.test, node.value
    if node.op == "constant" then
      key, test = expected, nil
    elseif node.op == "upvalue" then
      key = getter(node.from.value, node.key)
      local closure = closures[node.from]
      if closure then closure.getters[#closure.getters + 1] = { get = key, index = node.key } end
    end
    if test == "code" then
      expected = { f = node.value, getters = {} }
      closures[node] = expected
    elseif test == "same" then
      -- rawequal is wrong for NaN, -0 and 64-bit integers.
      local is_odd = type(expected) == "number" and (expected == 0 or expected ~= expected)
      if is_odd or type(expected) == "cdata" and not is_tensor(expected) then
        test = "same_number"
      end
    end
    if node.op == "count" then
      constants.counts[#constants.counts + 1] =
        { index = i, from = node.from.index, total = expected }
      node.from.is_kept, test, lines[i] = true, nil, ""
    else
      lines[i] = ("local n%d = %s"):format(i, expand(READS[node.op], node, node.other, key))
    end
    if test then
      local condition = expand(TESTS[test], node, node.twin, expected)
      lines[i] = ("%s if not (%s) then return %d, n%d end"):format(lines[i], condition, i, i)
    end
    if node.is_distinct then distinct[#distinct + 1] = node end
  end

  local last, indices = {}, {}
  local can_meet = false
  for i, node in ipairs(distinct) do
    indices[i], can_meet = node.index, can_meet or node.test == "table" or node.test == "code"
  end
  for i, node in ipairs(can_meet and distinct[2] and distinct or {}) do
    node.is_kept = true
    for k = 1, #distinct <= FEW_DISTINCT and i - 1 or 0 do
      last[#last + 1] = ("rawequal(found[%d], found[%d])"):format(indices[k], node.index)
    end
  end
  if can_meet and #distinct > FEW_DISTINCT then
    last[1] = ("not all_distinct(found, %s)"):format(constant(indices))
  end

  local parts = {}
  for i, node in ipairs(nodes) do
    if node.is_kept and node.op ~= "argument" then
      lines[i] = ("%s found[%d] = n%d"):format(lines[i], i, i)
    end
    if i % NODES_IN_PART == 0 or i == #nodes then
      parts[#parts + 1] = table.concat(lines, "\n", #parts * NODES_IN_PART + 1, i)
    end
  end
  if last[1] then
    parts[#parts] = ("%s\nif %s then return 0 end"):format(
      parts[#parts],
      table.concat(last, " or ")
    )
  end
  return parts
end

--- One function that runs all the parts.
---@param parts string[]
---@param has_counts boolean
---@return function
local function link(parts, has_counts)
  local functions = {}
  for i, part in ipairs(parts) do
    local source = ("%s return function(constants, found)\n%s\nend"):format(PROLOGUE, part)
    local make = assert(loadstring(source, errors.WRAPPER_SOURCE))
    functions[i] = make(all_distinct, rejoin, same, is_tensor, handle.frozen)
    if i > MAX_COMPILED_PARTS then jit.off(functions[i]) end
  end
  functions[#functions + 1] = has_counts and check_counts or nil
  if #functions == 1 then return functions[1] end
  local call = "index, value = parts[%s](constants, found) if index then return index, value end\n"
  local body = ""
  for i = 1, #functions <= INLINE_PARTS and #functions or 0 do
    body = body .. call:format(i)
  end
  if #functions > INLINE_PARTS then
    body = ("for i = 1, #parts do %s end"):format(call:format("i"))
  end
  local source = "local parts = ... return function(constants, found) local index, value\n%s end"
  local all = assert(loadstring(source:format(body), errors.WRAPPER_SOURCE))(functions)
  -- Each part is then compiled by itself.
  if #functions > INLINE_PARTS then jit.off(all) end
  return all
end

--- The guards of a journal. Its nodes with `is_kept` will be in `found`.
---@param journal luagrad.Journal
---@return luagrad.Guards
function Guards.new(journal)
  journal:separate()
  local self =
    { constants = { counts = {} }, found = setmetatable({}, { __mode = "v" }), nodes = {} }
  local parts = write(journal.nodes, self.constants)
  self.check = link(parts, #self.constants.counts > 0)
  for i, node in ipairs(journal.nodes) do
    self.nodes[i] = {
      op = node.op,
      from = node.from and node.from.index,
      key = node.key,
      test = node.test,
      name = node.name,
      is_distinct = node.is_distinct,
      is_derived = node.other ~= nil,
      constant = node.op == "constant" and node.value,
      was = node.test ~= "present" and check.describe(node.value),
    }
  end
  return setmetatable(self, Guards)
end

--- Says what a check has found to be different.
---@param index integer
---@param value any
---@return string
function Guards:explain(index, value)
  local node, is = self.nodes[index], check.describe(value)
  if not node then return "two of the tables that it uses are the same one" end
  if node.is_derived or not node.was or node.was == is then return node.name .. " changes" end
  return ("%s is %s, not %s"):format(node.name, is, node.was)
end

--- Makes the reads of a check that has just passed again, for the trace around it.
---@param journal luagrad.Journal
function Guards:repeat_in(journal)
  local values = {}
  for i, node in ipairs(self.nodes) do
    local op, from, value = node.op, values[node.from], nil
    if op == "argument" then
      value = self.found[i]
    elseif op == "constant" then
      value = node.constant
      if type(value) == "table" and not journal.fresh[value] then
        journal:follow(value, node.name)
      end
    elseif op == "field" then
      value = journal:read(from, node.key)
    elseif op == "upvalue" then
      local outer = journal:links(from)[node.key]
      value = select(2, debug.getupvalue(from, node.key))
      if outer then value = journal:read_upvalue(outer) end
    elseif op == "metatable" then
      value = journal:metatable(from)
    elseif op == "length" then
      value = journal:length(from)
    elseif op == "count" then
      journal:read_all(from)
    elseif op == "globals" then
      value = journal:globals(journal:links(from).root)
    elseif op == "frozen" then
      journal:read(handle.frozen, from)
    end
    values[i] = journal:plain(value)
    if node.test == "same" and not is_tensor(value) then journal:pin(value) end
    if node.is_distinct then journal:identify(value) end
  end
end

return Guards
