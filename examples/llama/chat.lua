-- Chats with a Llama, such as HuggingFaceTB/SmolLM2-135M-Instruct, whose files are in DIR. It
-- answers --prompt, or else each line of its input. --bits is 8 or 4, to quantize the weights.
local USAGE = "usage: chat.lua --model DIR [--adapter DIR] [--bits N] [--prompt TEXT]"
  .. " [--system TEXT] [--tokens N] [--context N] [--temperature T] [--seed N] [--device cpu|cuda]"
package.path = arg[0]:gsub("^(.-)[^/\\]*$", "%1?.lua;%1../?.lua;") .. package.path
local ChatML, Llama, lg = require("chatml"), require("model"), require("luagrad")

local flags = require("flags")(
  USAGE,
  { tokens = 256, context = 2048, temperature = 0.2, seed = 1, device = "cpu" }
)
assert(flags.temperature >= 0, "--temperature cannot be negative")

local chat, model = ChatML.load(flags.model), Llama.load(flags.model, { device = flags.device })
if flags.bits then lg.nn.quantize(model, { bits = flags.bits }) end
if flags.adapter then require("lora").load(model, flags.adapter) end
lg.seed(flags.seed)

local as = { dtype = "int64", device = flags.device }
local cache, past = model:new_cache(flags.context), lg.tensor(0, as)

local function next_id(ids, before)
  local scores, after = model:next_scores(ids, cache, before)
  if flags.temperature == 0 then return scores:argmax():reshape(1), after end
  return (scores / flags.temperature):softmax():multinomial(1), after
end
-- Each prompt has a length of its own, so only the single tokens after it are worth a trace.
local compiled = lg.compile(next_id)

-- The end of the conversation, which the cache does not hold yet.
local unread = {}
chat:add(unread, "system", flags.system or chat.system)

---@param message string
local function answer(message)
  chat:add(unread, "user", message)
  chat:open(unread, "assistant")
  local room, stream = flags.context - past:item() - #unread, chat.tokenizer:stream()
  assert(room > 0, "the conversation has outgrown --context")
  local ids = lg.tensor(unread, as)
  for step = 1, math.min(flags.tokens, room) do
    ids, past = (step == 1 and next_id or compiled)(ids, past)
    unread = ids:totable()
    if unread[1] == chat.end_id then
      unread = {}
      break
    end
    io.write(stream(unread[1]))
  end
  chat:close(unread)
  print(stream())
end

io.stdout:setvbuf("no")
if flags.prompt then return answer(flags.prompt) end
while io.stderr:write("> ") do
  local line = io.read()
  if not line then break end
  answer((line:gsub("\r$", "")))
end
