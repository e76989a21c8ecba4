-- A Tarantool application that keeps its model in a space. In this folder:
--   tarantool tarantool.lua
local box, fiber = rawget(_G, "box"), require("fiber")
box.cfg({ log_level = 3 })

local circle = require("circle")
local lg = require("luagrad")
lg.set_threads(1) -- The other cores are the database's.
lg.use_kernels("kernels")

local models = box.schema.space.create("models", { if_not_exists = true })
models:create_index("name", { parts = { 1, "string" }, if_not_exists = true })

if not models:get("circle") then
  lg.seed(1)
  -- Other fibers serve requests between the steps.
  models:replace({ "circle", lg.encode(circle.train(fiber.yield)) })
  print("Trained")
end

-- A stored procedure, for clients to call.
local inside = circle.predictor(lg.decode(models:get("circle")[2]))
rawset(_G, "inside", inside)
print(("Inside: %.2f %.2f"):format(inside(0, 0), inside(2, 0)))
