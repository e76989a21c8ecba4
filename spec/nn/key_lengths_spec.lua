-- Attention over a cache that is partly filled.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same = support.random, support.same

local function whole(values) return support.tensor(values):to("int64") end

--- The result, and the gradients of q, k and v.
local function with_gradients(f, q, k, v)
  local gradients = lg.grad(function(x) return f(unpack(x)):to("float32"):sin():sum() end)({
    q,
    k,
    v,
  })
  return { f(q, k, v), gradients }
end

--- The same attention from slices, an example at a time.
local function by_slices(lengths, options)
  return function(q, k, v)
    local rows = {}
    for b, length in ipairs(lengths) do
      local mask = options.mask and options.mask:narrow(2, 1, length)
      local keys, values = k[b]:narrow(2, 1, length), v[b]:narrow(2, 1, length)
      rows[b] = lg.attention(q[b], keys, values, { causal = options.causal, mask = mask })
    end
    return lg.stack(rows, 1)
  end
end

describe("attention with key_lengths", function()
  before_each(function() lg.seed(5) end)

  it("is attention to the first keys, whatever the others hold", function()
    local lengths, capacity = { 70, 0, 3 }, 140
    for _, queries in ipairs({ 1, 7 }) do
      local q, k, v = random(3, 1, queries, 4), random(3, 1, capacity, 4), random(3, 1, capacity, 6)
      for b, length in ipairs(lengths) do
        k[{ b, {}, { length + 1, -1 } }], v[{ b, {}, { length + 1, -1 } }] = 0 / 0, 1 / 0
      end
      local scores = random(queries, capacity)
      for _, options in ipairs({
        {},
        { causal = true },
        { mask = scores:gt(-1) },
        { mask = scores, causal = true },
      }) do
        local expected = with_gradients(by_slices(lengths, options), q, k, v)
        options.key_lengths = whole(lengths)
        same(
          with_gradients(function(...)
            local a, b, c = ...
            return lg.attention(a, b, c, options)
          end, q, k, v),
          expected,
          1e-4
        )
      end
    end
  end)

  it("takes one length for all, from one trace", function()
    local q, k, v = random(2, 2, 1, 4), random(2, 2, 9, 4), random(2, 2, 9, 4)
    local f, runs = support.counted(
      function(length) return lg.attention(q, k, v, { causal = true, key_lengths = length }) end
    )
    for length = 1, 9, 2 do
      same(f(whole(length)), by_slices({ length, length }, {})(q, k, v))
    end
    assert.equal(1, runs())
  end)

  it("has tangents, and maps over lengths", function()
    local q, k, v = random(1, 1, 2, 4), random(1, 1, 5, 4), random(1, 1, 5, 4)
    local function attend(x, length)
      return lg.attention(q, x, v, { causal = true, key_lengths = length })
    end
    local function sliced(x, length) return by_slices({ length }, { causal = true })(q, x, v) end
    same(
      { lg.jvp(function(x) return attend(x, whole(3)) end, k, v) },
      { lg.jvp(function(x) return sliced(x, 3) end, k, v) }
    )
    same(
      lg.vmap(function(length) return attend(k, length) end)(whole({ 4, 2 })),
      lg.stack({ sliced(k, 4), sliced(k, 2) }, 1)
    )
  end)

  it("needs no memory or time for the rest of the cache", function()
    local q, row = random(1, 1, 1, 4):to("bfloat16"), random(1, 1, 1, 4):to("bfloat16")
    local endless = row:expand(1, 1, 2 ^ 30, 4)
    same(lg.attention(q, endless, endless, { key_lengths = { 3 } }), row, 1e-2)
  end)

  it("refuses lengths that do not fit", function()
    local x = random(2, 1, 3, 4)
    local function attend(lengths)
      return function() return lg.attention(x, x, x, { key_lengths = lengths }):totable() end
    end
    helper.raises(attend(whole(4)), "attention", "from 0 to the number of keys")
    helper.raises(attend({ 1, -1 }), "attention", "from 0 to the number of keys")
    helper.raises(attend({ 1, 1, 1 }), "attention", "key_lengths of shape {3}")
    helper.raises(attend(random(2)), "attention", "must be integers")
  end)
end)
