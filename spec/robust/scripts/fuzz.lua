-- luajit spec/robust/scripts/fuzz.lua SECONDS FIRST_SEED [PARSER...]
local round = require("spec.robust.fuzz.round")
local targets = require("spec.robust.fuzz.targets")

local INPUTS_A_ROUND = 5000

local seconds, first_seed, names = tonumber(arg[1]), tonumber(arg[2]), { unpack(arg, 3) }
for name in pairs(names[1] and {} or targets) do
  names[#names + 1] = name
end
table.sort(names)

local failures = 0
for _, name in ipairs(names) do
  local target, start, seed = assert(targets[name], "no such parser"), os.time(), first_seed
  repeat
    local ok, problem = pcall(round, target, seed, INPUTS_A_ROUND)
    if not ok then print(("FAILED %s: %s"):format(name, problem)) end
    seed, failures = seed + 1, failures + (ok and 0 or 1)
  until os.time() - start >= seconds
  print(
    ("%s: seeds %d to %d, of %d inputs each, in %d s"):format(
      name,
      first_seed,
      seed - 1,
      INPUTS_A_ROUND,
      os.time() - start
    )
  )
end
os.exit(failures == 0 and 0 or 1, true)
