-- The memory that a function's traces share.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same = support.random, support.same

local WIDTH = 32

local function layers(x, w)
  local y = x:matmul(w):tanh()
  return (y:matmul(w):softmax():matmul(w) + y * lg.rand_like(y)):matmul(w):sum()
end

describe("a function's traces", function()
  it("hold the memory of the largest alone, and keep their results as it moves", function()
    local f, runs = support.counted(layers)
    local w, batches, held = random(WIDTH, WIDTH), {}, {}
    for i, size in ipairs({ 140, 160, 150, 20 }) do
      batches[i] = random(size, WIDTH)
    end
    local before = helper.settled_bytes()
    for round = 1, 4 do
      for i, x in ipairs(batches) do
        for _ = 1, round == 1 and 3 or 1 do
          lg.scope(function()
            lg.seed(round)
            local expected = layers(x, w)
            lg.seed(round)
            same(f(x, w), expected, 1e-3)
          end)
        end
        held[i] = held[i] or helper.settled_bytes() - before
      end
    end
    assert.equal(#batches, runs())
    assert.is_true(held[1] >= 2 * 140 * WIDTH * 4)
    assert.is_true(held[4] < 1.4 * held[1], table.concat(held, " "))
  end)

  it("give up their arena and all but the latest before memory runs out", function()
    local f, runs = support.counted(layers)
    local w, small, large = random(WIDTH, WIDTH), random(10, WIDTH), random(300, WIDTH)
    local before = helper.settled_bytes()
    f(large, w)
    f(small, w)
    assert.is_true(helper.settled_bytes() - before > 300 * WIDTH * 4)
    helper.raises(function() lg.zeros({ 2 ^ 50 }, { device = helper.device }) end, "out of memory")
    assert.is_true(helper.settled_bytes() - before < 1024)
    f(small, w)
    assert.equal(2, runs())
    f(large, w)
    assert.equal(3, runs())
  end)
end)
