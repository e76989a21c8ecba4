-- Elementwise ops that users write as expressions.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

---@class luagrad.Functions
local functions = {}

---@class luagrad.ElementwiseDefinition
---@field name? string For errors and listings
---@field inputs string[]
---@field value string
---@field partials? string[] The derivative by each input; without them they are derived

---@param list any
---@param name string
---@return string[]
local function strings(list, name) return check.list(list, name, check.string) end

local FIELDS = { name = check.string, inputs = strings, value = check.string, partials = strings }

--- Parses one expression by itself, so that an error points into the text as the user wrote it.
---@param name string
---@param inputs string
---@param text string
---@param what string
---@return any formula
local function parse(name, inputs, text, what)
  local formula = engine.formula_parse(name, inputs, text)
  if text:gsub("%b()", ""):find("[,;]") then
    fail("%s must be one expression, not %q", what, text)
  end
  return formula
end

--- Makes an op from an expression over `inputs`, with numbers, `+ - * / ^ %`, comparisons and the
--- built-in scalar functions. It runs as one kernel on any device, broadcasts, fuses under
--- `lg.compile`, and has derivatives of every order.
--- ```lua
--- local grow = lg.elementwise({ name = "grow", inputs = { "x", "y" }, value = "x * exp(y)" })
--- print(grow(lg.tensor({ 1, 2 }), 0.5))
--- ```
---@param definition luagrad.ElementwiseDefinition
---@return fun(...: luagrad.Operand): luagrad.Tensor
function functions.elementwise(definition)
  check.options(check.table(definition, "the definition"), FIELDS)
  local name, partials = definition.name or "elementwise", definition.partials
  local count, value =
    #strings(definition.inputs, "inputs"), check.string(definition.value, "value")
  if count == 0 then fail("inputs must name at least one input") end
  for _, input in ipairs(definition.inputs) do
    if not input:find("^[A-Za-z_][A-Za-z0-9_]*$") then check.refuse(input, "an input", "a name") end
  end
  local inputs = table.concat(definition.inputs, " ")
  local formula = parse(name, inputs, value, "value")
  if partials then
    if #partials ~= count then fail("there are %d partials for %d inputs", #partials, count) end
    for i, partial in ipairs(partials) do
      parse(name, inputs, partial, "partial " .. i)
    end
    formula = engine.formula_with_partials(name, inputs, value, table.concat(partials, ", "))
  end
  return define.op(name, function(...)
    if select("#", ...) ~= count then
      fail("expected %d inputs, got %d", count, select("#", ...))
    end
    for i = 1, count do
      check.operand(select(i, ...), "input " .. i)
    end
    return engine.map(formula, { ... })
  end)
end

define.functions(functions)
