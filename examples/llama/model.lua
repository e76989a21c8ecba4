-- A Llama-style language model, such as SmolLM2, under the names that it is published with.
local lg = require("luagrad")

local nn = lg.nn

---@class Llama: luagrad.Module
---@overload fun(...): any
local Llama = nn.module("Llama")

---@param config table As in config.json
---@param place? luagrad.Placement
function Llama:init(config, place)
  local width, inner, heads =
    config.hidden_size, config.intermediate_size, config.num_attention_heads
  self.head_width = config.head_dim or width / heads
  self.key_heads = config.num_key_value_heads or heads
  place = place or {}
  local function linear(inputs, outputs)
    return nn.Linear(inputs, outputs, { bias = false, dtype = place.dtype, device = place.device })
  end
  local function norm()
    return nn.RMSNorm(
      width,
      { eps = config.rms_norm_eps, dtype = place.dtype, device = place.device }
    )
  end
  local layers = {}
  for i = 1, config.num_hidden_layers do
    layers[i] = {
      input_layernorm = norm(),
      self_attn = {
        q_proj = linear(width, heads * self.head_width),
        k_proj = linear(width, self.key_heads * self.head_width),
        v_proj = linear(width, self.key_heads * self.head_width),
        o_proj = linear(heads * self.head_width, width),
      },
      post_attention_layernorm = norm(),
      mlp = {
        gate_proj = linear(width, inner),
        up_proj = linear(width, inner),
        down_proj = linear(inner, width),
      },
    }
  end
  self.model =
    { embed_tokens = nn.Embedding(config.vocab_size, width, place), layers = layers, norm = norm() }
  if config.tie_word_embeddings then
    self.lm_head = nn.Linear(width, config.vocab_size, { bias = false, device = "meta" })
    self.lm_head.weight = self.model.embed_tokens.weight
  else
    self.lm_head = linear(width, config.vocab_size)
  end
  self.rope_theta = (config.rope_parameters or config).rope_theta or 10000
end

--- Reads a folder with config.json and the weights.
---@param folder string
---@param place? luagrad.Placement
---@return Llama
function Llama.load(folder, place)
  local config = lg.data.read_json(folder .. "/config.json")
  local is_plain = config.model_type == "llama"
    and (config.hidden_act or "silu") == "silu"
    and not config.rope_scaling
    and ((config.rope_parameters or {}).rope_type or "default") == "default"
  assert(is_plain, folder .. " does not hold a Llama with SiLU and unscaled rotary positions")
  local model = Llama(config, place)
  model:load_state_dict(folder)
  return model:eval()
end

--- Room for the keys and values of `length` tokens of one text, in each layer.
---@param length integer
---@return luagrad.Tensor[][]
function Llama:new_cache(length)
  local cache, like = {}, self.model.norm.weight
  local shape, place =
    { 1, self.key_heads, length, self.head_width }, { dtype = like.dtype, device = like.device }
  for i = 1, #self.model.layers do
    cache[i] = { lg.zeros(shape, place), lg.zeros(shape, place) }
  end
  return cache
end

--- Rotary position embedding (Su et al., 2021) for the `time` positions after `past`.
---@param time integer
---@param past? luagrad.Tensor
---@return fun(x: luagrad.Tensor): luagrad.Tensor rotate From batch x time x features to heads
function Llama:rotation(time, past)
  local half, like = self.head_width / 2, self.model.norm.weight
  local place = { dtype = "float32", device = like.device }
  local rates = self.rope_theta ^ (lg.range(0, half - 1, place) / -half)
  local angles = (lg.range(0, time - 1, place) + (past or 0)):reshape(time, 1, 1, 1) * rates
  local cos, sin = angles:cos():to(like.dtype), angles:sin():to(like.dtype)
  sin = lg.cat({ -sin, sin }, 3)
  return function(x)
    x = x:reshape(#x, time, -1, 2, half)
    return (x * cos + x:flip(4) * sin):flatten(4):transpose(2, 3)
  end
end

--- From batch x time ids to batch x time x width features. With a cache, the ids continue the text
--- in it, after its first `past` tokens. That count is a tensor, so one trace serves every token.
---@param ids luagrad.Tensor
---@param cache? luagrad.Tensor[][]
---@param past? luagrad.Tensor
---@return luagrad.Tensor
function Llama:features(ids, cache, past)
  local batch, time = unpack(ids.shape)
  local first, total = past and past + 1 or 1, past and past + time
  local x, rotate = self.model.embed_tokens(ids), self:rotation(time, past)
  for i, layer in ipairs(self.model.layers) do
    local attention, mlp, h = layer.self_attn, layer.mlp, layer.input_layernorm(x)
    local q, k = rotate(attention.q_proj(h)), rotate(attention.k_proj(h))
    local v = attention.v_proj(h):reshape(batch, time, -1, self.head_width):transpose(2, 3)
    if cache then
      cache[i][1]:narrow(3, first, time):copy_(k)
      cache[i][2]:narrow(3, first, time):copy_(v)
      k, v = cache[i][1], cache[i][2]
    end
    local mixed = lg.attention(q, k, v, { causal = true, key_lengths = total })
    x = x + attention.o_proj(mixed:transpose(2, 3):flatten(3))
    h = layer.post_attention_layernorm(x)
    x = x + mlp.down_proj(mlp.gate_proj(h):silu() * mlp.up_proj(h))
  end
  return self.model.norm(x)
end

---@param features luagrad.Tensor
---@return luagrad.Tensor scores One for each token of the vocabulary
function Llama:scores(features) return self.lm_head(features) end

--- A score for each next token: batch x time x vocabulary.
---@param ids luagrad.Tensor
---@return luagrad.Tensor
function Llama:forward(ids) return self:scores(self:features(ids)) end

--- Adds a list of ids to the text in the cache, and scores the tokens that may follow.
---@param ids luagrad.Tensor
---@param cache luagrad.Tensor[][]
---@param past luagrad.Tensor
---@return luagrad.Tensor scores
---@return luagrad.Tensor past For the next call
function Llama:next_scores(ids, cache, past)
  return lg.no_grad(
    function()
      return self:scores(self:features(ids:unsqueeze(1), cache, past)[{ 1, -1 }]), past + #ids
    end
  )
end

return Llama
