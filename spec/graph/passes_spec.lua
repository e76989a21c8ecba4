local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")
local blank, random, same, tensor = support.blank, support.random, support.same, support.tensor

local function count(graph, text) return select(2, tostring(graph):gsub(text, "")) end

--- Traces `f`, and checks that the graph gives what `f` does.
local function checked(f, ...)
  local graph, copies = lg.trace(f, ...), lg.tree_map(lg.clone, { ... })
  lg.seed(1)
  local expected = { f(unpack(copies)) }
  lg.seed(1)
  same({ graph(...) }, expected)
  return graph
end

describe("merging", function()
  it("makes maximum(exp(x), log(y)) + exp(x) one kernel with one exp", function()
    local function f(x, y) return lg.maximum(x:exp(), y:log()) + x:exp() end
    local graph = checked(f, random(50), random(50):abs())
    assert.same({ nodes = 4, kernels = 1, peak_bytes = 200 }, graph:stats())
    assert.equal(1, count(graph, "exp"))
  end)

  it("tells inputs, views, numbers and options apart", function()
    local function f(x, y)
      local sums = x:sum(1) - x:sum(2)
      return x:exp() - y:exp() + x:t():exp() + x[1]:exp() - x[2]:exp() + sums,
        1 / (x * 0),
        1 / (x * -0.0)
    end
    assert.equal(5, count(checked(f, random(2, 2), random(2, 2)), "exp"))
  end)

  it("never merges random draws", function()
    local graph = checked(function(x) return lg.rand_like(x) - lg.rand_like(x) end, random(9))
    assert.is_true(graph(random(9)):ne(0):all():item())
  end)

  it("never merges reads across a write", function()
    local function f(x)
      local before = x:exp()
      x[2] = 0
      return x:exp() - before
    end
    assert.equal(2, count(checked(f, random(3)), "exp"))
  end)

  it("gives equal results memory of their own", function()
    local a, b = lg.compile(function(x) return x + 1, x + 1 end)(tensor({ 1 }))
    a:zero_()
    helper.holds(b, 2)
  end)
end)

describe("folding and pruning", function()
  it("works out what depends on no input", function()
    local function f(x)
      local table = lg.tensor({ 1, 2, 3 }, { device = x.device })
      return x * (lg.range(1, 3):to(x.device) * table):to("float32"):exp():cumsum(1)
    end
    assert.equal(1, checked(f, random(3)):stats().nodes)
  end)

  it("reads a tensor that it closes over anew", function()
    local scale = tensor({ 1, 2 })
    local f = lg.compile(function(x) return x * scale:square() end)
    helper.holds(f(tensor(1)), { 1, 4 })
    scale:add_(1)
    helper.holds(f(tensor(1)), { 4, 9 })
  end)

  it("drops unused values, and keeps writes", function()
    local graph = lg.trace(function(x, y)
      x:exp():matmul(x):sum():add_(1)
      y:add_(1)
      return -x
    end, blank(3), blank(3))
    assert.equal(2, graph:stats().nodes)
  end)
end)

describe("fusion", function()
  it("takes broadcasts, several results and a closing sum", function()
    local function f(x, row, column)
      local y = (x + row):tanh() * column
      return y, y:gt(0), (y * y):sum(1)
    end
    assert.equal(1, checked(f, random(5, 37), random(37), random(5, 1)):stats().kernels)
  end)

  it("joins the forward pass, the backward pass and the optimizer", function()
    local w = tensor({ 1, 2, 3 }, true)
    local optimizer = lg.optim.SGD({ w }, { lr = 0.1, momentum = 0.9 })
    local graph = lg.trace(function(x)
      optimizer:zero_grad()
      local loss = (w * x):tanh():sum()
      loss:backward()
      optimizer:step()
      return loss
    end, blank(3))
    assert.equal(1, graph:stats().kernels)
  end)

  it("reduces a chain that reads nothing but numbers", function()
    checked(function(x)
      local function filled() return lg.zeros_like(x):add_(2) end
      return filled():sum(), filled():mean(1), (lg.ones_like(x):expand({ 2, 3, 4 }) * 3):sum(3)
    end, random(3, 4))
  end)

  it("changes no bit of an elementwise result, in any dtype", function()
    local function f(inputs)
      return lg.tree_map(function(x) return (x * x + 3):tanh() * x, (x * 77 + x) % 5 end, inputs)
    end
    local inputs = {}
    for i, dtype in ipairs({ "uint8", "int32", "float16", "bfloat16", "float32", "float64" }) do
      inputs[i] = (random(67):abs() * 3):to(dtype)
    end
    same(lg.compile(f)(inputs), f(inputs), 0)
  end)

  it("sums more than float32 can count, alike on any number of threads", function()
    if helper.device ~= "cpu" then return pending("threads are the CPU's") end
    local threads = lg.get_threads()
    finally(function() lg.set_threads(threads) end)
    local ones = lg.ones(1):expand({ 2 ^ 25 })
    assert.equal(2 ^ 26, lg.compile(function(x) return (x * 3 - 1):sum() end)(ones):item())
    local f = lg.compile(function(x) return (x * x):sum(), (x + x):sum(1), (x:t() - 1):mean(1) end)
    local x = random(700, 300)
    lg.set_threads(1)
    local expected = { f(x) }
    same(expected, { (x * x):sum(), (x + x):sum(1), (x:t() - 1):mean(1) })
    lg.set_threads(3)
    same({ f(x) }, expected, 0)
  end)

  it("cuts a long or wide chain into kernels of bounded size", function()
    local function f(inputs)
      local y = inputs[1]
      for i = 1, 300 do
        y = y * 0.5 + inputs[i % #inputs + 1]
      end
      return y
    end
    local inputs = {}
    for i = 1, 40 do
      inputs[i] = random(3)
    end
    local kernels = checked(f, inputs):stats().kernels
    assert.is_true(kernels > 1 and kernels < 20)
  end)
end)

describe("slices", function()
  it("are written by the kernels that make them", function()
    local function f(x, y) return lg.cat({ x:exp() + 1, y:tanh() * 2 }, 2) end
    assert.equal(2, checked(f, random(3, 20), random(3, 17)):stats().kernels)
  end)

  it("add their gradients into one total, with no zeros around each", function()
    local function loss(x, w)
      local total = x[{ { -1, 1, step = -3 } }]:square():sum()
      for i = 1, 8 do
        total = total + (x[i] * w):tanh():sum() + x:narrow(2, i, 9):exp():sum()
      end
      return total
    end
    local graph = checked(lg.grad(loss), random(8, 20), random(20))
    assert.is_true(count(graph, "{8, 20}") <= 3, tostring(graph))
  end)
end)

describe("the memory plan", function()
  local function layers(x, w)
    for _ = 1, 30 do
      x = x:matmul(w):tanh() * 2
    end
    return x:sum()
  end

  it("reuses the room of dead values, in place where it can", function()
    local graph = checked(layers, random(64, 4), random(4, 4) / 9)
    -- A CUDA graph also keeps copies of the arguments and the result.
    local matrices = helper.device == "cpu" and 2.25 or 4
    assert.is_true(graph:stats().peak_bytes <= matrices * 64 * 4 * 4)
  end)

  it("allocates only the results of a later call", function()
    local f, x, w = lg.compile(layers), random(64, 4), random(4, 4)
    f(x, w)
    local before = helper.settled_bytes()
    local result = f(x, w)
    assert.is_true(lg.memory(helper.device).peak - before <= 512)
    assert.equal(1, result:numel())
  end)

  it("leaves earlier results and gradients as they were", function()
    local w = tensor({ 1, 2 }, true)
    local f = lg.compile(function(x)
      w.grad = nil
      (w * x):sum():backward()
      return x * 2 + 1
    end)
    local kept = {}
    for i = 1, 4 do
      kept[i] = { f(tensor({ i, -i })), w.grad[1] }
    end
    for i = 1, 4 do
      same(kept[i], { tensor({ 2 * i + 1, 1 - 2 * i }), tensor(i) })
    end
  end)
end)
