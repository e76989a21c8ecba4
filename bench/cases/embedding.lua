-- A bag-of-words classifier. Nearly all of its step is the table's dense gradient and its update.
local data = require("bench.data")
local lg = require("luagrad")
local steps = require("bench.steps")
local nn = lg.nn

local ROWS, WIDTH, BATCH, LENGTH, CLASSES = 100000, 64, 256 * data.scale, 20, 10

--- `passes` is how often the optimizer reads or writes an array as large as the table.
local function case(name, optimizer, passes)
  local function make()
    local model =
      data.initialise(nn.Sequential({ nn.Embedding(ROWS, WIDTH), nn.Linear(WIDTH, CLASSES) }))
    local function loss(ids, y) return lg.cross_entropy(model[2](model[1](ids):mean(2)), y) end
    return steps.training(loss, optimizer(model:parameters(), { lr = 1e-2 })),
      data.labels("x", { BATCH, LENGTH }, ROWS),
      data.labels("y", { BATCH }, CLASSES)
  end
  local bytes = 4 * ROWS * WIDTH * (1 + passes)
  return { name = name, make = make, target = { eager = 1.3, compiled = 1.5 }, bytes = bytes }
end

return { case("embedding_adam", lg.optim.Adam, 7), case("embedding_sgd", lg.optim.SGD, 3) }
