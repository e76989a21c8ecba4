-- Tensors with more than 2^31 elements. It needs 7 GB of memory, so only `make test-large` runs it.
local helper = require("spec.helper")
local lg = require("luagrad")
local process = require("spec.robust.support.process")

local holds = helper.holds

local N = 2 ^ 31 + 64
local PAST = 2 ^ 31 + 7

local function long(list) return lg.tensor(list, { dtype = "int64", device = helper.device }) end

local function filled(shape, value, dtype)
  return lg.full(shape, value, { dtype = dtype, device = helper.device })
end

it("a product's strides may pass 32 bits", function()
  -- Only the pages that are touched take memory.
  lg.scope(function()
    local wide = require("luagrad.internal.engine").empty({ 2, N }, "float32", helper.device)
    local corner = wide[{ {}, { 1, 2 } }]:copy_({ { 1, 2 }, { 3, 4 } })
    holds(corner:matmul(corner), { 7, 10, 15, 22 })
    holds(corner:t():matmul(corner:t()), { 7, 15, 10, 22 })
  end)
end)

describe("past 2^31 elements", function()
  local x
  local function case(name, f)
    it(name, function()
      lg.empty_cache(helper.device)
      lg.scope(f)
    end)
  end

  lazy_setup(function()
    lg.empty_cache(helper.device)
    if helper.device == "cpu" then process.limit_memory(7e9) end
    x = filled({ N }, 1, "int8")
    x[PAST], x[-1] = 9, -3
  end)

  case("elementwise ops work, strided, in place and compiled", function()
    local function check(f, at, expected)
      lg.scope(function() holds(f(x):reshape(-1)[long(at)], expected) end)
    end
    check(function(a) return a * a end, { 1, PAST, N }, { 1, 81, 9 })
    check(function(a) return a:flip(1):add_(2) end, { 1, N + 1 - PAST, N }, { -1, 11, 3 })
    check(
      function(a) return a:reshape(-1, 64):gt(x[{ { 1, 64 } }]) end,
      { PAST, N },
      { true, false }
    )
    check(lg.compile(function(a) return a * 2 + 1 end), { 1, PAST, N }, { 3, 19, -5 })
  end)

  case("reductions work", function()
    holds(x:sum(), N + 4, 0)
    holds(lg.stack({ x:max(), x:min() }), { 9, -3 })
    holds(lg.stack({ x:argmax(), x:argmin() }), { PAST, N }, 0)
    holds(x:reshape(-1, 64):sum(1)[7], N / 64 + 8, 0)
    holds(x:reshape(64, -1):argmax(2)[-1], PAST - N / 64 * 63, 0)
    holds(lg.compile(function(a) return (a * 2):sum() end)(x), 2 * N + 8, 0)
    holds(filled({}, 1, "float32"):expand(N):mean(), 1)
  end)

  case("indexing works", function()
    local at = long({ PAST, -1, 1 })
    holds(x[at], { 9, -3, 1 })
    holds(x:gather(1, at), { 9, -3, 1 })
    holds(x[{ { 7, N, step = 2 ^ 31 } }]:clone(), { 1, 9 })
    holds(x:reshape(-1, 64):index_select(1, long({ N / 64 }))[1][7], 9)
    lg.scope(function() holds(x:scatter(1, at, x[at] + 5)[at], { 14, 2, 6 }) end)
    lg.scope(function() holds(lg.cat({ x, x[at] })[long({ PAST, N + 2 })], { 9, -3 }) end)
  end)

  case(
    "a product's inner size may pass 32 bits",
    function() holds(x:matmul(x), (N - 2 + 81 + 9) % 256 - 256) end
  )

  case("scans work", function()
    x = nil
    lg.empty_cache(helper.device)
    local ones = filled({}, 1, "bfloat16")
    lg.scope(function() holds(ones:expand(N):cumsum(1)[long({ 5, N })], { 5, N }, 1e-2) end)
    lg.empty_cache(helper.device)
    holds((ones * 2):expand(N / 64, 64):cumprod(2)[{ -1, { 9, 10 } }], { 512, 1024 })
  end)
end)
