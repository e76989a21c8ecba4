-- Sequences and trees. The references of the losses over paths visit every path.
local plain = require "spec.ops.support.plain"

local function each_path(steps, classes, f)
  local shape = {}
  for t = 1, steps do
    shape[t] = classes
  end
  plain.visit(shape, function(...) f({ ... }) end)
end

local function ctc(log_probs, targets, lengths, counts)
  return plain.build({ targets.shape[1] }, function(n)
    local wanted, total = {}, 0
    for i = 1, counts(n) do
      wanted[i] = targets(n, i)
    end
    each_path(lengths(n), log_probs.shape[3], function(path)
      local spelt = {}
      for t, class in ipairs(path) do
        if class ~= 1 and class ~= path[t - 1] then spelt[#spelt + 1] = class end
      end
      if table.concat(spelt) ~= table.concat(wanted) then return end
      total = total + math.exp(plain.sum(#path, function(t) return log_probs(t, n, path[t]) end))
    end)
    return total > 0 and -math.log(total) or 0
  end)
end

local function score(cost, xs, n, path)
  return plain.sum(
    #path,
    function(t) return xs(t, n, path[t]) + (t > 1 and cost(path[t - 1], path[t]) or 0) end
  )
end

local function crf(cost, xs, ys, lengths)
  return plain.build(lengths.shape, function(n)
    local total, given = 0, {}
    each_path(
      lengths(n),
      cost.shape[1],
      function(path) total = total + math.exp(score(cost, xs, n, path)) end
    )
    for t = 1, lengths(n) do
      given[t] = ys(t, n)
    end
    return math.log(total) - score(cost, xs, n, given)
  end)
end

local function viterbi(cost, xs, lengths)
  local best = {}
  for n, length in ipairs(lengths.data) do
    each_path(length, cost.shape[1], function(path)
      if not best[n] or score(cost, xs, n, path) > score(cost, xs, n, best[n]) then
        best[n] = path
      end
    end)
  end
  return plain.build(lengths.shape, function(n) return score(cost, xs, n, best[n]) end),
    plain.build({ xs.shape[1], xs.shape[2] }, function(t, n) return best[n][t] or 0 end)
end

-- Each pair of columns as a complex number, times exp(i * angle).
local function rotated(partner, position)
  return function(x, positions)
    return plain.build(x.shape, function(n, h, t, column)
      if column > 4 then return x(n, h, t, column) end
      local other = partner[column]
      local angle = (position(positions, n, t) - 1) * (math.min(column, other) == 1 and 1 or 0.01)
      return x(n, h, t, column) * math.cos(angle)
        + x(n, h, t, other) * math.sin(other < column and angle or -angle)
    end)
  end
end

local function integers(values) return { values = values, dtype = "int64" } end

local SLOW = "each mode builds the loop's kernels again, and the case of two steps checks it"
local LONG = { second = SLOW, floats = SLOW, jvp = SLOW, vmap = SLOW, device = SLOW }

-- stylua: ignore
return {
  { "a:ctc_loss(b, c, d, { reduction = 'none', zero_infinity = true })", { 5, 4, 3 },
    integers { { 2, 2, 3 }, { 3, 2, 0 }, { 0, 0, 0 }, { 3, 3, 0 } }, integers { 5, 3, 2, 2 }, integers { 3, 2, 0, 2 }, ref = ctc },
  { "a:ctc_loss(b, nil, c, { blank = 3 })", { 4, 2, 3 }, integers { 2, 2, 1 }, integers { 2, 1 },
    like = "(a:flip(3):ctc_loss({ { 2, 2 }, { 3, 0 } }, nil, c, { reduction = 'none' }) / c):mean()" },
  { "lg.crf1d(a, b, c, { lengths = d, reduction = 'none' })", { 2, 2 }, { 2, 3, 2 }, { 2, 3, positions = 2 }, integers { 2, 0, 1 },
    ref = crf },
  { "lg.argmax_crf1d(a, b, { lengths = c })", { 3, 3 }, { 2, 3, 3 }, integers { 2, 0, 1 }, ref = viterbi },
  { "lg.crf1d(a, b, c, { reduction = 'none', lengths = d })", { 2, 2 }, { 4, 3, 2 }, { 4, 3, positions = 2 }, integers { 4, 0, 2 },
    ref = crf, skip = LONG },
  { "lg.argmax_crf1d(a, b, { lengths = c:clone() })", { 3, 3 }, { 4, 3, 3 }, integers { 4, 0, 2 }, ref = viterbi, skip = LONG },

  { "lg.pad_sequence({ a, b }, { padding_value = 7 })", { values = { 1 } }, { values = { 2, 3 } }, want = { { 1, 2 }, { 7, 3 } },
    integers = "same" },
  { "lg.tree_lstm({ a }, b)", { 2, 1 }, { 2, 4 }, skip = { sizes = "the reference has fixed sizes" },
    like = "(function(g) local c = g[1]:tanh() * g[2]:sigmoid() + g[4]:sigmoid() * a "
      .. "return c, g[3]:sigmoid() * c:tanh() end)(b:split(1, 2))" },
  { "a:negative_sampling(b, c, d)", { 2, 3 }, { 2, positions = 5 }, { 5, 3 }, { 2, 4, positions = 5 },
    like = "-a:matmul(c:t()):gather(2, b:unsqueeze(2)):logsigmoid():sum() + a:matmul(c:t()):gather(2, d):softplus():sum()" },
  { "a:hierarchical_softmax(b, c, d)", { 1, 3 }, { 2, 3 }, integers { { 2, 1, 0 } }, integers { { -1, 1, 0 } },
    like = "-((1 - a[1]:dot(b[2]):sigmoid()) * a[1]:dot(b[1]):sigmoid()):log()" },
  { "a:rotary_embedding(3, { width = 4 })", { 2, 1, 3, 5 }, ref = rotated({ 3, 4, 1, 2 }, function(_, _, t) return t + 2 end) },
  { "a:rotary_embedding(b, { interleaved = true })", { 2, 2, 3, 4 }, { 2, 3, positions = 9 },
    ref = rotated({ 2, 1, 4, 3 }, function(positions, n, t) return positions(n, t) end) },
}
