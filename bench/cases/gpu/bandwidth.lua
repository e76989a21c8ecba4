-- Work that memory limits, on 8192 x 8192 float32. Each case counts the arrays that it must move.
local data = require "bench.data"
local lg = require "luagrad"
local steps = require "bench.steps"

local SIDE = os.getenv("BENCH_SMALL") and 32 or 8192
local SHAPE = { SIDE, SIDE }
local cases = {}

---@param name string
---@param arrays integer
---@param make function
---@param target? table
local function add(name, arrays, make, target)
  cases[#cases + 1] = { name = name, make = make, bytes = arrays * 4 * SIDE ^ 2, target = target }
end

---@param name string
---@param arrays integer
---@param f fun(x: luagrad.Tensor, row: luagrad.Tensor): luagrad.Tensor
local function add_plain(name, arrays, f)
  add(
    name,
    arrays,
    function() return f, data.uniform("x", SHAPE, 0.5, 2), data.uniform("row", { SIDE }, 0.5, 2) end
  )
end

add_plain("copy", 2, function(x) return x:clone() end)
add_plain("chain", 2, function(x, row) return lg.maximum((x * row):exp(), x:log() + 2) end)
add_plain("layer_norm", 2, function(x, row) return lg.layer_norm(x, row, row) end)
for dim = 1, 2 do
  add_plain("sum_dim" .. dim, 1, function(x) return x:sum(dim) end)
  add_plain("softmax_dim" .. dim, 2, function(x) return x:softmax(dim) end)
  add_plain("cumsum_dim" .. dim, 2, function(x) return x:cumsum(dim) end)
  add("cumprod_dim" .. dim, 6, function()
    return steps.with_gradients(function(a) return a:cumprod(dim) end),
      data.uniform("seed", SHAPE, 0, 1),
      data.variable("a", SHAPE, 0.999, 1.001)
  end, { compiled = 2 })
  add("linear_scan_dim" .. dim, 8, function()
    return steps.with_gradients(function(a, b) return lg.linear_scan(a, b, dim) end),
      data.uniform("seed", SHAPE, 0, 1),
      data.variable("a", SHAPE, 0.5, 1),
      data.variable("b", SHAPE, -1, 1)
  end, { compiled = 2 })
end
return cases
