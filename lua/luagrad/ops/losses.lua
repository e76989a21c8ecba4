-- Losses, besides cross_entropy and mse_loss.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local loss = require("luagrad.internal.loss")
local scaled_mean = require("luagrad.internal.scaled_mean")

---@class luagrad.Ops
local ops = {}

--- A loss of each element, as one pass. `more` names further operands. Its function also gives the
--- result's dtype, since it widens float16: one loss may be past that range when the mean is not.
---@param name string
---@param more string
---@param text string
---@return fun(input: any, target: any, ...: any): luagrad.Tensor, luagrad.Dtype?
local function elementwise(name, more, text)
  local formula = fused(name, "x t " .. more, text)
  return autocast.float32(function(input, target, ...)
    loss.check_shapes(input, target)
    if not check.FLOATS[input.dtype] then fail("the input must be floats, not %s", input.dtype) end
    local is_narrow = input.dtype == "float16" and target.dtype == "float16"
    local losses = formula(is_narrow and input:to("float32") or input, target, ...)
    if losses.shape ~= input.shape then
      fail("the weights would widen the input's shape, %s, to %s", input.shape, losses.shape)
    end
    return losses, is_narrow and "float16" or nil
  end)
end

local L1_OPTIONS = { reduction = loss.REDUCTIONS }
local absolute_error = elementwise("l1_loss", "", "abs(x - t)")
local scaled_absolute_error = elementwise("l1_loss", "factor", "abs(x * factor - t * factor)")

---@type luagrad.ScaledLosses
local function absolute_errors(input, target, scale)
  if scale then return scaled_absolute_error(input, target, scale ^ 2) end
  return absolute_error(input, target)
end

--- Whether to take a mean whose terms may overflow. Those of float16 are widened.
---@param input any
---@param reduction? string
---@return boolean
local function needs_scale(input, reduction)
  return (reduction or "mean") == "mean" and check.tensor(input, "input").dtype ~= "float16"
end

--- The mean of `abs(input - target)`. The shapes must be equal.
--- ```lua
--- print(lg.l1_loss(lg.tensor({ 1, 2 }), lg.tensor({ 1, 4 })))
--- ```
---@param input luagrad.Tensor
---@param target luagrad.Tensor
---@param options? { reduction?: "mean"|"sum"|"none" }
---@return luagrad.Tensor
function ops.l1_loss(input, target, options)
  options = check.options(options, L1_OPTIONS)
  if needs_scale(input, options.reduction) then
    return scaled_mean(absolute_errors, input, target, 2)
  end
  local losses, dtype = absolute_error(input, target)
  return loss.reduce(losses, options.reduction, dtype)
end

local HUBER_OPTIONS = {
  reduction = loss.REDUCTIONS,
  delta = function(value, name)
    if check.number(value, name, 0) == 0 then check.refuse(value, name, "more than 0") end
  end,
}
local huber = elementwise(
  "huber_loss",
  "delta factor",
  -- With half the error, h, neither the difference nor the square overflows before the loss does.
  "h = x * 0.5 - t * 0.5; near = abs(h) < delta * 0.5; e = where(near, h, 0);"
    .. "where(near, e * (e * (2 * factor)), (abs(h) - delta * 0.25) * (2 * factor * delta))"
)

---@type luagrad.ScaledLosses
local function huber_losses(input, target, scale, delta)
  return huber(input, target, delta, (scale or 1) ^ 2)
end

--- The mean of half the squared error where that error is under `delta`, and of a straight line
--- beyond. The shapes must be equal.
--- ```lua
--- print(lg.huber_loss(lg.tensor({ 1, 2 }), lg.tensor({ 1.5, 5 })))
--- ```
---@param input luagrad.Tensor
---@param target luagrad.Tensor
---@param options? { delta?: number, reduction?: "mean"|"sum"|"none" } `delta` is 1 unless given
---@return luagrad.Tensor
function ops.huber_loss(input, target, options)
  options = check.options(options, HUBER_OPTIONS)
  local delta = options.delta or 1
  if needs_scale(input, options.reduction) then
    return scaled_mean(huber_losses, input, target, math.min(2 * delta, input:numel()), delta)
  end
  local losses, dtype = huber(input, target, delta, 1)
  return loss.reduce(losses, options.reduction, dtype)
end

local BINARY_OPTIONS =
  { reduction = loss.REDUCTIONS, weight = check.tensor, pos_weight = check.tensor }
local binary_entropy = elementwise(
  "binary_cross_entropy_with_logits",
  "weight positive",
  "times(weight, times(positive * t, softplus(-x)) + times(1 - t, softplus(x)))"
)

---@class luagrad.BinaryCrossEntropyOptions
---@field reduction? "mean"|"sum"|"none" The mean unless given
---@field weight? luagrad.Tensor A factor on each loss, which broadcasts to the input
---@field pos_weight? luagrad.Tensor Likewise, on the loss of the positive class

--- The cross-entropy between `sigmoid(input)` and probabilities of the same shape. It cannot
--- overflow.
--- ```lua
--- print(lg.binary_cross_entropy_with_logits(lg.tensor({ 2, -1 }), lg.tensor({ 1, 0 })))
--- ```
---@param input luagrad.Tensor
---@param target luagrad.Tensor
---@param options? luagrad.BinaryCrossEntropyOptions
---@return luagrad.Tensor
function ops.binary_cross_entropy_with_logits(input, target, options)
  options = check.options(options, BINARY_OPTIONS)
  local losses, dtype = binary_entropy(input, target, options.weight or 1, options.pos_weight or 1)
  return loss.reduce(losses, options.reduction, dtype)
end

local DIVERGENCE_OPTIONS =
  { reduction = { "mean", "batchmean", "sum", "none" }, log_target = check.boolean }
local divergence = elementwise("kl_div", "", "times(t, log(t + (t == 0)) - x)")
local divergence_of_logs = elementwise("kl_div", "", "times(exp(t), where(t == -inf, 0, t) - x)")

--- The mean of `target * (log(target) - input)`, where `input` holds log-probabilities. For the
--- Kullback-Leibler divergence itself, use the reduction "batchmean", which divides the sum by the
--- batch size.
--- ```lua
--- local p, q = lg.randn(2, 3):softmax(), lg.randn(2, 3):softmax()
--- print(lg.kl_div(q:log(), p, { reduction = "batchmean" }))
--- ```
---@param input luagrad.Tensor
---@param target luagrad.Tensor Probabilities, or with `log_target` their logarithms
---@param options? { reduction?: "mean"|"batchmean"|"sum"|"none", log_target?: boolean }
---@return luagrad.Tensor
function ops.kl_div(input, target, options)
  options = check.options(options, DIVERGENCE_OPTIONS)
  local losses, dtype = (options.log_target and divergence_of_logs or divergence)(input, target)
  if options.reduction ~= "batchmean" then return loss.reduce(losses, options.reduction, dtype) end
  return loss.reduce(losses.ndim > 1 and losses:flatten(2):sum(2) or losses, "mean", dtype)
end

local LIKELIHOOD_OPTIONS =
  { reduction = loss.REDUCTIONS, ignore_index = check.whole, weight = check.tensor }

---@class luagrad.NllOptions
---@field reduction? "mean"|"sum"|"none" The mean unless given
---@field ignore_index? integer Labels equal to this count for nothing
---@field weight? luagrad.Tensor For each class. The mean divides by the labels' total weight

--- The negative log-likelihood of the labels: `cross_entropy` for log-probabilities.
--- ```lua
--- print(lg.nll_loss(lg.randn(2, 3):log_softmax(), lg.tensor({ 3, 1 }, { dtype = "int64" })))
--- ```
---@param input luagrad.Tensor
---@param labels luagrad.Tensor Integers, which count from 1
---@param options? luagrad.NllOptions
---@return luagrad.Tensor
function ops.nll_loss(input, labels, options)
  options = check.options(options, LIKELIHOOD_OPTIONS)
  local weight, ignored = options.weight, options.ignore_index
  loss.check_classes(check.tensor(input, "input"), weight)
  loss.check_label_shape(input, check.tensor(labels, "labels"))
  if not check.FLOATS[input.dtype] then fail("the input must be floats, not %s", input.dtype) end
  if check.FLOATS[labels.dtype] then
    fail('labels must be integers such as "int64", not %s', labels.dtype)
  end
  local dim = math.min(input.ndim, 2)
  labels = labels:to("int64")
  local counted = ignored and labels:ne(ignored)
  local positions = counted and lg.where(counted, labels, 1) or labels
  engine.check_none(positions:lt(1), "nll_loss", "a label is below 1: counting starts at 1")
  positions = positions:unsqueeze(dim)
  local losses = input:gather(dim, positions):squeeze(dim):neg()
  local counts = weight
    and weight:index_select(1, positions:reshape(labels:numel())):reshape(labels.shape)
  if counts then losses = loss.weigh(losses, counts) end
  if counted then
    losses, counts =
      lg.where(counted, losses, 0), lg.where(counted, counts or 1, 0):to(losses.dtype)
  end
  if counts and (options.reduction or "mean") == "mean" then
    return loss.weighted_mean(losses, counts)
  end
  return loss.reduce(losses, options.reduction)
end
ops.nll_loss = autocast.float32(ops.nll_loss)

define.ops(ops)
