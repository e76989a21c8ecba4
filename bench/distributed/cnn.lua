-- One rank of the CNN's training. For each mode, rank 1 prints the median seconds of a step.
local lg = require("luagrad")
local models = require("bench.models")
local now = require("luagrad.internal.clock")
local steps = require("bench.steps")

local batch_size, count = assert(tonumber(arg[1])), assert(tonumber(arg[2]))
local WARM_UP = 3

for _, mode in ipairs({ "eager", "compiled" }) do
  local sizes =
    { batch = batch_size / lg.distributed.size(), side = 28, channels = 32, width = 128 }
  local model, loss, batch = models.cnn(sizes)
  local optimizer = lg.distributed.data_parallel(lg.optim.AdamW(model:parameters(), { lr = 1e-4 }))
  local step, times = steps.training(loss, optimizer), {}
  if mode == "compiled" then step = lg.compile(step) end
  local x, y = batch(tostring(lg.distributed.rank()))
  for i = 1 - WARM_UP, count do
    local start = now()
    step(x, y)
    times[math.max(i, 1)] = now() - start
  end
  table.sort(times)
  if lg.distributed.rank() == 1 then print(mode, times[math.ceil(count / 2)]) end
end
