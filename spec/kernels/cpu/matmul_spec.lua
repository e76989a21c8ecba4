local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local random = support.random

local function product(a, b, bias)
  local columns = support.lines(b, 1)
  return support.each_line(function(row)
    local result = {}
    for j, column in ipairs(columns) do
      local sum = bias and bias[j] or 0
      for k = 1, #row do
        sum = sum + row[k] * column[k]
      end
      result[j] = sum
    end
    return result
  end, -1, a)
end

local function by_columns(x) return x:t():contiguous():t() end

-- m, n and k: each edge of a tile, several blocks, few rows, few columns, and long dot products.
local SIZES = {
  { 1, 1, 1 },
  { 7, 17, 3 },
  { 9, 40, 5 },
  { 5, 50, 20 },
  { 13, 64, 33 },
  { 61, 300, 270 },
  { 1, 301, 70 },
  { 11, 290, 300 },
  { 301, 1, 70 },
  { 70, 3, 130 },
  { 2, 5, 9001 },
  { 1, 1, 9001 },
  { 200, 130, 1 },
}

describe("the CPU's matrix product", function()
  before_each(function() lg.seed(1) end)

  for _, dtype in ipairs({ "float32", "float64", "float16", "bfloat16" }) do
    it("is right for every size and transposition in " .. dtype, function()
      for _, size in ipairs(SIZES) do
        local m, n, k = unpack(size)
        local a, b, bias = random({ m, k }, dtype), random({ k, n }, dtype), random({ n }, dtype)
        local plain, biased = product(a, b), product(a, b, bias:totable())
        -- Halves are summed in float32, and rounded once.
        local slack = dtype:find("16") and 0.5 or 1 + k / 100
        for _, left in ipairs({ a, by_columns(a) }) do
          for _, right in ipairs({ b, by_columns(b) }) do
            support.lines_are(left:matmul(right), -1, plain, slack)
            support.lines_are(lg.linear(left, right:t(), bias), -1, biased, slack)
          end
        end
      end
    end)
  end

  it("reads rows that lie far apart, and a strided bias", function()
    local a = random({ 20, 500 }, "float32"):narrow(2, 3, 40)
    local b = random({ 40, 700 }, "float32"):narrow(2, 5, 90)
    local bias = random({ 90, 2 }, "float32"):select(2, 2)
    support.lines_are(lg.linear(a, b:t(), bias), -1, product(a, b, bias:totable()))
  end)

  it("converts other dtypes a block at a time", function()
    for _, dtype in ipairs({ "float16", "bfloat16", "int16", "int64" }) do
      local a, b = random({ 195, 520 }, dtype, -2, 2), random({ 520, 131 }, dtype, -2, 2)
      local exact = a:to("float64"):matmul(b:to("float64")):totable()
      support.lines_are(a:matmul(b), -1, exact)
      support.lines_are(by_columns(a):matmul(by_columns(b)), -1, exact)
    end
    local x, weight, bias =
      random({ 3, 9 }, "float16"), random({ 140, 9 }, "float16"), random({ 140 }, "float16")
    support.lines_are(lg.linear(x, weight, bias), -1, product(x, weight:t(), bias:totable()))
  end)

  it("takes halves in bands of rows, and in batches", function()
    -- Whole numbers, whose sum is the same in any order.
    local a = lg.randint(-99, 99, { 400, 6 }):to("bfloat16")
    local b = lg.randint(-99, 99, { 6, 5500 }):to("bfloat16")
    local function widened(x, y) return x:to("float32"):matmul(y:to("float32")):to(x.dtype) end
    assert(lg.equal(a:matmul(b), widened(a, b)))
    a, b = random({ 3, 2, 70 }, "float16"), random({ 3, 150, 70 }, "float16"):transpose(2, 3)
    support.lines_are(a:matmul(b), -1, support.lines(widened(a, b), -1))
  end)

  it("shares out a batch", function()
    local a, b = random({ 5, 40, 70 }, "float32"), random({ 5, 70, 60 }, "float32")
    local c = a:matmul(b)
    for i = 1, 5 do
      support.lines_are(c[i], -1, product(a[i], b[i]))
    end
  end)

  it(
    "gives the bias where there is nothing to sum",
    function()
      assert.same(
        { { 1, 2 } },
        lg.linear(lg.ones(1, 0), lg.ones(2, 0), lg.tensor({ 1, 2 })):totable()
      )
    end
  )

  it("gives the same bits for any number of threads", function()
    for _, size in ipairs(SIZES) do
      local a, b = random({ size[1], size[3] }, "float32"), random({ size[3], size[2] }, "float32")
      support.same_on_any_threads(function() return a:matmul(b) end)
      support.same_on_any_threads(function() return a:matmul(by_columns(b)) end)
      a, b = a:to("float16"), b:to("float16")
      support.same_on_any_threads(function() return a:matmul(b) end)
      support.same_on_any_threads(function() return a:matmul(by_columns(b)) end)
    end
  end)
end)
