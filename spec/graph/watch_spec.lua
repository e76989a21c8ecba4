-- Logging chosen values of a run.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local random, same, tensor = support.random, support.same, support.tensor

local function layers(x)
  for _ = 1, 2 do
    x = lg.watch("hidden", (x * 2):tanh()) + 1
  end
  return lg.watch("loss", x:sum())
end

local function logged(x)
  local first = (x * 2):tanh()
  local second = ((first + 1) * 2):tanh()
  return { hidden = { first, second }, loss = { (second + 1):sum() } }
end

describe("lg.watch", function()
  it("logs each run's values in order, eager and from one trace", function()
    local compiled, runs = support.counted(layers)
    for _, f in ipairs({ layers, compiled }) do
      for _ = 1, 4 do
        local x = random(5)
        local log, loss = lg.watching(f, x)
        same(log, logged(x))
        same({ loss, f(x) }, { log.loss[1], log.loss[1] })
      end
    end
    assert.equal(1, runs())
  end)

  it("costs a graph nothing while nobody watches", function()
    local graph = lg.trace(layers, support.blank(5))
    assert.equal(1, graph:stats().kernels)
    assert.is_nil(tostring(graph):find("watch"))
  end)

  it("keeps a value as it was, though it is overwritten or never used", function()
    local function f(x)
      local y = lg.watch("y", x + 1)
      lg.watch("unused", y:mul_(2):t() * 10)
      return y:zero_()
    end
    for _, g in ipairs({ f, lg.compile(f) }) do
      local log = lg.watching(g, tensor({ { 1, 2 } }))
      same(log, { y = { tensor({ { 2, 3 } }) }, unused = { tensor({ { 40 }, { 60 } }) } })
    end
  end)

  it("logs once under transforms, with the examples of vmap in front", function()
    local x = random(3, 5)
    local gradient = lg.grad(lg.checkpoint(layers))
    same(lg.watching(gradient, x[1]), logged(x[1]))
    same(lg.watching(lg.compile(gradient), x[1]), logged(x[1]))
    same(lg.watching(lg.jvp, layers, x[1], x[2]), logged(x[1]))
    same(lg.watching(lg.vmap(layers), x).hidden, logged(x).hidden)
  end)

  it("gives an inner log's values to the outer one too", function()
    local x = random(2)
    local outer, inner = lg.watching(lg.watching, layers, x)
    same({ outer, inner }, { logged(x), logged(x) })
  end)

  it("refuses a long name, and a log that a trace would leave empty", function()
    helper.raises(function() lg.watch(("n"):rep(64), random(1)) end, "watch", "at most 63 bytes")
    helper.raises(function() lg.trace(lg.watching, layers, random(1)) end, "around the compiled")
  end)
end)
