local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local holds, raises = helper.holds, helper.raises

local DTYPES =
  { "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64" }

describe("making tensors", function()
  it("takes numbers, booleans and nested lists", function()
    local x = lg.tensor({ { 1, 2, 3 }, { 4, 5, 6 } })
    assert.same(
      { { 2, 3 }, "float32", "cpu", 2, false },
      { x.shape, x.dtype, x.device, x.ndim, x.requires_grad }
    )
    assert.same({ { 1, 2, 3 }, { 4, 5, 6 } }, x:totable())
    assert.same({ {}, 7 }, { lg.tensor(7).shape, lg.tensor(7):totable() })
    assert.same({ true, false }, lg.tensor({ true, false }):totable())
    assert.is_false(lg.tensor(false):item())
    assert.same({ 2, 0 }, lg.tensor({ {}, {} }).shape)
    for _, dtype in ipairs(DTYPES) do
      local y = lg.tensor({ 0, 3, 100 }, { dtype = dtype })
      assert.same({ dtype, { 0, 3, 100 } }, { y.dtype, y:totable() })
    end
  end)

  it("keeps every bit of float64 and int64", function()
    assert.equal(0.1, lg.tensor(0.1, { dtype = "float64" }):item())
    assert.equal(0.1, (lg.zeros({}, { dtype = "float64" }) + 0.1):item())
    local large = ffi.new("int64_t", 2 ^ 60) + 1
    assert.truthy(
      tostring(lg.tensor({ large }, { dtype = "int64" })):find("1152921504606846977", 1, true)
    )
  end)

  it("copies a tensor, without its history", function()
    local x = lg.tensor({ 1, 2 }, { requires_grad = true })
    local y = lg.tensor(x):mul_(2)
    assert.same({ { 1, 2 }, { 2, 4 }, false }, { x:totable(), y:totable(), y.requires_grad })
  end)

  it("refuses lists that are not a block of numbers", function()
    local cyclic = {}
    cyclic[1] = cyclic
    raises(function() lg.tensor({ { 1, 2 }, { 3 } }) end, "ragged")
    raises(function() lg.tensor({ 1, { 2 } }) end, "ragged")
    raises(function() lg.tensor({ { 1 }, 2 }) end, "ragged")
    raises(function() lg.tensor({ 1, "2" }) end, '"2"')
    raises(function() lg.tensor({ 1, nil, 3 }) end, "list")
    raises(function() lg.tensor({ 1, dtype = "int8" }) end, '"dtype"')
    raises(function() lg.tensor({ lg.ones(2) }) end, "stack")
    raises(function() lg.tensor(cyclic) end, "contains itself")
    raises(function() lg.tensor({ 256 }, { dtype = "uint8" }) end, "256", "uint8")
    raises(function() lg.tensor(0 / 0, { dtype = "int32" }) end, "nan", "int32")
  end)

  it("takes a shape as a list or size by size", function()
    assert.same({ 2, 3 }, lg.zeros({ 2, 3 }).shape)
    assert.same({ 2, 3 }, lg.ones(2, 3).shape)
    assert.equal("int8", lg.ones(2, 3, { dtype = "int8" }).dtype)
    assert.same({ 3, 2 }, lg.ones(6):reshape(3, -1).shape)
    raises(function() lg.ones(2, 3):reshape(-1, nil) end, "reshape", "not nil")
    raises(function() lg.zeros(2.5) end, "zeros", "2.5")
    raises(function() lg.zeros(-1) end, "zeros", "-1")
    raises(function() lg.zeros(2 ^ 40, 2 ^ 40) end, "zeros")
    raises(function() lg.zeros({ 2 }, { dtyp = "int8" }) end, 'unknown option "dtyp"', "dtype")
  end)

  it("ranges as Lua's for does", function()
    for _, case in ipairs({ { 1, 5, 1 }, { 5, 1, -2 }, { 3, 2, 1 }, { 0, 1, 0.3 } }) do
      local visited = {}
      for i = case[1], case[2], case[3] do
        visited[#visited + 1] = i
      end
      holds(lg.range(unpack(case)), visited)
    end
    assert.same({ "int64", "float32" }, { lg.range(1, 2).dtype, lg.range(1, 2, 0.5).dtype })
    raises(function() lg.range(1, 2, 0) end, "step")
  end)

  it("makes the other patterns", function()
    assert.same(
      { 0.1, 0.7 },
      lg.linspace(0.1, 0.7, 8, { dtype = "float64" })[{ { 1, 8, step = 7 } }]:totable()
    )
    holds(lg.linspace(0, 1, 5), { 0, 0.25, 0.5, 0.75, 1 })
    holds(lg.linspace(2, 9, 1), { 2 })
    assert.same({ { 1, 0, 0 }, { 0, 1, 0 } }, lg.eye(2, 3):totable())
    assert.same({ true, true }, lg.full({ 2 }, true):totable())
    local like = lg.ones_like(lg.zeros({ 2 }, { dtype = "int16" }))
    assert.same({ "int16", { 1, 1 } }, { like.dtype, like:totable() })
  end)
end)

describe("random numbers", function()
  it("repeat from a seed or a saved state", function()
    lg.seed(3)
    local first, state = lg.rand(5), lg.get_rng_state()
    local second = lg.randn(5)
    assert.is_false(lg.equal(first, lg.rand(5)))
    lg.set_rng_state(state)
    assert.is_true(lg.equal(second, lg.randn(5)))
    lg.seed(3)
    assert.is_true(lg.equal(first, lg.rand(5)))
    raises(function() lg.set_rng_state(first) end, "get_rng_state")
  end)

  it("do not depend on the number of threads", function()
    local threads, draws = lg.get_threads(), {}
    for count = 1, 2 do
      lg.set_threads(count)
      lg.seed(1)
      draws[count] = lg.rand(300000)
    end
    lg.set_threads(threads)
    assert.is_true(lg.equal(draws[1], draws[2]))
  end)

  it("include both ends of randint, and every position in randperm", function()
    lg.seed(1)
    local dice, order = lg.randint(1, 6, { 500 }), lg.randperm(50):totable()
    assert.same({ "int64", 1, 6 }, { dice.dtype, dice:min():item(), dice:max():item() })
    assert.are_not.same(lg.range(1, 50):totable(), order)
    table.sort(order)
    assert.same(lg.range(1, 50):totable(), order)
  end)
end)

describe("operators", function()
  it("are elementwise, with a number on either side", function()
    local x = lg.tensor({ 1, 2 })
    holds(1 + x - 2 * x / 4, { 1.5, 2 })
    holds(-x ^ 2 + 2 ^ x, { 1, 0 })
    holds(-x % 3 + 5 % x, { 2, 2 })
    local whole = x:to("int32")
    assert.same({ "int32", "float32" }, { (whole + 1).dtype, (whole + 0.5).dtype })
  end)

  it("send comparisons to their functions", function()
    local x = lg.tensor(1)
    raises(function() return x < x end, "lt", "item")
    raises(function() return 1 >= x end, "ge", "item")
    raises(function() return x == 1 end, "eq", "item")
    raises(function() return 1 ~= x end, "ne", "item")
  end)

  it("make == identity", function()
    local x = lg.tensor(1, { requires_grad = true })
    x:backward()
    assert.is_true(x.grad == x.grad and x:to("float32") == x)
    assert.is_false(x == x:clone() or x == nil or x == "x" or x == {})
  end)

  it("give sizes", function()
    local x = lg.zeros(3, 4)
    assert.same({ 3, 4, 12, "{3, 4}" }, { #x, x:size(-1), x:numel(), tostring(x.shape) })
    assert.equal("is {3, 4}", "is " .. x.shape)
    assert.is_true(x.shape == x:size() and x.shape ~= x:t().shape)
    raises(function() return x:size(0) end, "counting starts at 1")
    raises(function() return #x:sum() end, "{}")
    raises(function() x.shape = { 12 } end, "shape")
  end)
end)

describe("equal and allclose", function()
  it("compare shapes, values, infinities and NaN", function()
    local inf, nan = lg.tensor(math.huge), lg.tensor(0 / 0)
    assert.is_false(lg.equal(lg.ones(2), lg.ones(1, 2)) or lg.equal(nan, nan))
    assert.is_true(lg.allclose(inf, inf) and lg.allclose(lg.zeros(0), lg.zeros(0)))
    assert.is_false(lg.allclose(lg.tensor(1), inf) or lg.allclose(nan, nan))
    assert.is_true(lg.allclose(nan, nan, { equal_nan = true }))
    assert.is_false(lg.allclose(lg.ones(2), 1.001))
    assert.is_true(lg.allclose(lg.ones(2), 1.001, { rtol = 0.01 }))
  end)
end)

describe("a NaN with every bit set", function()
  it("reaches Lua as a NaN", function()
    for dtype, bytes in pairs({ float16 = 2, bfloat16 = 2, float32 = 4, float64 = 8 }) do
      local x = lg.tensor({ 0, -math.huge }, { dtype = dtype })
      ffi.fill(x:data(), bytes, 255)
      assert.equal("nan", tostring(x[1]:item()))
      assert.equal("nan -inf", table.concat(x:totable(), " "))
      assert.matches("nan", tostring(x))
    end
  end)
end)

describe("tostring", function()
  it("aligns the elements and describes the tensor", function()
    assert.equal(
      "  1  -20\n 30    4\n[float32 {2, 2} on cpu]",
      tostring(lg.tensor({ { 1, -20 }, { 30, 4 } }))
    )
    assert.equal("is 0.5000 [float32 {} on cpu]", "is " .. lg.tensor(0.5))
    assert.equal(" true  false\n[bool {2} on cpu]", tostring(lg.tensor({ true, false })))
    assert.equal("[float32 {0, 3} on cpu]", tostring(lg.zeros(0, 3)))
    assert.matches("^1.0000e%-07 +nan +%-inf\n", tostring(lg.tensor({ 1e-7, 0 / 0, -1 / 0 })))
    assert.matches("^%[1%]\n0  0\n%[2%]\n0  0\n", tostring(lg.zeros(2, 1, 2)))
    assert.matches("on meta, no values", tostring(lg.zeros({ 2 }, { device = "meta" })))
  end)

  it("names the op that made it", function()
    local x = lg.tensor(0, { requires_grad = true })
    assert.equal("0 [float32 {} on cpu, requires_grad]", tostring(x))
    assert.equal("1 [float32 {} on cpu, from exp]", tostring(x:exp()))
  end)

  it("leaves out the middle of a large one", function()
    local text = tostring(lg.range(1, 10000):reshape(100, 100))
    assert.matches("^    1      2      3  ...     98     99    100\n", text)
    assert.matches("\n...\n 9701", text, 1, true)
    assert.is_true(#tostring(lg.zeros(7, 7, 7, 7, 7, 7)) < 20000)
  end)
end)

describe("indexing", function()
  local function grid() return lg.range(1, 12):reshape(3, 4) end

  it("picks positions and ranges", function()
    local x = grid()
    assert.same({ {}, 7 }, { x[2][3].shape, x[2][3]:item() })
    assert.same({ 9, 10, 11, 12 }, x[-1]:totable())
    assert.same({ 2, 6, 10 }, x[{ {}, 2 }]:totable())
    assert.same({ { 6, 7 }, { 10, 11 } }, x[{ { 2, -1 }, { 2, 3 } }]:totable())
    assert.same({ 4, 2 }, x[{ 1, { -1, 1, step = -2 } }]:totable())
    assert.same({ 4, 3, 2, 1 }, x[{ 1, { step = -1 } }]:totable())
    assert.same({ 0, 4 }, x[{ { 3, 2 } }].shape)
  end)

  it("explains a wrong index", function()
    local x = grid()
    raises(function() return x[0] end, "counting starts at 1")
    raises(function() return x[{ { 0, 2 } }] end, "counting starts at 1")
    raises(function() return x[4] end, "4")
    raises(function() return x[1.5] end, "1.5")
    raises(function() return x[{ { 1, 3, 2 } }] end, "three bare numbers")
    raises(function() return x[{ 1, 1, 1 }] end, "{3, 4}")
    raises(function() return x[1][1][1] end, "item")
  end)

  it("writes through views", function()
    local x = grid()
    x[1][2] = 0
    x[{ {}, -1 }] = lg.tensor({ -1, -2, -3 })
    x[3] = { 7, 7, 7, 7 }
    assert.same({ { 1, 0, 3, -1 }, { 5, 6, 7, -2 }, { 7, 7, 7, 7 } }, x:totable())
  end)
end)

describe("writes", function()
  it("change the tensor and return it", function()
    local x = lg.zeros(2)
    assert.is_true(
      rawequal(x, x:fill_(3):add_(1):mul_(lg.tensor({ 1, 2 })):sub_(1, { alpha = 2 }):div_(2))
    )
    holds(x, { 1, 3 })
    holds(x:zero_(), { 0, 0 })
  end)

  it("read an overlapping source first", function()
    local x = lg.range(1, 5)
    x[{ { 2, 5 } }] = x[{ { 1, 4 } }]
    holds(x, { 1, 1, 2, 3, 4 })
  end)

  it("change nothing when they are refused", function()
    local x, w = lg.ones(2), lg.ones({ 2 }, { requires_grad = true })
    raises(function() w:mul_(2) end, "mul_", "leaf")
    raises(function() x:add_(lg.ones(2, 2)) end, "add_", "{2, 2}")
    raises(function() x:unsqueeze(1):expand(3, 2):zero_() end, "zero_")
    raises(function() x:to("int32"):mul_(0.5) end, "int32")
    holds(x + w, { 2, 2 })
    lg.no_grad(function() w:mul_(2) end)
    holds(w, { 2, 2 })
  end)
end)

describe("shared memory", function()
  it("goes out through data", function()
    local x = lg.zeros({ 2, 2 }, { dtype = "int16" })
    x[2]:data()[1] = 9
    assert.same({ { 0, 0 }, { 0, 9 } }, x:totable())
    raises(function() x:t():data() end, "contiguous")
  end)

  it("comes in through from_pointer, whose owner lives as long as any view", function()
    local watched = setmetatable({}, { __mode = "v" })
    local function make()
      local array, owner = ffi.new("double[?]", 4, 1, 2, 3, 4), {}
      watched.owner = owner
      local x = lg.from_pointer(array, { 2, 2 }, { owner = owner })
      array[3] = 8
      return x[2]
    end
    local rows = { make() }
    lg.empty_cache()
    assert.same(
      { "float64", { 3, 8 }, true },
      { rows[1].dtype, rows[1]:totable(), watched.owner ~= nil }
    )
    rows[1] = nil
    lg.empty_cache()
    assert.is_nil(watched.owner)
  end)

  it("refuses what is plainly not enough memory", function()
    raises(function() lg.from_pointer(ffi.new("float[3]"), { 4 }) end, "16 bytes")
    raises(function() lg.from_pointer(ffi.new("float *"), { 4 }) end, "NULL")
    raises(function() lg.from_pointer(4096, { 4 }) end, "pointer")
  end)
end)

describe("cross_entropy", function()
  local logits = lg.tensor({ { 1, 2, 3 }, { 1, 0, -1 }, { 0, 4, 0 } }, { dtype = "float64" })
  local logs, labels = logits:log_softmax():totable(), lg.tensor({ 3, 1, 2 }, { dtype = "int64" })
  local each = { -logs[1][3], -logs[2][1], -logs[3][2] }

  it("reduces, and ignores a label", function()
    holds(lg.cross_entropy(logits, labels, { reduction = "none" }), each)
    holds(lg.cross_entropy(logits, labels, { reduction = "sum" }), each[1] + each[2] + each[3])
    holds(lg.cross_entropy(logits, labels, { ignore_index = 1 }), (each[1] + each[3]) / 2)
  end)

  it("weighs the classes, with smoothing too", function()
    local w = { 1, 2, 5 }
    local function smoothed(row, label)
      local spread = -(w[1] * logs[row][1] + w[2] * logs[row][2] + w[3] * logs[row][3]) / 3
      return 0.9 * w[label] * each[row] + 0.1 * spread
    end
    local options = { weight = lg.tensor(w, { dtype = "float64" }), ignore_index = -100 }
    local some = lg.tensor({ 3, -100, 2 }, { dtype = "int64" })
    holds(lg.cross_entropy(logits, some, options), (5 * each[1] + 2 * each[3]) / 7)
    options.label_smoothing = 0.1
    holds(lg.cross_entropy(logits, some, options), (smoothed(1, 3) + smoothed(3, 2)) / 7)
  end)

  it("takes one example, classes in dimension 2, and probabilities", function()
    holds(lg.cross_entropy(logits[1], labels[1]), each[1])
    holds(
      lg.cross_entropy(logits:t():unsqueeze(1), labels:unsqueeze(1), { reduction = "none" }),
      each
    )
    local certain = lg.eye(3, { dtype = "float64" }):index_select(1, labels)
    holds(lg.cross_entropy(logits, certain, { reduction = "none" }), each)
    raises(function() lg.cross_entropy(logits, labels:unsqueeze(2)) end, "{3, 3}", "{3, 1}")
    raises(function() lg.cross_entropy(logits, labels:to("float32")) end, "int64")
  end)
end)
