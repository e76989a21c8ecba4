local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local blank, random, same, tensor = support.blank, support.random, support.same, support.tensor

local function loss(w, x) return (x:matmul(w):tanh() * 2):sum() end

describe("lg.trace", function()
  it("infers shapes and dtypes with no data", function()
    local before = helper.settled_bytes()
    local function f(x) return x:t():matmul(x), { best = x:argmax(2) } end
    local graph = lg.trace(f, blank(1e6, 1e4))
    assert.same({ 1e4, 1e4 }, { unpack(graph.outputs[1].shape) })
    assert.same({ "float32", "int64" }, { graph.outputs[1].dtype, graph.outputs[2].dtype })
    assert.equal(4e8 + 8e6, graph:stats().peak_bytes)
    assert.equal(before, lg.memory(helper.device).peak)
  end)

  it("reports a mismatch at its own line", function()
    local line = debug.getinfo(1, "l").currentline + 2
    local function f(x)
      local y = x:matmul(x)
      return y
    end
    local place = ("trace_spec.lua:%d: matmul"):format(line)
    helper.raises(function() lg.trace(f, blank(2, 3)) end, place, "{2, 3}", "3 ~= 2")
  end)

  it("changes no tensor, gradient or random state", function()
    local x, w = tensor({ 1, 2 }), tensor({ 3, 4 }, true)
    local state = lg.get_rng_state()
    lg.trace(function(a) (a:add_(lg.rand_like(a)) * w):sum():backward() end, x)
    helper.holds(x, { 1, 2 })
    assert.is_nil(w.grad)
    same(lg.get_rng_state(), state)
  end)

  it("runs on any tensors of the traced shapes and dtypes", function()
    local graph = lg.trace(loss, blank(3, 2), blank(4, 3))
    for _, w in ipairs({ random(3, 2), random(2, 3):t(), random(1, 2):expand({ 3, 2 }) }) do
      local x = random(4, 3)
      same(graph(w, x), loss(w, x))
    end
    helper.raises(function() graph(random(3, 2), random(5, 3)) end, "input 2", "{4, 3}", "{5, 3}")
    helper.raises(function() graph(random(3, 2)) end, "1 argument", "not 2")
  end)

  it("takes more tensors than Lua can unpack #slow", function()
    local many = {}
    for i = 1, 9000 do
      many[i] = blank(i)
    end
    local graph = lg.trace(function(list) return list end, many)
    assert.same({ 9000, 9000 }, { #graph.inputs, graph.outputs[9000]:numel() })
  end)

  it("refuses the values of a placeholder, or of a tensor that left its trace", function()
    local escaped
    lg.trace(function(x) escaped = x:exp() end, blank(2))
    for _, x in ipairs({ blank(2), escaped }) do
      helper.raises(function() return x + 1 end, "no values")
      helper.raises(function() return x:totable() end, "no values")
      helper.raises(function() return lg.compile(lg.exp)(x) end, "no values")
      assert.matches("float32", tostring(x))
    end
  end)

  it("lists its nodes with their types and kernels", function()
    local listing = tostring(lg.trace(loss, blank(3, 2), blank(4, 3))):gsub(" +", " ")
    local expected = {
      "x1 = input float32 {3, 2}",
      "x2 = input float32 {4, 3}",
      "t1 = matmul(x2, x1) float32 {4, 2}, kernel 1",
      "t2 = tanh(t1) float32 {4, 2}, kernel 2",
      "t3 = t2 * 2 float32 {4, 2}, kernel 2",
      "t4 = sum(t3) float32 {1, 1}, kernel 2",
      "result 1 = t4",
    }
    assert.equal(table.concat(expected, "\n"), listing)
  end)
end)

describe("graph:grad", function()
  it("gives a gradient for each input", function()
    local w, x = random(3, 2), random(4, 3)
    local expected = lg.grad(function(both) return loss(both[1], both[2]) end)({ w, x })
    same({ lg.trace(loss, blank(3, 2), blank(4, 3)):grad()(w, x) }, expected)
  end)

  it("works to any order, and follows what the function reads", function()
    local power = 4
    local graph = lg.trace(function(x) return x ^ power end, blank()):grad():grad():grad()
    helper.holds(graph(tensor(2)), 48)
    power = 3
    helper.holds(graph(tensor(2)), 6)
  end)

  it("gives zeros for an unused input, and keeps a tree's form", function()
    local graph = lg.trace(
      function(p, k) return p.a:sum() * k end,
      { a = blank(2), b = blank(1) },
      3
    )
    local found = graph:grad()({ a = random(2), b = random(1) }, 3)
    same(found, { a = tensor({ 3, 3 }), b = tensor({ 0 }) })
  end)

  it("refuses a result of several elements", function()
    helper.raises(
      function() lg.trace(lg.exp, blank(2)):grad() end,
      "one floating-point element",
      "{2}"
    )
  end)
end)

describe("graph:dot", function()
  it("labels ops with their shapes, and puts the gradient's in a cluster", function()
    local graph = lg.trace(loss, blank(3, 2), blank(4, 3))
    assert.not_matches("cluster", graph:dot())
    local forward, cluster = graph:grad():dot():match("^(.*)subgraph cluster_gradient (%b{})")
    assert.matches("tanh%(t1%)\\nfloat32 {4, 2}", forward)
    assert.not_matches("tanh", cluster)
    assert.equal(2, select(2, cluster:gsub("matmul", "")))
  end)

  it("is what the drawing example prints", function()
    local output = support.start('dofile("examples/draw_graph.lua")')()
    assert.matches("digraph luagrad %b{}", output)
    assert.matches("cluster_gradient", output)
  end)

  it("cuts a long label between characters", function()
    local op = lg.elementwise({ name = ("漢"):rep(9000), inputs = { "x" }, value = "x + exp(x)" })
    local label = lg.trace(op, lg.ones(2)):dot():match('label="t1 = (.-)\\n')
    assert.equal(("漢"):rep(39) .. "...", label)
  end)

  it("keeps a user's name as text", function()
    local op = lg.elementwise({ name = 'a"]; x\\ &lt;\n', inputs = { "x" }, value = "x * x + 1" })
    assert.matches('t1 = a\\"]; x\\\\ &amp;lt; (x1)', lg.trace(op, blank(2)):dot(), 1, true)
  end)
end)
