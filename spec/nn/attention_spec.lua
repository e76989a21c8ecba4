-- Attention with grouped heads, with dropout, and for a few queries over a long cache.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local DEVICE = helper.device

local function randn(...) return lg.randn(...):to(DEVICE) end
local wide, assert_near = support.wide, support.assert_near

--- From core ops. `kept` and the `factor` on the weights broadcast to the scores.
local function reference(q, k, v, kept, factor)
  local function repeated(x)
    return x:unsqueeze(3)
      :expand(#x, x:size(2), q:size(2) / x:size(2), x:size(3), x:size(4))
      :flatten(2, 3)
  end
  local weights = (q:matmul(repeated(k):transpose(3, 4)) / math.sqrt(q:size(4))):exp() * kept
  return (weights / lg.maximum(weights:sum(4, { keepdim = true }), 1e-30) * (factor or 1)):matmul(
    repeated(v)
  )
end

local function with_gradients(f, q, k, v)
  local gradients = lg.grad(function(x) return f(unpack(x)):sin():sum() end)({ q, k, v })
  return { f(q, k, v), unpack(gradients) }
end

describe("attention", function()
  before_each(function() lg.seed(1) end)

  it("shares each head of k and v among a group of q's", function()
    for _, queries in ipairs({ 1, 3, 21 }) do
      local q, k, v =
        randn(2, queries, 6, 8):transpose(2, 3), randn(2, 2, 30, 8), randn(2, 2, 30, 5)
      local mask, lengths = lg.rand(6, queries, 30):lt(0.8), lg.randint(22, 30, { 2, 6 })
      local keys, ends = lg.range(1, 30), lg.range(1 - queries, 0):unsqueeze(2)
      for _, each_head in ipairs({ false, true }) do
        local given = each_head and lengths or lengths:select(2, 1)
        local kept = keys:le(given:reshape(2, -1, 1, 1) + ends):logical_and(mask)
        local options = { causal = true, mask = mask:to(DEVICE), key_lengths = given:to(DEVICE) }
        local function fast(a, b, c) return lg.attention(a, b, c, options) end
        local expected = with_gradients(
          function(a, b, c) return reference(a, b, c, kept) end,
          wide(q),
          wide(k),
          wide(v)
        )
        for i, result in ipairs(with_gradients(fast, q, k, v)) do
          assert_near(result, expected[i], 1e-5)
        end
      end
    end
  end)

  it("adds a mask of floats, in a kernel when no gradient is wanted", function()
    for _, queries in ipairs({ 2, 70 }) do
      local q, k, v = randn(2, 4, queries, 8), randn(2, 2, 75, 8), randn(2, 2, 75, 5)
      for _, sizes in ipairs({ { 2, 1, 1, 75 }, { queries, 75 } }) do
        local mask = lg.randn(sizes):masked_fill(lg.rand(sizes):lt(0.3), -math.huge)
        local expected = reference(wide(q), wide(k), wide(v), wide(mask):exp())
        assert_near(lg.attention(q, k, v, { mask = mask:to(DEVICE) }), expected, 1e-5)
      end
    end
  end)

  it("refuses heads that do not make groups", function()
    for _, heads in ipairs({ { 6, 4, 4 }, { 6, 2, 3 }, { 6, 6, 2 }, { 2, 4, 4 } }) do
      local q, k, v = randn(heads[1], 2, 4), randn(heads[2], 2, 4), randn(heads[3], 2, 4)
      assert.error_matches(function() lg.attention(q, k, v) end, "do not fit")
    end
  end)

  it("reads a long cache for a few queries, in any dtype", function()
    -- Heads of q and of k, queries, keys and width.
    for _, sizes in ipairs({
      { 6, 2, 1, 700, 64 },
      { 12, 1, 1, 257, 20 },
      { 2, 2, 7, 390, 9 },
      { 1, 1, 1, 300, 24 },
    }) do
      local heads, shared, queries, keys, width = unpack(sizes)
      local kept = lg.ones({ queries, keys }, { dtype = "bool" }):tril(keys - queries)
      local mask = lg.range(1, keys):gt(130)
      for dtype, tolerance in pairs({
        float64 = 1e-12,
        float32 = 1e-5,
        float16 = 2e-3,
        bfloat16 = 1e-2,
      }) do
        local q = (randn(1, heads, queries, width) * 3):to(dtype)
        local k, v =
          randn(1, shared, keys, width):to(dtype), randn(1, shared, keys, width):to(dtype)
        local expected = reference(wide(q), wide(k), wide(v), kept:logical_and(mask))
        k:narrow(3, 1, 130):fill_(0 / 0)
        v:narrow(3, 1, 130):fill_(math.huge)
        local function attend()
          return lg.attention(q, k, v, { causal = true, mask = mask:to(DEVICE) })
        end
        assert_near(attend(), expected, tolerance)
        if DEVICE == "cpu" then support.same_on_any_threads(attend) end
      end
    end
  end)

  it("lets a NaN that it sees, anywhere in a long cache, reach the result", function()
    for _, spoiled in ipairs({ 2, 3 }) do
      local inputs = { randn(1, 4), randn(300, 4), randn(300, 4) }
      inputs[spoiled][200]:fill_(0 / 0)
      assert(lg.attention(unpack(inputs)):isnan():all():item())
    end
  end)
end)

describe("attention with dropout", function()
  local function seeded(f, ...)
    lg.seed(7)
    return f(...)
  end

  --- The factor on each weight under that seed: with equal scores and v = 1, it is the result.
  local function factors(q, k, dropout)
    local keys = k:size(3)
    local eye = lg.eye(keys):to(DEVICE):expand(1, k:size(2), keys, keys)
    return wide(seeded(lg.attention, q * 0, k, eye, { dropout = dropout })) * keys
  end

  it("keeps each weight by its own toss, and scales those that it keeps", function()
    local found = factors(randn(2, 2, 64, 4), randn(2, 2, 70, 4), 0.25)
    local kept = found:gt(0):to("float64")
    assert_near(found, kept / 0.75, 1e-5)
    assert.near(0.75, kept:mean():item(), 0.015)
    for dim = 1, 4 do
      assert.near(0.75 ^ 2, (kept * kept:roll(1, dim)):mean():item(), 0.02)
    end
    local x = randn(1, 1, 9, 4)
    assert.is_false(
      lg.equal(lg.attention(x, x, x, { dropout = 0.5 }), lg.attention(x, x, x, { dropout = 0.5 }))
    )
    assert(lg.attention(x, x, x, { dropout = 1 }):eq(0):all():item())
  end)

  it("drops the same weights in the value, the gradient and the composite", function()
    for _, sizes in ipairs({ { 1, 9 }, { 70, 75 } }) do
      local queries, keys = unpack(sizes)
      lg.seed(queries)
      local q, k, v = randn(1, 4, queries, 8), randn(1, 2, keys, 8), randn(1, 2, keys, 6)
      local factor, mask = factors(q, k, 0.3), lg.rand(queries, keys):lt(0.9)
      local kept = lg.ones({ queries, keys }, { dtype = "bool" })
        :tril(keys - 1 - queries)
        :logical_and(mask)
      local expected = with_gradients(
        function(a, b, c) return reference(a, b, c, kept, factor) end,
        wide(q),
        wide(k),
        wide(v)
      )
      -- Under a gradient, a mask of floats takes the composite.
      for _, given in ipairs({ mask, lg.where(mask, 0, -math.huge) }) do
        local options =
          { causal = true, dropout = 0.3, mask = given:to(DEVICE), key_lengths = { keys - 1 } }
        local function fast(a, b, c) return seeded(lg.attention, a, b, c, options) end
        for dtype, tolerance in pairs({ float32 = 1e-5, float16 = 1e-2 }) do
          for i, result in ipairs(with_gradients(fast, q:to(dtype), k:to(dtype), v:to(dtype))) do
            assert_near(result, expected[i], tolerance)
          end
        end
      end
    end
  end)

  it("holds under every transform", function()
    lg.seed(1)
    local x, direction = randn(1, 2, 10, 4), randn(1, 2, 10, 4)
    local factor = factors(x, x, 0.4):to("float32"):to(DEVICE)
    local function results(attend)
      local function f(a) return attend(a):sin():sum() end
      local gradient = lg.grad(f)
      local compiled = lg.compile(gradient)
      compiled(x)
      return {
        seeded(compiled, x),
        seeded(lg.grad(lg.checkpoint(f)), x),
        select(2, seeded(lg.jvp, attend, x, direction)),
        seeded(lg.grad(function(a) return (gradient(a) * direction):sum() end), x),
        seeded(lg.jacobian(function(a) return attend(a):sum({ 1, 2, 3 }) end), x),
      }
    end
    local expected = results(function(a) return reference(a, a, a, 1, factor) end)
    local function attend(a) return lg.attention(a, a, a, { dropout = 0.4 }) end
    for i, result in ipairs(results(attend)) do
      assert_near(result, expected[i], 1e-4)
    end
    local twice = lg.vmap(attend)(lg.stack({ x, x }))
    assert.is_false(lg.equal(twice[1], twice[2]))
  end)
end)
