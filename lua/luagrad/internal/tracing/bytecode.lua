-- Rewrites a function's LuaJIT bytecode, so that it calls a hook before each instruction that can
-- reach Lua state or run other code. The copy keeps its source and lines, and so its errors.
--
-- It has one more upvalue, its `site`, and calls `site[id](site, operands...)` in slots above its
-- own. Most hooks return whether they have done the instruction's work, and then its result.
local bit = require("bit")
local ffi = require("ffi")

local bytecode = {}

--- A hook's id is its position here.
-- stylua: ignore
bytecode.HOOKS = {
  "get", "set", "get_global", "set_global", "get_upvalue", "set_upvalue", "callee", "closure",
  "filled", "bound", "piece",
  "lt", "le", "eq", "unm", "len", "add", "sub", "mul", "div", "mod", "pow",
}

-- In the order of lj_bc.h.
local OPCODES = [[ISLT ISGE ISLE ISGT ISEQV ISNEV ISEQS ISNES ISEQN ISNEN ISEQP ISNEP ISTC ISFC IST
  ISF ISTYPE ISNUM MOV NOT UNM LEN ADDVN SUBVN MULVN DIVVN MODVN ADDNV SUBNV MULNV DIVNV MODNV ADDVV
  SUBVV MULVV DIVVV MODVV POW CAT KSTR KCDATA KSHORT KNUM KPRI KNIL UGET USETV USETS USETN USETP
  UCLO FNEW TNEW TDUP GGET GSET TGETV TGETS TGETB TGETR TSETV TSETS TSETB TSETM TSETR CALLM CALL
  CALLMT CALLT ITERC ITERN VARG ISNEXT RETM RET RET0 RET1 FORI JFORI FORL IFORL JFORL ITERL IITERL
  JITERL LOOP ILOOP JLOOP JMP]]

local ID, CODE, NAME = {}, {}, {}
for id, name in ipairs(bytecode.HOOKS) do
  ID[name] = id
end
for name in OPCODES:gmatch("%S+") do
  CODE[name], NAME[#NAME + 1] = #NAME, name
end

local JUMPS = { UCLO = true, FORI = true, FORL = true, ITERL = true, LOOP = true, JMP = true }
-- The instruction that loads an operand, by the letter for its kind in an opcode's name.
local LOADS = { V = "MOV", S = "KSTR", N = "KNUM", P = "KPRI", B = "KSHORT" }
-- The relation that each comparison tests, and the test of it that jumps.
-- stylua: ignore
local COMPARISONS = {
  ISLT = { "lt", "IST" }, ISGE = { "lt", "ISF" }, ISLE = { "le", "IST" }, ISGT = { "le", "ISF" },
  ISEQV = { "eq", "IST" }, ISNEV = { "eq", "ISF" },
  ISEQN = { "eq", "IST" }, ISNEN = { "eq", "ISF" },
}
local STRIPPED, TWO_SLOT_FRAMES = 2, 8
local JUMP_BIAS, MAX_SLOTS, HOOK_SLOTS = 0x8000, 250, 6

---@class luagrad.Instruction
---@field op string
---@field a integer
---@field d integer Or b and c, its high and low bytes
---@field b? integer
---@field c? integer
---@field line? string
---@field to? integer For a jump, the original instruction that it leads to

---@param value integer
---@return string
local function uleb128(value)
  if value < 128 then return string.char(value) end
  return string.char(value % 128 + 128) .. uleb128(math.floor(value / 128))
end

--- Splits the outermost prototype of a dump, which comes after those inside it. See lj_bcdump.h.
---@param dump string
---@return table
local function parse(dump)
  local at = 5
  local function take(count)
    at = at + count
    return dump:sub(at - count, at - 1)
  end
  local function number()
    local byte = take(1):byte()
    return byte < 128 and byte or byte - 128 + 128 * number()
  end
  local flags = number()
  local is_stripped = bit.band(flags, STRIPPED) ~= 0
  take(is_stripped and 0 or number())
  local start, finish = at, at
  while dump:byte(finish) ~= 0 do
    start, at = finish, finish
    local length = number()
    finish = at + length
  end

  local proto = { before = dump:sub(1, start - 1), code = {}, is_stripped = is_stripped }
  proto.link_slots = bit.band(flags, TWO_SLOT_FRAMES) ~= 0 and 1 or 0
  proto.head, proto.slots, proto.upvalue_count = take(2), take(1):byte(), take(1):byte()
  proto.constant_counts = uleb128(number()) .. uleb128(number())
  local count, debug_size, line_size = number(), is_stripped and 0 or number(), 0
  if debug_size > 0 then
    local first, lines = number(), number()
    proto.lines = uleb128(first) .. uleb128(lines)
    line_size = lines < 256 and 1 or lines < 65536 and 2 or 4
  end
  local words = ffi.new("uint32_t[?]", count)
  ffi.copy(words, take(4 * count), 4 * count)
  proto.upvalues = take(2 * proto.upvalue_count)
  proto.constants = take(finish - debug_size - at)
  for pc = 1, count do
    local word = words[pc - 1]
    local op, d = NAME[word % 256 + 1], bit.rshift(word, 16)
    local to = (JUMPS[op] or op == "ISNEXT") and pc + 1 + d - JUMP_BIAS or nil
    local a, b, c = bit.rshift(word, 8) % 256, bit.rshift(d, 8), d % 256
    proto.code[pc] = { op = op, a = a, b = b, c = c, d = d, to = to, line = take(line_size) }
  end
  proto.upvalue_names = dump:match(("%Z*%z"):rep(debug_size > 0 and proto.upvalue_count or 0), at)
  return proto
end

--- Joins the parts again, without the names of locals, whose ranges would be wrong.
---@param proto table
---@param code luagrad.Instruction[]
---@return string
local function unparse(proto, code)
  local words, lines = ffi.new("uint32_t[?]", #code), {}
  for pc, instruction in ipairs(code) do
    words[pc - 1] = CODE[instruction.op] + instruction.a * 256 + instruction.d * 65536
    lines[pc] = instruction.line
  end
  local debug_part = proto.lines and table.concat(lines) .. proto.upvalue_names .. "site\0\0" or ""
  local body = table.concat({
    proto.head,
    string.char(proto.slots + HOOK_SLOTS, proto.upvalue_count + 1),
    proto.constant_counts,
    uleb128(#code),
    proto.is_stripped and "" or uleb128(#debug_part),
    proto.lines or "",
    ffi.string(words, 4 * #code),
    proto.upvalues .. "\0\0",
    proto.constants,
    debug_part,
  })
  return proto.before .. uleb128(#body) .. body .. "\0"
end

--- The hook that may do an instruction's work, and each of its operands as a kind and a number.
---@param instruction luagrad.Instruction
---@return string? hook
---@return any ...
local function hook_for(instruction)
  local op, a, b, c, d = instruction.op, instruction.a, instruction.b, instruction.c, instruction.d
  local stem, last = op:sub(1, -2), op:sub(-1)
  if COMPARISONS[op] then return COMPARISONS[op][1], "V", a, last == "N" and "N" or "V", d end
  if stem == "TGET" then return "get", "V", b, last, c end
  if stem == "TSET" and last ~= "M" then return "set", "V", b, last, c, "V", a end
  if stem == "USET" then return "set_upvalue", "B", a + 1, last, d end
  if op == "UGET" then return "get_upvalue", "B", d + 1 end
  if op == "GGET" then return "get_global", "S", d end
  if op == "GSET" then return "set_global", "S", d, "V", a end
  if op == "UNM" or op == "LEN" then return op:lower(), "V", d end
  if op == "POW" then return "pow", "V", b, "V", c end
  local name, kinds = op:match("^(%u%u%u)([VN][VN])$")
  if kinds == "NV" then return name:lower(), "N", c, "V", b end
  if kinds then return name:lower(), "V", b, last, c end
end

---@param proto table
---@return luagrad.Instruction[]? # Nothing if a jump would be too long
local function add_hooks(proto)
  local original, code, starts = proto.code, {}, {}
  local base, line = proto.slots, nil
  local function emit(op, a, d, to)
    code[#code + 1] = { op = op, a = a, d = d, to = to, line = line }
  end
  local function call(hook, ...)
    local site, count = base + 1 + proto.link_slots, select("#", ...) / 2
    emit("UGET", site, proto.upvalue_count)
    emit("TGETB", base, site * 256 + ID[hook])
    for i = 1, count do
      local kind, operand = select(2 * i - 1, ...)
      emit(LOADS[kind], site + i, operand)
    end
    emit("CALL", base, 3 * 256 + count + 2)
  end
  local function replace(hook, first, last)
    for slot = first, last or first do
      call(hook, "V", slot)
      emit("MOV", slot, base)
    end
  end
  local function offer(pc, hook, ...)
    if not hook then return end
    local op = original[pc].op
    local comparison, has_result = COMPARISONS[op], hook:sub(1, 3) ~= "set"
    call(hook, ...)
    emit("ISF", 0, base)
    emit("JMP", base, JUMP_BIAS + (comparison and 3 or has_result and 2 or 1))
    if comparison then
      emit(comparison[2], 0, base + 1)
      emit("JMP", base, 0, original[pc + 1].to)
    elseif has_result then
      emit("MOV", original[pc].a, base + 1)
    end
    emit("JMP", base, 0, pc + (comparison and 2 or 1))
  end
  -- Nothing may come between a list of results and the call that takes it, as in f(g()). So f is
  -- replaced before g is called.
  local function replace_takers(pc)
    pc = original[pc + 1].op == "UCLO" and original[pc + 1].to or pc + 1
    local taker = original[pc]
    if taker.op == "CALLM" or taker.op == "CALLMT" then replace("callee", taker.a) end
    if taker.op == "CALLM" and taker.b == 0 then replace_takers(pc) end
  end

  for pc, instruction in ipairs(original) do
    local op, a = instruction.op, instruction.a
    starts[pc], line = #code + 1, instruction.line
    if (op == "CALL" or op == "VARG") and instruction.b == 0 then replace_takers(pc) end
    if op == "CALL" or op == "CALLT" then replace("callee", a) end
    if op == "ITERC" or op == "ITERN" then replace("callee", a - 3) end
    if op == "FORI" then replace("bound", a, a + 2) end
    if op == "CAT" then replace("piece", instruction.b, instruction.c) end
    offer(pc, hook_for(instruction))
    -- A loop over `next` has instructions of its own, which would not call it.
    emit(
      op == "ITERN" and "ITERC" or op == "ISNEXT" and "JMP" or op,
      a,
      instruction.d,
      instruction.to
    )
    if op == "FNEW" then call("closure", "V", a) end
    if op == "TSETM" then call("filled", "V", a - 1) end
  end
  starts[#original + 1] = #code + 1
  for pc, instruction in ipairs(code) do
    if instruction.to then instruction.d = starts[instruction.to] - pc - 1 + JUMP_BIAS end
    if instruction.d < 0 or instruction.d > 0xffff then return nil end
  end
  return code
end

--- The dump of a function with hooks, from that of one without. The functions that it makes have
--- none. Gives nothing if it is too large, or has an instruction that is not known here.
---@param dump string
---@return string?
function bytecode.instrument(dump)
  local proto = parse(dump)
  for _, instruction in ipairs(proto.code) do
    if not instruction.op then return nil end
  end
  local code = proto.slots + HOOK_SLOTS <= MAX_SLOTS and add_hooks(proto)
  return code and unparse(proto, code) or nil
end

return bytecode
