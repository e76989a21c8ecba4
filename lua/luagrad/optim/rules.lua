-- The optimizers that are rules over elements. Those that PyTorch has follow it, option for option.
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
function CHECKS.ns_steps(value, name) return check.whole(value, name, 0, 99) end
function CHECKS.adjust_lr_fn(value, name)
  return check.choice(value, name, { "original", "match_rms_adamw" })
end

local SHRINKING = "p = p * (1 - lr * weight_decay)"
-- Where weight decay enters, if not the gradient. False where the rule itself says.
local DECAYS = { AdamW = SHRINKING, Lion = SHRINKING, Muon = SHRINKING, LAMB = false, LARS = false }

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
    local decay = DECAYS[name] == nil and "g = g + weight_decay * p" or DECAYS[name]
    for _, one in ipairs({ made, made.for_vectors }) do
      table.insert(one.each, 1, o.weight_decay > 0 and decay)
      table.insert(one.each, 1, o.maximize and "g = -g")
    end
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
---@return table<string, number>
local function beta_constants(o)
  local beta1, beta2 = unpack(o.betas)
  return { beta1 = beta1, beta2 = beta2, rest1 = 1 - beta1, rest2 = 1 - beta2 }
end

---@param o table
---@return luagrad.Rule
local function adam(o)
  local amsgrad = o.amsgrad or false
  return {
    constants = beta_constants(o),
    -- The bias corrections are calculated once, outside the loop over elements.
    once = {
      "shifted_eps = eps * sqrt(1 - beta2 ^ step)",
      "step_size = lr * sqrt(1 - beta2 ^ step) / (1 - beta1 ^ step)",
    },
    each = {
      "exp_avg = drop_below(beta1 * exp_avg + rest1 * g, cutoff)",
      "exp_avg_sq = drop_below(add_square(beta2 * exp_avg_sq, rest2, g), square_cutoff)",
      amsgrad and "holds = root_of_sum(max_exp_avg_sq) > root_of_sum(exp_avg_sq)",
      amsgrad and "max_exp_avg_sq = where(holds, max_exp_avg_sq, exp_avg_sq)",
      amsgrad and "size = root_of_sum(max_exp_avg_sq)" or "size = root_of_sum(exp_avg_sq)",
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

-- PyTorch's adds eps before the second moment's bias is corrected.
local SPARSE_ADAM = kind("SparseAdam", 1e-3, { betas = { 0.9, 0.999 }, eps = 1e-8 }, function(o)
  local rule = adam(o)
  rule.once[1] = "shifted_eps = eps"
  return rule
end)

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

local LION = kind(
  "Lion",
  1e-4,
  { betas = { 0.9, 0.99 } },
  function(o)
    return {
      constants = beta_constants(o),
      each = {
        "p = p - lr * sign(beta1 * exp_avg + rest1 * g)",
        "exp_avg = drop_below(beta2 * exp_avg + rest2 * g, cutoff)",
      },
    }
  end
)

--- The ratio of a parameter's norm to its update's, times `share`; or 1 if either is 0.
---@param share number
---@return luagrad.WholeRule
local function trust_ratio(share)
  return function(u, p)
    local size, change = p:norm(), u:norm()
    return size:eq(0):logical_or(change:eq(0)):where(1, share * size / change)
  end
end

local LAMB = kind(
  "LAMB",
  1e-3,
  { betas = { 0.9, 0.999 }, eps = 1e-6, weight_decay = 0.01 },
  function(o)
    local rule = adam(o)
    rule.once[2], rule.whole =
      "correction = sqrt(1 - beta2 ^ step) / (1 - beta1 ^ step)", trust_ratio(1)
    rule.each[#rule.each] = "u = correction * (exp_avg / (size + shifted_eps)) + weight_decay * p"
    table.insert(rule.each, "p = p - lr * w * u")
    return rule
  end
)

local LARS = kind("LARS", 1, { momentum = 0.9, trust_coefficient = 1e-3 }, function(o)
  local function descending(change)
    return "momentum_buffer = drop_below(momentum * momentum_buffer + " .. change .. ", cutoff)",
      "p = p - lr * momentum_buffer"
  end
  return {
    each = { "u = g + weight_decay * p", descending("w * u") },
    whole = trust_ratio(o.trust_coefficient),
    for_vectors = { each = { descending("g") } },
  }
end)

--- Brings a matrix's singular values near 1 by Newton-Schulz steps, with Jordan's coefficients.
---@param u luagrad.Tensor
---@param o table
---@return luagrad.Tensor
local function orthogonalized(u, o)
  local x = u:flatten(2)
  local rows, columns = x:size(1), x:size(2)
  x = (rows > columns and x:t() or x) / u:norm():maximum(1e-7)
  for _ = 1, o.ns_steps do
    local gram = x:matmul(x:t())
    x = 3.4445 * x + (2.0315 * gram:matmul(gram) - 4.775 * gram):matmul(x)
  end
  local scale = o.adjust_lr_fn == "original" and math.sqrt(math.max(1, rows / math.max(columns, 1)))
    or 0.2 * math.sqrt(math.max(rows, columns))
  return ((rows > columns and x:t() or x) * scale):reshape(u.shape)
end

local MUON = kind("Muon", 1e-3, {
  weight_decay = 0.1,
  momentum = 0.95,
  nesterov = true,
  ns_steps = 5,
  adjust_lr_fn = "original",
  use_muon = true,
  betas = { 0.9, 0.999 },
  eps = 1e-8,
}, function(o)
  if not o.use_muon then return adam(o) end
  return {
    constants = { rest = 1 - check.fraction(o.momentum, "momentum") },
    each = {
      "momentum_buffer = drop_below(momentum * momentum_buffer + rest * g, cutoff)",
      o.nesterov and "u = momentum * momentum_buffer + rest * g" or "u = momentum_buffer",
      "p = p - lr * w",
    },
    whole = function(u) return orthogonalized(u, o) end,
    for_vectors = adam(o),
  }
end)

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

--- `Adam` as PyTorch has it for sparse gradients, where only the effect of `eps` differs. Every
--- optimizer here takes those, and changes only the rows that they name.
--- ```lua
--- print(lg.optim.SparseAdam(nn.Embedding(9, 2, { sparse = true }):parameters()))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.OptimizerOptions|{ betas?: number[], eps?: number }
---@return luagrad.Optimizer
function optim.SparseAdam(parameters, options)
  return optimizer.new(SPARSE_ADAM, parameters, options)
end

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

--- Steps of one size, in the direction of a running average (Chen et al., 2023). Defaults:
--- `lr = 1e-4`, `betas = { 0.9, 0.99 }`. Weight decay shrinks the weights directly.
--- ```lua
--- print(lg.optim.Lion(nn.Linear(3, 2):parameters(), { weight_decay = 0.1 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.OptimizerOptions|{ betas?: number[] }
---@return luagrad.Optimizer
function optim.Lion(parameters, options) return optimizer.new(LION, parameters, options) end

--- AdamW's steps, scaled for each tensor to `lr` times its norm (You et al., 2020). Defaults:
--- `lr = 1e-3`, `betas = { 0.9, 0.999 }`, `eps = 1e-6`, `weight_decay = 0.01`.
--- ```lua
--- print(lg.optim.LAMB(nn.Linear(3, 2):parameters(), { lr = 1e-2 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.OptimizerOptions|{ betas?: number[], eps?: number }
---@return luagrad.Optimizer
function optim.LAMB(parameters, options) return optimizer.new(LAMB, parameters, options) end

--- Momentum on gradients that, with their weight decay, are scaled to `trust_coefficient` times
--- each tensor's norm (You et al., 2017). Biases and other vectors are neither scaled nor decayed.
--- Defaults: `lr = 1`, `momentum = 0.9`, `trust_coefficient = 1e-3`.
--- ```lua
--- print(lg.optim.LARS(nn.Linear(3, 2):parameters(), { lr = 0.3 }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.OptimizerOptions|{ momentum?: number, trust_coefficient?: number }
---@return luagrad.Optimizer
function optim.LARS(parameters, options) return optimizer.new(LARS, parameters, options) end

---@class luagrad.MuonOptions: luagrad.OptimizerOptions
---@field momentum? number 0.95
---@field nesterov? boolean True
---@field ns_steps? integer Newton-Schulz steps: 5
---@field adjust_lr_fn? "original"|"match_rms_adamw" The second suits AdamW's rate and decay
---@field use_muon? boolean False gives a group AdamW's steps, as embeddings and a last layer want
---@field betas? number[] For AdamW's steps
---@field eps? number For AdamW's steps

--- Momentum, orthogonalized for each matrix (Jordan et al., 2024). A convolution's weight counts as
--- a row for each output channel. Biases and other vectors take AdamW's steps. Defaults:
--- `lr = 1e-3`, `weight_decay = 0.1`.
--- ```lua
--- print(lg.optim.Muon(nn.Linear(3, 2):parameters(), { adjust_lr_fn = "match_rms_adamw" }))
--- ```
---@param parameters luagrad.Parameters
---@param options? luagrad.MuonOptions
---@return luagrad.Optimizer
function optim.Muon(parameters, options) return optimizer.new(MUON, parameters, options) end

return optim
