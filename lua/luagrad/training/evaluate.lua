-- lg.train.evaluate.
local check = require("luagrad.internal.check")
local compile = require("luagrad.transforms.graph").compile_repeatably
local fail = require("luagrad.internal.errors").fail
local finally = require("luagrad.internal.finally")
local members = require("luagrad.nn.members")
local meters = require("luagrad.training.meters")
local modes = require("luagrad.internal.modes")
local task = require("luagrad.training.task")
local tree = require("luagrad.internal.tree")

---@class luagrad.EvaluationOptions: luagrad.TaskOptions
---@field confusion? boolean|table Adds precision, recall, f1 and confusion; Confusion's options

local KINDS = task.kinds({ confusion = true })

--- Calls `f` with the model in `eval`, and then gives each layer back the mode that it had.
---@param model luagrad.Module
---@param f function
---@return any
local function in_eval(model, f)
  local layers, was_training = model:modules(), {}
  for i, layer in ipairs(layers) do
    was_training[i] = layer.training
  end
  local function restore()
    for i, layer in ipairs(layers) do
      layer.training = was_training[i]
    end
  end
  return finally(restore, function()
    model:eval()
    return modes.no_grad(f)
  end)
end

--- A function that evaluates the model as it is then. It keeps its traces from call to call.
---@param model luagrad.Module
---@param data any
---@param options luagrad.EvaluationOptions
---@return fun(): table
local function evaluator(model, data, options)
  local forward, counted = task.forward(model, options), options.confusion
  if type(counted) ~= "table" then check.flag(counted, "confusion") end
  if counted and options.objective then
    fail("confusion needs loss, since an objective has no prediction")
  end
  local function confusion_for(scores, labels)
    local counting =
      task.merged({ ignore_index = task.IGNORED }, counted ~= true and counted or nil)
    counting.dim = counting.dim or task.class_dim(options, scores, labels)
    return meters.Confusion(check.tensor(scores, "the prediction"):size(counting.dim), counting)
  end
  if task.batches(data, options).count == 0 then fail("the data to evaluate is empty") end
  ---@param batch any[]
  ---@return table metrics
  ---@return any prediction
  ---@return any target
  local function measure(batch)
    local _, metrics, prediction, target = forward(batch)
    if counted then return metrics, prediction, target end
    return metrics
  end
  if options.compile ~= false then measure = compile(measure) end

  local function add_up(batches)
    local means, results, device, confusion = {}, {}, task.device_of(model), nil
    for batch, count in function() return task.take(batches, device, options) end do
      local metrics, prediction, target = measure(batch)
      for _, name in ipairs(tree.keys(metrics)) do
        means[name] = means[name] or meters.Mean()
        means[name]:update(metrics[name], count)
      end
      if counted then
        confusion = confusion or confusion_for(prediction, target)
        if batches.weight > 0 then confusion:update(prediction, target) end
      end
    end
    if confusion then
      local summary = confusion:compute()
      results = {
        confusion = summary.matrix,
        precision = summary.precision,
        recall = summary.recall,
        f1 = summary.f1,
      }
    end
    for _, name in ipairs(tree.keys(means)) do
      results[name] = means[name]:compute()
    end
    return results
  end
  return function()
    local batches = task.batches(data, options)
    return in_eval(model, function()
      return finally(function() task.close(batches) end, add_up, batches)
    end)
  end
end

---@class luagrad.train
local train = {}

--- The mean loss and metrics of a model over a data set, by name, in `eval` and with no gradients.
--- Under `mpirun` the ranks share the work, and all get the result.
--- ```lua
--- local data = { lg.randn(50, 4), lg.randint(1, 3, { 50 }) }
--- local options = { loss = lg.cross_entropy, compile = false }
--- print(lg.train.evaluate(nn.Linear(4, 3), data, options).loss)
--- ```
---@param model luagrad.Module
---@param data any Whatever `lg.data.batches` takes
---@param options luagrad.EvaluationOptions
---@return table<string, number|luagrad.Tensor>
function train.evaluate(model, data, options)
  if not members.is_module(model) then check.refuse(model, "model", "a module") end
  return evaluator(model, data, check.options(options, KINDS))()
end

return { public = train, evaluator = evaluator, KINDS = KINDS }
