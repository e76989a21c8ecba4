-- Trains a convolutional network with batch norm on Fashion-MNIST, with a compiled step and a
-- schedule.
local USAGE =
  "usage: fashion_cnn.lua [--device cpu|cuda] [--data DIR] [--epochs N] [--log FILE.csv]"
local lg = require("luagrad")
local nn, schedule = lg.nn, lg.optim.schedule

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags =
  read_flags(USAGE, { device = "cpu", data = "/usr/share/datasets/fashion-mnist", epochs = 3 })

---@param part "train"|"t10k"
---@return luagrad.Tensor[] images_and_labels
local function read(part)
  local tensors = {}
  for i, name in ipairs({ "images-idx3-ubyte", "labels-idx1-ubyte" }) do
    local path = ("%s/%s-%s"):format(flags.data, part, name)
    tensors[i] = lg.data.read_idx(lg.open(path) and path or path .. ".gz"):to(flags.device)
  end
  return { tensors[1]:unsqueeze(2), tensors[2] + 1 }
end
local train_set, test_set = read("train"), read("t10k")

lg.seed(1)
local padded = { padding = 1, bias = false }
-- stylua: ignore
local model = nn.Sequential({
  nn.Conv2d(1, 32, 3, padded), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
  nn.Conv2d(32, 64, 3, padded), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2),
  nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10),
}):to(flags.device)
print(model)

local optimizer = lg.optim.AdamW(model:parameters())
local steps, step = flags.epochs * math.ceil(#train_set[1] / 128), 0
local rate = schedule.warmup(schedule.cosine(2e-3, 0.9 * steps), math.floor(0.1 * steps))
local log = flags.log and lg.metrics_log(flags.log)

local train_step = lg.compile(function(images, labels)
  optimizer:zero_grad()
  local loss = lg.cross_entropy(model(images / 255), labels)
  loss:backward()
  optimizer:step()
  return loss
end)

---@return number
local function test_accuracy()
  local right = 0
  for images, labels in lg.data.batches(test_set, { size = 128 }) do
    right = right + #labels * lg.accuracy(model(images / 255), labels):item()
  end
  return right / #test_set[1]
end

for epoch = 1, flags.epochs do
  local batches = lg.data.batches(train_set, { size = 128, shuffle = true })
  local bar = lg.progress(batches.count, { label = "epoch " .. epoch })
  model:train()
  for images, labels in batches do
    step = step + 1
    optimizer.lr = rate(step)
    local loss = train_step(images, labels)
    bar:update({ loss = loss })
    if log then log:write({ step = step, lr = optimizer.lr, loss = loss }) end
  end
  model:eval()
  print(("epoch %d  test accuracy %.2f%%"):format(epoch, 100 * lg.no_grad(test_accuracy)))
end
