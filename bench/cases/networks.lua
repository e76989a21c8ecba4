local data = require("bench.data")
local lg = require("luagrad")
local models = require("bench.models")
local steps = require("bench.steps")

-- The flops are those of the matrix products, in both passes.
local cases = {
  {
    name = "cnn",
    sizes = { batch = 128, side = 28, channels = 32, width = 128 },
    target = { eager = 1.3, compiled = 1.2 },
    flops = 2 * 128 * (2 * 784 * 32 * 9 + 3 * 196 * 64 * 288 + 3 * 3146 * 128),
  },
  {
    name = "lstm",
    sizes = { batch = 32, length = 64, characters = 96, width = 256, layers = 1 },
    target = { eager = 1.1, compiled = 1.1 },
    flops = 6 * 32 * 64 * 256 * (8 * 256 + 96),
  },
  {
    name = "transformer",
    sizes = { batch = 16, length = 128, characters = 96, width = 256, layers = 4, heads = 4 },
    target = { eager = 1.3, compiled = 1.2 },
    flops = 6 * 16 * 128 * 256 * (4 * (12 * 256 + 128) + 96),
  },
}
for _, case in ipairs(cases) do
  case.sizes.batch = case.sizes.batch * data.scale
  function case.make()
    local model, loss, batch = models[case.name](case.sizes)
    return steps.training(loss, lg.optim.AdamW(model:parameters(), { lr = 1e-4 })), batch("")
  end
end
return cases
