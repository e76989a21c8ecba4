-- A row of the op table, together with inputs for it.
local lg = require "luagrad"
local plain = require "spec.ops.support.plain"
local tensors = require "spec.ops.support.tensors"

local map = tensors.map

local Case = {}
Case.__index = Case

local function flatten(values, into)
  for _, value in ipairs(values) do
    if type(value) == "table" then
      flatten(value, into)
    else
      into[#into + 1] = value
    end
  end
  return into
end

local function compile(expression)
  local f =
    assert(loadstring("local lg, a, b, c, d, e = ... return " .. expression, "=" .. expression))
  return function(inputs) return flatten({ f(lg, unpack(inputs)) }, {}) end
end

-- `inputs` describes the inputs, if they are not the row's own.
function Case.new(row, inputs)
  local case = setmetatable({ row = row, expression = compile(row[1]) }, Case)
  case.descriptions = inputs
    or row[2] and { unpack(row, 2) }
    or { { 3, 7, low = row.low, high = row.high } }
  case.draw = tensors.generator(plain.total { row[1]:byte(1, -1) })
  case.inputs = case:draw_inputs()
  return case
end

function Case:draw_inputs()
  return map(self.descriptions, function(input) return tensors.draw(self.draw, input) end)
end

-- The same case with each input replaced by f(input, position).
function Case:with(f) return setmetatable({ inputs = map(self.inputs, f) }, { __index = self }) end

-- The same case with `dtype` in place of float64.
function Case:as(dtype)
  return self:with(function(x) return x.dtype == "float64" and x:to(dtype) or x end)
end

-- The list of results.
function Case:run(inputs)
  if self.row.random then lg.seed(1) end
  return self.expression(inputs or self.inputs)
end

-- What the row's reference makes of the inputs.
function Case:reference()
  local row, arrays = self.row, map(self.inputs, tensors.to_plain)
  if row.each then return { plain.each(row.each, unpack(arrays)) } end
  if row.ref then return map({ row.ref(unpack(arrays)) }, plain.from) end
  if row.like then return compile(row.like)(self.inputs) end
  assert(row.want ~= nil, "the row needs `each`, `ref`, `like` or `want`")
  return { plain.from(row.want) }
end

-- The floating-point members of a list.
function Case.floats(list)
  local floats = {}
  for _, x in ipairs(list) do
    if tensors.is_float(x) then floats[#floats + 1] = x end
  end
  return floats
end

-- The row as a function from its floating-point inputs to its floating-point results.
function Case:of_floats(inputs)
  return function(floats)
    local used = 0
    return Case.floats(self:run(map(inputs or self.inputs, function(x)
      if not tensors.is_float(x) then return x end
      used = used + 1
      return floats[used]
    end)))
  end
end

function Case:is_differentiable()
  return #Case.floats(self.inputs) > 0 and #Case.floats(self:run()) > 0
end

-- Random tensors like those of a list, whose values are the same in every floating-point dtype.
function Case.directions(list, seed)
  local draw = tensors.generator(seed)
  return map(list, function(x)
    local array = plain.build(x.shape, function() return (draw(64) - 32.5) / 32 end)
    return tensors.from_plain(array, x.dtype):to(x.device)
  end)
end

-- A function from all the inputs to the gradients, by the floating-point ones, of a weighted sum of
-- the results. If `curved` the sum has squares too, so that seeds depend on the inputs.
function Case:gradient(curved)
  local weights = Case.directions(Case.floats(self:run()), 1)
  return function(inputs)
    local results, pullback = lg.vjp(self:of_floats(inputs), Case.floats(inputs))
    return pullback(
      map(weights, function(weight, k) return curved and weight + results[k] / 4 or weight end)
    )
  end
end

-- The results, followed by the gradients if there are any, as a function of all the inputs.
function Case:results_and_gradients()
  local gradient = self:is_differentiable() and self:gradient()
  return function(inputs)
    return flatten({ self:run(inputs), gradient and gradient(inputs) or {} }, {})
  end
end

return Case
