-- What it costs to keep a compiled function right: its guards, data that it does not read, and
-- running eagerly when a value keeps changing.
--   luajit bench/guards.lua [SECONDS]    for each side's round
local Traces = require("luagrad.internal.traces")
local lg = require("luagrad")
local now = require("luagrad.internal.clock")
local tiny = require("bench.cases.mlp")[1]

local ROUNDS, SECONDS = 9, tonumber(arg[1]) or 0.1

--- A loop of its own for each side, so that the JIT compiler treats them alike.
---@return fun(count: integer): number seconds
local function loop(before, f, x, y)
  local source = [[
    local now, before, f, x, y = ...
    return function(count)
      local started = now()
      for _ = 1, count do
        if before then before() end
        f(x, y)
      end
      return now() - started
    end]]
  return assert(loadstring(source))(now, before, f, x, y)
end

--- Prints the median times of two loops, in alternating rounds.
local function compare(name, target, measured, baseline)
  local count, times = 1000, { {}, {} }
  measured(count)
  count = math.ceil(count * SECONDS / baseline(count))
  for round = 1, ROUNDS do
    times[1][round], times[2][round] = measured(count), baseline(count)
  end
  for i, list in ipairs(times) do
    table.sort(list)
    times[i] = list[math.ceil(ROUNDS / 2)] / count * 1e6
  end
  local line = "%-52s %7.2f us %7.2f us %6.2f times (at most %.2f)"
  print(line:format(name, times[1], times[2], times[1] / times[2], target))
end

--- `lg.compile(f)` after its first calls, with the guards on Lua's values taken out.
local function unguarded(f, ...)
  local new, traces = Traces.new, {}
  rawset(Traces, "new", function(g)
    traces = new(g)
    return traces
  end)
  local compiled = lg.compile(f)
  rawset(Traces, "new", new)
  compiled(...)
  compiled(...)
  traces[1].guards.check = function() end
  return compiled
end

--- The 2-16-16-1 step, whose result depends on `settings`.
local function with_settings(settings)
  local step, x, y = tiny.make()
  return function(a, b) return step(a, b) / settings.temperature end, x, y
end

local step, x, y = tiny.make()
compare(
  "2-16-16-1, with guards and without",
  1.25,
  loop(nil, lg.compile(step), x, y),
  loop(nil, unguarded(tiny.make()), x, y)
)

local history = { temperature = 2, losses = {} }
for i = 1, 1e5 do
  history.losses[i] = 1 / i
end
compare(
  "100,000 losses beside its settings, and none",
  1.05,
  loop(nil, lg.compile((with_settings(history))), x, y),
  loop(nil, lg.compile((with_settings({ temperature = 2 }))), x, y)
)

local settings = { temperature = 2 }
local function anneal() settings.temperature = settings.temperature + 1e-6 end
local function scale(a) return a / settings.temperature end
for _, case in ipairs({ { "2-16-16-1", (with_settings(settings)) }, { "one op", scale } }) do
  compare(
    case[1] .. " as a number anneals, compiled and eager",
    2,
    loop(anneal, lg.compile(case[2]), x, y),
    loop(anneal, case[2], x, y)
  )
end
