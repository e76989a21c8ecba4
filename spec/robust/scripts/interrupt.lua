-- luajit spec/robust/scripts/interrupt.lua WORK once|stubborn
-- Stops some work at one instruction after another, and checks what is left each time. Ctrl-C
-- raises one error. A host's budget is stubborn: it raises until control is back with the host.
jit.off()
local lg = require("luagrad")

local TRIES = 600
local w = lg.ones({ 2, 2 }, { requires_grad = true })
local function loss(x) return (x:matmul(x) * lg.rand(2, 2)):sum() end
local layer, compiled = lg.nn.Dropout(0.5), lg.compile(function(x) return x * 2 end)

local WORK = {
  op = function() return lg.tensor({ 1, 2 }):std() end,
  modes = function() return lg.autocast("bfloat16", lg.no_grad, lg.scope, lg.exp, w) end,
  transforms = function() return lg.vmap(lg.grad(lg.sum))(w) end,
  checkpoint = function() return lg.grad(lg.checkpoint(loss))(w:detach()) end,
  compiled = function() return compiled(w) end,
  tracing = function()
    return lg.trace(function(x) return layer(x):sum() end, w)
  end,
}
local work, is_stubborn = WORK[arg[1]], arg[2] == "stubborn"

local function attempt(stop)
  local count = 0
  debug.sethook(function()
    count = count + 1
    local is_due = count == stop or is_stubborn and count > stop
    if is_due and debug.getinfo(2, "f").func ~= attempt then error("interrupted") end
  end, "", 1)
  pcall(work)
  debug.sethook()
  return count
end

local function settled_bytes()
  lg.empty_cache()
  lg.empty_cache()
  return lg.memory().live
end

local function observe()
  local y, seed = w:matmul(w), lg.get_rng_state()[2]:item()
  local watch = require("luagrad.internal.watch")
  return ("%s %s %d %s"):format(y.dtype, y.requires_grad, seed, watch.log)
end

lg.seed(5)
work()
local length, expected, bytes = attempt(math.huge), observe(), settled_bytes()
for stop = 1, length, math.ceil(length / TRIES) do
  attempt(stop)
  local found = observe()
  if found ~= expected then error(("after instruction %d: %s"):format(stop, found)) end
end
work()
print(("%d bytes leaked"):format(settled_bytes() - bytes))
