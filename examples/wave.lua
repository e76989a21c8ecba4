-- A drum is struck, and a row of sensors listens. The simulation updates its fields in place, as
-- one in C would, and its gradient recovers the wave speed from the recording.
local lg = require("luagrad")

local SIZE, TIME_STEPS, DT = 32, 60, 0.5
local TRUE_SPEED, FIRST_GUESS = 0.9, 0.6
local MIDDLE, BEFORE, AFTER = { 2, -2 }, { 1, -3 }, { 3, -1 }

local axis = lg.range(1, SIZE)
local strike = (-((axis:unsqueeze(2) - 12) ^ 2 + (axis - 14) ^ 2) / 18):exp()

local function laplacian(u)
  local neighbours = u[{ BEFORE, MIDDLE }]
    + u[{ AFTER, MIDDLE }]
    + u[{ MIDDLE, BEFORE }]
    + u[{ MIDDLE, AFTER }]
  return neighbours - 4 * u[{ MIDDLE, MIDDLE }]
end

-- Leapfrog steps of u'' = speed^2 * laplacian(u). The rim never moves.
local function simulate(speed)
  local u, recording = lg.zeros(SIZE, SIZE), lg.zeros(TIME_STEPS, SIZE)
  local skin, velocity = u[{ MIDDLE, MIDDLE }], lg.zeros(SIZE - 2, SIZE - 2)
  skin:copy_(strike[{ MIDDLE, MIDDLE }])
  for t = 1, TIME_STEPS do
    velocity:add_(speed ^ 2 * laplacian(u), { alpha = DT })
    skin:add_(velocity, { alpha = DT })
    recording[t] = u[22]
  end
  return recording
end

local heard = simulate(TRUE_SPEED)
local speed = lg.tensor(FIRST_GUESS, { requires_grad = true })
local optimizer = lg.optim.Adam({ speed }, { lr = 0.03, betas = { 0.5, 0.999 } })
for step = 1, 40 do
  optimizer:zero_grad()
  local loss = lg.mse_loss(simulate(speed), heard)
  loss:backward()
  optimizer:step()
  if step % 5 == 0 then
    print(("step %2d  loss %.2e  speed %.4f"):format(step, loss:item(), speed:item()))
  end
end
print(("found %.4f, and the true speed is %.4f"):format(speed:item(), TRUE_SPEED))
