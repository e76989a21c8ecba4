-- Learns to balance a pole on a cart by REINFORCE. As in a game, the host owns the loop, and the
-- learner is a coroutine that takes one step a frame.
local USAGE = "usage: cartpole.lua [--episodes N] [--seed N]"
local lg = require("luagrad")
local nn = lg.nn

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags = read_flags(USAGE, { episodes = 1000, seed = 1 })
lg.seed(flags.seed)

-- The cart-pole of Barto, Sutton and Anderson (1983), in SI units, at 50 frames a second.
local GRAVITY, MASS, POLE_MASS, HALF_POLE, FORCE, FRAME = 9.8, 1.1, 0.1, 0.5, 10, 0.02
local LONGEST_EPISODE = 500

--- Moves the world on by a frame, and returns whether the pole still stands.
---@param world number[] The cart's position and speed, then the pole's angle and its rate
---@param push number -1 or 1
---@return boolean
local function advance(world, push)
  local x, speed, angle, spin = unpack(world)
  local sin, cos = math.sin(angle), math.cos(angle)
  local drive = (push * FORCE + POLE_MASS * HALF_POLE * spin ^ 2 * sin) / MASS
  local turn = (GRAVITY * sin - cos * drive) / (HALF_POLE * (4 / 3 - POLE_MASS * cos ^ 2 / MASS))
  world[1], world[2] =
    x + FRAME * speed, speed + FRAME * (drive - POLE_MASS * HALF_POLE * turn * cos / MASS)
  world[3], world[4] = angle + FRAME * spin, spin + FRAME * turn
  return math.abs(world[1]) < 2.4 and math.abs(world[3]) < math.rad(12)
end

local policy = nn.Sequential({ nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2) })
local optimizer = lg.optim.Adam(policy:parameters(), { lr = 5e-3 })

--- Plays an episode, and learns from it.
---@return integer frames
local function play()
  local world, chosen = (lg.rand(4) * 0.1 - 0.05):totable(), {}
  repeat
    local log_odds = policy(lg.tensor(world)):log_softmax()
    local action = lg.rand({}):item() < log_odds[1]:exp():item() and 1 or 2
    chosen[#chosen + 1] = log_odds[action]
    coroutine.yield()
  until not advance(world, action == 1 and -1 or 1) or #chosen == LONGEST_EPISODE

  -- Each frame earns 1, and an action answers for the discounted frames after it. An episode that
  -- ran out of time has no fall to learn from.
  if #chosen < LONGEST_EPISODE then
    local returns =
      lg.linear_scan(lg.full({ #chosen }, 0.99), lg.ones(#chosen), 1, { reverse = true })
    local loss = -(lg.stack(chosen) * (returns - returns:mean()) / returns:std()):mean()
    optimizer:zero_grad()
    loss:backward()
    optimizer:step()
  end
  return #chosen
end

local learner = coroutine.wrap(function()
  local total = 0
  for episode = 1, flags.episodes do
    total = total + play()
    if episode % 50 == 0 then
      print(
        ("episode %d  stood for %.0f of %d frames"):format(episode, total / 50, LONGEST_EPISODE)
      )
      if total / 50 >= 475 then return "The pole is balanced." end
      total = 0
    end
  end
  return "The pole is not balanced yet."
end)

local outcome
repeat -- A game would draw its frame here.
  outcome = learner()
until outcome
print(outcome)
