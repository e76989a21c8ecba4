-- A trial: a case of the op table, together with inputs that were drawn for it.
local lg = require "luagrad"
local plain = require "spec.ops.support.plain"
local tensors = require "spec.ops.support.tensors"

local map = tensors.map

local Trial = {}
Trial.__index = Trial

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

-- `inputs` describes the inputs, if they are not the case's own.
function Trial.new(case, inputs)
  local trial = setmetatable({ case = case, expression = compile(case[1]) }, Trial)
  trial.descriptions = inputs
    or case[2] and { unpack(case, 2) }
    or { { 3, 7, low = case.low, high = case.high } }
  trial.draw = tensors.generator(plain.total { case[1]:byte(1, -1) })
  trial.inputs = trial:draw_inputs()
  return trial
end

function Trial:draw_inputs()
  return map(self.descriptions, function(input) return tensors.draw(self.draw, input) end)
end

-- The same trial with each input replaced by f(input, position).
function Trial:with(f) return setmetatable({ inputs = map(self.inputs, f) }, { __index = self }) end

-- The same trial with `dtype` in place of float64.
function Trial:as(dtype)
  return self:with(function(x) return x.dtype == "float64" and x:to(dtype) or x end)
end

-- The list of results.
function Trial:run(inputs)
  if self.case.random then lg.seed(1) end
  return self.expression(inputs or self.inputs)
end

-- What the case's reference makes of the inputs.
function Trial:reference()
  local case, arrays = self.case, map(self.inputs, tensors.to_plain)
  if case.each then return { plain.each(case.each, unpack(arrays)) } end
  if case.ref then return map({ case.ref(unpack(arrays)) }, plain.from) end
  if case.like then return compile(case.like)(self.inputs) end
  assert(case.want ~= nil, "the case needs `each`, `ref`, `like` or `want`")
  return { plain.from(case.want) }
end

-- The floating-point members of a list.
function Trial.floats(list)
  local floats = {}
  for _, x in ipairs(list) do
    if tensors.is_float(x) then floats[#floats + 1] = x end
  end
  return floats
end

-- The case as a function from its floating-point inputs to its floating-point results.
function Trial:of_floats(inputs)
  return function(floats)
    local used = 0
    return Trial.floats(self:run(map(inputs or self.inputs, function(x)
      if not tensors.is_float(x) then return x end
      used = used + 1
      return floats[used]
    end)))
  end
end

function Trial:is_differentiable()
  return #Trial.floats(self.inputs) > 0 and #Trial.floats(self:run()) > 0
end

-- Random tensors like those of a list, whose values are the same in every floating-point dtype.
function Trial.directions(list, seed)
  local draw = tensors.generator(seed)
  return map(list, function(x)
    local array = plain.build(x.shape, function() return (draw(64) - 32.5) / 32 end)
    return tensors.from_plain(array, x.dtype):to(x.device)
  end)
end

-- A function from all the inputs to the gradients, by the floating-point ones, of a weighted sum of
-- the results. If `curved` the sum has squares too, so that seeds depend on the inputs.
function Trial:gradient(curved)
  local weights = Trial.directions(Trial.floats(self:run()), 1)
  return function(inputs)
    local results, pullback = lg.vjp(self:of_floats(inputs), Trial.floats(inputs))
    return pullback(
      map(weights, function(weight, k) return curved and weight + results[k] / 4 or weight end)
    )
  end
end

-- The results, followed by the gradients if there are any, as a function of all the inputs.
function Trial:results_and_gradients()
  local gradient = self:is_differentiable() and self:gradient()
  return function(inputs)
    return flatten({ self:run(inputs), gradient and gradient(inputs) or {} }, {})
  end
end

return Trial
