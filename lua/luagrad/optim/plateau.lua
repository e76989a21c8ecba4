-- The schedule that follows a metric.
local Best = require("luagrad.training.best").Best
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")

--- A schedule whose rate falls when a metric stops improving. Call it with the step for the rate.
---@class luagrad.Plateau
---@field mode? "min"|"max" As it was given
---@field package _best luagrad.Best
---@field _options table
---@field _full luagrad.Schedule Before any fall
---@field package _scale number
---@field package _resting integer
---@overload fun(step?: integer, steps?: integer): number
local Plateau = {}

--- Takes the metric's next value.
--- ```lua
--- lg.optim.schedule.plateau(0.1):observe(0.5)
--- ```
---@param value number|luagrad.Tensor
function Plateau:observe(value)
  local best, options = self._best, self._options
  best:observe(value)
  if self._resting > 0 then
    self._resting, best.waited = self._resting - 1, 0
  end
  if best.waited > options.patience then
    self._scale, self._resting, best.waited = self._scale * options.factor, options.cooldown, 0
  end
end

--- What it has seen, which `lg.save` can store.
--- ```lua
--- print(lg.optim.schedule.plateau(0.1):state_dict().scale)
--- ```
---@return table
function Plateau:state_dict()
  return { best = self._best:state_dict(), scale = self._scale, resting = self._resting }
end

--- Restores a `state_dict`.
--- ```lua
--- local rate = lg.optim.schedule.plateau(0.1)
--- rate:load_state_dict(rate:state_dict())
--- ```
---@param saved table
function Plateau:load_state_dict(saved)
  local scale = check.fraction(check.table(saved, "the state").scale, "the saved scale")
  local resting = check.whole(saved.resting, "the saved rest", 0)
  self._best:load_state_dict(saved.best)
  self._scale, self._resting = scale, resting
end

define.object(Plateau --[[@as table]], "_resting")

---@class luagrad.optim.schedule
local schedule = {}

---@class luagrad.PlateauOptions
---@field mode? "min"|"max" Whether lower or higher is better: "min" unless given
---@field factor? number 0.1
---@field patience? integer How many values may fail to improve before the rate falls: 10
---@field threshold? number The share by which a value must improve: 1e-4
---@field cooldown? integer The values that do not count after a fall: 0
---@field min_lr? number The rate falls no lower

--- `lr`, which may be another schedule, multiplied by `factor` whenever the values given to
--- `observe` stop improving. It is PyTorch's ReduceLROnPlateau.
--- ```lua
--- local rate = lg.optim.schedule.plateau(0.1, { patience = 0 })
--- rate:observe(0.5)
--- rate:observe(0.6)
--- print(rate())
--- ```
---@param lr number|luagrad.Schedule
---@param options? luagrad.PlateauOptions
---@return luagrad.Plateau
function schedule.plateau(lr, options)
  options = check.options(options, {
    mode = { "min", "max" },
    factor = check.fraction,
    patience = true,
    threshold = check.amount,
    cooldown = true,
    min_lr = check.amount,
  })
  local full, least = lr, options.min_lr or 0
  if type(lr) == "number" then full = function() return lr end end
  check.amount(check.callable(full, "lr")(1, 1), "the first rate")
  local function rate(self, step, steps)
    local value = full(step, steps)
    return math.max(value * self._scale, math.min(least, value))
  end
  return setmetatable({
    _full = full,
    mode = options.mode,
    _best = Best({ mode = options.mode, threshold = options.threshold or 1e-4 }),
    _scale = 1,
    _resting = 0,
    _options = {
      factor = options.factor or 0.1,
      patience = check.whole(options.patience or 10, "patience", 0),
      cooldown = check.whole(options.cooldown or 0, "cooldown", 0),
    },
  }, { __index = Plateau, __call = rate })
end

return schedule
