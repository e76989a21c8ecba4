-- Turns an optimizer's update, written as a list of assignments, into one pass over memory.
local C = require("luagrad.internal.native")
local collector = require("luagrad.internal.collector")
local convert = require("luagrad.internal.convert")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local modes = require("luagrad.internal.modes")
local state = require("luagrad.internal.state")

local formula = {}

---@class luagrad.Update
---@field formula any
---@field inputs string[]
---@field targets string[]

--- A name that is read before it is assigned is an input. Of the names that are assigned, those in
--- `stored` are the targets. If `guarded`, they keep their values unless the further input `go` is
--- true.
---@param name string
---@param lines (string|false)[]
---@param stored table<string, any>
---@param guarded boolean
---@return luagrad.Update
function formula.parse(name, lines, stored, guarded)
  local inputs, targets, statements, latest, results = {}, {}, {}, {}, {}
  local is_input, is_target = {}, {}
  local function input(word)
    if not is_input[word] then
      inputs[#inputs + 1], is_input[word] = word, true
    end
    return word
  end
  local function resolve(word, bracket)
    if bracket == "(" then return nil end
    return latest[word] or input(word)
  end
  for i, line in ipairs(lines) do
    if line then
      local target, expression = line:match("^(%S+) = (.*)$")
      statements[#statements + 1] = ("t%d = %s; "):format(
        i,
        expression:gsub("(%a[%w_]*)(%(?)", resolve)
      )
      latest[target] = "t" .. i
      if stored[target] and not is_target[target] then
        targets[#targets + 1], is_target[target] = target, true
      end
    end
  end
  for i, target in ipairs(targets) do
    results[i] = guarded
        and ("where(%s, %s, %s)"):format(input("go"), latest[target], input(target))
      or latest[target]
  end
  local text = table.concat(statements) .. table.concat(results, ", ")
  return {
    formula = engine.formula_parse(name, table.concat(inputs, " "), text),
    inputs = inputs,
    targets = targets,
  }
end

---@param value number
---@return any # An lg_operand, which lives as long as this pointer
local function lasting_number(value)
  local mark = C.lg_pool_mark()
  local number = C.lg_pool_take(mark, C.lg_number(value))
  if number == nil then collector.recover("step", mark, true) end
  return ffi.gc(number --[[@as any]], C.lg_release)
end

--- An update with its tensors' addresses laid out ahead of time, since a small model's step is
--- mostly overhead. `g` and `go` come at each run; the caller keeps `tensors` alive.
--- Settings are inputs too, since a formula is never freed and a schedule may change them often.
---@param update luagrad.Update
---@param tensors table<string, luagrad.Tensor>
---@param constants table<string, any>
---@return table
function formula.bind(update, tensors, constants)
  local bound = {
    formula = update.formula,
    input_count = #update.inputs,
    target_count = #update.targets,
    numbers = {},
  }
  for _, side in ipairs({ "inputs", "targets" }) do
    bound[side] = convert.tensor_array(#update[side])
    for i, name in ipairs(update[side]) do
      if tensors[name] then
        bound[side][i - 1] = tensors[name]._pointer
      elseif type(constants[name]) == "number" then
        bound.numbers[name] = lasting_number(constants[name])
        bound[side][i - 1] = bound.numbers[name]
      else
        bound[name] = i - 1
      end
    end
  end
  return bound
end

--- Where a bound update holds a parameter, as pairs of an array and a position.
---@param bound table
---@param parameter any
---@return table[]
function formula.places(bound, parameter)
  local places = {}
  for _, side in ipairs({ "input", "target" }) do
    local array = bound[side .. "s"]
    for i = 0, bound[side .. "_count"] - 1 do
      if array[i] == parameter._pointer then places[#places + 1] = { array, i } end
    end
  end
  return places
end

---@param bound table
---@param parameter any The lg_tensor whose gradient is `g`
---@param go? luagrad.Tensor
---@param retried? boolean
function formula.run(bound, parameter, go, retried)
  local mark, inputs = C.lg_enter(modes.current().context), bound.inputs
  state.mark = mark
  if bound.g then inputs[bound.g] = C.lg_grad(parameter) end
  -- A complex parameter is updated as pairs of real ones, as in PyTorch.
  if bound.parts then
    inputs[bound.g] = C.lg_view_as_real(inputs[bound.g])
    for _, place in ipairs(bound.parts) do
      place[1][place[2]] = C.lg_view_as_real(parameter)
    end
  end
  if go then inputs[bound.go] = go._pointer end
  if C.lg_map_into(bound.formula, bound.targets, bound.target_count, inputs, bound.input_count) then
    return state.drain()
  end
  collector.recover("step", mark, retried)
  return formula.run(bound, parameter, go, true)
end

return formula
