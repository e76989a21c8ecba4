-- What sequence models are made of.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local padding = require("luagrad.internal.padding")

---@class luagrad.Ops
local ops = {}

local EMBEDDING_OPTIONS = { padding_idx = check.whole, sparse = check.boolean }

--- The rows of `weight` that `ids` name, in the shape of `ids` with the width added. The row
--- `padding_idx` gets no gradient. With `sparse`, `backward` gives `weight` a sparse `.grad`.
--- ```lua
--- print(lg.embedding(lg.tensor({ 3, 1 }, { dtype = "int64" }), lg.randn(5, 2)))
--- ```
---@param ids luagrad.Tensor Integers, which count from 1
---@param weight luagrad.Tensor|luagrad.QuantizedWeight Rows x width
---@param options? { padding_idx?: integer, sparse?: boolean }
---@return luagrad.Tensor
function ops.embedding(ids, weight, options)
  options = check.options(options, EMBEDDING_OPTIONS)
  local row = options.padding_idx
  if type(weight) == "table" and weight._quantized then
    ---@cast weight luagrad.QuantizedWeight
    return weight:dequantize(check.tensor(ids, "ids"))
  end
  ---@cast weight luagrad.Tensor
  if check.tensor(weight, "weight").ndim ~= 2 then
    fail("the weight is rows x width, not %s", weight.shape)
  end
  local count, flat = #weight, check.tensor(ids, "ids"):reshape(ids:numel())
  local is_sparse = options.sparse and weight.requires_grad and engine.is_recording()
  local rows = is_sparse and engine.sparse_lookup(weight, flat)
    or engine.index_select(weight, 1, flat)
  engine.check_none(flat:lt(0), "embedding", "an id is negative: counting starts at 1")
  if row then
    if row == 0 then fail("there is no row 0 for padding_idx: counting starts at 1") end
    row = check.whole(row, "padding_idx", -count, count) % (count + 1)
    rows = lg.where(flat:to("int64"):eq(row):unsqueeze(2), rows:detach(), rows)
  end
  local shape = { unpack(ids.shape) }
  shape[#shape + 1] = weight:size(2)
  return rows:reshape(shape)
end

local ATTENTION_OPTIONS = {
  causal = check.boolean,
  dropout = check.fraction,
  key_lengths = padding.check_lengths,
  mask = check.tensor,
  scale = check.number,
}

---@class luagrad.AttentionOptions
---@field causal? boolean A query sees no later key. The last query aligns with the last key
---@field dropout? number The probability of zeroing each weight; the rest are scaled up to match
---@field key_lengths? luagrad.Tensor|integer[] How many keys are valid: one number, or a batch
---@field mask? luagrad.Tensor True keeps a key, and floats are added to the scores
---@field scale? number The factor on the scores; 1 / sqrt(width) unless given

--- Scaled dot-product attention, `softmax(q k' * scale) v`, for batch x heads x time x width. The
--- leading dimensions broadcast, and the mask broadcasts to batch x heads x queries x keys. A query
--- that sees no key gives zeros. A key and value that are hidden, by `causal`, false or -inf,
--- change no result and no gradient, whatever they hold. Memory is linear in the sequence length,
--- unless the mask is floats and there is a gradient or a GPU. With `key_lengths` it is as if `k`
--- and `v` ended there, in the result and in the time taken.
--- `k` and `v` may have fewer heads than `q`: each then serves a group of adjacent heads.
--- ```lua
--- local x = lg.randn(1, 2, 5, 8)
--- print(lg.attention(x, x, x, { causal = true }).shape)
--- ```
---@param q luagrad.Tensor
---@param k luagrad.Tensor
---@param v luagrad.Tensor
---@param options? luagrad.AttentionOptions
---@return luagrad.Tensor
function ops.attention(q, k, v, options)
  options = check.options(options, ATTENTION_OPTIONS)
  local width = check.tensor(q, "q").ndim > 0 and q:size(-1) or 1
  local scale = options.scale or (1 / math.sqrt(math.max(width, 1)))
  local lengths = options.key_lengths or true ---@type any
  if type(lengths) == "table" then
    lengths = lg.tensor(lengths, { dtype = "int64", device = q.device })
  end
  local mask, dropout = options.mask or true, options.dropout or 0
  return engine.attention_within(q, k, v, mask, lengths, scale, options.causal, dropout)
end
ops.attention = autocast.lower_precision(ops.attention)

local LSTM_OPTIONS = { reverse = check.boolean, lengths = padding.check_lengths }

---@class luagrad.LstmOptions
---@field reverse? boolean Run from the last step to the first
---@field lengths? luagrad.Tensor|integer[] Each sequence's steps; the rest is padding, and gives 0

--- One LSTM layer over a whole sequence, with PyTorch's order of gates. `nn.LSTM` holds the weights
--- and stacks layers.
--- ```lua
--- print((lg.lstm(lg.randn(5, 1, 3), nil, nil, lg.randn(8, 3), lg.randn(8, 2))))
--- ```
---@param x luagrad.Tensor Time x batch x features
---@param h? luagrad.Tensor Batch x width; zeros unless given
---@param c? luagrad.Tensor Likewise
---@param weight_ih luagrad.Tensor (4 * width) x features
---@param weight_hh luagrad.Tensor (4 * width) x width
---@param bias? luagrad.Tensor 4 * width
---@param options? luagrad.LstmOptions
---@return luagrad.Tensor output Every step's h
---@return luagrad.Tensor h
---@return luagrad.Tensor c
function ops.lstm(x, h, c, weight_ih, weight_hh, bias, options)
  options = check.options(options, LSTM_OPTIONS)
  local first_h, first_c = check.optional_tensor(h, "h", 0), check.optional_tensor(c, "c", 0)
  local shift = check.optional_tensor(bias, "bias", 0)
  local reverse = options.reverse
  if not options.lengths or check.tensor(x, "x").ndim ~= 3 then
    local every_h, every_c = engine.lstm(x, first_h, first_c, weight_ih, weight_hh, shift, reverse)
    return every_h, every_h[reverse and 1 or -1], every_c[reverse and 1 or -1]
  end
  -- The kernel runs on through the padding, as zeros, after all the steps that count.
  local valid, lengths = padding.valid_steps(x, options.lengths)
  x = lg.where(valid, reverse and padding.reverse(x, lengths) or x, 0)
  local every_h, every_c = engine.lstm(x, first_h, first_c, weight_ih, weight_hh, shift, false)
  return lg.where(valid, reverse and padding.reverse(every_h, lengths) or every_h, 0),
    padding.last(every_h, lengths, first_h),
    padding.last(every_c, lengths, first_c)
end
ops.lstm = autocast.lower_precision(ops.lstm)

local DROPOUT_OPTIONS = { training = check.boolean }
local thin = fused("dropout", "x kept scale", "where(kept, x * scale, 0)")

--- Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).
--- ```lua
--- print(lg.dropout(lg.ones(8), 0.25))
--- ```
---@param x luagrad.Tensor
---@param p? number 0.5 unless given
---@param options? { training?: boolean } With `training = false` it returns `x`
---@return luagrad.Tensor
function ops.dropout(x, p, options)
  p, options = check.before_options(p, options, DROPOUT_OPTIONS)
  p = type(p) == "nil" and 0.5 or check.number(p, "p", 0, 1)
  if not check.FLOATS[check.tensor(x, "x").dtype] then
    fail("the input must be floats, not %s", x.dtype)
  end
  if p == 0 or options.training == false then return x end
  local kept = engine.rand(x.shape, "float32", x.device):ge(p)
  return thin(x, kept, p < 1 and 1 / (1 - p) or 0)
end

define.ops(ops)
