-- Losses with a margin, and those of Gaussians.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local loss = require("luagrad.internal.loss")
local pairs = require("luagrad.internal.pairs")

---@class luagrad.Ops
local ops = {}

---@class luagrad.MarginOptions
---@field margin? number
---@field reduction? "mean"|"sum"|"none" The mean unless given

local MARGIN_OPTIONS = { margin = check.number, reduction = loss.REDUCTIONS }

--- Two inputs of one shape, in the dtype that they are calculated in.
---@param a any
---@param b any
---@return luagrad.Tensor
---@return luagrad.Tensor
local function widen_both(a, b)
  loss.check_shapes(a, b)
  return floats.widen(a, "each input"), floats.widen(b, "each input", a)
end

--- Refuses a target that is not 1 or -1, such as a 0 that was meant as "no".
---@param target luagrad.Tensor
---@param name string
local function check_signs(target, name)
  engine.check_none(target:to("float32"):abs():ne(1), name, "each target must be 1 or -1")
end

--- Whether each class of batch x classes is the label.
---@param scores any
---@param labels any
---@return luagrad.Tensor
local function one_hot(scores, labels)
  dims.require(scores, "the scores", 1, 2)
  loss.check_label_shape(scores, check.tensor(labels, "labels"))
  return labels:one_hot(scores:size(-1)):to("bool")
end

---@param value any
---@param name string
local function check_power(value, name)
  if value ~= 1 and value ~= 2 then check.refuse(value, name, "1 or 2") end
end

local HINGE_OPTIONS = { p = check_power, reduction = loss.REDUCTIONS }
local one_against_all = fused("hinge_loss", "x is_label", "relu(1 + where(is_label, -x, x))")

--- Chainer's hinge loss, with a binary classifier for each class: the sum of `relu(1 - score) ^ p`
--- for the label and `relu(1 + score) ^ p` for the others, averaged over the batch. `p` is 1 unless
--- given.
--- ```lua
--- print(lg.hinge_loss(lg.randn(2, 3), lg.tensor({ 3, 1 }, { dtype = "int64" })))
--- ```
---@param scores luagrad.Tensor Batch x classes
---@param labels luagrad.Tensor Integers, which count from 1
---@param options? { p?: 1|2, reduction?: "mean"|"sum"|"none" }
---@return luagrad.Tensor
function ops.hinge_loss(scores, labels, options)
  options = check.options(options, HINGE_OPTIONS)
  local losses = one_against_all(floats.widen(scores, "scores"), one_hot(scores, labels))
  if options.p == 2 then losses = losses:square() end
  return loss.reduce(losses:sum(-1), options.reduction, scores.dtype)
end

local MULTI_OPTIONS =
  { p = check_power, margin = check.number, weight = floats.check, reduction = loss.REDUCTIONS }
local shortfall =
  fused("multi_margin_loss", "x own is_label margin", "where(is_label, 0, relu(margin - own + x))")

--- The multi-class hinge loss: `relu(margin - the label's score + score) ^ p` for each other class,
--- summed, divided by the number of classes, and averaged over the batch. Both are 1 unless given.
--- ```lua
--- print(lg.multi_margin_loss(lg.randn(2, 3), lg.tensor({ 3, 1 }, { dtype = "int64" })))
--- ```
---@param scores luagrad.Tensor Batch x classes
---@param labels luagrad.Tensor Integers, which count from 1
---@param options? luagrad.MarginOptions|{ p?: 1|2, weight?: luagrad.Tensor } A weight for each
--- label
---@return luagrad.Tensor
function ops.multi_margin_loss(scores, labels, options)
  options = check.options(options, MULTI_OPTIONS)
  local wide, is_label = floats.widen(scores, "scores"), one_hot(scores, labels)
  loss.check_classes(scores, options.weight)
  local losses =
    shortfall(wide, wide:gather(-1, labels:unsqueeze(-1)), is_label, options.margin or 1)
  losses = (options.p == 2 and losses:square() or losses):mean(-1)
  if options.weight then losses = losses * engine.index_select(options.weight, 1, labels) end
  return loss.reduce(losses, options.reduction, scores.dtype)
end

local pull_or_push =
  fused("hinge_embedding_loss", "x t margin", "where(t > 0, x, relu(margin - x))")

--- The mean of the distance `input` where `target` is 1, and of `relu(margin - input)` where it is
--- -1. The margin is 1 unless given.
--- ```lua
--- print(lg.hinge_embedding_loss(lg.tensor({ 0.2, 0.4 }), lg.tensor({ 1, -1 })))
--- ```
---@param input luagrad.Tensor
---@param target luagrad.Tensor
---@param options? luagrad.MarginOptions
---@return luagrad.Tensor
function ops.hinge_embedding_loss(input, target, options)
  options = check.options(options, MARGIN_OPTIONS)
  loss.check_shapes(input, target)
  check_signs(target, "hinge_embedding_loss")
  local losses = pull_or_push(floats.widen(input, "input"), target, options.margin or 1)
  return loss.reduce(losses, options.reduction, input.dtype)
end

local misranked = fused("margin_ranking_loss", "a b t margin", "relu(margin - t * (a - b))")

--- The mean of `relu(margin - target * (a - b))`: a target of 1 wants `a` higher, and -1 wants `b`.
--- The margin is 0 unless given.
--- ```lua
--- print(lg.margin_ranking_loss(lg.tensor({ 1, 2 }), lg.tensor({ 3, 1 }), lg.tensor({ 1, 1 })))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param target luagrad.Tensor
---@param options? luagrad.MarginOptions
---@return luagrad.Tensor
function ops.margin_ranking_loss(a, b, target, options)
  options = check.options(options, MARGIN_OPTIONS)
  local first, second = widen_both(a, b)
  loss.check_shapes(a, target)
  local losses = misranked(first, second, target, options.margin or 0)
  return loss.reduce(losses, options.reduction, a.dtype)
end

local TRIPLET_OPTIONS = {
  margin = check.not_negative,
  p = check.not_negative,
  eps = check.not_negative,
  swap = check.boolean,
  reduction = loss.REDUCTIONS,
}

---@class luagrad.TripletOptions: luagrad.MarginOptions
---@field p? number The norm of the distances; 2 unless given
---@field eps? number Added to each difference; 1e-6 unless given
---@field swap? boolean Measure the negative from the positive, where that is nearer

--- The mean of `relu(d(anchor, positive) - d(anchor, negative) + margin)`, with distances along the
--- last dimension. The margin is 1 unless given.
--- ```lua
--- print(lg.triplet_margin_loss(lg.randn(2, 4), lg.randn(2, 4), lg.randn(2, 4)))
--- ```
---@param anchor luagrad.Tensor
---@param positive luagrad.Tensor
---@param negative luagrad.Tensor
---@param options? luagrad.TripletOptions
---@return luagrad.Tensor
function ops.triplet_margin_loss(anchor, positive, negative, options)
  options = check.options(options, TRIPLET_OPTIONS)
  local function distance(from, to)
    from, to = widen_both(from, to)
    return (from - to + (options.eps or 1e-6)):norm(-1, { p = options.p })
  end
  local near, far = distance(anchor, positive), distance(anchor, negative)
  if options.swap then far = far:minimum(distance(positive, negative)) end
  return loss.reduce((near - far + (options.margin or 1)):relu(), options.reduction, anchor.dtype)
end

local contrast = fused(
  "contrastive_loss",
  "d t margin",
  "(t * square(d) + (1 - t) * square(relu(margin - d))) / 2"
)

--- The contrastive loss (Hadsell et al., 2006) of pairs at a distance `d` along the last dimension:
--- the mean of `d ^ 2 / 2` where `similar` is 1, and `relu(margin - d) ^ 2 / 2` where it is 0. The
--- margin is 1 unless given.
--- ```lua
--- print(lg.contrastive_loss(lg.randn(2, 4), lg.randn(2, 4), lg.tensor({ true, false })))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param similar luagrad.Tensor One for each pair
---@param options? luagrad.MarginOptions
---@return luagrad.Tensor
function ops.contrastive_loss(a, b, similar, options)
  options = check.options(options, MARGIN_OPTIONS)
  local first, second = widen_both(a, b)
  local distances = (first - second):norm(-1)
  loss.check_shapes(distances, similar)
  local faults = similar:lt(0):logical_or(similar:gt(1))
  engine.check_none(faults, "contrastive_loss", "each of similar must be from 0 to 1")
  return loss.reduce(contrast(distances, similar, options.margin or 1), options.reduction, a.dtype)
end

local misaligned = fused(
  "cosine_embedding_loss",
  "dot a b t margin",
  "c = dot / sqrt(a + 1e-12) / sqrt(b + 1e-12); where(t > 0, 1 - c, relu(c - margin))"
)

--- With `c` the cosine of each pair along the last dimension, the mean of `1 - c` where `target` is
--- 1, and of `relu(c - margin)` where it is -1. The margin is 0 unless given.
--- ```lua
--- print(lg.cosine_embedding_loss(lg.randn(2, 4), lg.randn(2, 4), lg.tensor({ 1, -1 })))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param target luagrad.Tensor One for each pair
---@param options? luagrad.MarginOptions
---@return luagrad.Tensor
function ops.cosine_embedding_loss(a, b, target, options)
  options = check.options(options, MARGIN_OPTIONS)
  local x, y = widen_both(a, b)
  local dots = (x * y):sum(-1)
  loss.check_shapes(dots, target)
  check_signs(target, "cosine_embedding_loss")
  local losses =
    misaligned(dots, x:square():sum(-1), y:square():sum(-1), target, options.margin or 0)
  return loss.reduce(losses, options.reduction, a.dtype)
end

local GAUSSIAN_OPTIONS =
  { full = check.boolean, eps = check.not_negative, reduction = loss.REDUCTIONS }
-- As in PyTorch, a variance below `eps` still gets a gradient, so that it can recover.
local at_least = fused("gaussian_nll_loss", "var eps", "maximum(var, eps)", "1, 0")
local surprise =
  fused("gaussian_nll_loss", "x t var constant", "(log(var) + square(x - t) / var + constant) / 2")

---@class luagrad.GaussianNllOptions
---@field full? boolean Add the constant `log(2 * pi) / 2`
---@field eps? number The least variance; 1e-6 unless given
---@field reduction? "mean"|"sum"|"none" The mean unless given

--- The mean of `(log(var) + (input - target) ^ 2 / var) / 2`: the negative log-likelihood of
--- `target` under a Gaussian of mean `input`.
--- ```lua
--- print(lg.gaussian_nll_loss(lg.randn(2, 3), lg.randn(2, 3), lg.ones(2, 3)))
--- ```
---@param input luagrad.Tensor
---@param target luagrad.Tensor
---@param var luagrad.Tensor|number With the sizes of `input` or 1s, and perhaps without the last
---@param options? luagrad.GaussianNllOptions
---@return luagrad.Tensor
function ops.gaussian_nll_loss(input, target, var, options)
  options = check.options(options, GAUSSIAN_OPTIONS)
  loss.check_shapes(input, target)
  local means = floats.widen(input, "input")
  if type(var) == "number" then var = dims.constant(means, {}, var) end
  var = floats.widen(var, "var", input)
  engine.check_none(var:lt(0), "gaussian_nll_loss", "a variance is negative")
  local spread = var.ndim == input.ndim - 1 and dims.append(var, 1) or var
  local constant = options.full and math.log(2 * math.pi) or 0
  local losses = surprise(means, target, at_least(spread, options.eps or 1e-6), constant)
  if losses.shape ~= input.shape or spread.ndim ~= input.ndim and var:numel() ~= 1 then
    fail("an input of shape %s cannot take variances of shape %s", input.shape, var.shape)
  end
  return loss.reduce(losses, options.reduction, input.dtype)
end

local KL_OPTIONS = { reduction = loss.REDUCTIONS }
local from_standard = fused("gaussian_kl_divergence", "m v", "(square(m) + (expm1(v) - v)) / 2")

--- The Kullback-Leibler divergence of independent Gaussians from the standard one, as in a VAE. It
--- is summed, unless `reduction` says otherwise.
--- ```lua
--- print(lg.gaussian_kl_divergence(lg.randn(2, 3), lg.zeros(2, 3)))
--- ```
---@param mean luagrad.Tensor
---@param log_var luagrad.Tensor
---@param options? { reduction?: "mean"|"sum"|"none" }
---@return luagrad.Tensor
function ops.gaussian_kl_divergence(mean, log_var, options)
  local reduction = check.options(options, KL_OPTIONS).reduction or "sum"
  return loss.reduce(from_standard(widen_both(mean, log_var)), reduction, mean.dtype)
end

for name, op in pairs(ops) do
  ops[name] = autocast.float32(op)
end
define.ops(ops)
