-- Our side of compare.py: reads a layout and an expression a line. It prints the seconds that the
-- expression takes, the mean size of its result, and the seconds if each result is freed at once.
local data = require "bench.data"
local lg = require "luagrad"
local now = require "luagrad.internal.clock"

local SECONDS, SQUARE = tonumber(arg[1]), { 1000, 1000 }

local noise = data.uniform("s", { 1000, 32, 32 }, -0.02, 0.02)
local varied = {
  a = data.uniform("a", SQUARE, -2, 2),
  p = data.uniform("p", SQUARE, 0.01, 0.99),
  q = data.uniform("q", SQUARE, 0.999, 1.001),
  m = data.uniform("m", SQUARE, -1, 1):gt(0),
  s = noise + noise:transpose(2, 3) + lg.eye(32),
}
local fixed = {
  lg = lg,
  select = select,
  b = data.uniform("second", SQUARE, -2, 2),
  i = data.labels("i", SQUARE, 1000),
  v = data.labels("v", { 1000 }, 1000),
  r = data.uniform("r", { 1000, 32, 32 }, -1, 1),
  put = function(x, key, value)
    x[key] = value
    return x
  end,
}
local layouts = {
  contiguous = function(x) return x end,
  transposed = function(x) return x:transpose(-1, -2) end,
  broadcast = function(x) return x[1]:expand(x.shape) end,
}

local function mean_seconds(f, ...)
  local count, started = 0, now()
  repeat
    f(...)
    count = count + 1
  until now() - started > SECONDS
  return (now() - started) / count
end

-- Until the allocator has all that it needs, the time is the system's, for fresh pages.
local function fill_cache(f)
  for _ = 1, 30 do
    local before = lg.memory()
    mean_seconds(f)
    local after = lg.memory()
    if after.live + after.cached <= before.live + before.cached + 2 ^ 20 then return end
  end
end

for line in io.lines() do
  local layout, expression = line:match "^(%S+) (.*)$"
  local names = setmetatable(lg.tree_map(layouts[layout], varied), { __index = fixed })
  local f = assert(load("return " .. expression, expression, "t", names))
  local size = f():to("float64"):abs():mean():item()
  local function discard() f() end
  fill_cache(f)
  print(mean_seconds(f), size, mean_seconds(lg.scope, discard))
  io.stdout:flush()
end
