-- What every row of the op table goes through. Each check takes a case, and raises if it fails.
local Case = require "spec.ops.support.case"
local lg = require "luagrad"
local plain = require "spec.ops.support.plain"
local tensors = require "spec.ops.support.tensors"

local map, floats, expect_all = tensors.map, Case.floats, tensors.expect_all

local checks = {}
local function check(name, run) checks[#checks + 1] = { name = name, run = run } end

-- Central differences of float64 are good to about this.
local DIFFERENCE_TOLERANCE = 1e-6

local function within(context, f, ...)
  local ok, why = pcall(f, ...)
  if not ok then error(context .. ": " .. tostring(why), 0) end
end

local function evaluate(case) return case:results_and_gradients()(case.inputs) end

local function check_value(case)
  local before = map(case.inputs, function(x) return x:clone() end)
  expect_all("result", case:run(), case:reference(), case.row.tolerance)
  evaluate(case)
  expect_all("input", case.inputs, before, 0)
end

local function dot(a, b)
  return plain.sum(#a.data, function(i) return a.data[i] * b.data[i] end)
end

-- Each input in turn, and through backward, so that rules also run with the others not wanted.
local function check_gradient(case)
  if not case:is_differentiable() then return end
  local f, inputs = case:of_floats(), floats(case.inputs)
  local weights, directions = Case.directions(f(inputs), 1), Case.directions(inputs, 2)
  local together = case:gradient()(case.inputs)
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
local function gradient_function(case)
  local gradient = case:gradient(true)
  local through = setmetatable({
    run = function(_, inputs) return gradient(inputs) end,
  }, { __index = case })
  return through:of_floats(), floats(case.inputs), Case.directions(floats(case.inputs), 2)
end

check("value", check_value)
check("gradient", check_gradient)

check("second", function(case)
  if not case:is_differentiable() then return end
  local f, inputs, directions = gradient_function(case)
  local _, pullback = lg.vjp(f, inputs)
  local slopes = tensors.finite_difference(f, inputs, directions)
  expect_all("second derivative", pullback(directions), slopes, DIFFERENCE_TOLERANCE)
end)

-- The reference is float64 on the same, already rounded, values.
check("floats", function(case)
  for _, dtype in ipairs { "float32", "float16", "bfloat16" } do
    local narrow = case:as(dtype)
    local wide = narrow:with(function(x, i) return x:to(case.inputs[i].dtype) end)
    local expected = map(
      evaluate(wide),
      function(x) return x.dtype == "float64" and #floats(case.inputs) > 0 and x:to(dtype) or x end
    )
    within(dtype, function()
      local actual = evaluate(narrow)
      for k, x in ipairs(actual) do
        tensors.expect(
          "result or gradient " .. k,
          x,
          expected[k],
          (tensors.TOLERANCE[x.dtype] or 0) * (case.row.slack or 1)
        )
      end
    end)
  end
end)

local function check_integer(case, dtype)
  local rule = case.row.integers
  local narrow = case:with(function(x)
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
  local wide = narrow:with(function(x, i) return x:to(case.inputs[i].dtype) end)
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

check("integers", function(case)
  if #floats(case.inputs) == 0 then return end
  for _, dtype in ipairs { "bool", "uint8", "int8", "int16", "int32", "int64" } do
    within(dtype, check_integer, case, dtype)
  end
end)

check("layouts", function(case)
  local expected = evaluate(case)
  for _, layout in ipairs(tensors.LAYOUTS) do
    expect_all(layout.name .. " result or gradient", evaluate(case:with(layout.apply)), expected)
  end
end)

check("expanded", function(case)
  local expanded = case:with(function(x, i)
    local input = case.descriptions[i]
    local is_free = x.ndim > 0 and not input.values and not (input.diagonal and x.ndim == 2)
    return is_free and x:narrow(1, 1, 1):expand(x.shape) or x
  end)
  local copied = expanded:with(function(x) return x:contiguous() end)
  expect_all("result or gradient", evaluate(expanded), evaluate(copied))
end)

-- The case with each size changed by f, or nil where the row's values are fixed.
local function resized(case, f)
  local inputs = {}
  for i, input in ipairs(case.descriptions) do
    if input.values or case.row.want ~= nil then return nil end
    inputs[i] = setmetatable(map(input, f), {
      __index = function(_, key)
        if key == "positions" then
          return input.positions and math.max(f(input.positions) or 1, 1)
        end
        return type(key) == "string" and input[key] or nil
      end,
    })
  end
  return Case.new(case.row, inputs)
end

-- Each size in turn becomes 0, then 1, and last all inputs become 0-d. An op may refuse a shape,
-- unless it is elementwise or the size is the leading one; what it accepts it must get right.
check("sizes", function(case)
  local function try(name, required, f)
    local changed = resized(case, f)
    if not changed or not (required or case.row.each or pcall(changed.run, changed)) then return end
    within(name, check_value, changed)
    -- The mean of nothing is NaN, and has no slope to compare with.
    for _, result in ipairs(changed:run()) do
      if result:isnan():any():item() then return end
    end
    within(name, check_gradient, changed)
  end
  local leading, seen = case.descriptions[1][1], { [1] = true }
  for _, input in ipairs(case.descriptions) do
    for _, size in ipairs(input) do
      for new = 0, seen[size] and -1 or 1 do
        try(
          ("%d made %d"):format(size, new),
          size == leading and case.row.batched,
          function(old) return old == size and new or old end
        )
      end
      seen[size] = true
    end
  end
  try("0-d", false, function() end)
end)

local function on(device, case)
  return case:with(function(x) return x:to(device) end)
end

check("meta", function(case)
  local expected = evaluate(case)
  for k, result in ipairs(evaluate(on("meta", case))) do
    tensors.expect_shape("result or gradient " .. k, result, expected[k])
    tensors.expect_dtype("result or gradient " .. k, result, expected[k].dtype)
    assert(result.device == "meta", "a result is on " .. result.device)
  end
end)

-- Modes. A new one is one more check here.

check("jvp", function(case)
  if not case:is_differentiable() then return end
  local gradient, inputs, directions = gradient_function(case)
  for name, f in pairs { [""] = case:of_floats(), ["gradient's "] = gradient } do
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
      return case:of_floats()(given)
    end, inputs[i], directions[i])
    local slopes = tensors.finite_difference(case:of_floats(), inputs, { [i] = directions[i] })
    expect_all("tangent by input " .. i .. " of result", tangents, slopes, DIFFERENCE_TOLERANCE)
  end
end)

-- All inputs mapped, then each alone and over its last dimension.
check("vmap", function(case)
  local f = case:results_and_gradients()
  local rows = { case.inputs, case:draw_inputs() }
  for only = 0, #case.inputs do
    local in_dims = map(case.inputs, function(_, i) return only == 0 and 1 or i == only and -1 end)
    local arguments = map(
      case.inputs,
      function(x, i) return in_dims[i] and lg.stack({ x, rows[2][i] }, in_dims[i]) or x end
    )
    local results = lg.vmap(function(...) return f { ... } end, { in_dims = in_dims })(
      unpack(arguments)
    )
    for r, row in ipairs(rows) do
      local expected = f(map(case.inputs, function(x, i) return in_dims[i] and row[i] or x end))
      local actual = map(results, function(result) return result[r] end)
      expect_all(
        ("with %s mapped, row %d's result or gradient"):format(only == 0 and "all" or only, r),
        actual,
        expected
      )
    end
  end
end)

-- These are not in the list: the first needs a device, and the second takes many cases at once so
-- that the C compiler runs once for them.

function checks.on_device(case, device, dtype)
  local narrow = case:as(dtype)
  local actual = evaluate(on(device, narrow))
  expect_all(
    dtype .. " result or gradient",
    actual,
    evaluate(narrow),
    tensors.TOLERANCE[dtype] * (case.row.slack or 1)
  )
  assert(actual[1].device:find(device, 1, true), "a result is on " .. actual[1].device)
end

-- Traces on other values, so that a value baked into the graph is noticed.
function checks.compiled(cases)
  local functions = map(cases, Case.results_and_gradients)
  local compiled, graphs = require("spec.graph.support").counted(function(inputs)
    return map(functions, function(f, i) return f(inputs[i]) end)
  end)
  compiled(map(cases, Case.draw_inputs))
  local profile, results = lg.profile(compiled, map(cases, function(case) return case.inputs end))
  local kernels = table.concat(map(profile.ops, function(op) return op.name end), " ")
  assert(kernels:find("fused"), "no fused kernel ran, only " .. kernels)
  assert(#cases == 0 or graphs() > 0, "it has run eagerly")
  for i, case in ipairs(cases) do
    expect_all(case.row[1] .. ": result or gradient", results[i], functions[i](case.inputs))
  end
end

return checks
