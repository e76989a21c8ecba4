local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local function ordering(descending, count)
  return function(line)
    local order = {}
    for i = 1, #line do
      order[i] = i
    end
    table.sort(order, function(i, j)
      local a, b = line[i], line[j]
      if a == b or (a ~= a and b ~= b) then return i < j end
      return (a < b or b ~= b) ~= descending
    end)
    for i = #order, count + 1, -1 do
      order[i] = nil
    end
    return order
  end
end

local function check(x, dim)
  for _, descending in ipairs({ false, true }) do
    local size = x:size(dim)
    local order = x:argsort(dim, { descending = descending })
    support.lines_are(order, dim, support.each_line(ordering(descending, size), dim, x))
    for _, k in ipairs({ 1, math.ceil(size / 50), math.ceil(size / 3) }) do
      local _, best = x:topk(k, dim, { largest = descending })
      assert.is_true(lg.equal(order:narrow(dim, 1, k), best))
    end
  end
end

describe("the CPU's sort", function()
  before_each(function() lg.seed(5) end)

  for _, dtype in ipairs({ "float32", "float64", "bfloat16", "int64", "int8" }) do
    it("is stable for short and long lines in " .. dtype, function()
      check(support.random({ 70, 13 }, dtype, -100, 100), 1)
      check(support.random({ 9, 64 }, dtype, -100, 100), 2)
      check(support.random({ 3000 }, dtype, -100, 100), 1)
    end)
  end

  it("puts NaN last, takes the zeros as equal, and copes with keys that crowd together", function()
    local special = lg.tensor(
      { 0 / 0, -(0 / 0), 0, -1 / math.huge, math.huge, -math.huge, 1e-45, 1 },
      { dtype = "float64" }
    )
    local x = special:index_select(1, lg.randint(1, 8, { 2000 }))
    x = lg.where(x:eq(1), 1 + lg.rand_like(x) ^ 40, x)
    check(x, 1)
    check(x:to("float32"), 1)
  end)

  it("finds the best of a line that only gets better", function() check(lg.range(1, 1000), 1) end)
end)
