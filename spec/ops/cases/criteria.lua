-- The losses, with their options.
local plain = require "spec.ops.support.plain"

local sum, log, exp = plain.sum, math.log, math.exp

local function mean(array) return plain.total(array.data) / #array.data end

-- A reference from the loss of one element, and a function of the array of them.
local function pointwise(f, reduce)
  return function(...) return (reduce or mean)(plain.each(f, ...)) end
end

local function total(array) return plain.total(array.data) end
local function all(array) return array end

local function huber(x, t)
  local distance = math.abs(x - t)
  return distance < 0.5 and distance ^ 2 / 2 or 0.5 * (distance - 0.25)
end

local function binary(x, t, weight, positive)
  local yes = 1 / (1 + exp(-x))
  return -(weight or 1) * ((positive or 1) * t * log(yes) + (1 - t) * log(1 - yes))
end

local function divergence(x, t) return t * (log(t) - x) end

-- The weighted mean of minus the labels' entries in rows x classes.
local function likelihood(o)
  return function(logs, labels, weight)
    local classes, losses, counts, smoothing = logs.shape[2], 0, 0, o.smoothing or 0
    local function term(row, class)
      local level = o.logits and log(sum(classes, function(i) return exp(logs(row, i)) end)) or 0
      return (weight and weight(class) or 1) * (level - logs(row, class))
    end
    for row, label in ipairs(labels.data) do
      if label ~= o.ignored then
        local spread = sum(classes, function(class) return term(row, class) end) / classes
        losses = losses + (1 - smoothing) * term(row, label) + smoothing * spread
        counts = counts + (weight and weight(label) or 1)
      end
    end
    return losses / counts
  end
end

local LABELS = { values = { 1, 4, 2, 2, 3, 1 }, dtype = "int64" }

-- stylua: ignore
return {
  batched = true,
  { "lg.l1_loss(a, b)", { 3, 4 }, { 3, 4 }, ref = pointwise(function(x, t) return math.abs(x - t) end) },
  { "lg.huber_loss(a, b, { delta = 0.5, reduction = 'sum' })", { 3, 4 }, { 3, 4 }, ref = pointwise(huber, total) },
  { "lg.binary_cross_entropy_with_logits(a, b)", { 3, 4 }, { 3, 4, low = 0, high = 1 }, ref = pointwise(binary) },
  { "lg.binary_cross_entropy_with_logits(a, b, { weight = c, pos_weight = d, reduction = 'none' })",
    { 3, 4 }, { 3, 4, low = 0, high = 1 }, { 3, 1 }, { 4 }, ref = pointwise(binary, all) },
  { "lg.kl_div(a, b, { reduction = 'batchmean' })", { 3, 4 }, { 3, 4, low = 0.1, high = 1 },
    ref = pointwise(divergence, function(losses) return total(losses) / (losses.shape[1] or 1) end) },
  { "lg.kl_div(a, b, { log_target = true })", { 3, 4 }, { 3, 4, high = 0 },
    ref = pointwise(function(x, t) return divergence(x, exp(t)) end) },
  { "lg.nll_loss(a, b)", { 6, 4 }, { 6, positions = 4 }, ref = likelihood {} },
  { "lg.nll_loss(a, b, { weight = c, ignore_index = 2 })", { 6, 4 }, LABELS, { 4, low = 0.5 }, ref = likelihood { ignored = 2 } },
  { "lg.cross_entropy(a, b, { label_smoothing = 0.2, ignore_index = 2 })", { 6, 4 }, LABELS,
    ref = likelihood { logits = true, smoothing = 0.2, ignored = 2 } },
  { "lg.cross_entropy(a, b, { label_smoothing = 0.2, ignore_index = 2, weight = c })", { 6, 4 }, LABELS, { 4, low = 0.5 },
    ref = likelihood { logits = true, smoothing = 0.2, ignored = 2 } },
  { "lg.cross_entropy(a, b, { reduction = 'none' })", { 2, 4, 3 }, { 2, 3, positions = 4 },
    like = "-a:log_softmax(2):gather(2, b:unsqueeze(2)):squeeze(2)" },
  { "lg.cross_entropy(a, b)", { 3, 4 }, { 3, 4, low = 0, high = 1 }, like = "-(a:log_softmax() * b):sum(-1):mean()",
    skip = { integers = "an integer target holds labels" } },
}
