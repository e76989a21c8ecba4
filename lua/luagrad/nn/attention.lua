-- Multi-head attention, with PyTorch's weights and masks.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local namespace = require("luagrad.nn.namespace")

---@class luagrad.nn
local nn = {}

local CALL_OPTIONS = {
  is_causal = check.boolean,
  attn_mask = check.tensor,
  key_padding_mask = check.tensor,
  need_weights = check.boolean,
  average_attn_weights = check.boolean,
}
local WEIGHTS = { "q_proj_weight", "k_proj_weight", "v_proj_weight" }

local add_mask = fused("attention", "score added", "where(added == -inf, -inf, score + added)")
local zero_if_hidden = fused("attention", "x hidden", "where(hidden > isfinite(x), 0, x)")

--- Zeroes the infinities and NaNs in padding, which would reach the projections' gradients.
---@param self luagrad.Module
---@param inputs luagrad.Tensor[] Query, key and value; changed in place
---@param padding luagrad.Tensor
local function clean_padding(self, inputs, padding)
  local key, value = inputs[2], inputs[3]
  local hidden = padding.dtype == "bool" and padding or padding:eq(-math.huge)
  local function clean(x)
    local sizes = x.shape
    local batch = #sizes == 2 and 1 or sizes[self.batch_first and 1 or 2]
    local keys = sizes[#sizes == 3 and self.batch_first and 2 or 1]
    if padding.ndim == 0 or padding:size(-1) ~= keys or padding:numel() ~= batch * keys then
      fail("key_padding_mask must be {%d, %d}, not %s", batch, keys, padding.shape)
    end
    local at = hidden:reshape(batch, keys, 1)
    return zero_if_hidden(x, #sizes == 2 and at[1] or self.batch_first and at or at:transpose(1, 2))
  end
  inputs[2] = clean(key)
  inputs[3] = value == key and inputs[2] or clean(value)
  if inputs[1] == key then inputs[1] = inputs[2] end
end

--- Queries, keys and values, each batch x heads x time x width.
---@param self luagrad.Module
---@param inputs luagrad.Tensor[]
---@return luagrad.Tensor[]
local function project(self, inputs)
  local weight, bias, width = self.in_proj_weight, self.in_proj_bias, self.embed_dim
  local projected = {}
  if weight and inputs[1] == inputs[2] and inputs[1] == inputs[3] then
    projected = lg.linear(inputs[1], weight, bias):split(width, -1)
  else
    local weights, biases = weight and weight:split(width, 1), bias and bias:split(width, 1) or {}
    for i = 1, 3 do
      projected[i] = lg.linear(inputs[i], weights and weights[i] or self[WEIGHTS[i]], biases[i])
    end
  end
  for i, x in ipairs(projected) do
    if x.ndim == 2 then x = x:unsqueeze(self.batch_first and 1 or 2) end
    x = x:reshape(x:size(1), x:size(2), self.num_heads, width / self.num_heads)
    projected[i] = x:permute(self.batch_first and { 1, 3, 2, 4 } or { 2, 3, 1, 4 })
  end
  return projected
end

--- PyTorch's masks, in which true hides a key and a float is added to the score, as the one mask
--- that `lg.attention` takes.
---@param options table
---@param scores integer[] Their shape: batch x heads x queries x keys
---@return luagrad.Tensor?
local function merge_masks(options, scores)
  local batch, heads, queries, keys = unpack(scores)
  local keep, added
  local function merge(mask)
    if mask.dtype == "bool" then
      keep = keep and keep:logical_and(mask:logical_not()) or mask:logical_not()
    elseif check.FLOATS[mask.dtype] then
      added = added and added + mask or mask
    else
      fail("a mask must be bool or float, not %s", mask.dtype)
    end
  end
  local mask, padding = options.attn_mask, options.key_padding_mask
  if mask then
    local fits = mask.ndim == 2 or mask.ndim == 3 and mask:size(1) == batch * heads
    if not fits or mask:size(-2) ~= queries or mask:size(-1) ~= keys then
      fail(
        "attn_mask must be {%d, %d} or {%d, %d, %d}, not %s",
        queries,
        keys,
        batch * heads,
        queries,
        keys,
        mask.shape
      )
    end
    merge(mask.ndim == 2 and mask or mask:reshape(scores))
  end
  if padding then merge(padding:reshape(batch, 1, 1, keys)) end
  return keep and added and lg.where(keep, added, -math.huge) or keep or added
end

local absorbing_matmul = autocast.lower_precision(engine.absorbing_matmul)
local masked_softmax = autocast.float32(engine.masked_softmax)

--- A product in which a weight of 0 hides an infinity or a NaN. The batches broadcast.
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
local function product(a, b)
  local function expand(x) return x:expand(math.max(#a, #b), x:size(2), x:size(3), x:size(4)) end
  return absorbing_matmul(expand(a), expand(b))
end

--- The whole matrix of weights, for what the tiled op cannot give.
---@param q luagrad.Tensor
---@param k luagrad.Tensor
---@param mask? luagrad.Tensor
---@param causal? boolean
---@return luagrad.Tensor
local function attention_weights(q, k, mask, causal)
  local scores = product(q / math.sqrt(q:size(4)), k:transpose(3, 4))
  if mask and mask.dtype == "bool" then
    scores = lg.where(mask, scores, -math.huge)
  elseif mask then
    scores = add_mask(scores, mask:to(scores.dtype))
  end
  if causal then
    local queries, keys = q:size(3), k:size(3)
    local seen = lg.ones({ queries, keys }, { dtype = "bool", device = q.device })
      :tril(keys - queries)
    scores = lg.where(seen, scores, -math.huge)
  end
  return masked_softmax(scores)
end

local Attention = layer.composite("MultiheadAttention", function(self, query, key, value, options)
  if type(key) == "table" and not value then
    key, options = nil, key
  elseif type(value) == "table" and not options then
    value, options = nil, value
  end
  local inputs = { query or false, key or query, value or key or query }
  for i, name in ipairs({ "query", "key", "value" }) do
    local sizes = check.tensor(inputs[i], name).shape
    if #sizes < 2 or #sizes > 3 or #sizes ~= query.ndim or sizes[#sizes] ~= self.widths[i] then
      local layout = self.batch_first and "batch x time" or "time x batch"
      fail("the %s must be %s x %d, not %s", name, layout, self.widths[i], sizes)
    end
  end
  options = check.options(options, CALL_OPTIONS)
  if options.key_padding_mask then clean_padding(self, inputs, options.key_padding_mask) end
  local q, k, v = unpack(project(self, inputs))
  local mask = merge_masks(options, { q:size(1), q:size(2), q:size(3), k:size(3) })
  local dropout = self.training and self.dropout or 0

  local mixed, weights
  if options.need_weights then
    weights = attention_weights(q, k, mask, options.is_causal)
    weights = lg.dropout(weights, dropout)
    mixed = product(weights, v)
  else
    mixed = lg.attention(q, k, v, { causal = options.is_causal, mask = mask, dropout = dropout })
  end
  mixed = mixed:permute(self.batch_first and { 1, 3, 2, 4 } or { 3, 1, 2, 4 }):reshape(query.shape)
  local output = lg.linear(mixed, self.out_proj.weight, self.out_proj.bias)
  if not options.need_weights then return output end
  if options.average_attn_weights ~= false then weights = weights:mean(2) end
  return output, query.ndim == 2 and weights[1] or weights
end)

---@class luagrad.AttentionLayerOptions: luagrad.Placement
---@field batch_first? boolean
---@field dropout? number On the attention weights
---@field bias? boolean
---@field kdim? integer The keys' width, if it is not embed_dim
---@field vdim? integer The values' width

--- Multi-head attention, called as `module(query, key, value, options)` on time x batch x
--- width, or batch x time x width with `batch_first`. `key` defaults to `query`, and `value` to
--- `key`.
---
--- A call takes the options `is_causal`, `attn_mask`, `key_padding_mask` and `need_weights`. In
--- both masks, true hides a key and a float is added to its score, as in PyTorch's module.
--- `need_weights` returns the weights too, averaged over heads unless `average_attn_weights` is
--- false. Weights
--- and float masks need memory for every pair of positions; nothing else
--- does.
--- ```lua
--- local attend, x = nn.MultiheadAttention(16, 4, { batch_first = true }), lg.randn(2, 5, 16)
--- print(attend(x, x, x, { is_causal = true }).shape)
--- ```
---@param embed_dim integer
---@param num_heads integer
---@param options? luagrad.AttentionLayerOptions
---@return luagrad.Module
function nn.MultiheadAttention(embed_dim, num_heads, options)
  if layer.size(embed_dim, "embed_dim") % layer.size(num_heads, "num_heads") ~= 0 then
    fail("a width of %d does not divide into %d heads", embed_dim, num_heads)
  end
  options = layer.options(options, {
    batch_first = check.boolean,
    dropout = check.fraction,
    bias = check.boolean,
    kdim = layer.size,
    vdim = layer.size,
  })
  local self = layer.new(Attention, options, embed_dim, num_heads)
  self.embed_dim, self.num_heads = embed_dim, num_heads
  self.batch_first, self.dropout = options.batch_first, options.dropout or 0
  self.widths = { embed_dim, options.kdim or embed_dim, options.vdim or embed_dim }

  local function xavier(rows, columns)
    return layer.uniform({ rows, columns }, math.sqrt(6 / (rows + columns)), options)
  end
  if self.widths[2] == embed_dim and self.widths[3] == embed_dim then
    self.in_proj_weight = xavier(3 * embed_dim, embed_dim)
  else
    for i, name in ipairs(WEIGHTS) do
      self[name] = xavier(embed_dim, self.widths[i])
    end
  end
  self.out_proj =
    namespace.Linear(embed_dim, embed_dim, layer.pick(options, "bias", "dtype", "device"))
  if options.bias ~= false then
    self.in_proj_bias = layer.filled({ 3 * embed_dim }, 0, options)
    modes.no_grad(lg.zero_, self.out_proj.bias)
  end
  return self
end

layer.publish(nn, { MultiheadAttention = { "embed_dim", "num_heads" } })
