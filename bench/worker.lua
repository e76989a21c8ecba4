-- Runs one case for run.py, which describes the exchange. Given SECONDS, it runs alone instead,
-- which suits a profiler.
--   luajit bench/worker.lua FILE CASE eager|compiled [DEVICE [SECONDS]]
--   luajit bench/worker.lua FILE
local lg = require "luagrad"

local file, name, mode, device, seconds = unpack(arg)
device = device or "cpu"
local now = device == "cpu" and require "luagrad.internal.clock"
  or function() return lg.cuda.clock(device) end
local cases = require("bench.cases." .. file)
if not name then
  for _, case in ipairs(cases) do
    local target = case.target or {}
    print(
      case.name,
      target.eager or 0,
      target.compiled or 0,
      case.flops or 0,
      case.bytes or 0,
      case.tolerance or 0
    )
  end
  return
end

---@param ... any
local function say(...)
  print(...)
  io.stdout:flush()
end

---@param step function
---@param ... any The step's arguments.
local function serve(step, ...)
  if mode == "compiled" then step = lg.compile(step) end
  local sizes = {}
  for call = 1, 3 do
    local results = { step(...) }
    if device ~= "cpu" then lg.cuda.synchronize() end
    if call == 1 then say("stepped") end
    for _, result in ipairs(results) do
      sizes[#sizes + 1] = lg.scope(function() return result:detach():abs():mean():item() end)
    end
  end
  say(unpack(sizes))

  ---@type number?
  local count = seconds and 1 or tonumber(io.read())
  while count do
    local started = now()
    for _ = 1, count do
      step(...)
    end
    local elapsed = now() - started
    if not seconds then
      say(count > 0 and elapsed or lg.memory(device).peak)
      count = tonumber(io.read() or "")
    elseif elapsed < seconds / 2 then
      count = math.ceil(count * math.min(10, 0.7 * seconds / elapsed))
    else
      return say(("%s %s: %.1f us a step"):format(name, mode, elapsed / count * 1e6))
    end
  end
end

require("bench.data").device = device
-- BENCH_HEAP megabytes of small tables stay alive, as a game's or a tokenizer's would.
local ballast = {}
package.loaded["bench.ballast"] = ballast
while collectgarbage("count") < 1024 * (tonumber(os.getenv("BENCH_HEAP")) or 0) do
  ballast[#ballast + 1] = { x = 1, y = 2 }
end
say("loaded")
for _, case in ipairs(cases) do
  if case.name == name then return serve(case.make()) end
end
error(("%s has no case %s"):format(file, name))
