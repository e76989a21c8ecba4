-- A step of examples/oscillator.lua: the gradient of a loss that holds second derivatives.
local data = require("bench.data")
local lg = require("luagrad")
local steps = require("bench.steps")
local nn = lg.nn

local function physics()
  local network = data.initialise(
    nn.Sequential({ nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1) })
  )
  local function u(t) return 1 - t + t * t * network(4 * t - 2) end
  local function motion(t) return { lg.jvp(u, t, lg.ones_like(t)) } end
  local function loss(t)
    local state, change = lg.jvp(motion, t, lg.ones_like(t))
    return ((change[2] + 2 * state[2] + 17 * state[1]) ^ 2):mean()
  end
  return steps.training(loss, lg.optim.Adam(network:parameters())),
    data.uniform("t", { 64, 1 }, 0, 1)
end

return { { name = "physics", make = physics, target = { eager = 4, compiled = 1.5 } } }
