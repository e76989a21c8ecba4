-- Run by game.c: learns the angle that gives a range, from the game's own arrays.
local lg = require("luagrad")
local nn = lg.nn

local angle_pointer, range_pointer, cannons = ...
local angles = lg.from_pointer(angle_pointer, { cannons, 1 }, { dtype = "float32" })
local ranges = lg.from_pointer(range_pointer, { cannons, 1 }, { dtype = "float32" })

lg.set_threads(1) -- the other cores are the game's
lg.seed(1)
local model = nn.Sequential({ nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1) })
local optimizer = lg.optim.Adam(model:parameters(), { lr = 0.01 })

---@return number miss In radians
local function learn()
  optimizer:zero_grad()
  local loss = lg.mse_loss(model(ranges), angles)
  loss:backward()
  optimizer:step()
  return math.sqrt(loss:item())
end

-- The scope frees each frame's tensors at once, so they never call for a full collection.
return function() return lg.scope(learn) end
