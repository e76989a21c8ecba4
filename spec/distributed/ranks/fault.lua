-- Trains with a checkpoint at each step. usage: fault.lua CHECKPOINT [FAULT], which strikes rank 2.
local lg = require("luagrad")
local distributed, path = lg.distributed, arg[1]

local function signal(name) os.execute("kill -" .. name .. " $PPID") end
local FAULTS = {
  error = function() error("the data is bad") end,
  exit = function() os.exit(0) end,
  kill = function() signal("KILL") end,
  stall = function() signal("STOP") end,
}

distributed.init()
lg.seed(1)
local data = { lg.randn(72, 4), lg.randn(72, 1) }
local model = lg.nn.Linear(4, 1)
local optimizer, done = lg.optim.Adam(model:parameters(), { lr = 0.05 }), 0
if io.open(path) then
  local saved = lg.load(path)
  model:load_state_dict(saved.model)
  optimizer:load_state_dict(saved.optimizer)
  done = saved.done
  print("resumed after " .. done)
end
distributed.data_parallel(optimizer)

for x, y in lg.data.batches(data, { size = 6, shuffle = true, seed = 7, start = done + 1 }) do
  if done == 5 and arg[2] == "stall" then distributed.init({ timeout = 0.5 }) end
  if done == 5 and arg[2] and distributed.rank() == 2 then FAULTS[arg[2]]() end
  optimizer:zero_grad()
  lg.mse_loss(model(x), y):backward()
  optimizer:step()
  done = done + 1
  if distributed.rank() == 1 then
    lg.save(path, { model = model:state_dict(), optimizer = optimizer:state_dict(), done = done })
  end
  distributed.barrier()
end
