-- Trains GPT-2 further on a text file. The folder OUT gets a model that generate.lua can read, and
-- a checkpoint: run the same command again, and it goes on from there as if it had never stopped.
local USAGE = "usage: finetune.lua --model DIR --text FILE --out OUT [--steps N] [--batch N]"
  .. " [--length N] [--lr RATE] [--save-every N] [--device cpu|cuda]"
package.path = arg[0]:gsub("^(.-)[^/\\]*$", "%1?.lua;%1../?.lua;") .. package.path
local GPT2, files, lg = require("model"), require("files"), require("luagrad")

local flags = require("flags")(
  USAGE,
  { steps = 100, batch = 2, length = 64, lr = 5e-5, ["save-every"] = 50, device = "cpu" }
)

-- Each window has one token more than the model sees, as the target of its last.
local ids =
  lg.tensor(lg.tokenizer.load(flags.model):encode(files.read(flags.text)), { dtype = "int64" })
local count = math.floor((#ids - 1) / flags.length)
assert(count >= flags.batch, "the text is shorter than one batch; lower --batch or --length")
local function window(i) return ids:narrow(1, (i - 1) * flags.length + 1, flags.length + 1) end

lg.seed(1)
local model = GPT2.load(flags.model, flags.device):train()
local optimizer = lg.optim.AdamW(model:parameters(), { lr = flags.lr })
local checkpoint, step, epoch, batch = flags.out .. "/checkpoint.safetensors", 0, 1, 0

for _, name in ipairs({ "config.json", "tokenizer.json" }) do
  files.write(flags.out, name, files.read(flags.model .. "/" .. name))
end

if lg.open(checkpoint) then
  local saved = lg.load(checkpoint)
  model:load_state_dict(saved.model)
  optimizer:load_state_dict(saved.optimizer)
  lg.set_rng_state(saved.random)
  step, epoch, batch = saved.step, saved.epoch, saved.batch
  print(("resuming after step %d"):format(step))
end

local function save()
  lg.save(flags.out .. "/model.safetensors", model.weights)
  lg.save(checkpoint, {
    model = model:state_dict(),
    optimizer = optimizer:state_dict(),
    random = lg.get_rng_state(),
    step = step,
    epoch = epoch,
    batch = batch,
  })
end

local train = lg.compile(function(windows)
  optimizer:zero_grad()
  local scores = model(windows[{ {}, { 1, -2 } }])
  local loss = lg.cross_entropy(scores:flatten(1, 2), windows[{ {}, { 2, -1 } }]:flatten())
  loss:backward()
  lg.optim.clip_grad_norm(model:parameters(), 1)
  optimizer:step()
  return loss
end)

io.stdout:setvbuf("line")
while step < flags.steps do
  local order = { samples = count, size = flags.batch, drop_last = true, shuffle = true }
  order.seed, order.start = epoch, batch + 1
  for windows in lg.data.batches(window, order) do
    step, batch = step + 1, batch + 1
    print(("step %d  loss %.4f"):format(step, train(windows:to(flags.device)):item()))
    if step % flags["save-every"] == 0 or step >= flags.steps then save() end
    if step >= flags.steps then break end
  end
  epoch, batch = epoch + 1, 0
end
