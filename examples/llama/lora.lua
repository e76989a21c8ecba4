-- Low-rank adapters (Hu et al., 2021), under the names and in the folder that PEFT has for them.
local lg = require("luagrad")

local nn = lg.nn

local lora = {}

local PREFIX = "base_model.model."

---@class LoRA: luagrad.Module
---@overload fun(...): any
local LoRA = nn.module("LoRA")

---@param base luagrad.Module A Linear, whose weight may be quantized
---@param rank integer
---@param scale number
function LoRA:init(base, rank, scale)
  local matrix = lg.is_tensor(base.weight) and base.weight or base.weight.values
  local inputs = lg.is_tensor(base.weight) and matrix:size(2) or base.weight.columns
  local options = { bias = false, device = matrix.device }
  self.base_layer, self.scale = base, scale
  self.lora_A, self.lora_B = nn.Linear(inputs, rank, options), nn.Linear(rank, #matrix, options)
  -- The adapter starts by adding nothing.
  lg.no_grad(lg.fill_, self.lora_B.weight, 0)
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function LoRA:forward(x) return self.base_layer(x) + self.lora_B(self.lora_A(x) * self.scale) end

--- Freezes the model, and gives each of its projections that `targets` names an adapter.
---@param model Llama
---@param targets string[] Such as "q_proj"
---@param rank integer
---@param scale number
function lora.add(model, targets, rank, scale)
  model:requires_grad_(false)
  for _, layer in ipairs(model.model.layers) do
    for _, name in ipairs(targets) do
      local holder = layer.self_attn[name] and layer.self_attn or layer.mlp
      holder[name] = LoRA(assert(holder[name], "the model has no " .. name), rank, scale)
    end
  end
end

--- The adapters' weights, by their names in PEFT's file.
---@param model Llama
---@return table<string, luagrad.Tensor>
function lora.weights(model)
  local weights = {}
  for name, weight in model:named_parameters() do
    if name:find("%.lora_[AB]%.") then weights[PREFIX .. name] = weight end
  end
  return weights
end

--- Adds the adapters of a folder that PEFT or finetune.lua wrote.
---@param model Llama
---@param folder string
function lora.load(model, folder)
  local config = lg.data.read_json(folder .. "/adapter_config.json")
  local is_plain = config.peft_type == "LORA"
    and type(config.target_modules) == "table"
    and not (next(config.alpha_pattern or {}) or config.alora_invocation_tokens)
  assert(is_plain, folder .. " does not hold a plain LoRA with a list of target_modules")
  local scale = config.lora_alpha / (config.use_rslora and math.sqrt(config.r) or config.r)
  lora.add(model, config.target_modules, config.r, scale)
  local missing, unexpected = model:load_state_dict(
    folder .. "/adapter_model.safetensors",
    { prefix = PREFIX, strict = false }
  )
  local odd = unexpected[1] or table.concat(missing, " "):match("%S+%.lora_%S+")
  if odd then error(("%s does not fit the model, at %s"):format(folder, odd)) end
end

return lora
