-- Reads strips of one to four Fashion-MNIST pictures at uneven gaps. The labels say only which
-- garments come in what order, and the CTC loss finds where each one is.
local USAGE = "usage: ctc_strips.lua [--device cpu|cuda] [--data DIR] [--steps N]"
local lg = require("luagrad")
local nn = lg.nn

local read_flags = dofile((arg[0]:gsub("[^/\\]*$", "flags.lua", 1)))
local flags =
  read_flags(USAGE, { device = "cpu", data = "/usr/share/datasets/fashion-mnist", steps = 1500 })

local BATCH, MAX_PICTURES, SIDE, MAX_GAP, BLANK = 32, 4, 28, 8, 1
local WIDTH = MAX_PICTURES * (SIDE + MAX_GAP)

---@param part "train"|"t10k"
---@return fun(): luagrad.Tensor, luagrad.Tensor, luagrad.Tensor # Draws strips, labels and counts
local function strips_of(part)
  local function read(name)
    local path = ("%s/%s-%s"):format(flags.data, part, name)
    return lg.data.read_idx(lg.open(path) and path or path .. ".gz"):to(flags.device)
  end
  -- The file's classes count from 0, and ours start after the blank.
  local images, classes = read("images-idx3-ubyte"), read("labels-idx1-ubyte"):to("int64") + 2
  local on_device = { dtype = "int64", device = flags.device }
  return function()
    local picks = lg.randint(1, #images, { BATCH, MAX_PICTURES }, on_device)
    local counts = lg.randint(1, MAX_PICTURES, { BATCH }, on_device)
    local is_shown = lg.range(1, MAX_PICTURES, on_device):le(counts:unsqueeze(2))
    local ends = (lg.randint(0, MAX_GAP, picks.shape, on_device) + SIDE):cumsum(2)
    local columns = (ends:unsqueeze(3) + lg.range(1 - SIDE, 0, on_device)):reshape(BATCH, 1, -1)
    local pictures = images[picks] / 255 * is_shown:reshape(BATCH, -1, 1, 1)
    local joined = pictures:transpose(2, 3):flatten(3)
    local strips = lg.zeros({ BATCH, SIDE, WIDTH }, { device = flags.device })
    return strips:scatter(3, columns:expand(joined.shape), joined), classes[picks], counts
  end
end
local draw_training, draw_test = strips_of("train"), strips_of("t10k")

lg.seed(1)
local strided = { stride = 2, padding = 1, bias = false }
-- stylua: ignore
local model = nn.Sequential({
  function(strips) return strips:unsqueeze(2) end,
  nn.Conv2d(1, 16, 3, strided), nn.BatchNorm2d(16), nn.ReLU(),
  nn.Conv2d(16, 32, 3, strided), nn.BatchNorm2d(32), nn.ReLU(),
  -- Each step of the output sees the whole height, and the width of one picture.
  nn.Conv2d(32, 96, 7, { stride = 2, padding = { 0, 3 }, bias = false }),
  nn.BatchNorm2d(96), nn.ReLU(),
  nn.Conv2d(96, 11, { 1, 3 }, { padding = { 0, 1 } }),
  function(scores) return scores:squeeze(3):permute(3, 1, 2):log_softmax() end,
}):to(flags.device)

local optimizer = lg.optim.AdamW(model:parameters())
local rate = lg.optim.schedule.cosine(3e-3, flags.steps)
local train_step = lg.compile(function(strips, labels, counts)
  optimizer:zero_grad()
  local loss = lg.ctc_loss(model(strips), labels, nil, counts)
  loss:backward()
  optimizer:step()
  return loss
end)

--- Greedy decoding: each step's likeliest class, with repeats merged and then blanks dropped.
---@param path integer[]
---@return integer[]
local function decode(path)
  local labels = {}
  for step, class in ipairs(path) do
    if class ~= BLANK and class ~= path[step - 1] then labels[#labels + 1] = class end
  end
  return labels
end

---@param batches integer
---@return number # The share of strips that are read with no mistake
local function test_accuracy(batches)
  local right = 0
  for _ = 1, batches do
    local strips, labels, counts = draw_test()
    for i, path in ipairs(model(strips):argmax(3):t():totable()) do
      local wanted = table.concat(labels[i]:totable(), " ", 1, counts[i]:item())
      if table.concat(decode(path), " ") == wanted then right = right + 1 end
    end
  end
  return right / (batches * BATCH)
end

local bar = lg.progress(flags.steps)
for step = 1, flags.steps do
  optimizer.lr = rate(step)
  bar:update({ loss = train_step(draw_training()) })
end
model:eval()
local batches = math.max(math.floor(flags.steps / 25), 1)
print(
  ("%.1f%% of %d test strips read exactly"):format(
    100 * lg.no_grad(test_accuracy, batches),
    batches * BATCH
  )
)
