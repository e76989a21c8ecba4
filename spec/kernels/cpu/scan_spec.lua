local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local random, lines_are, each_line = support.random, support.lines_are, support.each_line

local function scanning(step)
  return function(line)
    local result = { line[1] }
    for i = 2, #line do
      result[i] = step(result[i - 1], line[i])
    end
    return result
  end
end

local SCANS = {
  cumsum = scanning(function(a, b) return a + b end),
  cumprod = scanning(function(a, b) return a * b end),
  logcumsumexp = scanning(function(a, b) return math.log(math.exp(a) + math.exp(b)) end),
}

local function recurrence(reverse)
  return function(a, b)
    local first, last, step = 1, #a, 1
    if reverse then
      first, last, step = last, first, -1
    end
    local y = { [first] = b[first] }
    for i = first + step, last, step do
      y[i] = a[i] * y[i - step] + b[i]
    end
    return y
  end
end

-- The gradient of sum(cumprod(x) * g).
local function cumprod_gradient(x, g)
  local y, gradient, tail = SCANS.cumprod(x), {}, 0
  for i = #x, 1, -1 do
    tail = g[i] + (x[i + 1] or 0) * tail
    gradient[i] = (y[i - 1] or 1) * tail
  end
  return gradient
end

-- The gradient of sum(linear_scan(a, b) * g) by input `which`.
local function recurrence_gradient(reverse, which)
  return function(a, b, g)
    local y, step = recurrence(reverse)(a, b), reverse and -1 or 1
    local by_a, by_b = {}, {}
    for i = reverse and 1 or #a, reverse and #a or 1, -step do
      by_b[i] = g[i] + (a[i + step] or 0) * (by_b[i + step] or 0)
      by_a[i] = (y[i - step] or 0) * by_b[i]
    end
    return which == 1 and by_a or by_b
  end
end

-- Along either dimension: from one lane to a wide group; one tile, several, and blocks.
local SHAPES = { { 3, 5 }, { 37, 300 }, { 2, 19000 }, { 5, 40, 3 } }

local function for_each_line_up(f)
  for _, shape in ipairs(SHAPES) do
    for dim = 1, #shape do
      f(shape, dim)
    end
  end
end

describe("the CPU's scans", function()
  before_each(function() lg.seed(3) end)

  for _, dtype in ipairs({ "float32", "float64", "float16" }) do
    it("are right along each dimension of each layout in " .. dtype, function()
      for_each_line_up(function(shape, dim)
        local x, b = random(shape, dtype, 0.99, 1.01), random(shape, dtype)
        local layouts, others = support.layouts(x), support.layouts(b)
        for name, reference in pairs(SCANS) do
          local expected = each_line(reference, dim, x)
          for _, laid_out in ipairs(layouts) do
            lines_are(lg[name](laid_out, dim), dim, expected, 10)
          end
        end
        for _, reverse in ipairs({ false, true }) do
          local expected = each_line(recurrence(reverse), dim, x, b)
          for i, laid_out in ipairs(layouts) do
            lines_are(
              lg.linear_scan(laid_out, others[i], dim, { reverse = reverse }),
              dim,
              expected,
              10
            )
          end
        end
      end)
    end)
  end

  it("sum integers exactly", function()
    for_each_line_up(function(shape, dim)
      local x = random(shape, "int64", -1000, 1000)
      lines_are(x:cumsum(dim), dim, each_line(SCANS.cumsum, dim, x))
    end)
  end)

  for _, dtype in ipairs({ "float32", "float64" }) do
    it("give gradients from a seed that is dense or broadcast, in " .. dtype, function()
      for_each_line_up(function(shape, dim)
        for _, seed in ipairs({
          random(shape, dtype, 0, 1),
          lg.ones({}, { dtype = dtype }):expand(shape),
        }) do
          local a, b = random(shape, dtype, 0.99, 1.01), random(shape, dtype, 0, 1)
          a.requires_grad, b.requires_grad = true, true
          a:cumprod(dim):backward(seed)
          lines_are(a.grad, dim, each_line(cumprod_gradient, dim, a, seed), 10)
          for _, reverse in ipairs({ false, true }) do
            a.grad, b.grad = nil, nil
            lg.linear_scan(a, b, dim, { reverse = reverse }):backward(seed)
            for i, x in ipairs({ a, b }) do
              lines_are(
                x.grad,
                dim,
                each_line(recurrence_gradient(reverse, i), dim, a, b, seed),
                10
              )
            end
          end
        end
      end)
    end)
  end

  it("meet zeros, infinities and NaN in a long float32 row as in a short one", function()
    for _, special in ipairs({ { 0, 1 }, { math.huge, 1 }, { math.huge, 0 }, { 0 / 0, 0 } }) do
      local results = {}
      for i, length in ipairs({ 6, 20006 }) do
        local x = lg.ones({ length })
        x[-5], x[-3] = special[1], special[2]
        x.requires_grad = true
        local y = x:cumprod(1)
        y:sum():backward()
        results[i] = tostring(lg.cat({ y:detach()[{ { -6, -1 } }], x.grad[{ { -6, -1 } }] }, 1))
      end
      assert.equal(results[1], results[2])
    end
  end)

  it("redo a block whose own product overflows or underflows", function()
    for _, power in ipairs({ 400, -400 }) do
      local x = lg.ones({ 30000 }, { dtype = "float64" })
      x[{ { 1, 2 } }] = 2 ^ -power
      x[{ { 9001, 9004 } }] = 2 ^ power
      x[{ { 9005, 9006 } }] = 2 ^ -power
      assert.equal(1, x:cumprod(1)[-1]:item())
      local b = lg.zeros_like(x)
      b[2] = 2 ^ (-2 * power)
      assert.equal(1, lg.linear_scan(x, b, 1)[-1]:item())
    end
  end)

  it("remember, in a long row that decays, a value too large to have faded", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      local a, b = random({ 300000 }, dtype, 0.85, 0.9), random({ 300000 }, dtype, 1, 2)
      -- Each is 520 steps before the end of a block.
      for block = 2, 70, 17 do
        b[4080 * block - 520] = 1e37
      end
      lg.empty_cache()
      lines_are(lg.linear_scan(a, b, 1), 1, each_line(recurrence(false), 1, a, b), 10)
      support.same_on_any_threads(function() return lg.linear_scan(a, b, 1) end)
    end
  end)

  it("let a zero factor stop an infinite gradient, in lanes side by side", function()
    local a, b, seed = lg.ones(3, 40), lg.ones({ 3, 40 }, { requires_grad = true }), lg.ones(3, 40)
    a[{ 3, 7 }], seed[{ 3, 7 }] = 0, math.huge
    lg.linear_scan(a, b, 1):backward(seed)
    assert.same({ { 3, 2, 1 }, { 2, 1, math.huge } }, b.grad:t()[{ { 6, 7 } }]:totable())
  end)

  it(
    "keep subnormal results",
    function() assert.equal(2 ^ -149, lg.full({ 149 }, 0.5):cumprod(1)[-1]:item()) end
  )

  it("carry a row through several rounds, with the same bits for any number of threads", function()
    local x = random({ 600000 }, "float64")
    support.same_on_any_threads(function() return x:to("float32"):cumsum(1) end)
    support.same_on_any_threads(function() return x:cumsum(1) end)
    assert.near(x:sum():item(), x:cumsum(1)[-1]:item(), 1e-9)
  end)
end)
