-- Learning rates as functions of the step.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail

---@alias luagrad.Schedule fun(step: integer, steps?: integer): number

--- Each makes a function from the step, counted from 1, to a rate. Before each step, set
--- `optimizer.lr = schedule(step)`.
---@class luagrad.optim.schedule
local schedule = {}

---@param rate fun(done: integer, steps?: integer): number By the number of steps before this one
---@return luagrad.Schedule
local function by_step(rate)
  return define.caller("schedule", function(step, steps)
    if check.number(step, "the step") < 1 then
      fail("there is no step %s: counting starts at 1", step)
    end
    return rate(step - 1, type(steps) == "number" and steps or nil)
  end)
end

---@param progress number
---@return number
local function half_cosine(progress) return (1 + math.cos(math.pi * progress)) / 2 end

--- From `lr` to `final` over `steps` steps, and level after.
---@param lr number
---@param steps integer
---@param final? number
---@param left fun(progress: number): number Falls from 1 to 0
---@return luagrad.Schedule
local function falling(lr, steps, final, left)
  check.number(lr, "lr", 0)
  check.number(steps, "steps", 1)
  final = check.number(final or 0, "final", 0)
  return by_step(function(done) return final + (lr - final) * left(math.min(done / steps, 1)) end)
end

--- `lr`, multiplied by `gamma` after every `step_size` steps.
--- ```lua
--- print(lg.optim.schedule.step(0.1, 30)(31))
--- ```
---@param lr number
---@param step_size integer
---@param options? { gamma?: number } 0.1 unless given
---@return luagrad.Schedule
function schedule.step(lr, step_size, options)
  local gamma = check.number(check.options(options, { gamma = true }).gamma or 0.1, "gamma", 0)
  check.number(lr, "lr", 0)
  check.whole(step_size, "step_size", 1)
  return by_step(function(done) return lr * gamma ^ math.floor(done / step_size) end)
end

--- `lr`, multiplied by `gamma` after each of the steps in `milestones`.
--- ```lua
--- print(lg.optim.schedule.multi_step(0.1, { 30, 60 })(31))
--- ```
---@param lr number
---@param milestones integer[]
---@param options? { gamma?: number } 0.1 unless given
---@return luagrad.Schedule
function schedule.multi_step(lr, milestones, options)
  local gamma = check.options(options, { gamma = check.not_negative }).gamma or 0.1
  check.number(lr, "lr", 0)
  milestones = { unpack(check.list(milestones, "milestones", check.whole)) }
  return by_step(function(done)
    local rate = lr
    for _, milestone in ipairs(milestones) do
      if done >= milestone then rate = rate * gamma end
    end
    return rate
  end)
end

--- `lr`, multiplied by `gamma` after each step.
--- ```lua
--- print(lg.optim.schedule.exponential(0.1, 0.99)(100))
--- ```
---@param lr number
---@param gamma number
---@return luagrad.Schedule
function schedule.exponential(lr, gamma)
  return schedule.step(lr, 1, { gamma = check.number(gamma, "gamma") })
end

--- Polynomial decay from `lr` to `final` in `steps` steps. `final` is 0 and `power` 1 unless given.
--- ```lua
--- print(lg.optim.schedule.polynomial(0.1, 100, { power = 2 })(51))
--- ```
---@param lr number
---@param steps integer
---@param options? { power?: number, final?: number }
---@return luagrad.Schedule
function schedule.polynomial(lr, steps, options)
  options = check.options(options, { power = true, final = true })
  local power = check.number(options.power or 1, "power", 0)
  return falling(lr, steps, options.final, function(progress) return (1 - progress) ^ power end)
end

--- Cosine annealing from `lr` to `final` in `steps` steps. `final` is 0 unless given.
--- ```lua
--- print(lg.optim.schedule.cosine(0.1, 100)(51))
--- ```
---@param lr number
---@param steps integer
---@param options? { final?: number }
---@return luagrad.Schedule
function schedule.cosine(lr, steps, options)
  local final = check.options(options, { final = true }).final
  return falling(lr, steps, final, half_cosine)
end

---@class luagrad.OneCycleOptions
---@field pct_start? number The share of the steps that rise: 0.3
---@field div_factor? number The peak over the first rate: 25
---@field final_div_factor? number The first rate over the last: 1e4

--- Smith's one-cycle policy: a cosine rise to `max_lr`, and a fall to far below the first rate.
--- The trainer supplies `steps` if it is left out. Momentum is not changed.
--- ```lua
--- print(lg.optim.schedule.one_cycle(0.1, 100)(30))
--- ```
---@param max_lr number
---@param steps? integer
---@param options? luagrad.OneCycleOptions
---@return luagrad.Schedule
function schedule.one_cycle(max_lr, steps, options)
  local function divisor(value, name) return check.number(value, name, 1) end
  local kinds = { pct_start = check.fraction, div_factor = divisor, final_div_factor = divisor }
  steps, options = check.before_options(steps, options, kinds)
  if type(steps) ~= "nil" then check.whole(steps, "steps", 1) end
  local first = check.number(max_lr, "max_lr", 0) / (options.div_factor or 25)
  local last, rising = first / (options.final_div_factor or 1e4), options.pct_start or 0.3
  return by_step(function(done, whole_run)
    local total = check.whole(steps or whole_run, "one_cycle's steps", 1)
    local peak = rising * total - 1
    if done < peak then return max_lr + (first - max_lr) * half_cosine(done / peak) end
    return last
      + (max_lr - last)
        * half_cosine(math.min((done - peak) / math.max(total - 1 - peak, 1e-9), 1))
  end)
end

--- Rises linearly for `steps` steps to the first rate of the schedule `after`, and then follows
--- that schedule from its start.
--- ```lua
--- print(lg.optim.schedule.warmup(lg.optim.schedule.cosine(0.1, 900), 100)(50))
--- ```
---@param after luagrad.Schedule|number
---@param steps integer
---@return luagrad.Schedule
function schedule.warmup(after, steps)
  local rate = type(after) == "number" and schedule.exponential(after, 1)
    or check.callable(after, "after")
  check.whole(steps, "steps", 0)
  return by_step(function(done, whole_run)
    local rest = whole_run and math.max(whole_run - steps, 1)
    if done < steps then return rate(1, rest) * (done + 1) / steps end
    return rate(done + 1 - steps, rest)
  end)
end

schedule.plateau = require("luagrad.optim.plateau").plateau

return define.submodule(schedule)
