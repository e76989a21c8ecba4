-- The rules for loops and branches. ONNX's bodies read outer values by name, so only the inputs
-- that change from step to step are passed.
local Builder = require("luagrad.onnx.export.builder")
local sizes = require("luagrad.onnx.export.sizes")

---@type table<string, luagrad.export.Rule>
local rules = {}

local COUNT, CONDITION = { dtype = "int64", shape = {} }, { dtype = "bool", shape = {} }

--- A body's graph.
---@param b luagrad.export.Builder
---@param parameters table[] The values that it takes, and the types of any that it ignores
---@param results luagrad.export.Value[]
---@param write fun(inner: luagrad.export.Builder): string[] Gives the results' names
---@return table
local function graph_of(b, parameters, results, write)
  local inner, inputs, outputs = Builder.new(b.file, b), {}, {}
  for i, value in ipairs(parameters) do
    inputs[i] = Builder.describe(inner:name("step", true), value)
    inner:define(value, inputs[i].name)
  end
  for i, name in ipairs(write(inner)) do
    outputs[i] = Builder.describe(inner:name("next", true), results[i])
    inner:output(name, outputs[i].name)
  end
  return inner:finish(inputs, outputs)
end

--- The op's own body, whose inputs are those of the op unless they are among `parameters`.
---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@param parameters table[]
---@param results luagrad.export.Value[]
---@return table
local function body_of(b, op, parameters, results)
  local body = op.body --[[@as luagrad.export.Program]]
  return graph_of(b, parameters, results, function(inner)
    for i, value in ipairs(body.inputs) do
      inner.names[value] = inner.names[value] or b.names[op.inputs[i]]
    end
    return require("luagrad.onnx.export.lower")(inner, body.ops, results)
  end)
end

---@param count integer
---@param value any
---@return any[]
local function repeated(count, value)
  local list = {}
  for i = 1, count do
    list[i] = value
  end
  return list
end

---@type luagrad.export.Rule
local function scan(b, op, ...)
  local options, body = op.options, op.body --[[@as luagrad.export.Program]]
  local count, direction = options.carries + options.xs, options.reverse and 1 or 0
  local inputs, parameters = { unpack({ ... }, 1, count) }, { unpack(body.inputs, 1, count) }
  if options.xs == 0 then
    inputs[count + 1] = b:full({ dtype = "int64", shape = { options.length } }, 0)
    parameters[count + 1] = COUNT
  end
  local stacks = #op.outputs - options.carries
  return b:node("Scan", inputs, {
    body = body_of(b, op, parameters, body.outputs),
    num_scan_inputs = #inputs - options.carries,
    scan_input_directions = repeated(#inputs - options.carries, direction),
    scan_output_directions = stacks > 0 and repeated(stacks, direction) or nil,
  }, #op.outputs)
end

--- ONNX Runtime's Scan fails on no steps, which a length such as `time - 1` may come to.
---@type luagrad.export.Rule
local function scan_if_any(b, op, ...)
  local inputs, length = { ... }, op.options.length
  if b.file.input_sizes[length] or not sizes.varies(length) then return scan(b, op, ...) end
  local function unchanged(inner)
    local names = {}
    for i, value in ipairs(op.outputs) do
      local empty = { 0, unpack(value.shape, 2) }
      names[i] = i <= op.options.carries and inputs[i]
        or inner:reshape(inner:constant({}, value.dtype), empty)
    end
    return names
  end
  return b:node("If", { b:node("Greater", { b:ints({ length }), b:ints({ 0 }) }) }, {
    then_branch = graph_of(
      b,
      {},
      op.outputs,
      function(inner) return { scan(inner, op, unpack(inputs)) } end
    ),
    else_branch = graph_of(b, {}, op.outputs, unchanged),
  }, #op.outputs)
end

-- The first carry of a while loop is its condition.
function rules.loop(b, op, ...)
  if op.options.carries then return scan_if_any(b, op, ...) end
  local count, body = #op.outputs, op.body --[[@as luagrad.export.Program]]
  local parameters = { COUNT, CONDITION, unpack(body.inputs, 1, count) }
  local graph = body_of(b, op, parameters, { body.outputs[1], unpack(body.outputs) })
  return b:node("Loop", { "", (...), unpack({ ... }, 1, count) }, { body = graph }, count)
end

-- Half of lg.cond, which gives zeros if it is not taken.
function rules.cond(b, op, condition)
  local function zeros(inner)
    local names = {}
    for i, value in ipairs(op.outputs) do
      names[i] = inner:full(value, 0)
    end
    return names
  end
  return b:node("If", { condition }, {
    then_branch = body_of(b, op, {}, op.body.outputs),
    else_branch = graph_of(b, {}, op.outputs, zeros),
  }, #op.outputs)
end

return rules
