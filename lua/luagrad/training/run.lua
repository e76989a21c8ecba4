-- The object that extensions get, and the calling of them.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")
local read_metric = require("luagrad.training.metrics")

--- A function of the run, for each epoch's end; or `{ trigger, function }`; or a list of those.
---@alias luagrad.Extension any
--- "start", "before_step", "gradients", "updated", "step", "epoch", "metrics" or "finish"; or a
--- function of the run, which is asked after each step.
---@alias luagrad.Trigger string|fun(run: luagrad.Run): boolean

local MOMENTS =
  { "start", "before_step", "gradients", "updated", "step", "epoch", "metrics", "finish" }

--- A run of the trainer.
---@class luagrad.Run
---@field model luagrad.Module What it trains
---@field optimizer luagrad.Optimizer What updates the model
---@field out? string Its folder
---@field step integer The step that is being taken, or was last, counted from 1 over all epochs
---@field steps integer The steps of the whole run
---@field epoch integer The epoch of that step
---@field is_epoch_end boolean Whether that step is its epoch's last
---@field metrics table<string, number> What this step will log
---@field history table<string, number>[] The rows of the log, each with its `epoch` and `step`
---@field state table Yours: tensors, numbers and strings that are saved and restored with the run
---@field settings table What must be the same for the run to resume. Add to it at "start"
---@field stopped? string Why it ended early
---@field accumulation integer The batches of each step. Set it at "start"
---@field autocast? string The dtype of mixed precision. Set it at "start"
---@field scaler? luagrad.GradScaler Set it at "start"
---@field average? luagrad.Average The weights to evaluate and keep. Set it at "start"
---@field _parts table<string, any>
---@field _extensions table<string, { trigger: luagrad.Trigger, f: function, has_run?: boolean }[]>
---@field _held_out table<string, fun(): table> The fingerprint of each set that it validates on
---@field _seed integer
---@field _options luagrad.FitOptions
---@field _allowed? luagrad.Tensor What the extensions of "gradients" said of the update
---@field _losses luagrad.Tensor[] Of the step's batches
---@field _batches any[][] The step's
---@field _replay fun() Repeats the step's backward passes, with the same random numbers
local Run = {}

--- Adds metrics to the row that this step logs.
--- ```lua
--- local function report_size(run) run:report({ size = run.model.weight:norm() }) end
--- ```
---@param metrics table<string, number|luagrad.Tensor>
function Run:report(metrics)
  for name, value in pairs(check.table(metrics, "the metrics")) do
    if check.string(name, "a metric's name") == "step" or name == "epoch" then
      fail("a metric cannot be named %s", name)
    end
    local number = read_metric(value, name)
    if type(number) ~= "number" then check.refuse(value, name, "a number") end
    self.metrics[name] = number --[[@as number]]
  end
end

--- Ends the run after this step, for good.
--- ```lua
--- local function stop_when_good(run)
---   if run.metrics.loss < 0.01 then run:stop("the loss is low enough") end
--- end
--- ```
---@param reason? string
function Run:stop(reason)
  self.stopped = type(reason) == "nil" and "an extension stopped it"
    or check.string(reason, "the reason")
end

--- Saves and restores an object with the run, by its `state_dict` and `load_state_dict`. Call it
--- at "start".
--- ```lua
--- local best = lg.train.Best()
--- local extension = { "start", function(run) run:remember("best", best) end }
--- ```
---@generic T
---@param name string
---@param object T
---@return T
function Run:remember(name, object)
  if not (type(object) == "table" and object.state_dict and object.load_state_dict) then
    check.refuse(object, "the object", "one with state_dict and load_state_dict")
  end
  if self._parts[check.string(name, "the name")] then fail("the run has a %s already", name) end
  if self._seed then fail('call it in an extension of "start", before the checkpoint is read') end
  self._parts[name] = object
  return object
end

define.object(Run, "_parts", { report = true, stop = true, remember = true })

-- `triggers` holds those that `every` made.
local run = { triggers = setmetatable({}, { __mode = "k" }) }

--- Checks a trigger of the moment after a step.
---@param value any
---@param name string
function run.check_trigger(value, name)
  if type(value) ~= "function" then check.choice(value, name, { "step", "epoch" }) end
end

--- Sorts extensions by their moments. Those of "epoch" and of functions are among those of "step".
---@param into table
---@param extension luagrad.Extension
---@param depth integer
local function sort(into, extension, depth)
  if type(extension) == "function" then extension = { "epoch", extension } end
  if type(extension) ~= "table" or getmetatable(extension) or depth > 8 then
    check.refuse(extension, "an extension", "a function, { trigger, function } or a list of those")
  end
  local trigger = check.list(extension, "an extension")[1]
  local is_pair = depth > 1
    and (type(trigger) == "string" or type(trigger) == "function" and #extension == 2)
  if not is_pair then
    for _, part in ipairs(extension) do
      sort(into, part, depth + 1)
    end
    return
  end
  local moment = type(trigger) == "string" and check.choice(trigger, "a trigger", MOMENTS)
  local list = into[moment and moment ~= "epoch" and moment or "step"]
  local f = check.callable(extension[2], "an extension's function")
  if run.triggers[f] then fail("a trigger goes in a pair with its function: { trigger, f }") end
  for name, maker in pairs(lg.train) do
    if f == maker or trigger == maker then fail("call lg.train.%s to make an extension", name) end
  end
  list[#list + 1] = { trigger = trigger, f = f }
end

---@param options luagrad.FitOptions
---@return luagrad.Run
function run.new(options)
  local self = { model = options.model, optimizer = options.optimizer, out = options.out }
  self.step, self.epoch, self.is_epoch_end, self.accumulation = 0, 0, false, 1
  self.metrics, self.state, self.settings = {}, {}, { settings = options.settings }
  self._parts, self._extensions, self._held_out, self._options = {}, {}, {}, options
  for _, moment in ipairs(MOMENTS) do
    self._extensions[moment] = {}
  end
  sort(self._extensions, options.extensions or {}, 1)
  return setmetatable(self, { __index = Run })
end

--- Whether a trigger of the moment after a step fires now.
---@param self luagrad.Run
---@param trigger luagrad.Trigger
---@return boolean
function run.fires(self, trigger)
  if type(trigger) == "string" then return trigger ~= "epoch" or self.is_epoch_end end
  return trigger(self)
end

---@param self luagrad.Run
---@param moment string
function run.call(self, moment)
  for _, extension in ipairs(self._extensions[moment]) do
    if run.fires(self, extension.trigger) then
      extension.has_run = true
      extension.f(self)
    end
  end
end

--- Whether every source of metrics has had a turn, so that a name which is missing is a mistake.
---@param self luagrad.Run
---@return boolean
function run.has_heard_from_all(self)
  for _, extension in ipairs(self._extensions.step) do
    if not extension.has_run then return false end
  end
  return self.is_epoch_end
end

return run
