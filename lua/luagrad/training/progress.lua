-- lg.progress.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local is_tensor = require("luagrad.internal.handle").is_tensor
local now = require("luagrad.internal.clock")
local pairs = require("luagrad.internal.pairs")
local read_metric = require("luagrad.training.metrics")
local receiver = require("luagrad.internal.receiver")
local terminal = require("luagrad.internal.terminal")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

local REDRAW_SECONDS, BAR_WIDTH = 0.1, 20

--- A progress bar.
---@class luagrad.Progress
---@field done integer The steps so far
---@field total? integer The steps that are expected
---@field package _initial integer
---@field package _leaves boolean
---@field package _label string
---@field package _file file*
---@field package _live boolean
---@field package _started number
---@field package _drawn number
---@field package _metrics table<string, any>
---@field package _finished boolean
local Progress = {}

---@param seconds number
---@return string
local function clock_time(seconds)
  seconds = math.floor(seconds + 0.5)
  if seconds < 3600 then return ("%d:%02d"):format(seconds / 60, seconds % 60) end
  return ("%d:%02d:%02d"):format(seconds / 3600, seconds / 60 % 60, seconds % 60)
end

---@param bar luagrad.Progress
---@return string
local function line(bar)
  local done, total, elapsed = bar.done, bar.total, math.max(now() - bar._started, 1e-9)
  local rate, words = (done - bar._initial) / elapsed, { bar._label ~= "" and bar._label or nil }
  if total and bar._live then
    local filled = math.floor(BAR_WIDTH * math.min(done / math.max(total, 1), 1))
    words[#words + 1] = ("[%s%s]"):format(("#"):rep(filled), ("."):rep(BAR_WIDTH - filled))
  end
  words[#words + 1] = total and ("%d/%d"):format(done, total) or ("%d"):format(done)
  words[#words + 1] = (rate >= 100 and "%.0f/s" or "%.3g/s"):format(rate)
  words[#words + 1] = total and not bar._finished and clock_time((total - done) / rate) .. " left"
    or clock_time(elapsed)
  for _, name in ipairs(tree.keys(bar._metrics)) do
    local value = bar._metrics[name]
    local format = type(value) ~= "number" and "%s" or value % 1 == 0 and "%.14g" or "%.4g"
    -- A control character would break the line that is redrawn.
    words[#words + 1] = ("%s " .. format):format(name, value):gsub("%c", " ")
  end
  return table.concat(words, "  ")
end

--- Counts a step, and finishes at the last. A metric stays until it is given again. Tensors on a
--- GPU are read only ten times a second, so it is seldom kept waiting.
--- ```lua
--- lg.progress(1):update({ loss = lg.tensor(0.25) })
--- ```
---@param metrics? table<string, luagrad.Tensor|number|string>
function Progress:update(metrics)
  if receiver(self, "_started", "update")._finished then return end
  if type(metrics) ~= "nil" then check.table(metrics, "the metrics") end
  self.done = self.done + 1
  local time, last = now(), self.done == self.total
  local due = last or time - self._drawn >= REDRAW_SECONDS
  for name, value in pairs(metrics or {}) do
    if due or not is_tensor(value) or value.device == "cpu" then
      self._metrics[name] = read_metric(value, name)
    end
  end
  if not due then return end
  self._drawn = time
  if last then return self:finish() end
  if self._live then
    -- Wrapping is off meanwhile, or a narrow terminal would fill with copies.
    self._file:write("\r\27[?7l", line(self), "\27[K\27[?7h")
    self._file:flush()
  end
end

--- Writes the closing line. Call it after leaving a loop early, or if there is no total.
--- ```lua
--- lg.progress():finish()
--- ```
function Progress:finish()
  if receiver(self, "_started", "finish")._finished then return end
  self._finished = true
  self._file:write(self._live and "\r\27[K" or "", self._leaves and line(self) .. "\n" or "")
  self._file:flush()
end

Progress.update = define.caller("progress", Progress.update)
Progress.finish = define.caller("progress", Progress.finish)

---@class luagrad.Functions
local functions = {}

--- A progress bar with the rate, the time left and the latest metrics. Where `file`, by default
--- standard error, is not a terminal, it writes only one line, at the end. Under `mpirun` only rank
--- 1 shows it, unless `file` is given. It counts on from `initial`, and with `leave = false` it
--- vanishes at the end.
--- ```lua
--- local bar = lg.progress(3, { label = "epoch 1" })
--- for step = 1, 3 do bar:update({ loss = 1 / step }) end
--- ```
---@param total? integer
---@param options? { label?: string, file?: file*, initial?: integer, leave?: boolean }
---@return luagrad.Progress
function functions.progress(total, options)
  options = check.options(
    options,
    { label = check.string, file = true, initial = true, leave = check.boolean }
  )
  local initial = check.whole(options.initial or 0, "initial", 0)
  local is_shown = options.file or world.rank == 1
  local file = options.file or io.stderr
  if io.type(file) ~= "file" then check.refuse(file, "file", "an open file") end
  return setmetatable({
    done = initial,
    _initial = initial,
    _leaves = is_shown and options.leave ~= false,
    total = total and check.whole(total, "total", 0),
    _label = options.label or "",
    _file = file,
    _live = is_shown and terminal.is_open_on(file) and os.getenv("TERM") ~= "dumb",
    _started = now(),
    _drawn = -math.huge,
    _metrics = {},
    _finished = false,
  }, { __index = Progress })
end

return define.caller("progress", functions.progress)
