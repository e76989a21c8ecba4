-- Trains a 784-256-10 network to name pictures of clothes. It also runs under mpirun.
local USAGE = "usage: fashion_mnist.lua [--device cpu|cuda] [--data DIR] [--epochs N]"
local lg = require("luagrad")
local nn = lg.nn

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags =
  read_flags(USAGE, { device = "cpu", data = "/usr/share/datasets/fashion-mnist", epochs = 5 })

lg.distributed.init()
if flags.device == "cuda" and lg.distributed.size() > 1 then
  flags.device = lg.distributed.local_device()
end

---@param name string
---@return luagrad.Tensor
local function read(name)
  local path = flags.data .. "/" .. name
  return lg.data.read_idx(lg.open(path) and path or path .. ".gz"):to(flags.device)
end

-- The pictures stay as bytes until a batch needs them. Labels count from 1.
local images, labels = read("train-images-idx3-ubyte"), read("train-labels-idx1-ubyte") + 1
local test_images, test_labels = read("t10k-images-idx3-ubyte"), read("t10k-labels-idx1-ubyte") + 1

lg.seed(1)
local model = nn.Sequential({
  function(pixels) return pixels:flatten(2) / 255 end,
  nn.Linear(784, 256),
  nn.ReLU(),
  nn.Linear(256, 10),
}):to(flags.device)
local optimizer = lg.optim.Adam(model:parameters(), { lr = 1e-3 })
lg.distributed.data_parallel(optimizer)

-- It works the same without lg.compile, only slower.
local train_step = lg.compile(function(x, y)
  optimizer:zero_grad()
  local loss = lg.cross_entropy(model(x), y)
  loss:backward()
  optimizer:step()
  return loss
end)

for epoch = 1, flags.epochs do
  local batches = lg.data.batches({ images, labels }, { size = 128, shuffle = true })
  local bar = lg.progress(batches.count, { label = "epoch " .. epoch })
  for x, y in batches do
    bar:update({ loss = train_step(x, y) })
  end
  if lg.distributed.rank() == 1 then
    local accuracy = lg.accuracy(lg.no_grad(model, test_images), test_labels):item()
    print(("epoch %d  test accuracy %.2f%%"):format(epoch, 100 * accuracy))
  end
end
