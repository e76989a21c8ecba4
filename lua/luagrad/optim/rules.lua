-- The optimizers that look at one element at a time. They follow PyTorch's, option for option.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local optimizer = require("luagrad.optim.optimizer")
local pairs = require("luagrad.internal.pairs")

---@class luagrad.optim
local optim = {}

---@param value any
---@param name string
---@return number[]
local function betas(value, name)
  if #check.list(value, name, check.fraction) ~= 2 or value[1] == 1 or value[2] == 1 then
    fail("betas must be two numbers, each at least 0 and below 1")
  end
  return { value[1], value[2] }
end

local CHECKS =
  { betas = betas, alpha = check.fraction, rho = check.fraction, dampening = check.fraction }

---@param name string
---@param lr number
---@param defaults table
---@param rule fun(settings: table): luagrad.Rule
---@return luagrad.OptimizerKind
local function kind(name, lr, defaults, rule)
  defaults.maximize, defaults.weight_decay = false, defaults.weight_decay or 0
  local checks = {}
  for option, default in pairs(defaults) do
    checks[option] = CHECKS[option] or type(default) == "boolean" and check.boolean or check.amount
  end
  local function whole_rule(o)
    local made = rule(o)
    local decay = name == "AdamW" and "p = p * (1 - lr * weight_decay)"
      or "g = g + weight_decay * p"
    table.insert(made.each, 1, o.weight_decay > 0 and decay)
    table.insert(made.each, 1, o.maximize and "g = -g")
    return made
  end
  return { name = name, lr = lr, defaults = defaults, checks = checks, rule = whole_rule }
end

local SGD = kind("SGD", 1e-3, { momentum = 0, dampening = 0, nesterov = false }, function(o)
  if o.nesterov and (o.momentum == 0 or o.dampening > 0) then
    fail("nesterov needs momentum, and no dampening")
  end
  if o.momentum == 0 then return { each = { "p = p - lr * g" } } end
  return {
    once = o.dampening > 0 and { "taken = where(step == 1, 1, 1 - dampening)" } or nil,
    each = {
      o.dampening > 0 and "g = taken * g",
      "momentum_buffer = drop_below(momentum * momentum_buffer + g, cutoff)",
      o.nesterov and "p = p - lr * (g + momentum * momentum_buffer)"
        or "p = p - lr * momentum_buffer",
    },
  }
end)

---@param o table
---@return luagrad.Rule
local function adam(o)
  local beta1, beta2 = unpack(o.betas)
  return {
    constants = { beta1 = beta1, beta2 = beta2, rest1 = 1 - beta1, rest2 = 1 - beta2 },
    -- The bias corrections are calculated once, outside the loop over elements.
    once = {
      "shifted_eps = eps * sqrt(1 - beta2 ^ step)",
      "step_size = lr * sqrt(1 - beta2 ^ step) / (1 - beta1 ^ step)",
    },
    each = {
      "exp_avg = drop_below(beta1 * exp_avg + rest1 * g, cutoff)",
      "exp_avg_sq = drop_below(add_square(beta2 * exp_avg_sq, rest2, g), square_cutoff)",
      o.amsgrad and "holds = root_of_sum(max_exp_avg_sq) > root_of_sum(exp_avg_sq)",
      o.amsgrad and "max_exp_avg_sq = where(holds, max_exp_avg_sq, exp_avg_sq)",
      o.amsgrad and "size = root_of_sum(max_exp_avg_sq)" or "size = root_of_sum(exp_avg_sq)",
      "p = p - step_size * (exp_avg / (size + shifted_eps))",
    },
  }
end
local ADAM = kind("Adam", 1e-3, { betas = { 0.9, 0.999 }, eps = 1e-8, amsgrad = false }, adam)
local ADAMW = kind(
  "AdamW",
  1e-3,
  { betas = { 0.9, 0.999 }, eps = 1e-8, amsgrad = false, weight_decay = 0.01 },
  adam
)

local RMSPROP = kind(
  "RMSprop",
  1e-2,
  { alpha = 0.99, eps = 1e-8, momentum = 0, centered = false },
  function(o)
    return {
      constants = { rest = 1 - o.alpha },
      each = {
        "square_avg = drop_below(add_square(alpha * square_avg, rest, g), square_cutoff)",
        o.centered and "grad_avg = drop_below(alpha * grad_avg + rest * g, cutoff)",
        "size = root_of_sum(square_avg)",
        o.centered and "big = size * sqrt(relu(1 - square(grad_avg / size)))",
        o.centered
          and "size = where(square_avg < 0, big, sqrt(relu(square_avg - square(grad_avg))))",
        "g = g / (size + eps)",
        o.momentum > 0 and "momentum_buffer = drop_below(momentum * momentum_buffer + g, cutoff)",
        o.momentum > 0 and "p = p - lr * momentum_buffer" or "p = p - lr * g",
      },
    }
  end
)

local ADAGRAD = kind(
  "Adagrad",
  1e-2,
  { lr_decay = 0, initial_accumulator_value = 0, eps = 1e-10 },
  function(o)
    return {
      initial = { sum = o.initial_accumulator_value },
      once = { "step_size = lr / (1 + (step - 1) * lr_decay)" },
      each = {
        "sum = add_square(sum, 1, g)",
        "p = p - step_size * (g / (root_of_sum(sum) + eps))",
      },
    }
  end
)

local ADADELTA = kind(
  "Adadelta",
  1,
  { rho = 0.9, eps = 1e-6 },
  function(o)
    return {
      constants = { rest = 1 - o.rho },
      each = {
        "square_avg = drop_below(add_square(rho * square_avg, rest, g), square_cutoff)",
        "delta = sqrt(acc_delta + eps) * (g / root_of_sum(square_avg + (square_avg >= 0) * eps))",
        "acc_delta = drop_below(rho * acc_delta + rest * delta * delta, square_cutoff)",
        "p = p - lr * delta",
      },
    }
  end
)

--- Tensors in any tree, a module, or a list of groups. A group has `params`, and may have
--- `lr_scale` and any of the optimizer's options but `lr`.
---@alias luagrad.Parameters any

---@class luagrad.OptimizerOptions
---@field lr? number
---@field weight_decay? number
---@field maximize? boolean

---@class luagrad.SGDOptions: luagrad.OptimizerOptions
---@field momentum? number
---@field dampening? number
---@field nesterov? boolean

---@class luagrad.AdamOptions: luagrad.OptimizerOptions
---@field betas? number[]
---@field eps? number
---@field amsgrad? boolean

---@class luagrad.RMSpropOptions: luagrad.OptimizerOptions
---@field alpha? number
---@field eps? number
---@field momentum? number
---@field centered? boolean

---@class luagrad.AdagradOptions: luagrad.OptimizerOptions
---@field lr_decay? number
---@field initial_accumulator_value? number
---@field eps? number

--- Gradient descent. Defaults: `lr = 1e-3`, and no `momentum`, `dampening` or `nesterov`.
--- ```lua
--- print(lg.optim.SGD(nn.Linear(3, 2):parameters(), { lr = 0.1, momentum = 0.9 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.SGDOptions
---@return luagrad.Optimizer
function optim.SGD(parameters, options) return optimizer.new(SGD, parameters, options) end

--- Steps scaled by running averages of the gradient and its square. Defaults: `lr = 1e-3`,
--- `betas = { 0.9, 0.999 }`, `eps = 1e-8`. `amsgrad` keeps the largest average square so far.
--- ```lua
--- print(lg.optim.Adam(nn.Linear(3, 2):parameters(), { lr = 1e-3 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.AdamOptions
---@return luagrad.Optimizer
function optim.Adam(parameters, options) return optimizer.new(ADAM, parameters, options) end

--- `Adam` whose `weight_decay`, 0.01 unless given, shrinks the weights directly.
--- ```lua
--- print(lg.optim.AdamW(nn.Linear(3, 2):parameters(), { weight_decay = 0.1 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.AdamOptions
---@return luagrad.Optimizer
function optim.AdamW(parameters, options) return optimizer.new(ADAMW, parameters, options) end

--- Steps divided by the gradient's running root mean square, or its standard deviation if
--- `centered`. Defaults: `lr = 1e-2`, `alpha = 0.99`, `eps = 1e-8`.
--- ```lua
--- print(lg.optim.RMSprop(nn.Linear(3, 2):parameters(), { momentum = 0.9 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.RMSpropOptions
---@return luagrad.Optimizer
function optim.RMSprop(parameters, options) return optimizer.new(RMSPROP, parameters, options) end

--- Steps divided by the root of the sum of all squared gradients so far. Defaults: `lr = 1e-2`,
--- `eps = 1e-10`.
--- ```lua
--- print(lg.optim.Adagrad(nn.Linear(3, 2):parameters(), { lr = 0.1 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.AdagradOptions
---@return luagrad.Optimizer
function optim.Adagrad(parameters, options) return optimizer.new(ADAGRAD, parameters, options) end

--- Steps scaled by the ratio of recent steps to recent gradients. Defaults: `lr = 1`, `rho = 0.9`,
--- `eps = 1e-6`.
--- ```lua
--- print(lg.optim.Adadelta(nn.Linear(3, 2):parameters(), { rho = 0.95 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.OptimizerOptions|{ rho?: number, eps?: number }
---@return luagrad.Optimizer
function optim.Adadelta(parameters, options) return optimizer.new(ADADELTA, parameters, options) end

return optim
