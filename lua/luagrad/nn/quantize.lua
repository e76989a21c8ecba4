-- Weights in blocks of 8-bit or 4-bit integers, like ggml's Q8_0 and Q4_0.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local handle = require("luagrad.internal.handle")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local module = require("luagrad.nn.module")
local tree = require("luagrad.internal.tree")

---@class luagrad.nn
local nn = {}

local BLOCK = 32
-- Weights are quantized a band of rows at a time, so that the float32 temporaries stay in cache.
local BAND_ELEMENTS = 2 ^ 18
-- The integer to which a block's largest weight goes. Trying several for the least squared error
-- gave SmolLM2 a higher perplexity.
local PEAKS = { [8] = 127, [4] = -8 }

local to_integers = fused(
  "quantize",
  "w scale limit",
  "where(scale == 0, 0, clamp(round(w / scale), -limit, limit - 1))"
)

---@param band luagrad.Tensor Rows x columns
---@param bits integer
---@return luagrad.Tensor values
---@return luagrad.Tensor scales
local function quantize_band(band, bits)
  local rows, blocks, limit = #band, math.ceil(band:size(2) / BLOCK), 2 ^ (bits - 1)
  local w = band:to("float32"):pad({ { 0, 0 }, { 0, blocks * BLOCK - band:size(2) } })
  w = w:reshape(rows, blocks, BLOCK)
  local high, low = w:max(3, { keepdim = true }), w:min(3, { keepdim = true })
  local largest = lg.where(high:lt(-low), low, high)
  engine.check_none(largest:isfinite():logical_not(), "quantize", "a weight is not finite")
  local scales = (largest / PEAKS[bits]):to("bfloat16")
  local integers = to_integers(w, scales, limit):reshape(rows, blocks * BLOCK)
  if bits == 8 then return integers:to("int8"), scales:reshape(rows, blocks) end
  local halves = (integers % 16):reshape(rows, blocks * BLOCK / 2, 2)
  return (halves:select(3, 1) + 16 * halves:select(3, 2)):to("uint8"), scales:reshape(rows, blocks)
end
quantize_band = define.op("quantize", quantize_band)

--- A matrix in blocks of small integers, from `nn.QuantizedWeight` or `nn.quantize`.
---@class luagrad.QuantizedWeight: luagrad.Module
---@field values luagrad.Tensor The integers: int8, or uint8 with two in each byte
---@field scales luagrad.Tensor One for each block of 32
---@field bits integer 8 or 4
---@field columns integer The width of the matrix, without its padding
---@field dtype luagrad.Dtype Of the weights that it stands for
local Weight = module.class("QuantizedWeight")
Weight._quantized = true

---@param like { bits: integer, columns: integer, dtype: luagrad.Dtype }
---@param values luagrad.Tensor
---@param scales luagrad.Tensor
---@return luagrad.QuantizedWeight
local function new_weight(like, values, scales)
  local self = layer.new(Weight, { bits = like.bits }) --[[@as luagrad.QuantizedWeight]]
  self.bits, self.columns, self.dtype = like.bits, like.columns, like.dtype
  self.values, self.scales = values, layer.buffer(scales)
  return self
end

---@param self any
local function check_self(self)
  if type(self) ~= "table" or not self._quantized then
    check.refuse(self, "self (call it with a colon)", "a quantized weight")
  end
end

--- The float weights, or those of the rows that `ids` name.
--- ```lua
--- print(nn.QuantizedWeight(lg.randn(2, 3)):dequantize())
--- ```
---@param ids? luagrad.Tensor
---@return luagrad.Tensor
function Weight:dequantize(ids)
  check_self(self)
  local values, scales = self.values, self.scales
  if ids then
    values, scales = lg.embedding(ids, values), lg.embedding(ids, scales)
  end
  return engine.dequantize(values, scales, self.columns, self.dtype)
end
Weight.dequantize = define.op("dequantize", Weight.dequantize)

--- What `lg.linear` does with it.
--- ```lua
--- print(nn.QuantizedWeight(lg.randn(2, 3)):linear(lg.ones(3)))
--- ```
---@param x luagrad.Tensor
---@param bias? luagrad.Tensor
---@return luagrad.Tensor
function Weight:linear(x, bias)
  check_self(self)
  if check.tensor(x, "x").ndim == 0 or x:size(-1) ~= self.columns then
    fail("cannot multiply %s by the transpose of {%d, %d}", x.shape, #self.values, self.columns)
  end
  local y = engine.quantized_linear(x, self.values, self.scales)
  return type(bias) == "nil" and y or y + check.tensor(bias, "bias")
end
Weight.linear = autocast.lower_precision(Weight.linear)

--- Views of `length` rows each.
--- ```lua
--- print(#nn.QuantizedWeight(lg.randn(6, 3)):split(2, 1))
--- ```
---@param length integer
---@param dim 1
---@return luagrad.QuantizedWeight[]
function Weight:split(length, dim)
  check_self(self)
  if dim ~= 1 then fail("a quantized weight splits only along dimension 1") end
  local parts, scales = {}, self.scales:split(length, 1)
  for i, values in ipairs(self.values:split(length, 1)) do
    parts[i] = new_weight(self, values, scales[i])
  end
  return parts
end

---@param bits any
---@return integer
local function check_bits(bits)
  if not PEAKS[bits] then check.refuse(bits, "bits", "8 or 4") end
  return bits
end

---@param weight luagrad.Tensor
---@param bits integer
---@return luagrad.QuantizedWeight
local function quantize_matrix(weight, bits)
  if weight.ndim ~= 2 or weight:numel() == 0 or not check.FLOATS[weight.dtype] then
    fail("the weight must be a matrix of floats, not %s %s", weight.dtype, weight.shape)
  end
  local columns, values, scales = weight:size(2), {}, {}
  for i, band in ipairs(weight:detach():split(math.ceil(BAND_ELEMENTS / columns), 1)) do
    values[i], scales[i] = quantize_band(band, bits)
  end
  local like = { bits = bits, columns = columns, dtype = weight.dtype }
  return new_weight(like, lg.cat(values, 1), lg.cat(scales, 1))
end
quantize_matrix = define.op("quantize", quantize_matrix)

--- A matrix in blocks of 32 integers of 8 or 4 bits, with a bfloat16 scale for each block.
--- `lg.linear` and `lg.embedding` take it in place of a weight. It is a module with the buffers
--- `values` and `scales`, and `weight:dequantize()` gives the floats that it stands for.
--- ```lua
--- print(lg.linear(lg.randn(2, 64), nn.QuantizedWeight(lg.randn(3, 64), { bits = 4 })))
--- ```
---@param weight luagrad.Tensor Outputs x inputs
---@param options? { bits?: 8|4 } 8 unless given
---@return luagrad.QuantizedWeight
function nn.QuantizedWeight(weight, options)
  local bits = check.options(options, { bits = check_bits }).bits or 8
  return quantize_matrix(check.tensor(weight, "weight"), bits)
end

-- The built-in layers, and their fields, that reach only `lg.linear` or `lg.embedding`.
local MATRICES = {
  Linear = { weight = true },
  Embedding = { weight = true },
  MultiheadAttention = {
    in_proj_weight = true,
    q_proj_weight = true,
    k_proj_weight = true,
    v_proj_weight = true,
  },
}

---@param member luagrad.Member
---@param bits integer|function
---@return integer|false
local function bits_for(member, bits)
  local owner = member.owner
  local fields = module.forgetful[owner.forward] and MATRICES[owner._class_name]
  if not (fields and fields[member.own_name]) then return false end
  if type(bits) == "number" then return owner._class_name == "Embedding" and 8 or bits end
  local chosen = bits(member.name, owner)
  return chosen and check_bits(chosen) or false
end

---@param model luagrad.Module
---@param bits integer|function
---@return string[] devices Those that held the weights
local function replace_weights(model, bits)
  local found, widths, made, devices = members.find(model), {}, {}, {}
  for _, member in ipairs(found) do
    local key, width = handle.key(member.value), bits_for(member, bits)
    widths[key] = widths[key] ~= false and width and math.max(width, widths[key] or 0)
  end
  -- Whatever can fail comes before the first change.
  for _, member in ipairs(found) do
    local key = handle.key(member.value)
    made[key] = made[key] or widths[key] and quantize_matrix(member.value, widths[key])
  end
  for _, member in ipairs(found) do
    local weight = made[handle.key(member.value)]
    if weight then
      member.owner[member.own_name], weight.training = weight, member.owner.training
      devices[member.value.device] = true
    end
  end
  return tree.keys(devices)
end

--- Replaces the weight of each `Linear`, `Embedding` and `MultiheadAttention` in `model` by a
--- `QuantizedWeight`, which is frozen and passes gradients to its input. Embeddings keep 8 bits,
--- and tied weights stay tied, at the larger width. `bits` may also be a function of a weight's
--- name and its layer, which gives 8, 4, or false to leave the weight as it is.
--- ```lua
--- print(nn.quantize(nn.Sequential({ nn.Linear(64, 8), nn.ReLU() }), { bits = 4 }))
--- ```
---@param model luagrad.Module
---@param options? { bits?: 8|4|fun(name: string, layer: luagrad.Module): 8|4|false } 8 unless given
---@return luagrad.Module model
function nn.quantize(model, options)
  if not members.is_module(model) then check.refuse(model, "the model", "a module") end
  local function check_choice(bits) return type(bits) == "function" and bits or check_bits(bits) end
  local bits = check.options(options, { bits = check_choice }).bits or 8
  -- The floats would otherwise stay in the allocator's cache.
  for _, device in ipairs(replace_weights(model, bits)) do
    lg.empty_cache(device)
  end
  return model
end

layer.publish(nn, { QuantizedWeight = { "weight" }, quantize = { "model" } })
