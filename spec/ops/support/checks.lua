-- What every case of the op table goes through. Each check takes a trial, and raises if it fails.
local Trial = require "spec.ops.support.trial"
local lg = require "luagrad"
local plain = require "spec.ops.support.plain"
local tensors = require "spec.ops.support.tensors"

local map, floats, expect_all = tensors.map, Trial.floats, tensors.expect_all

local checks = {}
local function check(name, run) checks[#checks + 1] = { name = name, run = run } end

-- Central differences of float64 are good to about this.
local DIFFERENCE_TOLERANCE = 1e-6

local function within(context, f, ...)
  local ok, why = pcall(f, ...)
  if not ok then error(context .. ": " .. tostring(why), 0) end
end

local function evaluate(trial) return trial:results_and_gradients()(trial.inputs) end

local function check_value(trial)
  local before = map(trial.inputs, function(x) return x:clone() end)
  expect_all("result", trial:run(), trial:reference(), trial.case.tolerance)
  evaluate(trial)
  expect_all("input", trial.inputs, before, 0)
end

local function dot(a, b)
  return plain.sum(#a.data, function(i) return a.data[i] * b.data[i] end)
end

-- Each input in turn, and through backward, so that rules also run with the others not wanted.
local function check_gradient(trial)
  if not trial:is_differentiable() then return end
  local f, inputs = trial:of_floats(), floats(trial.inputs)
  local weights, directions = Trial.directions(f(inputs), 1), Trial.directions(inputs, 2)
  local together = trial:gradient()(trial.inputs)
  for i, input in ipairs(inputs) do
    local slopes = tensors.finite_difference(f, inputs, { [i] = directions[i] })
    local slope = plain.sum(
      #slopes,
      function(k) return dot(slopes[k], tensors.to_plain(weights[k])) end
    )
    local given = { unpack(inputs) }
    given[i] = input:detach()
    given[i].requires_grad = true
    for k, result in ipairs(f(given)) do
      if result.requires_grad then result:backward(weights[k], { retain_graph = true }) end
    end
    tensors.expect("gradient " .. i, given[i].grad or lg.zeros_like(input), together[i])
    tensors.expect(
      "slope " .. i,
      (together[i] * directions[i]):sum(),
      plain.from(slope),
      DIFFERENCE_TOLERANCE
    )
  end
end

-- The curved gradient as a function of the floating-point inputs, those inputs and directions.
local function gradient_function(trial)
  local gradient = trial:gradient(true)
  local through = setmetatable({
    run = function(_, inputs) return gradient(inputs) end,
  }, { __index = trial })
  return through:of_floats(), floats(trial.inputs), Trial.directions(floats(trial.inputs), 2)
end

check("value", check_value)
check("gradient", check_gradient)

check("second", function(trial)
  if not trial:is_differentiable() then return end
  local f, inputs, directions = gradient_function(trial)
  local _, pullback = lg.vjp(f, inputs)
  local slopes = tensors.finite_difference(f, inputs, directions)
  expect_all("second derivative", pullback(directions), slopes, DIFFERENCE_TOLERANCE)
end)

-- The reference is float64 on the same, already rounded, values.
check("floats", function(trial)
  for _, dtype in ipairs { "float32", "float16", "bfloat16" } do
    local narrow = trial:as(dtype)
    local wide = narrow:with(function(x, i) return x:to(trial.inputs[i].dtype) end)
    local expected = map(
      evaluate(wide),
      function(x) return x.dtype == "float64" and #floats(trial.inputs) > 0 and x:to(dtype) or x end
    )
    within(dtype, function()
      local actual = evaluate(narrow)
      for k, x in ipairs(actual) do
        tensors.expect(
          "result or gradient " .. k,
          x,
          expected[k],
          (tensors.TOLERANCE[x.dtype] or 0) * (trial.case.slack or 1)
        )
      end
    end)
  end
end)

local function check_integer(trial, dtype)
  local rule = trial.case.integers
  local narrow = trial:with(function(x)
    if x.dtype ~= "float64" then return x end
    local whole = plain.each(function(value)
      if dtype == "bool" then return value > 0 end
      return math.ceil(dtype == "uint8" and math.abs(value) or value) + 0
    end, tensors.to_plain(x))
    return tensors.from_plain(whole, dtype)
  end)
  local ok, results = pcall(narrow.run, narrow)
  if not ok then
    local may_refuse = not rule or dtype == "bool"
    assert(may_refuse and (results:find(dtype, 1, true) or results:find "floating"), results)
    return
  end
  local wide = narrow:with(function(x, i) return x:to(trial.inputs[i].dtype) end)
  for k, expected in ipairs(wide:run()) do
    local result = results[k]
    if expected.dtype ~= "float64" then
      tensors.expect_dtype("result " .. k, result, expected.dtype)
    elseif rule and (rule ~= "same" or dtype ~= "bool") then
      tensors.expect_dtype("result " .. k, result, rule == "same" and dtype or rule)
    end
    tensors.expect("result " .. k, result, expected:to(result.dtype))
  end
end

check("integers", function(trial)
  if #floats(trial.inputs) == 0 then return end
  for _, dtype in ipairs { "bool", "uint8", "int8", "int16", "int32", "int64" } do
    within(dtype, check_integer, trial, dtype)
  end
end)

check("layouts", function(trial)
  local expected = evaluate(trial)
  for _, layout in ipairs(tensors.LAYOUTS) do
    expect_all(layout.name .. " result or gradient", evaluate(trial:with(layout.apply)), expected)
  end
end)

check("expanded", function(trial)
  local expanded = trial:with(function(x, i)
    local input = trial.descriptions[i]
    local is_free = x.ndim > 0 and not input.values and not (input.diagonal and x.ndim == 2)
    return is_free and x:narrow(1, 1, 1):expand(x.shape) or x
  end)
  local copied = expanded:with(function(x) return x:contiguous() end)
  expect_all("result or gradient", evaluate(expanded), evaluate(copied))
end)

-- The trial with each size changed by f, or nil where the case's values are fixed.
local function resized(trial, f)
  local inputs = {}
  for i, input in ipairs(trial.descriptions) do
    if input.values or trial.case.want ~= nil then return nil end
    inputs[i] = setmetatable(map(input, f), {
      __index = function(_, key)
        if key == "positions" then
          return input.positions and math.max(f(input.positions) or 1, 1)
        end
        return type(key) == "string" and input[key] or nil
      end,
    })
  end
  return Trial.new(trial.case, inputs)
end

-- Each size in turn becomes 0, then 1, and last all inputs become 0-d. An op may refuse a shape,
-- unless it is elementwise or the size is the leading one; what it accepts it must get right.
check("sizes", function(trial)
  local function try(name, required, f)
    local changed = resized(trial, f)
    if not changed or not (required or trial.case.each or pcall(changed.run, changed)) then
      return
    end
    within(name, check_value, changed)
    -- The mean of nothing is NaN, and has no slope to compare with.
    for _, result in ipairs(changed:run()) do
      if result:isnan():any():item() then return end
    end
    within(name, check_gradient, changed)
  end
  local leading, seen = trial.descriptions[1][1], { [1] = true }
  for _, input in ipairs(trial.descriptions) do
    for _, size in ipairs(input) do
      for new = 0, seen[size] and -1 or 1 do
        try(
          ("%d made %d"):format(size, new),
          size == leading and trial.case.batched,
          function(old) return old == size and new or old end
        )
      end
      seen[size] = true
    end
  end
  try("0-d", false, function() end)
end)

local function on(device, trial)
  return trial:with(function(x) return x:to(device) end)
end

check("meta", function(trial)
  local expected = evaluate(trial)
  for k, result in ipairs(evaluate(on("meta", trial))) do
    tensors.expect_shape("result or gradient " .. k, result, expected[k])
    tensors.expect_dtype("result or gradient " .. k, result, expected[k].dtype)
    assert(result.device == "meta", "a result is on " .. result.device)
  end
end)

-- Modes. A new one is one more check here.

check("jvp", function(trial)
  if not trial:is_differentiable() then return end
  local gradient, inputs, directions = gradient_function(trial)
  for name, f in pairs { [""] = trial:of_floats(), ["gradient's "] = gradient } do
    local results, tangents = lg.jvp(f, inputs, directions)
    expect_all(name .. "result", results, f(inputs))
    expect_all(
      name .. "tangent",
      tangents,
      tensors.finite_difference(f, inputs, directions),
      DIFFERENCE_TOLERANCE
    )
  end
  for i = 1, #inputs > 1 and #inputs or 0 do
    local _, tangents = lg.jvp(function(x)
      local given = { unpack(inputs) }
      given[i] = x
      return trial:of_floats()(given)
    end, inputs[i], directions[i])
    local slopes = tensors.finite_difference(trial:of_floats(), inputs, { [i] = directions[i] })
    expect_all("tangent by input " .. i .. " of result", tangents, slopes, DIFFERENCE_TOLERANCE)
  end
end)

-- All inputs mapped, then each alone and over its last dimension.
check("vmap", function(trial)
  local f = trial:results_and_gradients()
  local examples = { trial.inputs, trial:draw_inputs() }
  for only = 0, #trial.inputs do
    local in_dims = map(trial.inputs, function(_, i) return only == 0 and 1 or i == only and -1 end)
    local arguments = map(
      trial.inputs,
      function(x, i) return in_dims[i] and lg.stack({ x, examples[2][i] }, in_dims[i]) or x end
    )
    local results = lg.vmap(function(...) return f { ... } end, { in_dims = in_dims })(
      unpack(arguments)
    )
    for r, example in ipairs(examples) do
      local expected =
        f(map(trial.inputs, function(x, i) return in_dims[i] and example[i] or x end))
      local actual = map(results, function(result) return result[r] end)
      expect_all(
        ("with %s mapped, example %d's result or gradient"):format(only == 0 and "all" or only, r),
        actual,
        expected
      )
    end
  end
end)

-- These are not in the list: the first needs a device, and the second takes many trials at once so
-- that the C compiler runs once for them.

function checks.on_device(trial, device, dtype)
  local narrow = trial:as(dtype)
  local actual = evaluate(on(device, narrow))
  expect_all(
    dtype .. " result or gradient",
    actual,
    evaluate(narrow),
    tensors.TOLERANCE[dtype] * (trial.case.slack or 1)
  )
  assert(actual[1].device:find(device, 1, true), "a result is on " .. actual[1].device)
end

-- Traces on other values, so that a value baked into the graph is noticed.
function checks.compiled(trials)
  local functions = map(trials, Trial.results_and_gradients)
  local compiled, graphs = require("spec.graph.support").counted(function(inputs)
    return map(functions, function(f, i) return f(inputs[i]) end)
  end)
  compiled(map(trials, Trial.draw_inputs))
  local profile, results =
    lg.profile(compiled, map(trials, function(trial) return trial.inputs end))
  local kernels = table.concat(map(profile.ops, function(op) return op.name end), " ")
  assert(kernels:find("fused"), "no fused kernel ran, only " .. kernels)
  assert(#trials == 0 or graphs() > 0, "it has run eagerly")
  for i, trial in ipairs(trials) do
    expect_all(trial.case[1] .. ": result or gradient", results[i], functions[i](trial.inputs))
  end
end

return checks
