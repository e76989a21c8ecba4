local data = require "bench.data"
local lg = require "luagrad"
local steps = require "bench.steps"

local SHAPE = { 2 ^ 22 * data.scale }

local function make()
  return steps.with_gradients(function(x, y) return lg.maximum(x:exp(), y:log()) end),
    data.uniform("seed", SHAPE, -1, 1),
    data.variable("x", SHAPE, -2, 1),
    data.variable("y", SHAPE, 0.5, 8)
end

return {
  {
    name = "maximum",
    make = make,
    target = { eager = 2, compiled = 1.3 },
    bytes = 6 * 4 * SHAPE[1],
  },
}
