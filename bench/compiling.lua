-- Times the first call of compiled functions: a small training step, and graphs of two sizes.
--   LUAGRAD_CACHE=$(mktemp -d) luajit bench/compiling.lua [step|GRAPH]    with an empty cache
-- Run it again with the same folder for a warm one.
local lg = require("luagrad")
local now = require("luagrad.internal.clock")

local SIZES = { 1e4, 1e5 }

--- Each has about `count` nodes.
local graphs = {}

function graphs.chain(x, count)
  for i = 1, count / 2 do
    x = (x + i):tanh()
  end
  return x
end

function graphs.layers(x, count)
  return lg.grad(function(w)
    local y = x
    for _ = 1, count / 6 do
      y = y:matmul(w):tanh()
    end
    return y:sum()
  end)(x)
end

function graphs.wide(x, count)
  local parts = {}
  for i = 1, count / 2 do
    parts[i] = (x * i):sum(1)
  end
  return lg.cat(parts, 1)
end

function graphs.writes(x, count)
  local rows = lg.zeros(count / 2, 4)
  for i = 2, count / 2 do
    rows[i] = rows[i - 1] + x[1]
  end
  return rows
end

local function first_call(f, ...)
  local started = now()
  lg.compile(f)(...)
  return now() - started
end

local chosen = arg[1]
if not chosen or chosen == "step" then
  require("bench.data").device = "cpu"
  local seconds = first_call(require("bench.cases.mlp")[1].make())
  print(("first step of 2-16-16-1: %.1f ms"):format(seconds * 1e3))
end
for _, name in ipairs({ "chain", "layers", "wide", "writes" }) do
  if not chosen or chosen == name then
    -- The C compiler's time depends on how many kernels differ, so it is left out of both.
    local x, seconds = lg.rand(4, 4), {}
    first_call(graphs[name], x, SIZES[1] / 10)
    for i, count in ipairs(SIZES) do
      collectgarbage()
      seconds[i] = first_call(graphs[name], x, count)
    end
    local line = "%-7s %d nodes: %.0f ms, %d nodes: %.0f ms, %.1f times"
    print(
      line:format(
        name,
        SIZES[1],
        seconds[1] * 1e3,
        SIZES[2],
        seconds[2] * 1e3,
        seconds[2] / seconds[1]
      )
    )
  end
end
