-- Composite ops take memory in proportion to their inputs and results, and sum in a wide type.
local helper = require("spec.helper")
local lg = require("luagrad")
local holds = helper.holds

local PLACE = { device = helper.device }
local function R(...) return lg.randn({ ... }, PLACE) end
local function I(high, ...) return lg.randint(1, high, { ... }, PLACE) end
local function full(shape, value, dtype)
  return lg.full(shape, value, { dtype = dtype, device = helper.device })
end

local function bytes(tensors)
  local total = 0
  for _, x in ipairs(tensors) do
    total = total + x:numel() * (x.dtype:find("64") and 8 or 4)
  end
  return total
end

--- The most bytes that `f` adds, and its result.
local function peak(f, ...)
  local before = helper.settled_bytes(true)
  local y = f(...)
  return lg.memory(helper.device).peak - before, y
end

describe("peak memory", function()
  local STEPS = { 1, 1, 1, 1, 1, 1 }
  local RIMS = { { 1, 0 }, { 1, 0 }, { 1, 0 }, { 1, 0 }, { 0, 1 }, { 0, 1 } }
  -- An expression, a bound on its and its gradient's bytes over the inputs' and result's, inputs.
  -- stylua: ignore
  for _, case in ipairs({
    { "a:interpolate({ 45, 85 }, { mode = 'bicubic' })", 3, R(1, 4, 64, 64) },
    { "a:interpolate({ 4, 512 }, { mode = 'bilinear' })", 3, R(1, 4, 512, 4) },
    { "a:interpolate({ 3, 512 }, { mode = 'area' })", 3, R(1, 4, 64, 64) },
    { "a:to('float16'):prod()", 5, R(9000) },
    { "a:searchsorted(b)", 2, (R(9000):sort()), R(9000) },
    { "a:abs():multinomial(9000, { replacement = true })", 5, R(9000) },
    { "a:repeat_interleave(b)", 5, R(9000), I(3, 9000) },
    { "a:roll(STEPS, { 1, 2, 3, 4, 5, 6 })", 2, R(5, 5, 5, 5, 5, 5) },
    { "a:pad(RIMS, { mode = 'circular' })", 3, R(5, 5, 5, 5, 5, 5) },
    { "lg.einsum('bi,ijk,bj->bk', a, b, c)", 4, R(128, 32), R(32, 32, 2), R(128, 32) },
    { "lg.einsum('bi,ijk,bj->bk', a, b, c)", 6, R(1024, 64), R(64, 64, 64), R(1024, 64) },
    { "lg.einsum('bi,ijk,bj,bk->', a, b, c, c)", 6, R(1024, 64), R(64, 64, 64), R(1024, 64) },
    { "a:matmul(b)", 3, R(64, 64), R(64, 64, 1) },
    { "a:matmul(b)", 3, R(32, 4, 1, 32), R(1, 4, 32, 32) },
    { "lg.linalg.solve(a, b)", 4, R(32, 32), R(64, 32, 1) },
    { "lg.linspace(0, 1, 9000, { device = a.device })", 6, R(1) },
    { "lg.range(0.5, 9000, { device = a.device })", 6, R(1) },
    { "lg.nn.init.trunc_normal_(a:detach())", 3, R(9000) },
  }) do
    it("of " .. case[1] .. " is in proportion", function()
      local source = "local lg, STEPS, RIMS, a, b, c = ...; return " .. case[1]
      local f, inputs = assert(loadstring(source)), { unpack(case, 3) }
      for _, x in ipairs(inputs) do
        x.requires_grad = x.dtype == "float32"
      end
      local used, result = peak(function()
        local y = f(lg, STEPS, RIMS, unpack(inputs))
        if y.requires_grad then y:sum():backward() end
        return y
      end)
      local ratio = used / bytes({ result, unpack(inputs) })
      assert(ratio < case[2], ratio)
    end)
  end

  it("of allclose is less than that of its inputs", function()
    local a, b = R(9000), R(9000)
    assert.is_true(peak(lg.allclose, a, b) < bytes({ a }))
  end)

  it("of a few elements of a view does not depend on its size", function()
    local view, i = R(4, 50000):t()[{ {}, { 1, 3 } }], I(3, 10)
    assert.is_true(peak(function() return view[{ i, i }] end) < 20000)
    assert.is_true(peak(function() view[{ i, i }] = 0 end) < 20000)
  end)
end)

describe("einsum in slices", function()
  local a, w, b = R(301, 32):to("float64"), R(32, 32, 32):to("float64"), R(301, 32):to("float64")
  for equation, dims in pairs({ ["bi,ijk,bj->kb"] = { 2 }, ["bi,ijk,bj->k"] = { 1, 2 } }) do
    local function sliced(x) return lg.einsum(equation, x, w, b) end
    local function whole(x)
      local y = (x:matmul(w:reshape(32, -1)):reshape(-1, 32, 32) * b:unsqueeze(3)):sum(dims)
      return #dims == 1 and y:t() or y
    end
    it("gives the values and derivatives of " .. equation, function()
      local function slope(f)
        return lg.grad(function(x) return f(x):square():mean() end)
      end
      local function curve(f)
        return lg.grad(function(x) return slope(f)(x):sum() end)
      end
      for _, transform in ipairs({
        lg.compile,
        slope,
        curve,
        function(f) return lg.compile(slope(f)) end,
      }) do
        assert.is_true(lg.allclose(transform(sliced)(a), transform(whole)(a)))
      end
    end)
  end
end)

describe("a sum inside an op", function()
  it("of integers or bools is int64", function()
    local labels = full({ 300 }, 1, "int64")
    for dtype, value in pairs({ bool = true, uint8 = 200, int8 = -100, int32 = 2 ^ 30 }) do
      local x, total = full({ 300 }, value, dtype), 300 * (value == true and 1 or value)
      holds(labels:bincount({ weights = x }), total, 0)
      holds(lg.einsum("a->", x), total, 0)
      holds(lg.einsum("aa", x:expand({ 300, 300 })), total, 0)
      holds(lg.einsum("a,b,b->", x, full({ 2 }, 1, dtype), full({ 2 }, 1, dtype)), 2 * total, 0)
    end
  end)

  it("of halves is rounded only at the end", function()
    local y = lg.einsum("a,b->b", full({ 4 }, 2 ^ 15, "float16"), full({ 1 }, 2 ^ -7, "float16"))
    assert.same({ "float16", 1024 }, { y.dtype, y:item() })
  end)
end)

describe("the median of a long row", function()
  it("is the middle of its sorted values, ties included", function()
    for _, dtype in ipairs({ "float16", "float32", "float64", "int8", "int64" }) do
      local x = (R(301, 3) * 20):to(dtype)
      holds(x:median(1), x:sort(1)[151], 0)
      holds(lg.vmap(lg.median)(x:t():flip(2)), x:sort(1)[151], 0)
      holds(x[{ { 1, 300 } }]:median(), x[{ { 1, 300 } }]:flatten():sort()[450], 0)
    end
    local equal = full({ 301 }, 1, "float32")
    holds(lg.grad(lg.median)(equal):argmax(), 151)
  end)

  if helper.device == "cpu" then
    it("takes no copy of it", function()
      local x = R(900000)
      assert.is_true(peak(lg.median, x) < bytes({ x }) / 2)
    end)
  end
end)
