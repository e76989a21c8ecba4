local data = require "bench.data"
local lg = require "luagrad"
local steps = require "bench.steps"

local TARGET = { eager = 3, compiled = 3 }
local cases = {}

local function add(suffix, shape, dim)
  shape[1] = shape[1] * data.scale
  local bytes = 4 * shape[1] * (shape[2] or 1)
  local function cumprod()
    return steps.with_gradients(function(a) return a:cumprod(dim) end),
      data.uniform("seed", shape, 0, 1),
      data.variable("a", shape, 0.999, 1.001)
  end
  local function linear_scan()
    return steps.with_gradients(function(a, b) return lg.linear_scan(a, b, dim) end),
      data.uniform("seed", shape, 0, 1),
      data.variable("a", shape, 0.5, 1),
      data.variable("b", shape, -1, 1)
  end
  cases[#cases + 1] =
    { name = "cumprod_" .. suffix, make = cumprod, target = TARGET, bytes = 4 * bytes }
  cases[#cases + 1] =
    { name = "linear_scan_" .. suffix, make = linear_scan, target = TARGET, bytes = 6 * bytes }
end

add("dim1", { 256, 4096 }, 1)
add("dim2", { 256, 4096 }, 2)
add("row", { 2 ^ 22 }, 1)
return cases
