-- lg.train.fit: the trainer's loop.
local C = require("luagrad.internal.native")
local Folder = require("luagrad.training.folder")
local Report = require("luagrad.training.report")
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local finally = require("luagrad.internal.finally")
local lg = require("luagrad.internal.api")
local make_step = require("luagrad.training.step")
local members = require("luagrad.nn.members")
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")
local remember_outside = require("luagrad.training.outside")
local runs = require("luagrad.training.run")
local seeding = require("luagrad.internal.seeding")
local settings = require("luagrad.training.settings")
local task = require("luagrad.training.task")
local world = require("luagrad.distributed.world")

---@class luagrad.FitOptions: luagrad.TaskOptions
---@field model luagrad.Module
---@field optimizer luagrad.Optimizer
---@field data any Whatever `lg.data.batches` takes. It is shuffled, unless `loader` says otherwise
---@field epochs? integer 1 unless given
---@field out? string The folder for the checkpoint, logs and weights. Without it nothing is written
---@field extensions? luagrad.Extension[]
---@field log? luagrad.Trigger When to log the training metrics, besides at each epoch's end
---@field settings? table More numbers and strings that must be the same for the run to resume
---@field quiet? boolean Prints nothing

local KINDS = task.kinds({
  model = true,
  optimizer = true,
  data = true,
  epochs = function(value, name) return check.whole(value, name, 0, 1e9) end,
  out = check.string,
  extensions = check.list,
  log = runs.check_trigger,
  settings = check.table,
  quiet = check.boolean,
})
local FLOAT64 = { dtype = "float64" }

--- The loop's own state.
---@class luagrad.Loop
---@field run luagrad.Run
---@field options luagrad.FitOptions
---@field report luagrad.Report
---@field folder? luagrad.RunFolder
---@field step luagrad.Step
---@field batch_count integer In an epoch
---@field epoch_steps integer
---@field batches any
---@field bar? luagrad.Progress
---@field device string
---@field outer_random? luagrad.Tensor The program's own random state, for afterwards
---@field holds_interrupts? boolean
---@field has_learned? boolean
---@field has_ended? boolean
local Loop = {}
Loop.__index = Loop

---@param step integer
function Loop:seed_lua(step)
  math.randomseed(world.sign((self.run._seed + world.rank) % 2 ^ 30 * 4096, step))
end

--- Random numbers follow from the step and the rank alone, so no checkpoint has to hold them.
---@param step integer
function Loop:seed(step)
  local seed = self.run._seed + world.rank
  engine.set_random_state(ffi.new("uint64_t", seed), ffi.new("uint64_t", step) * 2 ^ 32)
  self:seed_lua(-step)
end

---@param step integer
function Loop:move_to(step)
  local run = self.run
  run.step, run.epoch = step, math.ceil(step / self.epoch_steps)
  run.is_epoch_end = step > 0 and step % self.epoch_steps == 0
end

---@param epoch integer
---@param fixed table
---@return any
function Loop:open_epoch(epoch, fixed)
  fixed.seed = self.run._seed + epoch
  task.close(self.batches)
  self.batches = task.batches(self.options.data, self.options, { shuffle = true }, fixed)
  return self.batches
end

--- Finds the run's length and its settings, and resumes it if its folder has a checkpoint.
function Loop:prepare()
  local run, options, folder = self.run, self.options, self.folder
  run.history = run:remember("report", self.report).rows
  local samples = task.count_samples(options.data, options)
  runs.call(run, "start")
  remember_outside(run)
  lg.distributed.data_parallel(run.optimizer)
  -- The optimizer may know only a part of the model.
  if world.size > 1 then
    run.model:load_state_dict(lg.distributed.broadcast(run.model:state_dict()))
  end
  if folder then folder:open(run.out) end
  local drawn = lg.distributed.broadcast(lg.randint(0, 2 ^ 48, { 1 })):item()
  self.outer_random = lg.get_rng_state()
  run._seed = folder and folder.saved and folder.saved.seed or drawn

  self:seed(0)
  self.batch_count = self:open_epoch(1, { shard = false }).count
  if self.batch_count == 0 then fail("the data has no batch: it has %d samples", samples) end
  self.epoch_steps = math.ceil(self.batch_count / run.accumulation)
  run.steps = self.epoch_steps * (options.epochs or 1)
  if folder then
    local given = lg.distributed.broadcast(lg.tensor(seeding.given() or (0 / 0), FLOAT64)):item()
    local own = { samples = samples, seed = given == given and given or nil, loader = {} }
    own.batch_size, own.accumulation = task.batch_size(options), run.accumulation
    for name, value in pairs(options.loader or {}) do
      -- Workers change no batch, and a list may be as long as the data.
      if name ~= "workers" and type(value) ~= "table" then own.loader[name] = value end
    end
    run.settings = task.merged(run.settings, own)
    folder:restore(run, settings.of(run, options.loss or options.objective, { self.batches() }))
  end
  task.close(self.batches)
  self.batches = nil
  self:move_to(run.step)
end

--- The batches of the next step, and the weight of this rank's share of each.
---@return any[][]
---@return number[]
function Loop:fetch()
  local run, group, counts = self.run, {}, {}
  local done = run.step % self.epoch_steps * run.accumulation
  if done == 0 or not self.batches then
    local epoch = math.floor(run.step / self.epoch_steps) + 1
    if self:open_epoch(epoch, { start = done + 1 }).count ~= self.batch_count - done then
      fail("every epoch must have the same number of batches")
    end
  end
  self:seed(run.step + 1)
  for i = 1, math.min(run.accumulation, self.batch_count - done) do
    group[i], counts[i] = task.take(self.batches, self.device, self.options)
  end
  return group, counts
end

--- Adds up the weights of all the ranks' batches. The ranks also agree on what to do next.
---@param counts number[]
---@return number total
---@return boolean is_save_due
---@return boolean is_interrupted
function Loop:agree(counts)
  local run = self.run
  local is_due, is_interrupted =
    self.folder and self.folder:is_due(), self.holds_interrupts and C.lg_has_interrupt()
  local sums = { 0, is_due and 1 or 0, is_interrupted and 1 or 0, run.stopped and 1 or 0 }
  for _, count in ipairs(counts) do
    sums[1] = sums[1] + count
  end
  if world.size > 1 then sums = lg.distributed.all_reduce(lg.tensor(sums, FLOAT64)):totable() end
  if sums[4] > 0 then run.stopped = run.stopped or "another rank stopped it" end
  return sums[1], sums[2] > 0, sums[3] > 0
end

---@param group any[][]
---@param counts number[]
---@param total number
function Loop:learn(group, counts, total)
  local run, step, weights, random = self.run, self.step, {}, lg.get_rng_state()
  run._batches, run._losses = group, {}
  self:seed_lua(run.step)
  for i, batch in ipairs(group) do
    -- The ranks' gradients are averaged, so this makes the whole one mean.
    weights[i] = lg.full(
      {},
      total > 0 and counts[i] * world.size / total or 0,
      { dtype = "float64", device = self.device }
    )
    local metrics
    if i < #group then
      metrics = lg.distributed.no_sync(step.learn, batch, weights[i], i == 1, false)
    else
      metrics, run._allowed = step.learn(batch, weights[i], i == 1, true)
    end
    self.report:measure(metrics, counts[i])
    run._losses[i] = metrics.loss
  end
  function run._replay()
    lg.set_rng_state(random)
    self:seed_lua(run.step)
    for i, batch in ipairs(group) do
      lg.distributed.no_sync(step.backward, batch, weights[i])
    end
  end
end

function Loop:hide_bar()
  if self.bar then self.bar:finish() end
  self.bar = nil
end

--- The extensions that follow a step, and its row of the log.
function Loop:after_step()
  local run, options = self.run, self.options
  if not options.quiet then
    local label, before = ("epoch %d"):format(run.epoch), (run.step - 1) % self.epoch_steps
    self.bar = self.bar
      or lg.progress(self.epoch_steps, { label = label, initial = before, leave = false })
    self.bar:update({ loss = run._losses[#run._losses] })
  end
  if run.is_epoch_end or options.log and runs.fires(run, options.log) then
    run:report(self.report:take_means())
    run:report({ lr = run.optimizer.lr })
  end
  runs.call(run, "step")
  if next(run.metrics) then
    self:hide_bar()
    runs.call(run, "metrics")
    self.report:add(task.merged(run.metrics, { epoch = run.epoch, step = run.step }))
  end
end

function Loop:save()
  if not self.folder then return end
  self.folder:save(self.run)
  self.report:draw()
end

---@param format string
---@param ... any
function Loop:say(format, ...)
  if not self.options.quiet and world.rank == 1 then io.stderr:write(format:format(...), "\n") end
end

--- Whether the run got to its end, and was not interrupted.
---@return boolean
function Loop:train()
  local run = self.run
  while true do
    local is_over = run.step >= run.steps or world.size == 1 and run.stopped
    local group, counts = {}, {}
    if not is_over then
      group, counts = self:fetch()
    end
    local total, is_save_due, is_interrupted = self:agree(counts)
    if is_over or run.stopped or is_interrupted then
      self:hide_bar()
      self:save()
      return not is_interrupted
    end
    if is_save_due then self:save() end
    self:move_to(run.step + 1)
    run.metrics = {}
    runs.call(run, "before_step")
    self:learn(group, counts, total)
    runs.call(run, "updated")
    self.has_learned = true
    self:after_step()
  end
end

---@return boolean is_finished
function Loop:go()
  local run = self.run
  self:prepare()
  local before_update = {}
  for i, extension in ipairs(run._extensions.gradients) do
    before_update[i] = extension.f
  end
  self.step = make_step(run, self.options, before_update)
  if run.step > 0 then self:say("%s is at step %d of %d", run.out, run.step, run.steps) end
  self.holds_interrupts = self.folder and C.lg_hold_interrupts()
  self:save()
  self.report:rewrite()
  if not self:train() then return false end
  if run.stopped then self:say("stopped at step %d: %s", run.step, run.stopped) end
  self:seed(run.step + 1)
  run.metrics = task.merged(run.history[#run.history])
  if run.average then run.average:apply() end
  runs.call(run, "finish")
  if run.out and world.rank == 1 then
    lg.save(run.out .. "/final.safetensors", run.model:state_dict())
  end
  return true
end

function Loop:close()
  self:hide_bar()
  task.close(self.batches)
  self.report:close()
  if self.outer_random then lg.set_rng_state(self.outer_random) end
  if self.folder then self.folder:close(self.has_learned or self.has_ended) end
  if self.holds_interrupts then
    self.holds_interrupts = false
    C.lg_release_interrupts()
  end
end

---@class luagrad.train
local train = {}

--- Trains a model, with a compiled step. Run again with the same `out`, it goes on from where it
--- was, and ends exactly as if it had never stopped. It works unchanged under `mpirun`.
--- ```lua
--- local model = nn.Linear(4, 3)
--- local run = lg.train.fit({
---   model = model, optimizer = lg.optim.Adam(model:parameters()), loss = lg.cross_entropy,
---   data = { lg.randn(50, 4), lg.randint(1, 3, { 50 }) }, epochs = 2, compile = false,
--- })
--- print(run.history[2].loss)
--- ```
---@param options luagrad.FitOptions
---@return luagrad.Run
function train.fit(options)
  options = check.options(check.table(options, "options"), KINDS)
  local model, optimizer = options.model, options.optimizer
  if not members.is_module(model) then check.refuse(model, "model", "a module") end
  if type(optimizer) ~= "table" or not rawget(optimizer, "_groups") then
    check.refuse(optimizer, "optimizer", "an optimizer other than LBFGS")
  end
  task.forward(model, options)
  lg.distributed.init()
  if not model.training then model:train() end
  local loop = setmetatable({
    run = runs.new(options),
    options = options,
    device = task.device_of(model),
    folder = options.out and Folder.new(options.out),
    report = Report.new(options.out, not options.quiet),
  }, Loop)
  finally(function() loop:close() end, function()
    local is_finished = loop:go()
    loop.has_ended = true
    if not is_finished then
      loop:say("interrupted, and saved at step %d of %d", loop.run.step, loop.run.steps)
    end
    -- No rank may end the job, or read the folder, while the first is writing.
    lg.distributed.barrier()
    if is_finished then return end
    loop:close()
    -- The host's own handler has had the signal, and has let the program go on.
    fail("interrupted")
  end)
  return loop.run
end

return train
