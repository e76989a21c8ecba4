-- What training and evaluation share: a model, its data, and the way from a batch to its metrics.
local check = require("luagrad.internal.check")
local errors = require("luagrad.internal.errors")
local is_tensor = require("luagrad.internal.handle").is_tensor
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local read_metric = require("luagrad.training.metrics")
local shape = require("luagrad.internal.shape")
local tree = require("luagrad.internal.tree")

local fail = errors.fail

-- The usual ignore_index.
local IGNORED = -100
local task = { IGNORED = IGNORED }

---@class luagrad.TaskOptions
---@field loss? function Of the model's result and a batch's last value; the model gets the rest
---@field metrics? table<string, function> More such means over a batch, by name
---@field objective? function In place of `loss`: from a batch to its loss, and a table of metrics
---@field count? function From a batch to the number of terms in its loss, if not as the manual says
---@field class_dim? integer Where scores have their classes, if the shapes do not show it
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
  more.count, more.loader, more.compile = check.callable, loader_options, check.boolean
  more.class_dim = check.whole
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

---@param data any
---@param options luagrad.TaskOptions
---@return integer
function task.count_samples(data, options)
  return task.batches(data, options, nil, { size = 1, drop_last = false, seed = 0 }).count
end

--- What tells one data set from another: its count of samples, and its first batch.
---@param data any
---@param options luagrad.TaskOptions
---@return table
function task.fingerprint(data, options)
  local count = task.count_samples(data, options)
  local fixed = { size = math.min(count, 8), seed = 0, shard = false, workers = 0 }
  return { count = count, first = { task.batches(data, options, nil, fixed)() } }
end

--- Where a model's batches should go.
---@param model luagrad.Module
---@return string
function task.device_of(model)
  local first = members.find(model)[1]
  return first and first.value.device or "cpu"
end

--- The value of a batch that the loss is likely to take as its labels.
---@param batch any[]
---@param options luagrad.TaskOptions
---@return any
local function labels_of(batch, options)
  if options.loss then return batch[#batch] end
  local pad = options.loader and options.loader.pad
  for key, value in pairs(type(pad) == "table" and pad or {}) do
    local holder = type(key) == "string" and batch[1] or batch
    if value == IGNORED and type(holder) == "table" then return holder[key] end
  end
end

--- What a batch's loss is a mean over: its labels apart from padding, or else its samples.
---@param batch any[]
---@param samples integer
---@param options luagrad.TaskOptions
---@return number
local function count_terms(batch, samples, options)
  if options.count then
    return check.amount(read_metric(options.count(unpack(batch)), "the count"), "the count")
  end
  local labels = labels_of(batch, options)
  if not is_tensor(labels) or check.INEXACT[labels.dtype] then return samples end
  -- A bare loss of ours has no ignore_index, so a GPU need not be waited for.
  local name = errors.name_of(options.loss)
  if name and lg[name] == options.loss then return labels:numel() end
  return labels:to("int64"):ne(IGNORED):sum():item()
end

--- The next batch as a list, and its weight among batches. That is 0 in a rank that only repeats
--- another's sample.
---@param batches any
---@param device string
---@param options luagrad.TaskOptions
---@return any[]?
---@return number
function task.take(batches, device, options)
  local batch = { batches() }
  if #batch == 0 then return nil, 0 end
  local count = batches.weight == 0 and 0 or count_terms(batch, batches.size, options)
  return tree.map(batch, function(x) return x.device == device and x or x:to(device) end), count
end

--- The dimension of a prediction that holds its classes: the one that its labels lack.
---@param options luagrad.TaskOptions
---@param scores any
---@param labels any
---@return integer
function task.class_dim(options, scores, labels)
  if options.class_dim then return options.class_dim end
  if options.loss == lg.cross_entropy or options.loss == lg.nll_loss then return 2 end
  if not (is_tensor(scores) and is_tensor(labels)) or scores.ndim < 3 then return -1 end
  local function could_be(dim)
    local sizes = { unpack(scores.shape) }
    table.remove(sizes, dim)
    return labels.shape == shape.new(sizes) or labels.shape == scores.shape
  end
  if could_be(2) and could_be(scores.ndim) then
    fail("scores of %s may have their classes in dimension 2 or -1: give class_dim", scores.shape)
  end
  return could_be(2) and 2 or -1
end

--- A function from a batch to its loss, all its metrics, and its prediction and target if it has
--- those.
---@param model luagrad.Module
---@param options luagrad.TaskOptions
---@return fun(batch: any[]): luagrad.Tensor, table<string, luagrad.Tensor>, any, any
function task.forward(model, options)
  local objective, loss_of, metrics_of = options.objective, options.loss, options.metrics or {}
  ---@cast loss_of function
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
      local metric = metrics_of[name]
      if metric == lg.accuracy then
        local dim = task.class_dim(options, prediction, target)
        metrics[name] = metric(prediction, target, { dim = dim, ignore_index = IGNORED })
      else
        metrics[name] = metric(prediction, target)
      end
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
