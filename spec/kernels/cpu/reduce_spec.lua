local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local random = support.random

local function first_extreme(line, sign)
  local best = 1
  for i, x in ipairs(line) do
    if x ~= x then return i end
    if sign * x > sign * line[best] then best = i end
  end
  return best
end

local function fold(line, product)
  local result = product and 1 or 0
  for _, x in ipairs(line) do
    result = product and result * x or result + x
  end
  return result
end

local REFERENCES = {
  sum = function(line) return { fold(line) } end,
  mean = function(line) return { fold(line) / #line } end,
  prod = function(line) return { fold(line, true) } end,
  max = function(line) return { line[first_extreme(line, 1)] } end,
  min = function(line) return { line[first_extreme(line, -1)] } end,
  argmax = function(line) return { first_extreme(line, 1) } end,
  argmin = function(line) return { first_extreme(line, -1) } end,
}

local function check(x, dim, names)
  local layouts = support.layouts(x)
  for name in names:gmatch("%S+") do
    local expected = support.each_line(REFERENCES[name], dim, x)
    for _, laid_out in ipairs(layouts) do
      support.lines_are(lg[name](laid_out, dim, { keepdim = true }), dim, expected)
    end
  end
end

-- Along either dimension: short and long runs, few and many results, one chunk and several.
local SHAPES = { { 3, 5 }, { 700, 20 }, { 9, 1100 }, { 2, 17000 }, { 4, 130, 3 } }

describe("the CPU's reductions", function()
  before_each(function() lg.seed(2) end)

  for _, dtype in ipairs({ "float32", "float64", "bfloat16", "int64", "int8" }) do
    it("are right along each dimension of each layout in " .. dtype, function()
      for _, shape in ipairs(SHAPES) do
        for dim = 1, #shape do
          if support.TOLERANCES[dtype] then
            check(random(shape, dtype, 0.99, 1.01), dim, "sum mean prod max min argmax argmin")
          else
            check(random(shape, dtype, -100, 100), dim, "sum max min argmax argmin")
          end
        end
      end
    end)
  end

  it("point at the first NaN, and at the first of a tie", function()
    for _, shape in ipairs({ { 40, 300 }, { 2, 40000 } }) do
      local x = lg.randint(1, 50, shape):to("float32")
      x = lg.where(lg.rand(shape):lt(1 / shape[2]), 0 / 0, x)
      check(x, 2, "max min argmax argmin")
      check(lg.full(shape, -math.huge), 2, "max argmax")
    end
  end)

  it("count positions row by row over dimensions that are not adjacent in memory", function()
    local x = random({ 6, 9, 150 }, "float64")
    local lines = x:permute(2, 1, 3):reshape(9, 900)
    for _, laid_out in ipairs(support.layouts(x)) do
      support.lines_are(
        laid_out:sum({ 1, 3 }):unsqueeze(2),
        2,
        support.each_line(REFERENCES.sum, 2, lines)
      )
      assert.equal(first_extreme(x:flatten():totable(), 1), laid_out:argmax():item())
    end
  end)

  it(
    "do not stall where a float32 sum would",
    function() assert.equal(20000000, lg.ones(1):expand(20000000):sum():item()) end
  )

  it("multiply in order where partial products overflow", function()
    local x = lg.tensor({ 2 ^ 600, 2 ^ -600 }, { dtype = "float64" }):expand(500, 2):flatten()
    assert.equal(1, x:prod():item())
  end)

  it("give the same bits for any number of threads", function()
    local x = random({ 700, 600 }, "float64")
    support.same_on_any_threads(
      function() return lg.cat({ x:sum(1), x:sum(2), x:sum():reshape(1) }) end
    )
  end)
end)

describe("the kernels that take short cuts", function()
  local x = support.random({ 70, 1003 }, "float64")

  it("give norms as the terms' own sum does", function()
    for _, view in ipairs(support.layouts(x)) do
      for _, dim in ipairs({ { 1 }, { 2 }, { 1, 2 } }) do
        assert(lg.allclose(view:norm(dim), (x * x):sum(dim):sqrt(), { rtol = 1e-12 }))
        assert(lg.allclose(view:norm(dim, { p = 1 }), x:abs():sum(dim), { rtol = 1e-12 }))
      end
    end
  end)

  it("read a broadcast input as they read its copy", function()
    for _, part in ipairs({ x[1], x:narrow(2, 1, 1), (x[1] * 9):to("int16") }) do
      local view = part:expand(x.shape)
      for _, name in ipairs({ "sum", "prod", "max", "argmin", "argsort" }) do
        for dim = 1, 2 do
          assert(lg.allclose(lg[name](view, dim), lg[name](view:contiguous(), dim)), name)
        end
      end
    end
  end)

  it("cut a long dot product the same way for any threads", function()
    local a, b = x:flatten(), x:flip(1):flatten()
    for _, view in ipairs(support.layouts(a)) do
      assert(lg.allclose(view:dot(b), (a * b):sum(), { rtol = 1e-10 }))
    end
    support.same_on_any_threads(function() return a:to("float32"):dot(b:to("float32")) end)
  end)
end)
