-- The CNN's training step, in turns: rank 1 alone on the whole batch, all ranks together, and all
-- in step but with no gradients sent. Rank 1 prints the seconds of each step.
local lg = require("luagrad")
local models = require("bench.models")
local now = require("luagrad.internal.clock")
local steps = require("bench.steps")
local distributed = lg.distributed

local batch_size, rounds = assert(tonumber(arg[1])), assert(tonumber(arg[2]))
local STEPS_A_TURN = 4
local TURNS = { "alone", "together", "apart" }

---@param turn string
---@param is_compiled boolean
---@return function
local function make_step(turn, is_compiled)
  local rows = turn == "alone" and batch_size or batch_size / distributed.size()
  local model, loss, batch = models.cnn({ batch = rows, side = 28, channels = 32, width = 128 })
  local optimizer = lg.optim.AdamW(model:parameters(), { lr = 1e-4 })
  if turn == "together" then distributed.data_parallel(optimizer) end
  local step, x, y = steps.training(loss, optimizer), batch(tostring(distributed.rank()))
  if is_compiled then step = lg.compile(step) end
  return function()
    step(x, y)
    if turn == "apart" then distributed.barrier() end
  end
end

for _, side in ipairs({ "eager", "compiled" }) do
  local step_of = {}
  for _, turn in ipairs(TURNS) do
    step_of[turn] = make_step(turn, side == "compiled")
  end
  -- The first round, and the first step of a turn, warm up.
  for round = 0, rounds do
    for _, turn in ipairs(TURNS) do
      distributed.barrier()
      for i = 1, (turn ~= "alone" or distributed.rank() == 1) and STEPS_A_TURN or 0 do
        local start = now()
        step_of[turn]()
        if round > 0 and i > 1 and distributed.rank() == 1 then print(side, turn, now() - start) end
      end
    end
  end
end
