-- What training and evaluation share: a model, its data, and the way from a batch to its metrics.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

local task = {}

---@class luagrad.TaskOptions
---@field loss? function Of the model's result and a batch's last value; the model gets the rest
---@field metrics? table<string, function> More such means over a batch, by name
---@field objective? function In place of `loss`: from a batch to its loss, and a table of metrics
---@field batch_size? integer 32 unless given
---@field loader? table Further options of `lg.data.batches`
---@field compile? boolean True unless given

---@param metrics any
---@param name string
local function named_functions(metrics, name)
  for key, f in pairs(check.table(metrics, name)) do
    if type(key) ~= "string" then fail("metrics need names, as in { accuracy = lg.accuracy }") end
    check.callable(f, "the metric " .. key)
  end
end

---@param loader any
---@param name string
local function loader_options(loader, name)
  for key, why in pairs({
    size = "give batch_size",
    seed = "call lg.seed",
    start = "a run resumes by itself",
  }) do
    if check.table(loader, name)[key] ~= nil then fail("loader cannot set %s: %s", key, why) end
  end
end

--- The checks of the options, together with `more`.
---@param more table
---@return table
function task.kinds(more)
  more.loss, more.objective, more.metrics = check.callable, check.callable, named_functions
  more.loader, more.compile = loader_options, check.boolean
  more.batch_size = function(value, name) return check.whole(value, name, 1) end
  return more
end

--- A copy of the first table, with the fields of the others.
---@param ... table|nil
---@return table
function task.merged(...)
  local all = {}
  for i = 1, select("#", ...) do
    for key, value in pairs(select(i, ...) or {}) do
      all[key] = value
    end
  end
  return all
end

---@param options luagrad.TaskOptions
---@return integer
function task.batch_size(options) return options.batch_size or 32 end

--- A pass over the data. `defaults` yield to the user's options, and `fixed` do not.
---@param data any
---@param options luagrad.TaskOptions
---@param defaults? table
---@param fixed? table
---@return any
function task.batches(data, options, defaults, fixed)
  local size = { size = task.batch_size(options) }
  return lg.data.batches(data, task.merged(size, defaults, options.loader, fixed))
end

--- Ends a pass that may have been left early.
---@param batches any
function task.close(batches)
  if batches and batches.close then batches:close() end
end

--- Where a model's batches should go.
---@param model luagrad.Module
---@return string
function task.device_of(model)
  local first = members.find(model)[1]
  return first and first.value.device or "cpu"
end

--- The next batch as a list, and the number of its samples. That is 0 in a rank that only repeats
--- another's sample.
---@param batches any
---@param device string
---@return any[]?
---@return integer
function task.take(batches, device)
  local batch, rows = { batches() }, nil
  if #batch == 0 then return nil, 0 end
  batch = tree.map(batch, function(x)
    rows = rows or x.ndim > 0 and x:size(1) or nil
    return x.device == device and x or x:to(device)
  end)
  return batch, batches.weight == 0 and 0 or rows or fail("a batch holds no tensor with rows")
end

--- A function from a batch to its loss, all its metrics, and its prediction and target if it has
--- those.
---@param model luagrad.Module
---@param options luagrad.TaskOptions
---@return fun(batch: any[]): luagrad.Tensor, table<string, luagrad.Tensor>, any, any
function task.forward(model, options)
  local objective, loss_of, metrics_of = options.objective, options.loss, options.metrics or {}
  if objective and loss_of or not (objective or loss_of) then
    fail("give one of loss and objective")
  end
  if objective and options.metrics then
    fail("an objective returns its own metrics; leave out metrics")
  end
  local names = tree.keys(metrics_of)

  local function measure(prediction, target)
    local metrics = {}
    for _, name in ipairs(names) do
      metrics[name] = metrics_of[name](prediction, target)
    end
    return metrics
  end
  return function(batch)
    local loss, metrics, prediction, target
    if objective then
      loss, metrics = objective(unpack(batch))
    else
      if #batch < 2 then
        fail("loss needs batches of inputs and a target; for others, give objective in its place")
      end
      prediction, target = model(unpack(batch, 1, #batch - 1)), batch[#batch]
      loss = loss_of(prediction, target)
      metrics = modes.no_grad(measure, prediction, target)
    end
    if check.tensor(loss, "the loss"):numel() ~= 1 then
      fail("the loss must have one element, and is %s", loss.shape)
    end
    local detached = { loss = loss:detach() }
    for name, value in pairs(check.table(metrics or {}, "the objective's metrics")) do
      if detached[check.string(name, "a metric's name")] then
        fail("a metric cannot be named loss")
      end
      detached[name] = is_tensor(value) and value:detach()
        or check.number(value, "the metric " .. name)
    end
    return loss, detached, prediction, target
  end
end

return task
