-- A run's folder: its lock, and the checkpoint from which every other file there can be made again.
local C = require("luagrad.internal.native")
local collectives = require("luagrad.distributed.collectives")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local lg = require("luagrad.internal.api")
local now = require("luagrad.internal.clock")
local pairs = require("luagrad.internal.pairs")
local ranks = require("luagrad.training.ranks")
local settings = require("luagrad.training.settings")
local system = require("luagrad.internal.system")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

local FORMAT = 1
local OTHER_FILES = { "log.csv", "loss.svg", "best.safetensors", "final.safetensors" }
local MAX_LISTED = 8
-- Saves take at most this share of the time. They begin often, and space out to once a minute.
local SAVING_SHARE, MIN_GAP, MAX_GAP = 1 / 20, 0.1, 60

---@class luagrad.RunFolder
---@field saved? table The checkpoint that was there, until it is restored
---@field package path string The checkpoint's
---@field private lock any
---@field private settings luagrad.Settings
---@field private is_new? boolean
---@field private opened number
---@field private due number
---@field private step integer? The checkpoint's
local Folder = { LOCK_SECONDS = 5 }
Folder.__index = Folder

--- The ranks of a job that was just killed may hold the lock for a moment more.
---@param out string
---@return any
local function lock(out)
  local is_taken, deadline = ffi.new("bool[1]"), now() + Folder.LOCK_SECONDS
  local held = C.lg_make_folder(out) and C.lg_lock_file(out .. "/.lock", is_taken) or nil
  while is_taken[0] and now() < deadline do
    C.lg_sleep(0.05)
    held = C.lg_lock_file(out .. "/.lock", is_taken)
  end
  if is_taken[0] then fail("another run is using %s", out) end
  if held == nil then fail("cannot write in %s: %s", out, ffi.string(C.lg_error_message())) end
  return ffi.gc(held --[[@as ffi.cdata*]], C.lg_unlock_file)
end

---@param self luagrad.RunFolder
---@param out string
---@return table?
local function read(self, out)
  if not C.lg_file_exists(self.path) then
    for _, name in ipairs(OTHER_FILES) do
      if C.lg_file_exists(out .. "/" .. name) then
        fail(
          "%s holds a %s that belongs to no run of the trainer; choose another folder",
          out,
          name
        )
      end
    end
    return nil
  end
  local saved = lg.load(self.path)
  local format = type(saved) == "table" and saved.trainer
  if type(format) ~= "number" then
    fail("%s was not written by the trainer; choose another folder", self.path)
  end
  if format > FORMAT then fail("%s has format %d, from a newer luagrad", self.path, format) end
  return saved
end

---@param out string
---@return luagrad.RunFolder
function Folder.new(out)
  local path = out .. "/checkpoint.safetensors"
  return setmetatable({ path = path }, Folder)
end

--- Takes the folder, and reads its checkpoint into `saved`.
---@param out string
function Folder:open(out)
  if world.rank == 1 then self.lock = lock(out) end
  if world.size > 1 then collectives.barrier() end
  self.saved = read(self, out)
  if world.size > 1 then
    local steps =
      collectives.all_gather(lg.tensor(self.saved and self.saved.step or -1, { dtype = "int64" }))
    if steps:ne(steps[1]):any():item() then
      fail("the ranks see different files in %s; they need one folder that all can read", out)
    end
  end
  self.opened = now()
  self.due = self.opened + MIN_GAP
end

--- A run that fails before its first update leaves no checkpoint, so its settings can be mended.
---@param is_worth_keeping? boolean
function Folder:close(is_worth_keeping)
  local held = self.lock
  self.lock = nil
  if not held then return end
  if self.is_new and not is_worth_keeping then system.remove(self.path) end
  C.lg_unlock_file(ffi.gc(held, nil))
end

--- Puts the run where the checkpoint left it, unless that is from another run.
---@param run luagrad.Run
---@param own luagrad.Settings
function Folder:restore(run, own)
  local saved = self.saved
  self.settings, self.saved, self.is_new = saved and saved.settings or own, nil, not saved
  if not saved then return end
  local lines = settings.differences(own, saved.settings, saved.changed)
  if #lines == 0 and saved.step > run.steps then
    lines[1] = ("it is at step %d, and this one would end at %d"):format(saved.step, run.steps)
  end
  if #lines > 0 then
    local rest = #lines > MAX_LISTED and ("\n  and %d more"):format(#lines - MAX_LISTED) or ""
    local listed = table.concat(lines, "\n  ", 1, math.min(#lines, MAX_LISTED))
    fail(
      "%s holds another run, and is unchanged; choose another folder\n  %s%s",
      run.out,
      listed,
      rest
    )
  end
  ranks.choose(saved)
  settings.restore(run.model, saved.settings, saved.changed)
  run.model:load_state_dict(saved.model)
  run.optimizer:load_state_dict(saved.optimizer)
  for name, part in pairs(run._parts) do
    if saved.parts[name] then part:load_state_dict(saved.parts[name]) end
  end
  for _, name in ipairs(tree.keys(run.state)) do
    run.state[name] = nil
  end
  for name, value in pairs(saved.state) do
    run.state[name] = value
  end
  run.step, run.stopped, self.step = saved.step, saved.stopped, saved.step
end

---@return boolean
function Folder:is_due() return world.rank == 1 and now() >= self.due end

---@param state table<string, luagrad.Tensor>
---@return string? name
local function first_nan(state)
  for _, name in ipairs(tree.keys(state)) do
    if state[name]:ne(state[name]):any():item() then return name end
  end
end

--- Every rank calls this, since a part's state may be gathered from all.
---@param run luagrad.Run
function Folder:save(run)
  if self.step == run.step then return end
  local started, parts = now(), {}
  for _, name in ipairs(tree.keys(run._parts)) do
    parts[name] = run._parts[name]:state_dict()
  end
  local of_ranks = ranks.gather(run, parts)
  if world.rank == 1 then
    lg.scope(function()
      local model, optimizer = run.model:state_dict(), run.optimizer:state_dict()
      local spoilt = self.step and first_nan(model)
      if spoilt then
        local text = "%s holds NaN at step %d, so the checkpoint stays at step %d; "
          .. "add lg.train.stop_at_nan() to find the op"
        fail(text, spoilt, run.step, self.step)
      end
      lg.save(self.path, {
        trainer = FORMAT,
        settings = self.settings,
        changed = settings.changing(run, optimizer),
        seed = run._seed,
        step = run.step,
        stopped = run.stopped,
        model = model,
        optimizer = optimizer,
        parts = parts,
        state = run.state,
        ranks = of_ranks,
      })
    end)
  end
  local time = now()
  local gap = math.min(math.max((time - self.opened) / 10, MIN_GAP), MAX_GAP)
  self.step, self.due = run.step, time + math.max(gap, (time - started) / SAVING_SHARE)
end

return Folder
