-- One step of a run: the backward passes of its batches, and the update.
local compile = require("luagrad.transforms.graph").compile_repeatably
local fail = require("luagrad.internal.errors").fail
local gradient = require("luagrad.sparse.gradient")
local lg = require("luagrad.internal.api")
local step_if = require("luagrad.optim.optimizer").step_if
local task = require("luagrad.training.task")

---@class luagrad.Step
---@field learn fun(batch: any[], weight: any, is_first: boolean, is_last: boolean): table, any
---@field backward fun(batch: any[], weight: luagrad.Tensor): table

---@param optimizer luagrad.Optimizer
---@return boolean
local function has_gradient(optimizer)
  for _, parameter in ipairs(optimizer:parameters()) do
    if gradient.elements(parameter) then return true end
  end
  return false
end

---@param run luagrad.Run
---@param options luagrad.FitOptions
---@param before_update function[] The extensions of the moment "gradients"
---@return luagrad.Step
return function(run, options, before_update)
  local forward, optimizer = task.forward(run.model, options), run.optimizer
  local dtype, scaler = run.autocast, run.scaler

  local function backward(batch, weight)
    local loss, metrics
    if dtype then
      loss, metrics = lg.autocast(dtype, forward, batch)
    else
      loss, metrics = forward(batch)
    end
    loss = loss * weight:to(loss.dtype);
    (scaler and scaler:scale(loss) or loss):backward()
    return metrics
  end

  --- Gives false in a tensor if an extension has forbidden the update.
  local function update(loss)
    if run.step == 1 and not has_gradient(optimizer) then
      fail("the loss depends on none of the optimizer's parameters; are they another model's?")
    end
    if scaler then scaler:unscale_(optimizer) end
    local go
    for _, f in ipairs(before_update) do
      local allowed = f(run, loss)
      if rawequal(allowed, false) then
        allowed = lg.zeros({}, { dtype = "bool", device = loss.device })
      end
      if lg.is_tensor(allowed) and allowed.dtype == "bool" then
        go = go and go:logical_and(allowed) or allowed
      end
    end
    if scaler then
      scaler:_step_if(optimizer, go)
      scaler:update()
    else
      step_if(optimizer, go)
    end
    return go
  end

  local function learn(batch, weight, is_first, is_last)
    if is_first then optimizer:zero_grad() end
    local metrics = backward(batch, weight)
    return metrics, is_last and update(metrics.loss) or nil
  end
  return { learn = options.compile == false and learn or compile(learn), backward = backward }
end
