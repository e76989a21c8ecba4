-- The gradient of a tensor that is read in many small parts.
local helper = require("spec.helper")
local lg = require("luagrad")
local holds = helper.holds

local ROWS = 64
local INDEX = { dtype = "int64", device = helper.device }

local PARTS = {
  rows = function(x, i) return x[i] end,
  elements = function(x, i) return x[{ i, i % 8 + 1 }] end,
  ["overlapping windows"] = function(x, i) return x:narrow(1, math.min(i, ROWS - 2), 3) end,
  ["views made anew"] = function(x, i) return x:t():unsqueeze(1)[{ 1, {}, i }] end,
  gathers = function(x, i) return x:index_select(1, lg.tensor({ i, 1 }, INDEX)) end,
}

local function total_of(part, rows)
  return function(x)
    local total = (x * x):sum()
    for i = 1, rows or ROWS do
      total = total + (part(x, i) ^ 3):sum() * i
    end
    return total
  end
end

for name, part in pairs(PARTS) do
  describe("the gradient of many " .. name, function()
    it("is that of copies, in every mode", function()
      lg.seed(1)
      local x = lg.randn({ ROWS, 8 }, { dtype = "float64", device = helper.device })
      local f, by_copies = total_of(part), total_of(function(y, i) return part(y * 1, i) end)
      local function second(g)
        return lg.grad(function(y) return lg.grad(g)(y):sin():sum() end)
      end
      local expected = lg.grad(by_copies)(x)
      holds(lg.grad(f)(x), expected)
      holds(lg.compile(lg.grad(f))(x), expected)
      holds(lg.vmap(lg.grad(f))(lg.stack({ x * 2, x }))[2], expected)
      holds(second(f)(x), second(by_copies)(x))
      x.requires_grad = true
      lg.checkpoint(f)(x):backward()
      holds(x.grad, expected)
    end)

    it("writes memory in proportion to their number", function()
      local function bytes(rows)
        local x = lg.ones({ rows, 8 }, { requires_grad = true, device = helper.device })
        local total, sum = total_of(part, rows)(x), 0
        for _, row in ipairs(lg.profile(lg.backward, total).ops) do
          sum = sum + row.bytes
        end
        return sum
      end
      assert.is_true(bytes(512) < 5 * bytes(128))
    end)
  end)
end

describe("the gradient of many parts of a half type", function()
  it("is summed in float32", function()
    local x = lg.zeros(
      { 512 },
      { dtype = "bfloat16", requires_grad = true, device = helper.device }
    )
    local parts = {}
    for i = 1, 512 do
      parts[i] = x[1]
    end
    lg.stack(parts):sum():backward()
    assert.equal("bfloat16", x.grad.dtype)
    holds(x.grad:narrow(1, 1, 2), { 512, 0 })
  end)
end)
