-- Learning rates as functions of the step.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail

---@alias luagrad.Schedule fun(step: integer): number

--- Each makes a function from the step, counted from 1, to a rate. Before each step, set
--- `optimizer.lr = schedule(step)`.
---@class luagrad.optim.schedule
local schedule = {}

---@param rate fun(done: integer): number By the number of steps before this one
---@return luagrad.Schedule
local function by_step(rate)
  return define.caller("schedule", function(step)
    if check.number(step, "the step") < 1 then
      fail("there is no step %s: counting starts at 1", step)
    end
    return rate(step - 1)
  end)
end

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
  return falling(
    lr,
    steps,
    final,
    function(progress) return (1 + math.cos(math.pi * progress)) / 2 end
  )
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
  return by_step(function(done)
    if done < steps then return rate(1) * (done + 1) / steps end
    return rate(done + 1 - steps)
  end)
end

return define.submodule(schedule)
