local engine = require "luagrad.internal.engine"
local helper = require "spec.helper"
local lg = require "luagrad"

local inf, nan = math.huge, 0 / 0
local DTYPES = {
  "bool",
  "uint8",
  "int8",
  "int16",
  "int32",
  "int64",
  "float16",
  "bfloat16",
  "float32",
  "float64",
}

local function tensor(values, dtype) return lg.tensor(values, { dtype = dtype }) end

local function pick(list) return list[math.random(#list)] end

-- Small whole numbers in a random layout, and a function that reads one from the raw memory.
local function random_view(shape, dtype, may_broadcast)
  local ndim, sizes, order, key = #shape, {}, {}, {}
  for i = 1, ndim do
    table.insert(order, math.random() < 0.3 and math.random(i) or i, i)
  end
  local steps, inverse = {}, {}
  for place, dim in ipairs(order) do
    steps[dim] = pick({ 1, 1, 1, 1, -1, 2, may_broadcast and 0 or 1, may_broadcast and 0 or 3 })
    sizes[place] = math.max(shape[dim] * math.abs(steps[dim]), 1)
    inverse[dim] = place
  end
  local base = lg.randint(0, 5, sizes):to(dtype)
  local strides, stride = {}, 1
  for place = ndim, 1, -1 do
    strides[order[place]], stride = stride, stride * sizes[place]
  end
  for dim, step in ipairs(steps) do
    key[dim] = step < 0 and { -1, 1, step = step } or { 1, -1, step = math.max(step, 1) }
  end
  local data = base:data()
  return base:permute(inverse)[key],
    function(index)
      local offset = 0
      for dim = ndim, 1, -1 do
        local position = index % shape[dim]
        offset = offset
          + strides[dim] * (steps[dim] < 0 and shape[dim] - 1 - position or position * steps[dim])
        index = (index - position) / shape[dim]
      end
      return base and tonumber(data[offset])
    end
end

describe("the map kernel #map", function()
  it("walks any layouts, across tiles and threads", function()
    math.randomseed(3)
    lg.seed(3)
    local formulas = {
      { engine.formula_parse("one", "a b", "a * b"), function(a, b) return a * b end },
      {
        engine.formula_parse("many", "a b", "s = a + b; s * s + a"),
        function(a, b) return (a + b) ^ 2 + a end,
      },
    }
    local shapes = {
      { 1 },
      { 37 },
      { 20011 },
      { 5, 3 },
      { 3001, 3 },
      { 2, 5003 },
      { 67, 300 },
      { 130, 131 },
      { 7, 33, 40 },
      { 500, 2, 2 },
      { 3, 4, 5, 6, 7 },
    }
    for round = 1, 150 do
      local shape, formula = pick(shapes), pick(formulas)
      local dtype = pick({ "float32", "float32", "float64", "uint8", "int16", "int32", "int64" })
      local a, read_a = random_view(shape, dtype, true)
      local b, read_b = random_view(shape, pick({ dtype, dtype, "uint8" }), true)
      local result, read_result = random_view(shape, dtype)
      local copy, read_copy = random_view(shape, pick({ dtype, "float64" }))
      engine.map_into(formula[1], { result }, { a, b })
      copy:copy_(a)
      for i = 0, result:numel() - 1 do
        if read_result(i) ~= formula[2](read_a(i), read_b(i)) or read_copy(i) ~= read_a(i) then
          error(("round %d, shape %s, %s: element %d"):format(round, result.shape, dtype, i))
        end
      end
    end
  end)

  it("reads every input before it stores a result in place", function()
    for _, size in ipairs({ 1, 19, 70001 }) do
      local x, y, z = lg.full({ size }, 2), lg.full({ size }, 3), lg.zeros(size)
      local function run(text, ...)
        engine.map_into(engine.formula_parse("update", "x y k", text), { x, y, z }, { x, y, 10 })
        for i, value in ipairs({ ... }) do
          assert(({ x, y, z })[i]:eq(value):all():item(), text)
        end
      end
      run("y, x, x", 3, 2, 2)
      run("s = x + y; s, x * y, s", 5, 6, 5)
      run("x + 1, x * k, y - x", 6, 50, 1)
      run("k * k + 1, 7, x", 101, 7, 6)
    end
  end)

  it("converts between every pair of dtypes", function()
    local values = lg.range(0, 599):to("int64") % 101
    for _, from in ipairs(DTYPES) do
      for _, to in ipairs(DTYPES) do
        local expected = (from == "bool" or to == "bool") and values:ne(0):to("int64") or values
        assert(lg.equal(values:to(from):to(to):to("int64"), expected), from .. " to " .. to)
      end
    end
  end)

  it("truncates and then wraps floats into integers", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      helper.holds(tensor({ 2.9, -2.9, 300, -129 }, dtype):to("int8"), { 2, -2, 44, 127 }, 0)
      helper.holds(
        tensor({ -1.5, 2 ^ 31, 2 ^ 32 + 512, nan, inf }, dtype):to("int32"),
        { -1, -2 ^ 31, 512, 0, 0 },
        0
      )
      helper.holds(
        tensor({ 2 ^ 63, -2 ^ 64 - 2 ^ 50, 1e38 }, dtype):to("int64"),
        { -2 ^ 63, -2 ^ 50, 0 },
        0
      )
      helper.holds(tensor({ 0.25, 256, nan, 0 }, dtype):to("bool"), { true, true, true, false })
    end
    helper.holds(tensor({ 256, 2 ^ 32 }, "int64"):to("bool"), { true, true })
    helper.holds(tensor({ -1.5, 300 }, "float16"):to("uint8"), { 255, 44 }, 0)
  end)

  it("gives narrow integers the answers of wide ones", function()
    local x = tensor({ 0, 44, 200, 255 }, "uint8")
    helper.holds(x + x, { 0, 88, 144, 254 }, 0)
    helper.holds(x:eq(300), { false, false, false, false })
    helper.holds(x:gt(-1), { true, true, true, true })
    helper.holds(tensor({ 2 ^ 31 - 1 }, "int32") + 1, { -2 ^ 31 }, 0)
    helper.holds((x:gt(0) + x:gt(100)):to("int32"), { 0, 1, 1, 1 }, 0)
  end)

  it("reads every half, and rounds to the nearest with ties to even", function()
    for dtype, largest in pairs({ float16 = 0x7bff, bfloat16 = 0x7f7f }) do
      local fraction_bits, bias = dtype == "float16" and 10 or 7, dtype == "float16" and 15 or 127
      local exact, between, even = {}, {}, {}
      for bits = 0, largest + 1 do
        local exponent, fraction =
          math.floor(bits / 2 ^ fraction_bits), bits % 2 ^ fraction_bits / 2 ^ fraction_bits
        exact[bits + 1] = (exponent > 0 and 1 + fraction or 2 * fraction) * 2 ^ (exponent - bias)
      end
      for i = 1, largest + 1 do
        between[i] = (exact[i] + exact[i + 1]) / 2
        even[i] = i == largest + 1 and inf or exact[i + (i + 1) % 2]
      end
      exact[largest + 2] = inf
      local ties = tensor(between, "float32")
      helper.holds(tensor(exact, "float32"):to(dtype), exact, 0)
      helper.holds(ties:to(dtype), even, 0)
      helper.holds(-(-ties):to(dtype), even, 0)
      helper.holds(
        (ties * (1 + 2 ^ -14)):to(dtype),
        tensor(exact, "float32"):narrow(1, 2, largest + 1),
        0
      )
      helper.holds(tensor({ nan, -inf }, "float32"):to(dtype), { nan, -inf }, 0)
    end
  end)

  it("keeps subnormals, unless a formula asks to drop them", function()
    local x = lg.tensor({ 2 ^ -140, -2 ^ -100, 1, nan })
    helper.holds(x * 0.5, { 2 ^ -141, -2 ^ -101, 0.5, nan }, 0)
    helper.holds(
      engine.map2(engine["function"]("drop_below"), x, 2 ^ -110),
      { 0, -2 ^ -100, 1, nan },
      0
    )
  end)
end)
