-- Reading a graph's nodes, and cutting it at chosen values.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local blank, random, same = support.blank, support.random, support.same

local function find(graph, op, is_backward)
  for _, node in ipairs(graph:nodes()) do
    if node.op == op and node.backward == (is_backward or false) then return node end
  end
  error("there is no " .. op)
end

local function ops_of(graph)
  local names = {}
  for i, node in ipairs(graph:nodes()) do
    names[i] = node.op
  end
  return table.concat(names, " ")
end

describe("graph:nodes()", function()
  it("gives ops, inputs, shapes and kernels, in the order of the program", function()
    local w = random(4, 3)
    local graph = lg.trace(function(x)
      x:sin()
      return (x:matmul(w:t()) * 2.5):tanh()
    end, blank(2, 3))
    assert.equal("sin permute matmul mul tanh", ops_of(graph))
    local unused, view, product, scaled, last = unpack(graph:nodes())
    assert.same(
      { "input", "float32", helper.device },
      { product.inputs[1].origin, product.inputs[1].dtype, product.inputs[1].device }
    )
    assert.equal(unused.inputs[1], product.inputs[1])
    assert.equal("captured", view.inputs[1].origin)
    assert.equal(view, product.inputs[2].node)
    assert.equal(product.outputs[1], scaled.inputs[1])
    assert.equal(2.5, scaled.inputs[2])
    assert.equal("{2, 4}", tostring(last.shape))
    assert.same(
      { [3] = 1, [4] = 2, [5] = 2 },
      { unused.kernel, view.kernel, product.kernel, scaled.kernel, last.kernel }
    )
  end)

  it("gives options, with dimensions that count from 1", function()
    local graph = lg.trace(function(x, w)
      local y = lg.conv2d(x, w, nil, { stride = { 2, 1 }, padding = 1 }):permute({ 2, 3, 1, 4 })
      y = lg.attention(y, y, y, { causal = true, scale = 0.5 }):narrow(2, 2, 1)
      return y:softmax(3):sum({ 1, 4 }):to("float64")
    end, blank(1, 2, 4, 4), blank(3, 2, 3, 3))
    assert.same(
      { kernel = { 3, 3 }, stride = { 2, 1 }, padding = { 1, 1 }, dilation = { 1, 1 }, groups = 1 },
      find(graph, "convolution").options
    )
    assert.same({ dims = { 2, 3, 1, 4 } }, find(graph, "permute").options)
    assert.same({ causal = true, dropout = 0, scale = 0.5 }, find(graph, "attention").options)
    assert.same({ dim = 2, first = 2, length = 1, step = 1 }, find(graph, "slice").options)
    assert.same({ dim = 3 }, find(graph, "softmax").options)
    assert.same({ dims = { 1, 4 } }, find(graph, "sum").options)
  end)

  it("gives the user's lines, and for a gradient the line of its op", function()
    local line = debug.getinfo(1, "l").currentline
    local function f(x, w)
      local y = x:matmul(w)
      y = (y + 1):sum()
      return y
    end
    local graph, gradient =
      lg.trace(f, blank(2, 2), blank(2, 2)), lg.trace(lg.grad(f), blank(2, 2), blank(2, 2))
    local function at(offset) return ("nodes_spec.lua:%d$"):format(line + offset) end
    assert.matches(at(2), find(graph, "matmul").source)
    assert.matches(at(3), find(graph, "add").source)
    assert.matches(at(3), find(gradient, "add").source)
    assert.matches(at(2), find(gradient, "matmul", true).source)
    assert.matches(at(3), find(graph:cut({ inputs = { find(graph, "matmul") } }), "add").source)
  end)

  it("shows a write as a new value", function()
    local nodes = lg.trace(function(x) return x:add_(1):exp() end, blank(2)):nodes()
    assert.is_true(nodes[1].writes)
    assert.equal(nodes[1], nodes[2].inputs[1].node)
    assert.equal("input", nodes[1].inputs[1].origin)
  end)
end)

describe("graph:cut()", function()
  local w = random(3, 3)
  local function network(x, bias)
    local hidden = lg.watch("hidden", (x:matmul(w) + bias):tanh())
    return hidden:matmul(w):exp():sum()
  end

  it("keeps what lies between nodes, values or watched names", function()
    local x, bias, h = random(2, 3), random(3), random(2, 3)
    local graph = lg.trace(network, x, bias)
    local head = graph:cut({ outputs = { "hidden", find(graph, "matmul").outputs[1] } })
    assert.equal("matmul add tanh", ops_of(head))
    same({ head(x, bias) }, { (x:matmul(w) + bias):tanh(), x:matmul(w) })
    local tail = graph:cut({ inputs = { find(graph, "tanh") } })
    local function rest(y) return y:matmul(w):exp():sum() end
    same({ tail(h), tail:grad()(h) }, { rest(h), lg.grad(rest)(h) })
    same(
      graph:cut({ inputs = { "hidden" }, outputs = { find(graph, "exp") } })(h),
      h:matmul(w):exp()
    )
  end)

  it("can take a tensor that was closed over as an input", function()
    local graph = lg.trace(function(x) return x:matmul(w) end, blank(3, 3))
    local a, b = random(3, 3), random(3, 3)
    same(graph:cut({ inputs = graph:nodes()[1].inputs })(a, b), a:matmul(b))
  end)

  it("gives each value as it was at its node, and leaves its inputs alone", function()
    local graph = lg.trace(function(x)
      local y = x:exp()
      y[1] = 0
      return lg.watch("late", y):sum()
    end, blank(2))
    local x = support.tensor({ 0, 1 })
    same({ graph:cut({ outputs = { find(graph, "exp"), "late" } })(x) }, { x:exp(), x:exp() * x })
    same(graph:cut({ inputs = { find(graph, "exp") } })(x:add_(2)), support.tensor(3))
    helper.holds(x, { 2, 3 })
  end)

  it("draws the graph's random numbers, and makes its checks", function()
    local function f(x)
      local first = lg.rand_like(x)
      return first + (lg.linalg.cholesky(x) * lg.rand_like(x)):sum()
    end
    local x = lg.eye(2, { device = helper.device })
    local graph = lg.trace(f, x)
    local part = graph:cut({ outputs = { graph:nodes()[#graph:nodes()].inputs[2] } })
    lg.seed(3)
    local _, expected = lg.rand_like(x), (x * lg.rand_like(x)):sum()
    lg.seed(3)
    same(part(x), expected)
    helper.raises(function() part(-x):item() end, "positive")
  end)

  it("refuses what it cannot cut", function()
    local graph = lg.trace(network, blank(2, 3), blank(3))
    local function cut(options)
      return function() graph:cut(options) end
    end
    helper.raises(cut({ inputs = { find(graph, "matmul") } }), "cut", "input 2")
    helper.raises(cut({ outputs = { "missing" } }), "cut", 'watches no "missing"')
    helper.raises(cut({ outputs = lg.trace(lg.exp, blank(1)):nodes() }), "cut", "of this graph")
    graph = lg.trace(function(x)
      local row = x[1]
      x:add_(1)
      return row + x
    end, blank(2, 2))
    local nodes = graph:nodes()
    helper.raises(cut({ inputs = { nodes[1].inputs[1], nodes[2] } }), "cut", "shares its memory")
    local straight = lg.custom_op({ forward = lg.sign, backward = function(g) return g end })
    graph = lg.trace(straight, lg.placeholder({ 2 }, { requires_grad = true }))
    helper.raises(cut({}), "cut", "gradient written in Lua")
  end)
end)
