-- Seeded tensors in every layout, and comparisons of them, for the op table and random programs.
local lg = require "luagrad"
local plain = require "spec.ops.support.plain"

local tensors = {}

-- The error allowed, as a share of the largest expected magnitude or of 1, whichever is larger.
tensors.TOLERANCE = { float64 = 1e-11, float32 = 1e-5, float16 = 4e-3, bfloat16 = 3e-2 }

function tensors.is_float(x) return tensors.TOLERANCE[x.dtype] ~= nil end

function tensors.map(list, f)
  local results = {}
  for i, value in ipairs(list) do
    results[i] = f(value, i)
  end
  return results
end

-- A function that draws from (0, 1), or from 1 to n. It leaves other generators alone.
function tensors.generator(seed)
  local state = seed % 2147483646 + 1
  local function draw(n)
    state = state * 48271 % 2147483647
    return n and math.ceil(state / 2147483647 * n) or state / 2147483647
  end
  for _ = 1, 4 do
    draw()
  end
  return draw
end

function tensors.from_plain(array, dtype)
  return lg.tensor(array.data, { dtype = "float64" }):reshape(array.shape):to(dtype or "float64")
end

function tensors.to_plain(x)
  return plain.array(x.shape, x:detach():to("cpu"):to("float64"):reshape({ x:numel() }):totable())
end

-- A tensor from an input's description, as in spec/ops/README.md.
function tensors.draw(draw, input)
  local dtype = input.dtype or input.positions and "int64" or input.mask and "bool"
  if input.values then return tensors.from_plain(plain.from(input.values), dtype) end
  local low, high = input.low or -2, input.high or 2
  local array = plain.build(input, function(...)
    if input.positions then return draw(input.positions) end
    if input.mask then return draw() < 0.5 end
    local ndim, value = select("#", ...), low + (high - low) * draw()
    if input.diagonal and ndim > 1 then
      local row, column = select(-2, ...)
      if row == column then return value + input.diagonal end
    end
    return value
  end)
  return tensors.from_plain(array, dtype)
end

-- Values in (-1, 1) with the shape, dtype and device of `x`.
function tensors.draw_like(draw, x)
  return tensors.draw(draw, { low = -1, high = 1, dtype = x.dtype, unpack(x.shape) }):to(x.device)
end

local function view_of_zeros(x, spacing, range)
  if x.ndim == 0 then return lg.zeros({ 3 }, { dtype = x.dtype })[2]:copy_(x) end
  local shape, index = {}, {}
  for dim, size in ipairs(x.shape) do
    shape[dim], index[dim] = spacing * size, range
  end
  return lg.zeros(shape, { dtype = x.dtype })[index]:copy_(x)
end

-- Each gives the values of `x` other strides.
tensors.LAYOUTS = {
  {
    name = "transposed",
    apply = function(x)
      if x.ndim < 2 then return x end
      return x:transpose(1, -1):contiguous():transpose(1, -1)
    end,
  },
  {
    name = "stepped",
    apply = function(x) return view_of_zeros(x, 2, { 2, -1, step = 2 }) end,
  },
  {
    name = "reversed",
    apply = function(x) return view_of_zeros(x, 1, { -1, 1, step = -1 }) end,
  },
}

local function describe(x) return "{" .. table.concat(x.shape, ", ") .. "}" end

function tensors.expect_shape(what, actual, expected)
  if describe(actual) ~= describe(expected) then
    error(("%s has shape %s, not %s"):format(what, describe(actual), describe(expected)), 0)
  end
end

function tensors.expect_dtype(what, actual, dtype)
  if actual.dtype ~= dtype then error(("%s is %s, not %s"):format(what, actual.dtype, dtype), 0) end
end

-- `expected` is a tensor, whose dtype must match too, or a plain array.
function tensors.expect(what, actual, expected, tolerance)
  tensors.expect_shape(what, actual, expected)
  if lg.is_tensor(expected) then
    tensors.expect_dtype(what, actual, expected.dtype)
    expected = tensors.to_plain(expected)
  end
  local values, scale = tensors.to_plain(actual).data, 1
  for _, value in ipairs(expected.data) do
    if math.abs(value) < math.huge then scale = math.max(scale, math.abs(value)) end
  end
  local allowed = scale * (tolerance or tensors.TOLERANCE[actual.dtype] or 0)
  for i, value in ipairs(expected.data) do
    local got = values[i]
    if
      not (got == value or math.abs(got - value) <= allowed or (got ~= got and value ~= value))
    then
      error(("%s has %.14g at element %d, not %.14g"):format(what, got, i, value), 0)
    end
  end
end

function tensors.expect_all(what, actuals, expecteds, tolerance)
  if #actuals ~= #expecteds then
    error(("there are %d of %s, not %d"):format(#actuals, what, #expecteds), 0)
  end
  for i, actual in ipairs(actuals) do
    tensors.expect(what .. " " .. i, actual, expecteds[i], tolerance)
  end
end

-- The derivative along `directions` of f, a function of lists of float64 tensors, as plain arrays.
function tensors.finite_difference(f, inputs, directions, step)
  step = step or 1e-6
  local function moved(by)
    local results = f(
      tensors.map(inputs, function(x, i) return directions[i] and x + by * directions[i] or x end)
    )
    return tensors.map(results, tensors.to_plain)
  end
  local ahead, behind = moved(step), moved(-step)
  return tensors.map(ahead, function(array, k)
    local slopes = tensors.map(array.data, function(value, i)
      local before = behind[k].data[i]
      return value == before and 0 or (value - before) / (2 * step)
    end)
    return plain.array(array.shape, slopes)
  end)
end

return tensors
