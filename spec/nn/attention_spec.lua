-- Attention with grouped heads, and for a few queries over a long cache.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local DEVICE = helper.device

local function randn(...) return lg.randn(...):to(DEVICE) end
local function wide(x) return x:detach():to("cpu"):to("float64") end

local function assert_near(actual, expected, tolerance)
  assert.equal(expected.shape, actual.shape)
  local off = ((wide(actual) - wide(expected)):abs():max() / wide(expected):abs():max()):item()
  assert(off <= tolerance, ("%s %s is off by %g"):format(actual.dtype, actual.shape, off))
end

--- From core ops, in float64. `kept` broadcasts to the scores.
local function reference(q, k, v, kept)
  local function repeated(x)
    return x:unsqueeze(3)
      :expand(#x, x:size(2), q:size(2) / x:size(2), x:size(3), x:size(4))
      :flatten(2, 3)
  end
  local weights = (q:matmul(repeated(k):transpose(3, 4)) / math.sqrt(q:size(4))):exp() * kept
  return (weights / lg.maximum(weights:sum(4, { keepdim = true }), 1e-100)):matmul(repeated(v))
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
