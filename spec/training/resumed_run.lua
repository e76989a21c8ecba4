-- A small run that stops in the middle of a pass. Version 0.1.0 wrote files/0.1.0.safetensors with
-- `write`, and that file must never be written again.
local lg = require("luagrad")
local nn, optim = lg.nn, lg.optim

local run = {
  KINDS = {
    SGD = { lr = 0.1, momentum = 0.5, dampening = 0.25 },
    Adam = { lr = 0.05, amsgrad = true, betas = { 0.6, 0.7 } },
    AdamW = { lr = 0.05, weight_decay = 0.5 },
    RMSprop = { centered = true, momentum = 0.5 },
    Adagrad = { lr = 0.1, lr_decay = 0.5 },
    Adadelta = { rho = 0.5 },
    LBFGS = { lr = 0.1, max_iter = 2 },
  },
}

--- The parts of a run, with the default options unless some are given.
local function build(kind, options)
  local model = nn.Sequential({
    nn.Linear(2, 2, { bias = false }),
    nn.BatchNorm1d(2),
    nn.Dropout(0.25),
    nn.Linear(2, 2),
  })
  model[4].weight = model[1].weight
  local groups = { { params = model[2] }, { params = model[4], lr_scale = options and 0.5 } }
  -- Version 0.1.0 saved the options of neither LBFGS nor the scaler.
  local unsaved = kind == "LBFGS" and { max_iter = 2 } or nil
  return {
    model = model,
    optimizer = optim[kind](kind == "LBFGS" and model or groups, options or unsaved),
    scaler = optim.GradScaler({ init_scale = options and 8, growth_interval = 3 }),
  }
end

local function train(parts, first, last)
  local rows = lg.range(1, 32):to("float32"):sin():reshape(16, 2)
  local order = { size = 4, shuffle = true, seed = 5, start = first }
  local batches, optimizer, scaler = lg.data.batches(rows, order), parts.optimizer, parts.scaler
  for _ = first, last do
    local x = batches()
    optimizer:zero_grad()
    if optimizer.groups then
      scaler:scale(lg.mse_loss(parts.model(x), x)):backward()
      scaler:step(optimizer)
      scaler:update()
    else
      optimizer:step(function()
        optimizer:zero_grad()
        local loss = lg.mse_loss(parts.model:eval()(x), x * 2)
        loss:backward()
        return loss
      end)
    end
  end
  return { model = parts.model:state_dict(), scale = scaler:get_scale() }
end

--- For each optimizer, a checkpoint after two batches, and where the run stood after four.
function run.write()
  local all = {}
  for kind, options in pairs(run.KINDS) do
    lg.seed(1)
    local parts, saved = build(kind, options), {}
    train(parts, 1, 2)
    for name, part in pairs(parts) do
      saved[name] = part:state_dict()
    end
    saved.random, saved.batch = lg.get_rng_state(), 2
    all[kind] = { saved = saved, reached = train(parts, 3, 4) }
  end
  return all
end

function run.resume(kind, saved)
  local parts = build(kind)
  for name, part in pairs(parts) do
    part:load_state_dict(saved[name])
  end
  lg.set_rng_state(saved.random)
  return train(parts, saved.batch + 1, 4)
end

return run
