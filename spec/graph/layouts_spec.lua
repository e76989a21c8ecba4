-- Fused kernels over operands that lie in every way, at sizes that take several tiles.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same = support.random, support.same

local ON_CPU = helper.device == "cpu"

--- One compiled function for all the cases, so that the compiler runs once.
local function check(f, cases, tolerance)
  local function each(list)
    local results = {}
    for i, arguments in ipairs(list) do
      results[i] = { f(unpack(arguments)) }
    end
    return results
  end
  local actual = lg.compile(each)(cases)
  for i, expected in ipairs(each(cases)) do
    for k, y in ipairs(expected) do
      local found = actual[i][k]
      local agrees = lg.allclose(found, y, { rtol = tolerance, atol = tolerance, equal_nan = true })
      assert(agrees and found.dtype == y.dtype, ("case %d, result %d differs"):format(i, k))
    end
  end
end

--- Pairs of a dense tensor and one of its shape that lies otherwise.
local function layouts()
  local cases = {}
  local shapes = { { 2, 131, 67 }, { 3, 1500, 3 }, { 1, 2, 70001 }, { 40, 17, 21 } }
  for _, shape in ipairs(ON_CPU and shapes or { { 2, 35, 9 } }) do
    local a, b, c = unpack(shape)
    local others = {
      random(a, c, b):transpose(2, 3),
      random(c, b, a):transpose(1, 3),
      random(c),
      random(b, 1),
      random(a, b, 2 * c)[{ {}, {}, { -1, 1, step = -2 } }],
      random(a, b, c + 1):narrow(3, 2, c),
    }
    for _, other in ipairs(others) do
      cases[#cases + 1] = { random(a, b, c), other }
    end
  end
  return cases
end

describe("a fused kernel", function()
  it("reads and writes any layout, to the bit", function()
    check(function(x, y)
      local target = lg.zeros_like(x:transpose(2, 3)):contiguous()
      target:transpose(2, 3):copy_(lg.maximum(y, x) + 1)
      return target, x * y - y
    end, layouts(), 0)
  end)

  for _, dims in ipairs({ { 1, 2, 3 }, { 1 }, { 2 }, { 3 }, { 1, 3 } }) do
    it("reduces any layout over " .. table.concat(dims, " and "), function()
      check(function(x, y) return (x * y):mean(dims) end, layouts(), 1e-5)
    end)
  end

  it("makes choices by numbers and by tensors of one element", function()
    local x, low, high = random(5000), support.tensor(-0.5), support.tensor(0.25)
    check(
      function(a)
        return a:clamp(low, high) + 1, a:clamp(-1, 0.5) + 1, a:abs() ^ 1.5 + a ^ 0.5, a:abs() ^ high
      end,
      { { x } },
      0
    )
  end)

  it("tells kernels apart by the numbers in their code", function()
    local function f(x, y) return x:clamp(0, 1) + 1, y:clamp(0, 2) + 1 end
    local x, y = support.tensor({ 5, 5 }), support.tensor({ 5, 5 })
    same({ lg.compile(f)(x, y) }, { f(x, y) })
  end)

  it("rounds to float16 as a stored value is rounded", function()
    local edges = { 65504, 65519.99, 65520, 2 ^ -25, 3 * 2 ^ -25, 2049, 2051, -0.0, 1 / 0, 0 / 0 }
    local x = lg.cat({ support.tensor(edges), random(5000) * (random(5000) * 6):exp() }, 1)
    check(
      function(a) return a:to("float16"):to("float32"), 1 / (-a):to("float16") end,
      { { x } },
      0
    )
  end)

  it("takes folded numbers of any dtype", function()
    local function f(x)
      local whole = x:to("int16")
      return x * lg.ones_like(x):exp() + 1, whole * (lg.ones_like(whole) + 2) - 1
    end
    check(f, { { random(9) * 9 } }, 0)
  end)
end)
