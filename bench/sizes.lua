-- What a new batch size or length costs a compiled transformer step: its first call, runs of the C
-- compiler, memory, and later steps beside those of a function that was compiled for that size.
--   LUAGRAD_CACHE=$(mktemp -d) luajit bench/sizes.lua
local lg = require("luagrad")
local models = require("bench.models")
local now = require("luagrad.internal.clock")
local steps = require("bench.steps")

local SIZES = { { 16, 64 }, { 15, 64 }, { 14, 64 }, { 16, 57 }, { 16, 9 }, { 1, 64 } }
local ROUNDS = 7
local cache = assert(os.getenv("LUAGRAD_CACHE"), "set LUAGRAD_CACHE to an empty folder")

--- Each run of the compiler leaves one entry.
---@return integer
local function compiler_runs()
  local listing = assert(io.popen(("find '%s' -type f"):format((cache:gsub("'", "'\\''")))))
  local _, count = listing:read("*a"):gsub("\n", "")
  listing:close()
  return count
end

---@param f function
---@param ... any
---@return number
local function seconds_of(f, ...)
  local started = now()
  f(...)
  return now() - started
end

---@return number
local function live_mib()
  lg.reset_peak_memory()
  return lg.memory().peak / 2 ^ 20
end

local model, loss_of, batch = models.transformer({
  characters = 96,
  width = 128,
  layers = 4,
  heads = 4,
  length = SIZES[1][2],
  batch = SIZES[1][1],
})
local step = steps.training(loss_of, lg.optim.SGD(model:parameters(), { lr = 1e-3 }))
local shared, batches, lines = lg.compile(step), {}, {}
local before = live_mib()
for i, size in ipairs(SIZES) do
  batches[i] = lg.tree_map(
    function(x) return x[{ { 1, size[1] }, { 1, size[2] } }]:contiguous() end,
    { batch("") }
  )
  local runs, first = compiler_runs(), seconds_of(shared, unpack(batches[i]))
  lines[i] = ("%5d %6d %11.1f ms %13d %9.1f MiB"):format(
    size[1],
    size[2],
    first * 1e3,
    compiler_runs() - runs,
    live_mib() - before
  )
end

print("batch length     first call compiler runs   memory held  step / one compiled for the size")
for i, line in ipairs(lines) do
  local own, best, best_own = lg.compile(step), math.huge, math.huge
  for _ = 1, ROUNDS do
    best = math.min(best, seconds_of(shared, unpack(batches[i])))
    best_own = math.min(best_own, seconds_of(own, unpack(batches[i])))
  end
  print(("%s %6.2f"):format(line, best / best_own))
end
