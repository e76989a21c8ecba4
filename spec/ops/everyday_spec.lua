-- What the op table cannot say about distances, summaries and series: sizes, edges and errors.
local helper = require("spec.helper")
local lg = require("luagrad")

local holds, raises, inf, nan = helper.holds, helper.raises, math.huge, 0 / 0

local function T(data, dtype) return lg.tensor(data, { dtype = dtype, device = helper.device }) end

describe("cdist", function()
  it("keeps its digits far from the origin, and has a slope of 0 at 0", function()
    local points = (lg.range(1, 30) + 1e4):to(helper.device, "float32"):unsqueeze(2)
    holds(lg.cdist(points, points), (points - points:t()):abs())
    for _, p in ipairs({ 0.5, 1, 2, 3, inf }) do
      holds(lg.grad(function(x) return lg.cdist(x, x, p):sum() end)(T({ { 1, 2 } })), { 0, 0 })
    end
  end)

  it("never holds all the differences, even for its gradient", function()
    local x = lg.linspace(0, 1, 256 * 64):reshape(256, 64)
    x.requires_grad = true
    local before = helper.settled_bytes()
    local distances = lg.cdist(x, x, 1)
    distances:sum():backward()
    assert.is_true(lg.memory().peak - before < 256 * 256 * 64 * 4 / 3)
    holds(distances[200], (x - x[200]):abs():sum(2))
  end)
end)

describe("quantile", function()
  it("has each way to choose between two values", function()
    local wanted = { linear = 2.25, lower = 2, higher = 3, nearest = 2, midpoint = 2.5 }
    for mode, value in pairs(wanted) do
      holds(T({ 3, -1, 4, 1, 9, 2 }):quantile(0.45, { interpolation = mode }), value)
    end
    holds(lg.range(0, 100):to("float32"):quantile(0.29, { interpolation = "lower" }), 29)
  end)

  it(
    "takes infinities and NaN",
    function()
      holds(
        T({ { 1, inf, inf }, { -inf, 0, 1 }, { 1, 2, nan } }):quantile(0.25, 2),
        { inf, -inf, nan }
      )
    end
  )
end)

describe("histogram", function()
  it("puts each of its own edges in the bin above, and the last in the bin below", function()
    local options = { range = { -0.7, 1.3 } }
    local _, edges = T({ 0 }):histogram(37, options)
    local wanted = lg.ones(37)
    wanted[37] = 2
    holds(lg.cat({ edges, T({ nan, 2, -inf }) }):histogram(37, options), wanted)
    holds(lg.cat({ edges, T({ nan, 2, -inf }) }):histogram(edges), wanted)
  end)

  it("counts across its chunks", function()
    local x = (lg.range(1, 150000) % 3):to("float32")
    holds(x:histogram(3), { 50000, 50000, 50000 })
  end)
end)

describe("cummax", function()
  it("follows long rows and many columns", function()
    local i = lg.range(1, 20000):to(helper.device)
    local values, positions = (i * (i % 2)):to("float32"):cummax(1)
    assert.is_true(positions:equal(i - 1 + i % 2) and values:equal(positions:to("float32")))
    values, positions = T({ 5, 3, 4, 3 }, "int8"):unsqueeze(2):expand({ 4, 600 }):cummin(1)
    holds(lg.stack({ values[{ {}, 600 }], positions[{ {}, 600 }] }), { 5, 3, 3, 3, 1, 2, 2, 4 })
  end)
end)

describe("lstsq", function()
  it("gives the shortest solution and the rank if columns repeat", function()
    local x, residual, rank = lg.linalg.lstsq(T({ { 1, 1 }, { 1, 1 }, { 0, 0 } }), T({ 1, 3, 5 }))
    holds(x, { 1, 1 })
    holds(residual, 27)
    holds(rank, 1)
  end)
end)

describe("everyday ops", function()
  it("name what is wrong", function()
    local x = lg.tensor({ 2, 1, nan })
    raises(function() x:quantile(1.5) end, "quantile", "at most 1")
    raises(function() x:quantile(x) end, "quantile", "from 0 to 1")
    raises(function() x:histogram(3) end, "histogram", "give a range")
    raises(function() x:histogram(x) end, "histogram", "not in order")
    raises(function() lg.interp(1, x, x) end, "interp", "ascend")
    raises(function() x:masked_scatter(x:gt(0), x[1]) end, "masked_scatter", "fewer elements")
    raises(function() x:diff(2, { n = 1 }) end, "diff", "n is given twice")
    raises(function() lg.cdist(lg.ones(2, 3), lg.ones(2, 2)) end, "cdist", "differ in length")
    raises(function() lg.linalg.matrix_exp(lg.ones(2, 3)) end, "matrix_exp", "square")
  end)
end)

describe("a strided view", function()
  it("is refused where counting in the storage would pick other elements", function()
    local x = T({ { 1, 2, 3 }, { 4, 5, 6 } })
    holds(x[2]:as_strided({ 2 }, { 2 }), { 4, 6 })
    raises(function() x:t():as_strided({ 2 }, { 1 }) end, "as_strided", "not contiguous")
    raises(function() x[2]:as_strided({ 2 }, { 1 }, 0) end, "as_strided", "inside its storage")
  end)

  it("from unfold takes writes, in any layout", function()
    local x = T({ { 1, 2 }, { 3, 4 }, { 5, 6 }, { 7, 8 } })
    x:t():unfold(2, 1, 3):mul_(10)
    holds(x, { { 10, 20 }, { 3, 4 }, { 5, 6 }, { 70, 80 } })
  end)
end)
