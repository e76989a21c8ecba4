-- Saves the weights that the hosts load, and runs all that they will compile. In this folder:
--   luagrad ship kernels prepare.lua
local circle = require("circle")
local lg = require("luagrad")

lg.seed(1)
local weights = circle.train()
lg.save("circle.safetensors", weights)
print(("The centre is inside with probability %.2f"):format(circle.predictor(weights)(0, 0)))
