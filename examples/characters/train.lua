-- Learns to predict the next character of a text file, compares itself with a bigram model on the
-- last tenth, and writes some text of its own.
local USAGE = "usage: train.lua [--model lstm|transformer|recurrence] [--text FILE] [--steps N]"
  .. " [--sample LENGTH] [--device cpu|cuda]"
local lg = require("luagrad")
local schedule = lg.optim.schedule

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "../flags.lua", 1)))
local flags = read_flags(USAGE, {
  model = "lstm",
  text = "/usr/share/games/fortunes/cookie",
  steps = 600,
  sample = 400,
  device = "cpu",
})
assert(flags.model == "lstm" or flags.model == "transformer" or flags.model == "recurrence", USAGE)
local Model = dofile(arg[0]:gsub("[^/\\]*$", "") .. flags.model .. ".lua")
local steps, BATCH, LENGTH = flags.steps, 32, 64
local as_ids = { dtype = "int64", device = flags.device }

local file, problem = lg.open(flags.text, "rb")
assert(file, ("%s (give --text FILE, or install the package fortunes)"):format(problem))
-- A byte-order mark and carriage returns are not part of the text.
local text = assert(file:read("*a")):gsub("^\239\187\191", ""):gsub("\r\n", "\n")
assert(not text:find("%z"), flags.text .. " holds zero bytes: save it as UTF-8")
local characters, id_of, list = {}, {}, {}
for character in text:gmatch(".[\128-\191]*") do -- UTF-8 sequences stay whole
  if not id_of[character] then
    characters[#characters + 1], id_of[character] = character, #characters + 1
  end
  list[#list + 1] = id_of[character]
end
assert(#list > 20 * LENGTH, ("the text must have over %d characters"):format(20 * LENGTH))
local ids, cut = lg.tensor(list, as_ids), math.floor(0.9 * #list)

lg.seed(1)
local sizes = { characters = #characters, width = 128, layers = 2, heads = 4, length = LENGTH }
local model = Model(sizes):to(flags.device)
print(model)

--- The mean loss over the windows that begin at `starts`.
---@param predict fun(ids: luagrad.Tensor): luagrad.Tensor
---@param starts luagrad.Tensor
---@return luagrad.Tensor
local function loss_at(predict, starts)
  local positions = starts:unsqueeze(2) + lg.range(0, LENGTH - 1, 1, as_ids)
  return lg.cross_entropy(predict(ids[positions]):flatten(1, 2), ids[positions + 1]:flatten())
end

local optimizer = lg.optim.AdamW(model:parameters())
local rate = schedule.warmup(schedule.cosine(5e-3, steps), 20)
local bar = lg.progress(steps, { label = flags.model })
for step = 1, steps do
  optimizer.lr = rate(step)
  optimizer:zero_grad()
  local loss = loss_at(model, lg.randint(1, cut - LENGTH, { BATCH }, as_ids))
  loss:backward()
  lg.optim.clip_grad_norm(model:parameters(), 1)
  optimizer:step()
  bar:update({ loss = loss })
end

-- The bigram model counts which character follows which; a tenth of a count smooths it.
local bigrams = (ids[{ { 1, cut - 1 } }] - 1) * #characters + ids[{ { 2, cut } }]
local counts = lg.full({ #characters * #characters }, 0.1, { device = flags.device })
  :scatter_add(1, bigrams, 1)
local bigram_scores = counts:log():reshape(#characters, #characters)

---@param predict fun(ids: luagrad.Tensor): luagrad.Tensor
---@return number
local function held_out_loss(predict)
  local windows, total = lg.range(cut + 1, #list - LENGTH, LENGTH, as_ids), 0
  for starts in lg.data.batches(windows, { size = BATCH }) do
    total = total + #starts * lg.no_grad(loss_at, predict, starts):item()
  end
  return total / #windows
end
local bigram_loss = held_out_loss(function(x) return bigram_scores[x] end)
print(("held-out loss %.3f, bigram %.3f"):format(held_out_loss(model), bigram_loss))

local context = { id_of["\n"] or 1 }
for _ = 1, flags.sample do
  local scores = lg.no_grad(model, lg.tensor({ context }, as_ids))[1][-1]
  context[#context + 1] = (scores / 0.8):softmax():multinomial(1):item()
  io.write(characters[context[#context]])
  if #context > LENGTH then table.remove(context, 1) end
end
print()
