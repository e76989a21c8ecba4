-- The trainer's own extensions and triggers. They use nothing that a user's could not, but for
-- stop_at_nan's second look at a step.
local Average = require("luagrad.training.average").Average
local Best = require("luagrad.training.best").Best
local Dataset = require("luagrad.data.dataset")
local check = require("luagrad.internal.check")
local elements_of_gradient = require("luagrad.sparse.gradient").elements
local evaluation = require("luagrad.training.evaluate")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")
local replace = require("luagrad.io.replace")
local runs = require("luagrad.training.run")
local task = require("luagrad.training.task")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

---@class luagrad.train
local train = {}

-- The most rates that are summed between one power of two and the next.
local SAMPLED_RATES = 1024

--- A trigger that fires after every `count` steps, or at the end of every `count` epochs.
--- ```lua
--- local trigger = lg.train.every(2, "epoch")
--- ```
---@param count integer
---@param unit? "step"|"epoch" "step" unless given
---@return luagrad.Trigger
function train.every(count, unit)
  check.whole(count, "count", 1)
  local by_epoch = type(unit) ~= "nil"
    and check.choice(unit, "unit", { "step", "epoch" }) == "epoch"
  local function trigger(run)
    if by_epoch then return run.is_epoch_end and run.epoch % count == 0 end
    return run.step % count == 0
  end
  runs.triggers[trigger] = true
  return trigger
end

--- Calls `f` with the weights that the run would deliver now.
---@param run luagrad.Run
---@param f function
---@return any
local function with_delivered_weights(run, f)
  if run.average then return run.average:call(f) end
  return f()
end

---@param path string
---@param matrix luagrad.Tensor
local function write_matrix(path, matrix)
  replace(path, function(sink)
    for _, row in ipairs(matrix:totable()) do
      sink(table.concat(row, ",") .. "\n")
    end
  end)
end

---@class luagrad.ValidationOptions: luagrad.EvaluationOptions
---@field trigger? luagrad.Trigger "epoch" unless given
---@field prefix? string "val" unless given

--- The options of a validation, with the run's where they are not given.
---@param own luagrad.FitOptions
---@param data any
---@param options luagrad.ValidationOptions
---@return luagrad.ValidationOptions
local function inherit(own, data, options)
  local inherited, given = { batch_size = own.batch_size, compile = own.compile }, own.loader or {}
  if not options.objective then
    inherited.metrics, inherited.loss, inherited.class_dim = own.metrics, own.loss, own.class_dim
    inherited.objective = not options.loss and own.objective or nil
    inherited.count = not options.loss and own.count or nil
  end
  local loader, chosen = { workers = given.workers }, options.loader or {}
  if not (Dataset._has_rows(data) or chosen.pad or chosen.collate) then
    loader.pad, loader.pad_multiple, loader.collate = given.pad, given.pad_multiple, given.collate
  end
  return task.merged(inherited, options, { loader = task.merged(loader, chosen) })
end

--- Evaluates on `data`, and reports `val_loss` and `val_` with each metric. The loss, the metrics,
--- the batch size and the loader's `pad` or `collate` are the run's unless given. A confusion
--- matrix goes to `val_confusion.csv`.
--- ```lua
--- local held_out = { lg.randn(9, 4), lg.randint(1, 3, { 9 }) }
--- local extension = lg.train.validate(held_out, { confusion = true })
--- ```
---@param data any Whatever `lg.data.batches` takes
---@param options? luagrad.ValidationOptions
---@return luagrad.Extension
function train.validate(data, options)
  options = check.options(
    options,
    task.merged(evaluation.KINDS, { trigger = runs.check_trigger, prefix = check.string })
  )
  task.batches(data, options)
  local prefix = (options.prefix or "val") .. "_"
  local evaluate ---@type function
  if prefix:find("[^%w_-]") then fail("prefix may have letters, digits, - and _") end
  local function start(run)
    local full = inherit(run._options, data, options)
    evaluate = evaluation.evaluator(run.model, data, full)
    run._held_out[prefix] = function() return task.fingerprint(data, full) end
  end
  local function validate(run)
    local results = with_delivered_weights(run, function()
      if run.autocast then return lg.autocast(run.autocast, evaluate) end
      return evaluate()
    end)
    for name, value in pairs(results) do
      if type(value) == "number" then
        run:report({ [prefix .. name] = value })
      elseif run.out and world.rank == 1 then
        write_matrix(("%s/%s%s.csv"):format(run.out, prefix, name), value)
      end
    end
  end
  return { { "start", start }, { options.trigger or "epoch", validate } }
end

-- Which way is better, by a word in the metric's name.
-- stylua: ignore
local MODES = {
  loss = "min", error = "min", perplexity = "min", mse = "min", mae = "min", rmse = "min",
  accuracy = "max", acc = "max", precision = "max", recall = "max", f1 = "max", auc = "max",
}

---@param metric string
---@param mode? string
---@return "min"|"max"
local function mode_of(metric, mode)
  return mode
    or MODES[metric:lower():match("%w*$")]
    or fail('is a lower %s better, or a higher? Give mode = "min" or "max"', metric)
end

--- An extension that gives `f` each new value of a metric.
---@param metric string
---@param f fun(run: luagrad.Run, value: number)
---@return luagrad.Extension
local function following(metric, f)
  local function check_seen(run)
    for _, row in ipairs(run.history) do
      if row[metric] then return end
    end
    fail(
      "nothing reports the metric %s; the last were %s",
      metric,
      table.concat(tree.keys(run.metrics), ", ")
    )
  end
  local function observe(run)
    if run.metrics[metric] then return f(run, run.metrics[metric]) end
    if runs.has_heard_from_all(run) then check_seen(run) end
  end
  return {
    { "metrics", observe },
    { "finish", function(run) return run.step > 0 and not run.stopped and check_seen(run) end },
  }
end

---@class luagrad.FollowOptions
---@field mode? "min"|"max" Needed unless the name ends in a usual word, such as loss or accuracy
---@field min_delta? number A gain must be larger than this to count

--- Stops the run once `metric` has not improved for `patience` of its values in a row.
--- ```lua
--- local extension = lg.train.stop_early("val_loss", { patience = 5 })
--- ```
---@param metric? string "val_loss" unless given
---@param options? luagrad.FollowOptions|{ patience?: integer } 3 unless given
---@return luagrad.Extension
function train.stop_early(metric, options)
  metric, options = check.before_options(
    metric,
    options,
    { mode = { "min", "max" }, min_delta = check.amount, patience = true }
  )
  metric = type(metric) == "nil" and "val_loss" or check.string(metric, "the metric")
  local own = { mode = mode_of(metric, options.mode), min_delta = options.min_delta }
  local name, patience = "stop_early " .. metric, check.whole(options.patience or 3, "patience", 1)
  local best ---@type luagrad.Best
  local function start(run)
    best, run.settings[name] =
      run:remember(name, Best(own)), task.merged(own, { patience = patience })
  end
  return {
    { "start", start },
    following(metric, function(run, value)
      if not best:observe(value) and best.waited >= patience then
        run:stop(("%s has not improved on %.4g"):format(metric, best.value or (0 / 0)))
      end
    end),
  }
end

--- Saves the model's `state_dict` as `best.safetensors` whenever `metric` improves. With `restore`,
--- the model has those weights at the end.
--- ```lua
--- local extension = lg.train.keep_best("val_accuracy")
--- ```
---@param metric? string "val_loss" unless given
---@param options? luagrad.FollowOptions|{ restore?: boolean }
---@return luagrad.Extension
function train.keep_best(metric, options)
  metric, options = check.before_options(
    metric,
    options,
    { mode = { "min", "max" }, min_delta = check.amount, restore = check.boolean }
  )
  metric = type(metric) == "nil" and "val_loss" or check.string(metric, "the metric")
  local own = { mode = mode_of(metric, options.mode), min_delta = options.min_delta }
  local best ---@type luagrad.Best
  local path ---@type string
  local function start(run)
    if not run.out then fail("keep_best needs the option out, a folder to keep them in") end
    best, path = run:remember("keep_best", Best(own)), run.out .. "/best.safetensors"
    run.settings.keep_best = task.merged(own, { metric = metric })
  end
  local function keep(run, value)
    if not best:observe(value) or world.rank > 1 then return end
    with_delivered_weights(run, function() lg.save(path, run.model:state_dict()) end)
  end
  local function finish(run)
    if not (options.restore and best.value) then return end
    lg.distributed.barrier()
    run.model:load_state_dict(lg.load(path))
  end
  return { { "start", start }, following(metric, keep), { "finish", finish } }
end

--- What tells schedules apart: a sum of the rates up to each power of two, and up to the end.
--- A longer run of the same schedule has the same sums, as far as both go.
---@param rate luagrad.Schedule|luagrad.Plateau
---@param length integer
---@param unit string
---@return table<string, string>
local function summarise(rate, length, unit)
  local sums, first = {}, 1
  while first <= length do
    local last, sum = math.min(math.max(2 * first - 2, 1), length), 0
    for at = last, first, -math.ceil(first / SAMPLED_RATES) do
      sum = sum + check.number(rate(at, length), "the rate")
    end
    sums[("sum over %ss %d to %d"):format(unit, first, last)], first =
      ("%.9g"):format(sum), last + 1
  end
  return sums
end

--- Sets the optimizer's rate before each step, to `rate(step, steps)`; or with `unit = "epoch"`,
--- to `rate(epoch, epochs)`. A plateau schedule follows `metric`, "val_loss" unless given.
--- ```lua
--- local extension = lg.train.schedule(lg.optim.schedule.one_cycle(0.01))
--- ```
---@param rate luagrad.Schedule|luagrad.Plateau
---@param options? { unit?: "step"|"epoch", metric?: string }
---@return luagrad.Extension
function train.schedule(rate, options)
  options = check.options(options, { unit = { "step", "epoch" }, metric = check.string })
  local follows, by_epoch =
    type(check.callable(rate, "rate")) == "table" and rate.observe, options.unit == "epoch"
  local metric = options.metric or "val_loss"
  if options.metric and not follows then fail("only a plateau schedule follows a metric") end
  if follows and not rate.mode and mode_of(metric) == "max" then
    fail('a higher %s is better, so the schedule needs mode = "max"', metric)
  end
  local function length(run) return by_epoch and (run._options.epochs or 1) or run.steps end
  local function start(run)
    if run.settings.schedule then fail("a run can have one schedule") end
    if follows then run:remember("schedule", rate) end
    run.settings.following = follows and task.merged(rate._options, { metric = metric }) or nil
    function run.settings.schedule()
      return summarise(follows and rate._full or rate, length(run), options.unit or "step")
    end
  end
  local function set(run)
    local at = by_epoch and run.epoch or run.step
    run.optimizer.lr = rate(at, length(run))
  end
  local function observe(_, value) rate:observe(value) end
  return {
    { "start", start },
    { "before_step", set },
    follows and following(metric, observe) or nil,
  }
end

--- Adds up the gradients of `count` batches for each step, as if they were one large batch.
--- ```lua
--- local extension = lg.train.accumulate(4)
--- ```
---@param count integer
---@return luagrad.Extension
function train.accumulate(count)
  check.whole(count, "count", 1)
  return { "start", function(run) run.accumulation = count end }
end

--- Limits the norm of the gradients before each update, as `lg.optim.clip_grad_norm` does.
--- ```lua
--- local extension = lg.train.clip(1)
--- ```
---@param max_norm number
---@return luagrad.Extension
function train.clip(max_norm)
  check.number(max_norm, "max_norm", 0)
  local function start(run) run.settings.clip = max_norm end
  local function clip(run) lg.optim.clip_grad_norm(run.optimizer:parameters(), max_norm) end
  return { { "start", start }, { "gradients", clip } }
end

--- Trains and evaluates under `lg.autocast`. For float16 it also scales the loss.
--- ```lua
--- local extension = lg.train.mixed_precision("bfloat16")
--- ```
---@param dtype "bfloat16"|"float16"
---@return luagrad.Extension
function train.mixed_precision(dtype)
  check.choice(dtype, "dtype", { "bfloat16", "float16" })
  local function start(run)
    run.autocast, run.settings.mixed_precision = dtype, dtype
    if dtype == "bfloat16" then return end
    run.scaler = run:remember("scaler", lg.optim.GradScaler({ device = task.device_of(run.model) }))
  end
  return { "start", start }
end

--- Keeps a moving average of the weights. Validation and `keep_best` use it, and the model has it
--- at the end.
--- ```lua
--- local extension = lg.train.average({ decay = 0.99 })
--- ```
---@param options? { decay?: number } 0.999 unless given
---@return luagrad.Extension
function train.average(options)
  options = check.options(options, { decay = check.fraction })
  local update
  local function start(run)
    local average = run:remember("average", Average(run.model, options))
    run.average, run.settings.average = average, average._decay
    function update() average:update() end
    if run._options.compile ~= false then update = lg.compile(update) end
  end
  -- Every validation sees this step, wherever it is listed.
  return { { "start", start }, { "updated", function() update() end } }
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function is_finite(x) return (x * 0):sum():eq(0) end

---@param value luagrad.Tree
---@return string?
local function path_of_nan(value)
  local found
  tree.map(value, function(x, path)
    if not found and check.INEXACT[x.dtype] and not is_finite(x):item() then
      found = tree.format_path(path)
    end
    return x
  end)
  return found
end

---@param run luagrad.Run
local function explain_nan(run)
  local in_batch = path_of_nan(#run._batches == 1 and run._batches[1] or run._batches)
  local ok, problem = pcall(lg.detect_anomaly, run._replay)
  -- The rank that has the cause ends the job first, with its own message.
  if ok and not in_batch then lg.distributed.barrier() end
  local in_model = path_of_nan(run.model:state_dict())
  local cause = not ok and tostring(problem)
    or in_batch and ("part %s of the batch holds NaN or infinity"):format(in_batch)
    or in_model and ("the model's %s holds NaN or infinity"):format(in_model)
    or "the sum of the gradients overflows"
  fail(
    "stopped at step %d, before the update, as the loss or a gradient is not finite: %s",
    run.step,
    cause
  )
end

--- Raises an error at the first step whose loss or gradients are NaN or infinite, before the
--- update. It runs that step again under `lg.detect_anomaly`, to name the op and its line. It
--- waits for a GPU at every step.
--- ```lua
--- local extension = lg.train.stop_at_nan()
--- ```
---@return luagrad.Extension
function train.stop_at_nan()
  local function allow(run, loss)
    local finite = is_finite(loss)
    -- A scaler expects gradients to overflow now and then, and skips those steps itself.
    for _, parameter in ipairs(run.scaler and {} or run.optimizer:parameters()) do
      local gradient = elements_of_gradient(parameter)
      if gradient then finite = finite:logical_and(is_finite(gradient)) end
    end
    return finite
  end
  local function look(run)
    local is_sound = true
    for _, loss in ipairs(run._losses) do
      is_sound = is_sound and is_finite(loss):item()
    end
    if not (is_sound and (run._allowed:item() or allow(run, run._losses[1]):item())) then
      explain_nan(run)
    end
  end
  return { { "gradients", allow }, { "updated", look } }
end

return train
