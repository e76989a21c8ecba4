-- Twenty steps from the same weights and batches must give PyTorch's losses.
local data = require("bench.data")
local helper = require("spec.helper")
local lg = require("luagrad")
local models = require("bench.models")
local reference = require("spec.training.reference")
local steps = require("bench.steps")
local nn = lg.nn

data.device = helper.device
local MODES = { eager = function(f) return f end, compiled = function(f) return lg.compile(f) end }

local function follows(expected, loss_at)
  for step, loss in ipairs(expected) do
    assert.near(loss, loss_at(step):item(), 1e-4, "step " .. step)
  end
end

-- Twenty steps are too few to show a wrong decay rate or eps.
it("optimizers have PyTorch's defaults", function()
  for name, defaults in pairs({
    SGD = { lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0 },
    Adam = { lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0 },
    AdamW = { lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0.01 },
    RMSprop = { lr = 0.01, alpha = 0.99, eps = 1e-8, momentum = 0, weight_decay = 0 },
    Adagrad = { lr = 0.01, eps = 1e-10, lr_decay = 0, weight_decay = 0 },
    Adadelta = { lr = 1, rho = 0.9, eps = 1e-6, weight_decay = 0 },
  }) do
    local optimizer = lg.optim[name](nn.Linear(1, 1):parameters())
    for option, value in pairs(defaults) do
      assert.same(value, optimizer[option], name .. " " .. option)
    end
  end
end)

for _, mode in ipairs({ "eager", "compiled" }) do
  describe("PyTorch's losses, " .. mode .. ", #once", function()
    for i, case in ipairs(reference.optimizers) do
      local by_closure = case.name == "LBFGS"
      if mode == "eager" or not by_closure then
        it(("with %s (case %d)"):format(case.name, i), function()
          local dtype = by_closure and "float64" or "float32"
          local model = nn.Sequential({ nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2) })
          data.initialise(model):to(dtype)
          local x, y = data.uniform("x", { 32, 4 }, -1, 1), data.uniform("y", { 32, 2 }, -1, 1)
          local optimizer = lg.optim[case.name](model:parameters(), case.options)
          local step = MODES[mode](function()
            return optimizer:step(function()
              optimizer:zero_grad()
              local loss = lg.mse_loss(model(x:to(dtype)), y:to(dtype))
              loss:backward()
              return loss
            end)
          end)
          follows(case.losses, function() return step() end)
        end)
      end
    end

    for _, case in ipairs(reference.networks) do
      it("of the " .. case.name, function()
        local model, loss, batch = models[case.name](case.sizes)
        local optimizer = lg.optim.SGD(model:parameters(), { lr = 0.05, momentum = 0.9 })
        local step = MODES[mode](steps.training(loss, optimizer))
        follows(case.losses, function(i) return step(batch("batch " .. i % 3)) end)
      end)
    end
  end)
end
