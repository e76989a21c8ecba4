-- Continues a prompt with GPT-2. DIR holds the files of openai-community/gpt2, as published.
local USAGE = "usage: generate.lua --model DIR [--prompt TEXT] [--tokens N] [--temperature T]"
  .. " [--seed N] [--device cpu|cuda]"
package.path = arg[0]:gsub("[^/\\]*$", "?.lua;", 1) .. package.path
local GPT2, lg = require("model"), require("luagrad")

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "../flags.lua", 1)))
local flags =
  read_flags(USAGE, { prompt = "", tokens = 40, temperature = 0.8, seed = 1, device = "cpu" })
local count, temperature = flags.tokens, flags.temperature
assert(temperature >= 0, "--temperature cannot be negative")
lg.seed(flags.seed)

local model, tokenizer = GPT2.load(flags.model, flags.device), lg.tokenizer.load(flags.model)
local end_id = tokenizer:token_to_id("<|endoftext|>")
local prompt = flags.prompt == "" and { end_id } or tokenizer:encode(flags.prompt)
local most = model.config.n_positions
if #prompt + count > most then
  error(("the prompt's %d tokens and %d more are over the model's %d"):format(#prompt, count, most))
end

io.stdout:setvbuf("no")
io.write(flags.prompt)
local cache, stream = model:new_cache(#prompt + count), tokenizer:stream()
local as = { dtype = "int64", device = flags.device }
local ids, past = lg.tensor(prompt, as), lg.tensor(0, as)
local function next_id(text, before) return model:next_id(text, cache, before, temperature) end
-- The prompt is read once, so only the single tokens after it are worth a trace.
local compiled = lg.compile(next_id)
for step = 1, count do
  ids, past = (step == 1 and next_id or compiled)(ids, past)
  if ids:item() == end_id then break end
  io.write(stream(ids:item()))
end
print(stream())
