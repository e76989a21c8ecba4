-- Inputs that reach the CPU kernels' fast paths, and comparisons with plain Lua.
local assert = require("luassert")
local lg = require("luagrad")

local support = {}

support.TOLERANCES = { float16 = 2e-3, bfloat16 = 2e-2, float32 = 1e-5, float64 = 1e-12 }

function support.random(shape, dtype, low, high)
  low, high = low or -1, high or 1
  if not support.TOLERANCES[dtype] then return lg.randint(low, high, shape):to(dtype) end
  return (lg.rand(shape, { dtype = "float64" }) * (high - low) + low):to(dtype)
end

local function every(x, step)
  local key = {}
  for dim = 1, x.ndim do
    key[dim] = step < 0 and { -1, 1, step = step } or { 1, -1, step = step }
  end
  return x[key]
end

-- The same elements in each of several layouts.
function support.layouts(x)
  local order, doubled = {}, {}
  for dim = 1, x.ndim do
    order[dim], doubled[dim] = x.ndim + 1 - dim, 2 * x:size(dim)
  end
  local spread = every(lg.zeros(doubled, { dtype = x.dtype }), 2)
  spread:copy_(x)
  return {
    x,
    x:permute(order):contiguous():permute(order),
    every(every(x, -1):contiguous(), -1),
    spread,
  }
end

-- The lines of `x` along `dim`, as lists.
function support.lines(x, dim)
  local length = x:size(dim)
  return x:movedim(dim, -1):reshape(x:numel() / length, length):totable()
end

-- f(line of a, line of b, ...) for each line along `dim`.
function support.each_line(f, dim, a, b, c)
  local first, second, third =
    support.lines(a, dim), b and support.lines(b, dim), c and support.lines(c, dim)
  local results = {}
  for i, line in ipairs(first) do
    results[i] = f(line, second and second[i], third and third[i])
  end
  return results
end

-- Asserts that the lines of `x` along `dim` are `expected`. Errors are relative above 1.
function support.lines_are(x, dim, expected, slack)
  local tolerance = (support.TOLERANCES[x.dtype] or 0) * (slack or 1)
  local lines = support.lines(x, dim)
  assert(#lines == #expected and #lines[1] == #expected[1], "the sizes differ")
  for i, line in ipairs(lines) do
    for j, got in ipairs(line) do
      local want = expected[i][j]
      local near = math.abs(got - want) / math.max(1, math.abs(want)) <= tolerance
      if not (near or got == want or (got ~= got and want ~= want)) then
        error(
          ("%s %s: element %d of line %d is %s, not %s"):format(x.dtype, x.shape, j, i, got, want),
          2
        )
      end
    end
  end
end

function support.wide(x) return x:detach():to("cpu"):to("float64") end

-- Asserts that no element is off by more than `tolerance` of the largest expected one.
function support.assert_near(actual, expected, tolerance)
  assert.equal(expected.shape, actual.shape)
  local got, want = support.wide(actual), support.wide(expected)
  local off = ((got - want):abs():max() / want:abs():max()):item()
  assert(off <= tolerance, ("%s %s is off by %g"):format(actual.dtype, actual.shape, off))
end

-- Asserts that f() gives the same bits on one, two and three threads.
function support.same_on_any_threads(f)
  local before, results = lg.get_threads(), {}
  for threads = 1, 3 do
    lg.set_threads(threads)
    results[threads] = select(2, pcall(f))
  end
  lg.set_threads(before)
  assert(lg.equal(results[1], results[2]) and lg.equal(results[1], results[3]), "the bits differ")
end

return support
