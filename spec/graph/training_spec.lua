local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local nn, optim = lg.nn, lg.optim
local device = helper.device

local function mlp() return nn.Sequential({ nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3) }) end

local function plain_step(model, optimizer)
  return function(x, y)
    optimizer:zero_grad()
    local loss = lg.cross_entropy(model(x), y)
    loss:backward()
    optimizer:step()
    return loss
  end
end

--- Trains from one seed, and gives every loss, all the state, and how many graphs were made.
local function train(run, wrap)
  lg.seed(7)
  local model = (run.model or mlp)():to(device)
  local optimizer = (run.optimizer or optim.Adam)(model:parameters(), run.options or { lr = 0.01 })
  local losses, wrapped, count = {}, wrap((run.step or plain_step)(model, optimizer))
  for i = 1, run.steps or 6 do
    if run.before then run.before(i, model, optimizer) end
    local x = lg.randn(run.shape or { 5, 6 }, { device = device }):to(model:parameters()[1].dtype)
    losses[i] = wrapped(x, lg.randint(1, 3, { x:size(1) }, { device = device }))
  end
  local gradients = {}
  for i, parameter in ipairs(model:parameters()) do
    gradients[i] = parameter.grad or "none"
  end
  local state = { model:state_dict(), optimizer:state_dict(), gradients, lg.rand(2) }
  return { losses, state }, count and count()
end

local function trains_alike(run)
  local expected = train(run, function(f) return f end)
  local actual, traces = train(run, support.counted)
  support.same(actual, expected, run.tolerance)
  assert.equal(run.traces or 1, traces)
end

describe("a compiled training step", function()
  it("follows eager training for 200 steps with dropout, batch norm and a schedule", function()
    trains_alike({
      steps = 200,
      tolerance = 1e-9,
      model = function()
        local layers = { nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3) }
        layers[5] = nn.Linear(8, 3)
        return nn.Sequential(layers):to("float64")
      end,
      optimizer = optim.SGD,
      options = { momentum = 0.9 },
      before = function(i, _, optimizer) optimizer.lr = 0.1 / math.sqrt(i) end,
    })
  end)

  for _, name in ipairs({ "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta" }) do
    it("runs " .. name, function() trains_alike({ optimizer = optim[name] }) end)
  end

  it("follows train and eval, with one trace for each", function()
    trains_alike({
      model = function() return nn.Sequential({ nn.BatchNorm1d(6), nn.Dropout(0.5), mlp() }) end,
      before = function(i, model) model:train(i % 2 == 1) end,
      traces = 2,
    })
  end)

  it("repeats a change of mode that the step makes itself", function()
    trains_alike({
      model = function() return nn.Sequential({ nn.Dropout(0.5), mlp() }) end,
      step = function(model, optimizer)
        return function(x, y)
          local loss = plain_step(model:train(), optimizer)(x, y)
          return { loss, lg.no_grad(model:eval(), x) }
        end
      end,
      before = function(i, model) assert.equal(i == 1, model.training) end,
      traces = 2,
    })
  end)

  it("follows options, frozen parameters, loaded state and a new dtype", function()
    local saved
    local changes = {
      [2] = function(_, optimizer) optimizer.weight_decay = 0.5 end,
      [3] = function(_, optimizer) optimizer.groups[1].lr_scale = 3 end,
      [4] = function(model, optimizer) saved = { model:state_dict(), optimizer:state_dict() } end,
      [5] = function(model) model[1].weight.requires_grad = false end,
      [6] = function(model) model:load_state_dict(saved[1]) end,
      [7] = function(_, optimizer) optimizer:load_state_dict(saved[2]) end,
      [8] = function(model) model:to("float64") end,
    }
    trains_alike({
      steps = 9,
      before = function(i, ...) return changes[i] and changes[i](...) end,
      traces = 4,
    })
  end)

  it("clips, under autocast", function()
    trains_alike({
      tolerance = 1e-3,
      step = function(model, optimizer)
        local function loss_of(x, y) return lg.cross_entropy(model(x), y) end
        return function(x, y)
          optimizer:zero_grad()
          lg.autocast("bfloat16", loss_of, x, y):backward()
          local norm = optim.clip_grad_norm(model:parameters(), 0.1)
          optimizer:step()
          return norm
        end
      end,
    })
  end)

  it("adds up gradients for a step that is taken outside", function()
    trains_alike({
      step = function(model)
        return function(x, y) lg.cross_entropy(model(x), y):backward() end
      end,
      before = function(i, _, optimizer)
        if i % 3 ~= 0 then return end
        optimizer:step()
        optimizer:zero_grad()
      end,
      traces = 2,
    })
  end)

  it("takes its rate from a tensor that it changes", function()
    trains_alike({
      step = function(model, optimizer)
        local rate = lg.tensor(0.1, { device = device })
        return function(x, y)
          optimizer.lr = rate:mul_(0.5)
          return plain_step(model, optimizer)(x, y)
        end
      end,
    })
  end)

  local function halve(optimizer) optimizer.lr = optimizer.lr / 2 end
  local function fix_rate(optimizer) optimizer.lr = 0.05 end
  local function fix_scale(optimizer) optimizer.groups[1].lr_scale = 0.5 end
  local function read_rate(optimizer) return optimizer.lr, optimizer.groups[1].lr end
  local function read_decay(optimizer) return optimizer.weight_decay end
  local function change_rate(i, _, optimizer) optimizer.lr = 0.1 / i end
  local function change_scale(i, _, optimizer) optimizer.groups[1].lr_scale = 1 / i end
  local function change_decay(i, _, optimizer) optimizer.weight_decay = math.floor(i / 2) / 10 end
  local function widen(_, model) model:to("float64") end
  for _, case in ipairs({
    { "works out its rate from the last", halve, traces = 2 },
    { "reads a rate that changes", read_rate, change_rate, traces = 3 },
    { "reads an option that changes", read_decay, change_decay, traces = 2 },
    { "sets a rate that its caller sets too", fix_rate, change_rate },
    { "sets a rate whose scale changes", fix_rate, change_scale, traces = 3 },
    { "sets a scale whose rate changes", fix_scale, change_rate, traces = 3 },
    { "sets the rate of parameters that have changed dtype", fix_rate, widen },
  }) do
    it(case[1], function()
      trains_alike({
        steps = 3,
        step = function(model, optimizer)
          return function(x, y)
            local seen = { case[2](optimizer) }
            return { seen, plain_step(model, optimizer)(x, y) }
          end
        end,
        before = case[3],
        traces = case.traces,
      })
    end)
  end

  it("starts an optimizer of its own afresh at each call", function()
    trains_alike({
      step = function(model)
        return function(x, y)
          local step = plain_step(model, optim.Adam(model:parameters(), { lr = 0.1 }))
          return { step(x, y), step(x, y) }
        end
      end,
    })
  end)

  it("trains a convolutional network", function()
    trains_alike({
      shape = { 3, 2, 4, 4 },
      steps = 3,
      optimizer = optim.SGD,
      model = function()
        return nn.Sequential({
          nn.Conv2d(2, 3, 3, { padding = 1 }),
          nn.BatchNorm2d(3),
          nn.ReLU(),
          nn.MaxPool2d(2),
          nn.Flatten(),
          nn.Linear(12, 3),
        })
      end,
    })
  end)

  it("trains recurrent and attention layers, with a checkpoint", function()
    trains_alike({
      shape = { 2, 3, 4 },
      steps = 3,
      optimizer = optim.SGD,
      model = function()
        local layers = nn.Sequential({ nn.LayerNorm(4) })
        layers[2], layers[3] = nn.LSTM(4, 4), nn.MultiheadAttention(4, 2, { batch_first = true })
        layers[4], layers[5] = nn.Dropout(0.2), nn.Flatten()
        return layers
      end,
      step = function(model, optimizer) return plain_step(lg.checkpoint(model), optimizer) end,
    })
  end)
end)
