-- Reads kernels/elementwise.def and writes an annotated Lua op for each row that has a help text.
local INPUTS = { "a", "b", "c" }
local SAMPLES = { "lg.tensor({ 0.25, 0.5 })", "0.5", "2" }

---@param row string
---@return string The last argument: one string literal, or several side by side
local function help_of(row)
  local help, rest = "", row:gsub("%s*%)$", "")
  while rest:sub(-1) == '"' do
    local before, literal = rest:match('^(.*)"([^"]*)"$')
    help, rest = literal .. help, before:gsub("%s+$", "")
  end
  return help
end

io.write([[
-- Generated from elementwise.def.
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local formulas = require("luagrad.internal.formulas")

---@class luagrad.Ops
local ops = {}
]])
for row in io.read("*a"):gmatch("\nLG_ROW(%b())") do
  local name, count, kind = row:match("^%(([%w_]+),%s*(%d),%s*(%u+)")
  local help = help_of(row)
  if help ~= "" then
    count = tonumber(count)
    local inputs, samples = table.concat(INPUTS, ", ", 1, count), { unpack(SAMPLES, 1, count) }
    if kind == "SELECT" then samples[1] = "lg.tensor({ true, false })" end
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
