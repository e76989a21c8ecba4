-- The ranks' shares of a data set, and of the machine.
local helper = dofile("spec/helper.lua")
local lg = require("luagrad")
local distributed = lg.distributed

local cores = lg.get_threads()
distributed.init()
local rank, size = distributed.rank(), distributed.size()
assert(lg.get_threads() == math.max(1, math.floor(cores / size)))

for _, rows in ipairs({ 1, 8, 17, 20 }) do
  local numbers = lg.range(1, rows)
  for _, source in ipairs({ numbers, function(i) return i end }) do
    local options =
      { size = 8, shuffle = true, samples = type(source) == "function" and rows or nil }
    -- The order is rank 1's, however the others are seeded.
    lg.seed(rank)
    local batches = lg.data.batches(source, options)
    lg.seed(1)
    options.shard = false
    local wholes, steps = lg.data.batches(source, options), 0
    for share in batches do
      assert(#share >= 1 and #share <= math.ceil(8 / size))
      local mean = distributed.all_reduce((share ^ 2):to("float64"):mean() * batches.weight) / size
      helper.holds(mean, (wholes() ^ 2):to("float64"):mean())
      steps = steps + 1
    end
    assert(steps == math.ceil(rows / 8) and steps == batches.count and wholes.weight == 1)
  end
end

-- A sample's draws are the same on any rank, and on its workers.
local function noisy(i) return lg.rand(1) + i * lg.distributed.size() end
local options = { samples = 11, size = 8, weights = lg.range(1, 11), seed = 2, workers = 1 }
local shares = lg.data.batches(noisy, options)
options.shard, options.workers = false, 0
for whole in lg.data.batches(noisy, options) do
  local mean = shares():mean() * shares.weight
  helper.holds(distributed.all_reduce(mean) / size, whole:mean())
end
print("all checks passed")
