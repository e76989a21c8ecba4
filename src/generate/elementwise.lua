-- Reads kernels/elementwise.def and writes an annotated Lua op for each op that has a help text.
-- It fails on partials that the engine would refuse at the first backward pass.
local INPUTS = { "a", "b", "c" }
local SAMPLES = { "lg.tensor({ 0.25, 0.5 })", "0.5", "2" }
local OWN_SAMPLES = { zeta = { "lg.tensor({ 2, 3 })", "1" } }

---@class generate.ScalarOp
---@field name string
---@field count integer Of its inputs
---@field kind string
---@field partials string
---@field help string

---@param text string What follows LG_SCALAR_OP. Each string may be several literals side by side
---@return generate.ScalarOp
local function parse(text)
  local name, count, kind = text:match("^%(([%w_]+),%s*(%d),%s*(%u+)")
  local strings = { "" }
  for literal, comma in text:gmatch('"([^"]*)"%s*(,?)') do
    strings[#strings] = strings[#strings] .. literal
    if comma ~= "" then strings[#strings + 1] = "" end
  end
  return {
    name = name,
    count = tonumber(count),
    kind = kind,
    partials = strings[1],
    help = strings[2],
  }
end

--- Formulas have Lua's grammar, so Lua evaluates them, with NaN for g to see where it reaches.
---@param op generate.ScalarOp
---@param ops generate.ScalarOp[]
local function check_partials(op, ops)
  local names = { g = 0 / 0, y = 1, pi = 1, inf = 1, nan = 1 } ---@type table<string, any>
  for i = 1, op.count do
    names[INPUTS[i]] = 1
  end
  for _, other in ipairs(ops) do
    names[other.name] = function(...)
      if select("#", ...) ~= other.count then
        error(("%s takes %d arguments"):format(other.name, other.count), 0)
      end
      local a, b, c = ...
      return a + (b or 0) + (c or 0)
    end
  end
  ---@param text string
  ---@return number[]
  local function evaluate(text)
    for name in text:gmatch("%f[%w_][%a_][%w_]*") do
      if not names[name] then error("there is no " .. name, 0) end
    end
    -- A comparison gives a number in a formula.
    local code = "return " .. text:gsub("[<>=~]=", "+"):gsub("[<>]", "+")
    return { setfenv(assert(loadstring(code, "=syntax")), names)() }
  end
  local results = op.partials:gsub("([%a_][%w_]*)%s*=([^=][^;]*);", function(name, value)
    names[name] = evaluate(value)[1]
    return ""
  end)
  local partials = evaluate(results)
  local needed = (op.kind == "TEST" or op.kind == "INTEGER") and 0 or op.count
  if #partials ~= needed then error(("there are %d, not %d"):format(#partials, needed), 0) end
  local texts = (results:gsub("%b()", "") .. ","):gmatch("%s*([^,]*),")
  for i, partial in ipairs(partials) do
    if texts() ~= "0" and partial == partial then error(("partial %d lacks g"):format(i), 0) end
  end
end

local ops = {}
-- Ops are not found by their brackets, since a misspelt partial may have one too few.
local source = io.read("*a"):gsub("\n%s*//[^\n]*", ""):gsub("\nLG_SCALAR_OP", "\0")
for text in source:gmatch("%z(%Z*)") do
  ops[#ops + 1] = parse(text)
end
for _, op in ipairs(ops) do
  local ok, problem = pcall(check_partials, op, ops)
  if not ok then
    io.stderr:write(("kernels/elementwise.def: the partials of %s: %s\n"):format(op.name, problem))
    os.exit(1)
  end
end

io.write([[
-- Generated from elementwise.def.
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local formulas = require("luagrad.internal.formulas")

---@class luagrad.Ops
local ops = {}
]])
for _, op in ipairs(ops) do
  local name, count, kind, help = op.name, op.count, op.kind, op.help
  if help ~= "" then
    local inputs, samples = table.concat(INPUTS, ", ", 1, count), { unpack(SAMPLES, 1, count) }
    if kind == "SELECT" then samples[1] = "lg.tensor({ true, false })" end
    if kind == "INTEGER" then samples = { "lg.range(4, 7)", "2" } end
    samples = OWN_SAMPLES[name] or samples
    io.write(
      ("\n--- %s\n--- ```lua\n--- print(lg.%s(%s))\n--- ```\n"):format(
        help,
        name,
        table.concat(samples, ", ")
      )
    )
    for i = 1, count do
      io.write(("---@param %s luagrad.Operand\n"):format(INPUTS[i]))
    end
    io.write("---@return luagrad.Tensor\n")
    io.write(
      ("function ops.%s(%s) return engine.map%d(formulas.%s, %s) end\n"):format(
        name,
        inputs,
        count,
        name,
        inputs
      )
    )
  end
end
io.write("\ndefine.ops(ops)\n")
