-- Writes at positions that tensors hold, which cost what is written and not the whole target.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same = support.random, support.same

local function whole(values) return support.tensor(values):to("int64") end

--- The most memory that a call takes.
local function extra_bytes(f, ...)
  local before = helper.settled_bytes()
  f(...)
  return lg.memory(helper.device).peak - before
end

describe("a write at a position in a tensor", function()
  local WRITES = {
    function(cache, position, v) cache[{ {}, position }] = v end,
    function(cache, position, v) cache[{ whole({ 1, 2 }), position }] = v end,
    function(cache, position, v) cache:transpose(1, 2)[position] = v end,
    function(cache, position, v)
      lg.vmap(function(row, value)
        row[position] = value
        return value
      end)(cache, v)
    end,
  }

  it("takes the memory of one row, eager and compiled", function()
    for _, write in ipairs(WRITES) do
      local compiled, runs = support.counted(write)
      for _, f in ipairs({ write, compiled }) do
        local cache = lg.zeros({ 2, 4096, 8 }, { device = helper.device })
        local expected = cache:clone()
        for _, position in ipairs({ 1, 77, -1, 77 }) do
          local v = random(2, 8)
          assert.is_true(extra_bytes(f, cache, whole(position), v) < 4096)
          expected[{ {}, position }] = v
        end
        assert.is_true(cache:eq(expected):all():item())
      end
      assert.equal(1, runs())
    end
  end)

  it("keeps its order among the reads and writes of a graph", function()
    local function f(x, positions)
      local y = x * 2
      local before = y:sum(2)
      y[{ {}, positions }] = y[{ {}, { 1, 3 } }] + 1
      y:mul_(3)
      return before, y:sum(2), y
    end
    local x, positions = random(2, 5), whole({ 2, 5, 2 })
    same({ lg.compile(f)(x, positions) }, { f(x, positions) })
  end)

  it("changes nothing if a position is out of range", function()
    local function write(x, rows, columns) x[{ rows, columns }] = 7 end
    for _, f in ipairs({ write, lg.compile(write) }) do
      for _, rows in ipairs({ {}, whole({ 1, 1 }) }) do
        local x = lg.zeros({ 3, 4 }, { device = helper.device })
        helper.raises(function()
          f(x, rows, whole({ 2, 5 }))
          return x:totable()
        end, "5 is out of range for size 4")
        assert.equal(0, x:sum():item())
      end
    end
  end)
end)
