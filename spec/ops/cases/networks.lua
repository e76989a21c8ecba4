-- Norms, embedding, dropout, attention and the LSTM.
local lg = require "luagrad"
local plain = require "spec.ops.support.plain"
local tensors = require "spec.ops.support.tensors"

local build, each, sum = plain.build, plain.each, plain.sum

local function mean(values) return plain.total(values) / #values end
local function reshaped(array, shape) return plain.array(shape, array.data) end

local function standardised(x, dims, eps, uncentred)
  local average = plain.reduce(mean, dims, true)
  if not uncentred then x = each(function(a, b) return a - b end, x, average(x)) end
  local variance = average(each(function(a) return a * a end, x))
  return each(function(a, b) return a / math.sqrt(b + eps) end, x, variance)
end

local function affine(x, weight, bias)
  return each(function(a, b, c) return a * b + (c or 0) end, x, weight, bias)
end

-- For batch x channels x length.
local function by_channel(x, weight, bias)
  return affine(x, reshaped(weight, { #weight.data, 1 }), reshaped(bias, { #bias.data, 1 }))
end

local function group_norm(x, weight, bias)
  local groups = reshaped(x, { x.shape[1], 2, x.shape[2] / 2 * x.shape[3] })
  return by_channel(reshaped(standardised(groups, { 3 }, 1e-5), x.shape), weight, bias)
end

local function batch_norm(x, weight, bias)
  return by_channel(standardised(x, { 1, 3 }, 1e-5), weight, bias)
end

local function attention(o)
  return function(q, k, v, mask)
    local batch, heads, queries, width = unpack(q.shape)
    local keys = k.shape[3]
    return build({ batch, heads, queries, v.shape[4] }, function(row, head, query, column)
      local shared, total, mixed = math.ceil(head * k.shape[2] / heads), 0, 0
      for key = 1, o.causal and query + keys - queries or keys do
        local score = sum(
          width,
          function(i) return q(row, head, query, i) * k(row, shared, key, i) end
        )
        local weight = math.exp(score * (o.scale or math.max(width, 1) ^ -0.5))
        if mask then
          weight = weight * (o.added and math.exp(mask(query, key)) or mask(query, key))
        end
        total, mixed = total + weight, mixed + weight * v(row, shared, key, column)
      end
      return total > 0 and mixed / total or 0
    end)
  end
end

local function sigmoid(x) return 1 / (1 + math.exp(-x)) end

local function lstm(reverse, x, h, c, weight_ih, weight_hh, bias)
  local steps, batch, features = unpack(x.shape)
  local width, every = weight_hh.shape[2], {}
  local function state(f) return build({ batch, width }, f) end
  h, c = h or state(function() return 0 end), c or state(function() return 0 end)
  for turn = 1, steps do
    local t = reverse and steps + 1 - turn or turn
    local gate = build({ 4, batch, width }, function(which, row, unit)
      local n = (which - 1) * width + unit
      local added = sum(features, function(i) return weight_ih(n, i) * x(t, row, i) end)
        + sum(width, function(i) return weight_hh(n, i) * h(row, i) end)
      return (which == 3 and math.tanh or sigmoid)(added + (bias and bias(n) or 0))
    end)
    c = state(function(...) return gate(2, ...) * c(...) + gate(1, ...) * gate(3, ...) end)
    h = state(function(...) return gate(4, ...) * math.tanh(c(...)) end)
    every[t] = h
  end
  return build({ steps, batch, width }, function(t, ...) return every[t](...) end), h, c
end

local function dropout(x)
  lg.seed(1)
  local draws = tensors.to_plain(lg.rand(x.shape))
  return each(function(value, draw) return draw < 0.25 and 0 or value / 0.75 end, x, draws)
end

local function rows_of(ids, weight)
  return build(
    { ids.shape[1], ids.shape[2], weight.shape[2] },
    function(i, j, k) return weight(ids(i, j), k) end
  )
end

-- stylua: ignore
return {
  batched = true,
  { "lg.layer_norm(a, b, c)", { 2, 3, 5 }, { 5 }, { 5 },
    ref = function(a, b, c) return affine(standardised(a, { 3 }, 1e-5), b, c) end },
  { "lg.layer_norm(a, nil, nil, { eps = 0.5 })", { 3, 5 }, ref = function(a) return standardised(a, { 2 }, 0.5) end },
  { "lg.rms_norm(a, b, { eps = 0.1 })", { 3, 5 }, { 5 },
    ref = function(a, b) return affine(standardised(a, { 2 }, 0.1, true), b) end },
  { "lg.group_norm(a, 2, b, c)", { 3, 4, 5 }, { 4 }, { 4 }, ref = group_norm },
  { "lg.batch_norm(a, b, c, { training = true })", { 4, 3, 2 }, { 3 }, { 3 }, ref = batch_norm },
  { "lg.batch_norm(a, b, c, { training = true, eps = 1e-5 })", { 2, 3, 9 }, { 3 }, { 3 }, ref = batch_norm },
  { "lg.batch_norm(a, b, c, { running_mean = d, running_var = e })", { 4, 3 }, { 3 }, { 3 }, { 3 }, { 3, low = 0.5 },
    like = "(a - d) / (e + 1e-5):sqrt() * b + c" },

  { "lg.embedding(a, b)", { 2, 4, positions = 5 }, { 5, 3 }, ref = rows_of },
  { "lg.dropout(a, 0.25)", { 3, 7 }, random = true, ref = dropout, skip = { vmap = "each row draws its own numbers" } },

  { "lg.attention(a, b, c)", { 2, 1, 3, 4 }, { 2, 1, 5, 4 }, { 2, 1, 5, 3 }, ref = attention {} },
  { "lg.attention(a, b, c, { causal = true, scale = 0.3 })", { 4, 2, 5, 3 }, { 4, 1, 6, 3 }, { 4, 1, 6, 2 },
    ref = attention { causal = true, scale = 0.3 } },
  { "lg.attention(a, b, c, { causal = true, mask = d })", { 2, 1, 6, 3 }, { 2, 1, 4, 3 }, { 2, 1, 4, 3 }, { 6, 4, mask = true },
    ref = attention { causal = true } },
  { "lg.attention(a, b, c, { causal = true })", { 3, 4, 2, 2 }, { 3, 2, 5, 2 }, { 3, 2, 5, 1 },
    ref = attention { causal = true }, skip = { sizes = "the heads of k must divide those of q" } },
  { "lg.attention(a, b, c, { mask = d })", { 2, 1, 5, 3 }, { 2, 1, 4, 3 }, { 2, 1, 4, 3 }, { 5, 4 },
    ref = attention { added = true } },

  { "lg.lstm(a, b, c, d, e)", { 3, 5, 4 }, { 5, 2 }, { 5, 2 }, { 8, 4 }, { 8, 2 }, batched = false,
    ref = function(...) return lstm(false, ...) end },
  { "lg.lstm(a, nil, nil, b, c, d, { reverse = true })", { 3, 5, 4 }, { 8, 4 }, { 8, 2 }, { 8 }, batched = false,
    ref = function(x, ...) return lstm(true, x, nil, nil, ...) end },
}
