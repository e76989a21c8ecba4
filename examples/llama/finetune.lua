-- Trains LoRA adapters for a Llama on conversations. FILE has one on each line, as in
--   {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ahoy!"}]}
-- The folder OUT gets an adapter that chat.lua and PEFT load. With --bits, it trains over quantized
-- weights, as QLoRA does (Dettmers et al., 2023).
local USAGE = "usage: finetune.lua --model DIR --data FILE --out OUT [--bits N] [--rank N]"
  .. " [--epochs N] [--batch N] [--length N] [--lr RATE] [--seed N] [--device cpu|cuda]"
package.path = arg[0]:gsub("^(.-)[^/\\]*$", "%1?.lua;%1../?.lua;") .. package.path
local ChatML, Llama, lg = require("chatml"), require("model"), require("luagrad")
local files, json, lora = require("files"), require("cjson"), require("lora")

local flags = require("flags")(
  USAGE,
  { rank = 8, epochs = 3, batch = 4, length = 1024, lr = 1e-3, seed = 1, device = "cpu" }
)
local TARGETS, IGNORED, WIDTH_STEP = { "q_proj", "k_proj", "v_proj", "o_proj" }, 0, 32
local chat = ChatML.load(flags.model)

--- The ids of a conversation, and a label for each: the next id, where the assistant writes it.
---@param line string
---@return { ids: integer[], labels: table<integer, integer> }
local function encode(line)
  local messages, ids, labels = assert(json.decode(line).messages, "it has no messages"), {}, {}
  if (messages[1] or {}).role ~= "system" then chat:add(ids, "system", chat.system) end
  for _, message in ipairs(messages) do
    assert(
      type(message.role) == "string" and type(message.content) == "string",
      "a message lacks a role or a content"
    )
    if message.role == "assistant" then
      chat:open(ids, message.role)
      local first = #ids
      chat:add_text(ids, message.content)
      for i = first, #ids do
        labels[i] = ids[i + 1] or chat.end_id
      end
      chat:close(ids)
    else
      chat:add(ids, message.role, message.content)
    end
  end
  assert(next(labels), "the assistant says nothing")
  assert(#ids <= flags.length, ("its %d tokens are over --length"):format(#ids))
  return { ids = ids, labels = labels }
end

local conversations, number = {}, 0
for line in files.read(flags.data):gsub("^\239\187\191", ""):gmatch("([^\n]*)\n?") do
  number = number + 1
  if line:find("%S") then
    local ok, result = pcall(encode, line)
    if not ok then error(("%s, line %d: %s"):format(flags.data, number, result), 0) end
    conversations[#conversations + 1] = result
  end
end
assert(#conversations > 0, flags.data .. " has no conversations")

--- Padding follows the text, where causal attention hides it. Few widths mean few traces.
---@param picks integer[]
---@return luagrad.Tensor ids
---@return luagrad.Tensor labels
local function collate(picks)
  local width, ids, labels = 0, {}, {}
  for _, pick in ipairs(picks) do
    width = math.max(width, math.ceil(#conversations[pick].ids / WIDTH_STEP) * WIDTH_STEP)
  end
  for row, pick in ipairs(picks) do
    ids[row], labels[row] = {}, {}
    for i = 1, width do
      ids[row][i] = conversations[pick].ids[i] or chat.end_id
      labels[row][i] = conversations[pick].labels[i] or IGNORED
    end
  end
  local as = { dtype = "int64", device = flags.device }
  return lg.tensor(ids, as), lg.tensor(labels, as)
end

local model = Llama.load(flags.model, { device = flags.device })
if flags.bits then lg.nn.quantize(model, { bits = flags.bits }) end
lg.seed(flags.seed)
lora.add(model, TARGETS, flags.rank, 2)
local weights = lora.weights(model)
local optimizer = lg.optim.AdamW(weights, { lr = flags.lr })

local config =
  { peft_type = "LORA", task_type = "CAUSAL_LM", base_model_name_or_path = flags.model }
config.r, config.lora_alpha, config.target_modules = flags.rank, 2 * flags.rank, TARGETS
files.write(flags.out, "adapter_config.json", json.encode(config))

local train = lg.compile(function(ids, labels)
  optimizer:zero_grad()
  local scores = model(ids):flatten(1, 2)
  local loss = lg.cross_entropy(scores, labels:flatten(), { ignore_index = IGNORED })
  loss:backward()
  lg.optim.clip_grad_norm(weights, 1)
  optimizer:step()
  return loss
end)

io.stdout:setvbuf("line")
for epoch = 1, flags.epochs do
  for _, picks in ipairs(lg.randperm(#conversations):split(flags.batch, 1)) do
    print(("epoch %d  loss %.4f"):format(epoch, train(collate(picks:totable())):item()))
  end
  lg.save(flags.out .. "/adapter_model.safetensors", weights)
end
