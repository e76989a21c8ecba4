-- The Transformer (Vaswani et al., 2017), with PyTorch's weights and masks.
local check = require("luagrad.internal.check")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local module = require("luagrad.nn.module")
local namespace = require("luagrad.nn.namespace")
local scope = require("luagrad.internal.scope")
local signature = require("luagrad.nn.signature")
local tree = require("luagrad.internal.tree")

---@class luagrad.nn
local nn = {}

local MAX_LAYERS = 1000

--- A class whose call takes its masks by name, or by position in PyTorch's order.
---@param name string
---@param inputs string[]
---@param masks string[]
---@param forward function Of the module, the inputs and the options
---@return luagrad.Module
local function masked_class(name, inputs, masks, forward)
  local class, kinds = module.class(name), {}
  for _, mask in ipairs(masks) do
    kinds[mask] = mask:find("is_causal") and check.boolean or check.tensor
  end
  local function with_one(self, x, o) return forward(self, x, check.options(o, kinds)) end
  local function with_two(self, x, other, o)
    return forward(self, x, check.tensor(other, inputs[2]), check.options(o, kinds))
  end
  local names = { "self", inputs[1], inputs[2], options = masks }
  class.forward = signature(inputs[2] and with_two or with_one, names)
  return class
end

--- A residual block, with its norm before or after.
---@param self luagrad.Module
---@param x luagrad.Tensor
---@param norm luagrad.Module
---@param block fun(x: luagrad.Tensor): luagrad.Tensor
---@return luagrad.Tensor
local function residual(self, x, norm, block)
  local y = x + self.dropout(block(self.norm_first and norm(x) or x))
  return self.norm_first and y or norm(y)
end

---@param self luagrad.Module
---@return fun(x: luagrad.Tensor): luagrad.Tensor
local function feed_forward(self)
  return function(x) return self.linear2(self.dropout(self.activation(self.linear1(x)))) end
end

---@param attend luagrad.Module
---@param memory? luagrad.Tensor
---@param mask? luagrad.Tensor
---@param padding? luagrad.Tensor
---@param is_causal? boolean
---@return fun(x: luagrad.Tensor): luagrad.Tensor
local function attention(attend, memory, mask, padding, is_causal)
  local options = { attn_mask = mask, key_padding_mask = padding, is_causal = is_causal }
  return function(x) return attend(x, memory or x, memory or x, options) end
end

local EncoderLayer = masked_class(
  "TransformerEncoderLayer",
  { "src" },
  { "src_mask", "src_key_padding_mask", "is_causal" },
  function(self, x, o)
    local attend = attention(self.self_attn, nil, o.src_mask, o.src_key_padding_mask, o.is_causal)
    return residual(self, residual(self, x, self.norm1, attend), self.norm2, feed_forward(self))
  end
)

local DECODER_MASKS =
  { "tgt_mask", "memory_mask", "tgt_key_padding_mask", "memory_key_padding_mask", "tgt_is_causal" }

local DecoderLayer = masked_class(
  "TransformerDecoderLayer",
  { "tgt", "memory" },
  DECODER_MASKS,
  function(self, x, memory, o)
    local attend =
      attention(self.self_attn, nil, o.tgt_mask, o.tgt_key_padding_mask, o.tgt_is_causal)
    local recall = attention(self.multihead_attn, memory, o.memory_mask, o.memory_key_padding_mask)
    x = residual(self, residual(self, x, self.norm1, attend), self.norm2, recall)
    return residual(self, x, self.norm3, feed_forward(self))
  end
)

---@class luagrad.TransformerLayerOptions: luagrad.Placement
---@field dim_feedforward? integer 2048 unless given
---@field dropout? number 0.1 unless given
---@field activation? "relu"|"gelu"|luagrad.Callable "relu" unless given
---@field layer_norm_eps? number
---@field batch_first? boolean
---@field norm_first? boolean Normalise each block's input, and not the sum after it
---@field bias? boolean

---@return table
local function layer_kinds()
  return {
    dim_feedforward = layer.size,
    dropout = check.fraction,
    activation = function(value, name)
      if type(value) ~= "string" then return check.callable(value, name) end
      return check.choice(value, name, { "relu", "gelu" })
    end,
    layer_norm_eps = check.not_negative,
    batch_first = check.boolean,
    norm_first = check.boolean,
    bias = check.boolean,
  }
end

---@param width integer
---@param options luagrad.TransformerLayerOptions
---@return luagrad.Module
local function new_norm(width, options)
  local own = layer.pick(options, "bias", "dtype", "device")
  own.eps = options.layer_norm_eps
  return namespace.LayerNorm(width, own)
end

---@param class luagrad.Module
---@param attentions string[]
---@param width any
---@param heads any
---@param options luagrad.TransformerLayerOptions
---@return luagrad.Module
local function new_layer(class, attentions, width, heads, options)
  local self = layer.new(class, nil, layer.size(width, "d_model"), layer.size(heads, "nhead"))
  local hidden, dropout = options.dim_feedforward or 2048, options.dropout or 0.1
  local attending = layer.pick(options, "batch_first", "bias", "dtype", "device")
  attending.dropout = dropout
  for _, name in ipairs(attentions) do
    self[name] = namespace.MultiheadAttention(width, heads, attending)
  end
  local dense, activation =
    layer.pick(options, "bias", "dtype", "device"), options.activation or "relu"
  self.linear1 = namespace.Linear(width, hidden, dense)
  self.dropout = namespace.Dropout(dropout)
  self.linear2 = namespace.Linear(hidden, width, dense)
  for i = 1, #attentions + 1 do
    self["norm" .. i] = new_norm(width, options)
  end
  self.activation = type(activation) == "string" and lg[activation] or activation
  self.norm_first = options.norm_first
  return self
end

--- Self-attention and then a feed-forward block. It is called as `module(src, options)` on time x
--- batch x d_model, or batch x time x d_model with `batch_first`. The options `src_mask`,
--- `src_key_padding_mask` and `is_causal` are those of `MultiheadAttention`; `is_causal` needs no
--- mask.
--- ```lua
--- local encode = nn.TransformerEncoderLayer(8, 2, { dim_feedforward = 16 })
--- print(encode(lg.randn(5, 2, 8), { is_causal = true }).shape)
--- ```
---@param d_model integer
---@param nhead integer
---@param options? luagrad.TransformerLayerOptions
---@return luagrad.Module
function nn.TransformerEncoderLayer(d_model, nhead, options)
  options = layer.options(options, layer_kinds())
  return new_layer(EncoderLayer, { "self_attn" }, d_model, nhead, options)
end

--- Self-attention, attention to an encoder's output, and a feed-forward block. It is called as
--- `module(tgt, memory, options)`, with the options `tgt_mask`, `memory_mask`,
--- `tgt_key_padding_mask`, `memory_key_padding_mask` and `tgt_is_causal`.
--- ```lua
--- local decode = nn.TransformerDecoderLayer(8, 2, { dim_feedforward = 16 })
--- print(decode(lg.randn(3, 2, 8), lg.randn(5, 2, 8), { tgt_is_causal = true }).shape)
--- ```
---@param d_model integer
---@param nhead integer
---@param options? luagrad.TransformerLayerOptions
---@return luagrad.Module
function nn.TransformerDecoderLayer(d_model, nhead, options)
  options = layer.options(options, layer_kinds())
  return new_layer(DecoderLayer, { "self_attn", "multihead_attn" }, d_model, nhead, options)
end

---@param self luagrad.Module
---@param x luagrad.Tensor
---@param ... any
---@return luagrad.Tensor
local function run_stack(self, x, ...)
  for _, each in ipairs(self.layers) do
    x = each(x, ...)
  end
  return self.norm and self.norm(x) or x
end

local Encoder = masked_class(
  "TransformerEncoder",
  { "src" },
  { "mask", "src_key_padding_mask", "is_causal" },
  function(self, x, o)
    local options =
      { src_mask = o.mask, src_key_padding_mask = o.src_key_padding_mask, is_causal = o.is_causal }
    return run_stack(self, x, options)
  end
)
local Decoder = masked_class("TransformerDecoder", { "tgt", "memory" }, DECODER_MASKS, run_stack)

---@param value any
---@param name string
---@return luagrad.Module
local function check_module(value, name)
  if not members.is_module(value) then check.refuse(value, name, "a module") end
  return value
end

---@param value any
---@param name string
---@return integer
local function check_depth(value, name) return check.whole(value, name, 1, MAX_LAYERS) end

---@param class luagrad.Module
---@param model any
---@param count any
---@param options any
---@return luagrad.Module
local function new_stack(class, model, count, options)
  local self, layers = layer.new(class), {}
  for i = 1, check_depth(count, "num_layers") do
    layers[i] = tree.map(check_module(model, "the layer"), function(x)
      local copy = scope.keep(x:detach():clone())
      copy.requires_grad, members.marked[copy] = x.requires_grad, members.marked[x]
      return copy
    end)
  end
  self.layers = layers
  self.norm = check.options(options, { norm = check_module }).norm
  return self
end

--- `num_layers` copies of an encoder layer, which start with its weights, and then perhaps a
--- `norm`. It is called like the layer, but `src_mask` is named `mask`.
--- ```lua
--- local layer = nn.TransformerEncoderLayer(8, 2, { dim_feedforward = 16 })
--- print(nn.TransformerEncoder(layer, 2)(lg.randn(5, 2, 8)).shape)
--- ```
---@param encoder_layer luagrad.Module
---@param num_layers integer
---@param options? { norm?: luagrad.Module }
---@return luagrad.Module
function nn.TransformerEncoder(encoder_layer, num_layers, options)
  return new_stack(Encoder, encoder_layer, num_layers, options)
end

--- `TransformerEncoder` for decoder layers. It is called like them.
--- ```lua
--- local layer = nn.TransformerDecoderLayer(8, 2, { dim_feedforward = 16 })
--- print(nn.TransformerDecoder(layer, 2)(lg.randn(3, 2, 8), lg.randn(5, 2, 8)).shape)
--- ```
---@param decoder_layer luagrad.Module
---@param num_layers integer
---@param options? { norm?: luagrad.Module }
---@return luagrad.Module
function nn.TransformerDecoder(decoder_layer, num_layers, options)
  return new_stack(Decoder, decoder_layer, num_layers, options)
end

local Transformer = masked_class("Transformer", { "src", "tgt" }, {
  "src_mask",
  "tgt_mask",
  "memory_mask",
  "src_key_padding_mask",
  "tgt_key_padding_mask",
  "memory_key_padding_mask",
  "src_is_causal",
  "tgt_is_causal",
}, function(self, src, tgt, o)
  local memory = self.encoder(src, o.src_mask, o.src_key_padding_mask, o.src_is_causal)
  local options = {}
  for _, name in ipairs(DECODER_MASKS) do
    options[name] = o[name]
  end
  return self.decoder(tgt, memory, options)
end)

---@class luagrad.TransformerOptions: luagrad.TransformerLayerOptions
---@field num_encoder_layers? integer 6 unless given
---@field num_decoder_layers? integer 6 unless given

--- An encoder and a decoder, each with a last norm, whose matrices start Xavier-uniform. It is
--- called as `module(src, tgt, options)`, with the options of both layers; the encoder's
--- `is_causal` is named `src_is_causal`.
--- ```lua
--- local model = nn.Transformer(8, 2, { num_encoder_layers = 1, num_decoder_layers = 1 })
--- print(model(lg.randn(5, 2, 8), lg.randn(3, 2, 8), { tgt_is_causal = true }).shape)
--- ```
---@param d_model? integer 512 unless given
---@param nhead? integer 8 unless given
---@param options? luagrad.TransformerOptions
---@return luagrad.Module
function nn.Transformer(d_model, nhead, options)
  local kinds = layer_kinds()
  kinds.num_encoder_layers, kinds.num_decoder_layers = check_depth, check_depth
  d_model, nhead, options = d_model or 512, nhead or 8, layer.options(options, kinds)
  local function stack(class, layer_class, attentions, count)
    local model = new_layer(layer_class, attentions, d_model, nhead, options)
    return new_stack(class, model, count or 6, { norm = new_norm(d_model, options) })
  end
  local self = layer.new(Transformer)
  self.encoder = stack(Encoder, EncoderLayer, { "self_attn" }, options.num_encoder_layers)
  self.decoder =
    stack(Decoder, DecoderLayer, { "self_attn", "multihead_attn" }, options.num_decoder_layers)
  for _, parameter in ipairs(self:parameters()) do
    if parameter.ndim > 1 then namespace.init.xavier_uniform_(parameter) end
  end
  return self
end

local Rotary = layer.class(
  "RotaryEmbedding",
  function(self, x, positions) return lg.rotary_embedding(x, positions, self.options) end
)

--- `lg.rotary_embedding` of the first `width` columns, called as `module(x, positions)`. It holds
--- no tensor.
--- ```lua
--- print(nn.RotaryEmbedding(8, { base = 500000 })(lg.randn(2, 4, 5, 8)).shape)
--- ```
---@param width integer
---@param options? { base?: number, interleaved?: boolean }
---@return luagrad.Module
function nn.RotaryEmbedding(width, options)
  options = check.options(options, { base = check.number, interleaved = check.boolean })
  local self = layer.new(Rotary, options, layer.size(width, "width"))
  self.options = { width = width, base = options.base, interleaved = options.interleaved }
  return self
end

local LAYER = { "d_model", "nhead", options = { "dim_feedforward", "dropout", "activation" } }
layer.publish(nn, {
  TransformerEncoderLayer = LAYER,
  TransformerDecoderLayer = LAYER,
  TransformerEncoder = { "encoder_layer", "num_layers", options = { "norm" } },
  TransformerDecoder = { "decoder_layer", "num_layers", options = { "norm" } },
  Transformer = {
    "d_model",
    "nhead",
    options = { "num_encoder_layers", "num_decoder_layers", "dim_feedforward", "dropout" },
  },
  RotaryEmbedding = { "width" },
})
