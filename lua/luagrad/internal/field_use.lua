-- Tells `x:view(2)`, which fails if there is no such field, from `if x.view then`, which must not.
-- `__index` sees no difference between them, so this reads the bytecode of the line that asked.
local bit = require("bit")
local util = require("jit.util")

-- The modes of an instruction's operand A that write to its register.
local WRITES = { [1] = true, [2] = true }

--- An instruction's opcode, and the operands A, B, C and D. Nothing past the function's end.
---@param f function
---@param pc integer
---@return { op: integer, a: integer, b: integer, c: integer, d: integer, writes: boolean? }?
local function decode(f, pc)
  local code, modes = util.funcbc(f, pc)
  if not code then return nil end
  local function byte(n) return bit.band(bit.rshift(code, 8 * n), 255) end
  local writes = WRITES[
    bit.band(modes --[[@as integer]], 7)
  ]
  return {
    op = byte(0),
    a = byte(1),
    c = byte(2),
    b = byte(3),
    d = bit.rshift(code, 16),
    writes = writes,
  }
end

-- Opcodes differ between releases of LuaJIT, so they are read from samples.
---@param source string
---@param pc integer
---@return integer
local function opcode(source, pc) return assert(decode(assert(loadstring(source)), pc)).op end
local MOV, KSTR = opcode("local a; local b = a", 2), opcode("local a = 'a'", 1)
local TGETS, TGETV = opcode("local a; a = a.b", 2), opcode("local a; a = a[a]", 2)
-- The four calls lie side by side: CALLM, CALL, CALLMT and CALLT.
local CALLM, CALLT = opcode("f(...)", 3), opcode("return f()", 2)

--- Whether the instruction at `pc` reads the field `name`. After its first 256 constants, a
--- function loads the name first.
---@param f function
---@param pc integer
---@param name string
---@return boolean
local function reads(f, pc, name)
  local this, before = assert(decode(f, pc)), assert(decode(f, pc - 1))
  local constant = this.op == TGETS and this.c
    or this.op == TGETV and before.op == KSTR and before.a == this.c and before.d
  return constant and util.funck(f, -constant - 1) == name
end

--- Whether what the instruction at `pc` reads is indexed at once, or called before it is replaced.
---@param f function
---@param pc integer
---@return boolean
local function is_needed(f, pc)
  local register, is_next = assert(decode(f, pc)).a, true
  for later = pc + 1, math.huge do
    local this = decode(f, later)
    if not this then break end
    if is_next and (this.op == TGETS or this.op == TGETV) and this.b == register then
      return true
    end
    -- A method's receiver and name are put in place first.
    is_next = is_next and (this.op == MOV or this.op == KSTR)
    if this.writes and this.a <= register then
      return this.a == register and this.op >= CALLM and this.op <= CALLT
    end
  end
  return false
end

local answers = setmetatable({}, { __mode = "k" })

--- Whether a line of `f` reads a field `name`, and would fail each time that it got nil.
---@param f function
---@param line integer
---@param name string
---@return boolean
return function(f, line, name)
  local known, key = answers[f] or {}, line .. name
  answers[f] = known
  if known[key] ~= nil then return known[key] end
  known[key] = false
  for pc = 1, util.funcinfo(f).bytecodes - 1 do
    if reads(f, pc, name) and util.funcinfo(f, pc).currentline == line then
      known[key] = is_needed(f, pc)
      if not known[key] then break end
    end
  end
  return known[key]
end
