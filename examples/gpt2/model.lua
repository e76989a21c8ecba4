-- GPT-2, over its weights under the names and in the layouts that it was published with.
local lg = require("luagrad")

---@class GPT2: luagrad.Module
---@field config table
---@field weights table<string, luagrad.Tensor>
---@overload fun(...): any
local GPT2 = lg.nn.module("GPT2")

---@param config table As in config.json
---@param weights table<string, luagrad.Tensor>
function GPT2:init(config, weights)
  self.config, self.weights = config, {}
  for name, weight in pairs(weights) do
    -- Files may also hold causal masks, and the output layer, which is the embedding again.
    if not (name:find("%.attn%.[%a_]*bias$") or name == "lm_head.weight") then
      weight = weight:to("float32")
      weight.requires_grad = true
      self.weights[name:gsub("^transformer%.", "")] = weight
    end
  end
end
-- In some releases of LuaJIT, a compiled loop over pairs can skip entries.
jit.off(GPT2.init)

--- Reads a folder with config.json and model.safetensors.
---@param folder string
---@param device? string
---@return GPT2
function GPT2.load(folder, device)
  local config = lg.data.read_json(folder .. "/config.json")
  assert(config.model_type == "gpt2", folder .. " does not hold a GPT-2")
  return GPT2(config, lg.load(folder .. "/model.safetensors", { device = device })):eval()
end

---@param name string
---@param x luagrad.Tensor
---@return luagrad.Tensor
function GPT2:dense(name, x)
  return lg.linear(x, self.weights[name .. ".weight"]:t(), self.weights[name .. ".bias"])
end

---@param name string
---@param x luagrad.Tensor
---@return luagrad.Tensor
function GPT2:norm(name, x)
  local weight, bias = self.weights[name .. ".weight"], self.weights[name .. ".bias"]
  return lg.layer_norm(x, weight, bias, { eps = self.config.layer_norm_epsilon })
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function GPT2:dropout(x) return self.training and lg.dropout(x, self.config.resid_pdrop) or x end

--- Room for the keys and values of `length` tokens of one text, in each layer.
---@param length integer
---@return luagrad.Tensor[]
function GPT2:new_cache(length)
  local cache, heads = {}, self.config.n_head
  local place = { device = self.weights["wte.weight"].device }
  for layer = 1, self.config.n_layer do
    cache[layer] = lg.zeros({ 2, 1, heads, length, self.config.n_embd / heads }, place)
  end
  return cache
end

--- From batch x time ids to batch x time x width features. With a cache, the ids continue the text
--- in it, after its first `past` tokens. That count is a tensor, so one trace serves every token.
---@param ids luagrad.Tensor
---@param cache? luagrad.Tensor[]
---@param past? luagrad.Tensor
---@return luagrad.Tensor
function GPT2:features(ids, cache, past)
  local batch, time = unpack(ids.shape)
  local first, total = past and past + 1 or 1, past and past + time
  local places = self.weights["wpe.weight"]:narrow(1, first, time)
  local x = self:dropout(self.weights["wte.weight"][ids] + places)
  for layer = 1, self.config.n_layer do
    local h = "h." .. layer - 1 .. "."
    local qkv = self:dense(h .. "attn.c_attn", self:norm(h .. "ln_1", x))
    qkv = qkv:reshape(batch, time, 3, self.config.n_head, -1):permute({ 3, 1, 4, 2, 5 })
    local kv = qkv:narrow(1, 2, 2)
    if cache then
      cache[layer]:narrow(4, first, time):copy_(kv)
      kv = cache[layer]
    end
    local mixed = lg.attention(qkv[1], kv[1], kv[2], { causal = true, key_lengths = total })
    mixed = mixed:transpose(2, 3):flatten(3)
    x = x + self:dropout(self:dense(h .. "attn.c_proj", mixed))
    local wide = self:dense(h .. "mlp.c_fc", self:norm(h .. "ln_2", x))
    x = x + self:dropout(self:dense(h .. "mlp.c_proj", wide:gelu({ approximate = "tanh" })))
  end
  return self:norm("ln_f", x)
end

--- A score for each next token: batch x time x vocabulary.
---@param ids luagrad.Tensor
---@return luagrad.Tensor
function GPT2:forward(ids) return lg.linear(self:features(ids), self.weights["wte.weight"]) end

--- Adds a list of ids to the text in the cache, and draws the one that follows.
---@param ids luagrad.Tensor
---@param cache luagrad.Tensor[]
---@param past luagrad.Tensor
---@param temperature number 0 takes the likeliest
---@return luagrad.Tensor id
---@return luagrad.Tensor past For the next call
function GPT2:next_id(ids, cache, past, temperature)
  return lg.no_grad(function()
    local last = self:features(ids:unsqueeze(1), cache, past)[{ 1, -1 }]
    local scores = lg.linear(last, self.weights["wte.weight"])
    if temperature == 0 then return scores:argmax():reshape(1), past + #ids end
    return (scores / temperature):softmax():multinomial(1), past + #ids
  end)
end

return GPT2
