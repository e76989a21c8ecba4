-- A physics-informed network: it learns the damped oscillator u'' + 2u' + 17u = 0, u(0) = 1,
-- u'(0) = -1 from the equation alone, and is compared with the solution exp(-t) cos(4t).
local lg = require("luagrad")
local nn = lg.nn

lg.seed(1)
local STEPS = tonumber(arg[1]) or 3000
local network =
  nn.Sequential({ nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1) })

-- This form meets both initial conditions whatever the network gives.
local function u(t) return 1 - t + t * t * network(4 * t - 2) end

-- Each time gives its own value, so a tangent of ones gives every derivative at once.
local function motion(t) return { lg.jvp(u, t, lg.ones_like(t)) } end
local function residual(t)
  local state, change = lg.jvp(motion, t, lg.ones_like(t)) -- { u, u' } and { u', u'' }
  return change[2] + 2 * state[2] + 17 * state[1]
end

local times = lg.linspace(0, 1, 64):unsqueeze(2)
local optimizer = lg.optim.Adam(network:parameters())
for step = 1, STEPS do
  optimizer.lr = 0.01 * 0.01 ^ (step / STEPS)
  optimizer:zero_grad()
  local loss = (residual(times) ^ 2):mean()
  loss:backward()
  optimizer:step()
  if step % 500 == 0 then print(("step %4d  residual %.2e"):format(step, loss:item())) end
end

local t = lg.linspace(0, 1, 1000):unsqueeze(2)
local exact = (-t):exp() * (4 * t):cos()
print(("largest error %.1e"):format((u(t) - exact):abs():max():item()))
