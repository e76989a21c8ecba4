-- Softmax and the core losses.
local plain = require "spec.ops.support.plain"

local function log_softmax(values)
  local total = plain.sum(#values, function(i) return math.exp(values[i]) end)
  local results = {}
  for i, value in ipairs(values) do
    results[i] = value - math.log(total)
  end
  return results
end

local function cross_entropy(logits, labels)
  local logs = plain.along(2, log_softmax)(logits)
  return plain.sum(#labels.data, function(i) return -logs(i, labels(i)) end) / #labels.data
end

-- stylua: ignore
return {
  batched = true,
  { "a:softmax()", { 3, 5 }, ref = function(a) return plain.each(math.exp, plain.along(2, log_softmax)(a)) end },
  { "a:softmax(2)", { 2, 3, 4 }, ref = function(a) return plain.each(math.exp, plain.along(2, log_softmax)(a)) end },
  { "a:log_softmax()", { 3, 5 }, ref = plain.along(2, log_softmax) },
  { "a:log_softmax(1)", { 3, 5 }, ref = plain.along(1, log_softmax) },
  { "lg.cross_entropy(a, b)", { 6, 4 }, { 6, positions = 4 }, ref = cross_entropy },
  { "lg.mse_loss(a, b)", { 3, 4 }, { 3, 4 },
    ref = function(a, b) return plain.sum(#a.data, function(i) return (a.data[i] - b.data[i]) ^ 2 end) / #a.data end },
}
