-- Attention, and the rotary embedding of its positions.
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

--- batch x time x (heads * width) as batch x heads x time x width.
---@param x luagrad.Tensor
---@param heads? integer
---@return luagrad.Tensor
local function split_heads(x, heads)
  if x.ndim == 4 then return x end
  if not heads then fail("an input of shape %s needs the number of heads", x.shape) end
  return x:unflatten(3, { heads, x:size(3) / heads }):transpose(2, 3)
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function join_heads(x) return x:transpose(2, 3):flatten(3) end

--- Which keys each query may see, by their positions alone.
---@param a table
---@param q luagrad.Tensor
---@param keys integer
---@param past integer
---@param lengths? luagrad.Tensor
---@return luagrad.Tensor?
local function visible(a, q, keys, past, lengths)
  local key, seen = op.iota(keys, q.device), nil
  local function only(allowed) seen = seen and seen:logical_and(allowed) or allowed end
  lengths = lengths and op.spread(lengths, 3)
  local ahead = key - op.iota(q:size(3), q.device, 1) - (lengths and lengths - q:size(3) or past)
  if a.is_causal ~= 0 then only(ahead:le(0)) end
  if a.left_window_size >= 0 then only(ahead:ge(-a.left_window_size)) end
  if a.right_window_size >= 0 then only(ahead:le(a.right_window_size)) end
  if lengths then only(key:lt(lengths)) end
  return seen
end

--- Attention in its steps, for a node that caps the scores or gives them as an output.
---@param a table
---@param q luagrad.Tensor
---@param k luagrad.Tensor
---@param v luagrad.Tensor
---@param options luagrad.AttentionOptions
---@return luagrad.Tensor
---@return luagrad.Tensor scores
local function attend_in_steps(a, q, k, v, options)
  local group, mask = q:size(2) / k:size(2), options.mask
  local stages = { [0] = (q * options.scale):matmul(k:repeat_interleave(group, 2):transpose(3, 4)) }
  stages[1] = a.softcap > 0 and (stages[0] / a.softcap):tanh() * a.softcap or stages[0]
  stages[2] = mask
      and (mask.dtype == "bool" and lg.where(mask, stages[1], -math.huge) or stages[1] + mask)
    or stages[1]
  local sees_none = stages[2]:eq(-math.huge):all(4, { keepdim = true })
  local weights = stages[2]:masked_fill(sees_none, 0):to(a.softmax_precision or q.dtype):softmax()
  stages[3] = weights:masked_fill(sees_none, 0):to(v.dtype)
  local scores = stages[a.qk_matmul_output_mode]
  if not scores then fail("luagrad lacks this qk_matmul_output_mode") end
  return stages[3]:matmul(v:repeat_interleave(group, 2)), scores
end

op(
  "Attention",
  [[q k v mask? past_k? past_v? lengths? | is_causal=0 kv_num_heads q_num_heads scale softcap=0
  qk_matmul_output_mode=0 softmax_precision:type left_window_size=-1 right_window_size=-1]],
  function(a, q, k, v, mask, past_k, past_v, lengths)
    local is_flat, past = q.ndim == 3, past_k and past_k:size(3) or 0
    q, k, v =
      split_heads(q, a.q_num_heads), split_heads(k, a.kv_num_heads), split_heads(v, a.kv_num_heads)
    if past_k then
      k, v = lg.cat({ past_k, k }, 3), lg.cat({ past_v, v }, 3)
    end
    local keys, in_steps = k:size(3), a.softcap > 0 or a.outputs > 3
    local is_bool = mask and mask.dtype == "bool"
    if mask and mask:size(-1) < keys then
      local widths = op.join(op.repeated({ 0, 0 }, mask.ndim - 1), { { 0, keys - mask:size(-1) } })
      mask = mask:pad(widths, { value = is_bool and 0 or -math.huge })
    end
    -- Ours aligns the last query with the last key.
    local options = { scale = a.scale or q:size(4) ^ -0.5 }
    options.causal = a.is_causal ~= 0 and not (in_steps or lengths) and past + q:size(3) == keys
    if options.causal then a.is_causal = 0 end
    local seen = visible(a, q, keys, past, lengths)
    if seen and mask then
      mask = is_bool and mask:logical_and(seen) or lg.where(seen, mask:to(q.dtype), -math.huge)
    end
    options.mask = mask or seen
    local y, scores
    if in_steps then
      y, scores = attend_in_steps(a, q, k, v, options)
    else
      y = lg.attention(q, k, v, options)
    end
    return is_flat and join_heads(y) or y, k, v, scores
  end
)

op(
  "RotaryEmbedding",
  "x cos sin positions? | interleaved=0 num_heads rotary_embedding_dim=0",
  function(a, x, cos, sin, positions)
    local heads = split_heads(x, a.num_heads)
    local width = a.rotary_embedding_dim > 0 and a.rotary_embedding_dim or heads:size(4)
    local function angles(cache)
      return (positions and lg.embedding(positions + 1, cache) or cache):unsqueeze(2)
    end
    cos, sin = angles(cos), angles(sin)
    local pair = a.interleaved ~= 0 and 5 or 4
    local turned =
      heads:narrow(4, 1, width):unflatten(4, pair == 5 and { width / 2, 2 } or { 2, width / 2 })
    local real, imaginary = turned:select(pair, 1), turned:select(pair, 2)
    local y = lg.stack({ cos * real - sin * imaginary, sin * real + cos * imaginary }, pair)
      :flatten(4)
    if width < heads:size(4) then
      y = lg.cat({ y, heads:narrow(4, width + 1, heads:size(4) - width) }, 4)
    end
    return x.ndim == 3 and join_heads(y) or y
  end
)

op(
  "LinearAttention",
  [[q k v state? decay? beta? | chunk_size q_num_heads! kv_num_heads! v_num_heads=0 scale=0
  update_rule=gated_delta/linear/gated/delta]],
  function(a, q, k, v, state, decay, beta)
    if
      not decay ~= not a.update_rule:find("gated") or not beta ~= not a.update_rule:find("delta")
    then
      fail("its inputs do not fit the update_rule %s", a.update_rule)
    end
    local heads, state_dtype =
      a.v_num_heads > 0 and a.v_num_heads or a.kv_num_heads, (state or q).dtype
    -- Time x batch x heads x 1 x width, so that each step is a row.
    local function rows(x, count, repeats)
      x = split_heads(x:to("float32"), count):repeat_interleave(repeats or 1, 2)
      return x:movedim(3, 1):unsqueeze(4)
    end
    local repeats = heads / a.kv_num_heads
    local xs = {
      q = rows(q, a.q_num_heads, repeats),
      k = rows(k, a.kv_num_heads, repeats),
      v = rows(v, heads),
    }
    xs.decay, xs.beta = decay and rows(decay, heads), beta and rows(beta, beta:size(3))
    -- The queries that share a state are its rows.
    xs.q = xs.q:squeeze(4):unflatten(3, { heads, xs.q:size(3) / heads })
    local width = xs.k:size(5)
    state = state and state:to("float32")
      or lg.zeros({ #q, heads, width, xs.v:size(5) }, { device = q.device })
    local last, ys = lg.scan(function(s, x)
      if x.decay then s = s * x.decay:exp():transpose(3, 4) end
      s = s + x.k:transpose(3, 4) * (x.beta and x.beta * (x.v - x.k:matmul(s)) or x.v)
      return s, { x.q:matmul(s), a.outputs > 2 and s or nil }
    end, state, xs)
    local y = ys[1]:transpose(1, 2):flatten(3) * (a.scale ~= 0 and a.scale or width ^ -0.5)
    return y:to(q.dtype), last:to(state_dtype), ys[2] and ys[2]:transpose(1, 2):to(state_dtype)
  end
)
