-- lg.train.Best.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local read_metric = require("luagrad.training.metrics")

--- The best value of a metric so far.
---@class luagrad.Best
---@field value? number Nil until a number has been seen
---@field waited integer The values since the best one
---@field package _sign integer
---@field package _min_delta number
---@field package _threshold number
local Best = {}

--- Takes the next value, and tells whether it is the best so far. NaN never is.
--- ```lua
--- print(lg.train.Best():observe(0.5))
--- ```
---@param value number|luagrad.Tensor
---@return boolean
function Best:observe(value)
  local number, best = read_metric(value, "the value"), self.value
  if type(number) ~= "number" then check.refuse(value, "the value", "a number") end
  ---@cast number number
  local share = best and math.abs(best) < math.huge and self._threshold * math.abs(best) or 0
  local is_best = number == number
    and (not best or self._sign * (number - best) > self._min_delta + share)
  self.value, self.waited = is_best and number or best, is_best and 0 or self.waited + 1
  return is_best
end

--- The best value and the wait, which `lg.save` can store.
--- ```lua
--- print(lg.train.Best():state_dict().waited)
--- ```
---@return table
function Best:state_dict() return { value = self.value, waited = self.waited } end

--- Restores a `state_dict`.
--- ```lua
--- lg.train.Best():load_state_dict({ value = 0.5, waited = 2 })
--- ```
---@param saved table
function Best:load_state_dict(saved)
  local waited, value = check.table(saved, "the state").waited, saved.value
  if type(value) ~= "nil" then check.number(value, "the saved value") end
  self.waited, self.value = check.whole(waited, "the saved wait", 0), value
end

define.object(Best, "_sign")

---@class luagrad.train
local train = {}

---@class luagrad.BestOptions
---@field mode? "min"|"max" Whether lower or higher is better: "min" unless given
---@field min_delta? number A gain must be larger than this to count
---@field threshold? number The same, as a share of the best value

--- Follows a metric, for stopping early or keeping the best weights in a loop of your own.
--- ```lua
--- local best = lg.train.Best({ mode = "max" })
--- print(best:observe(0.8), best:observe(0.7), best.value, best.waited)
--- ```
---@param options? luagrad.BestOptions
---@return luagrad.Best
function train.Best(options)
  options = check.options(
    options,
    { mode = { "min", "max" }, min_delta = check.amount, threshold = check.amount }
  )
  return setmetatable({
    waited = 0,
    _sign = options.mode == "max" and 1 or -1,
    _min_delta = options.min_delta or 0,
    _threshold = options.threshold or 0,
  }, { __index = Best })
end

return train
