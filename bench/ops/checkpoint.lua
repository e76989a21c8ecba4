-- The peak of tensor memory in one gradient of the 64-layer network, beyond its weights and input,
-- with and without a checkpoint around each 8 layers. Garbage counts. It is the worst of five.
local lg = require "luagrad"

local peaks = {}
for _, case in ipairs(require "bench.cases.transforms") do
  if case.name:find "^deep" then
    local step, input = case.make()
    for _ = 1, 5 do
      lg.empty_cache()
      lg.reset_peak_memory()
      local before = lg.memory().live
      step(input)
      peaks[case.name] = math.max(peaks[case.name] or 0, (lg.memory().peak - before) / 2 ^ 20)
    end
  end
end
local plain, saved = peaks.deep, peaks.deep_checkpoint
print(
  ("64 layers peak at %.0f MiB, and %.0f MiB with checkpoints: %.1f times less"):format(
    plain,
    saved,
    plain / saved
  )
)
