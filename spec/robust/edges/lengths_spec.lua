-- Inputs that are very long, very deep or empty.
local helper = require("spec.helper")
local lg = require("luagrad")

local holds, raises = helper.holds, helper.raises

local function filled(shape, value, dtype)
  return lg.full(shape, value, { dtype = dtype, device = helper.device })
end

local function gradient(f, x)
  return lg.grad(function(a) return f(a):to("float32"):sum() end)(x)
end

-- Each is given n ones and n positions of 1, and gives n.
-- stylua: ignore
local COUNTS = {
  sum = function(x) return x:sum() end,
  columns = function(x) return x:unsqueeze(2):expand(-1, 2):contiguous():sum(1)[2] end,
  mean = function(x) return x:mean() * #x end,
  var = function(x) return lg.cat({ x, -x }):var() * #x end,
  norm = function(x) return x:norm() ^ 2 end,
  cumsum = function(x) return x:cumsum(1)[-1] end,
  linear_scan = function(x) return lg.linear_scan(x, x, 1)[-1] end,
  logsumexp = function(x) return (x - 1):logsumexp():to("float32"):exp() end,
  logcumsumexp = function(x) return (x - 1):logcumsumexp(1)[-1]:to("float32"):exp() end,
  softmax = function(x) return 1 / x:softmax()[1] end,
  cross_entropy = function(x, at) return lg.cross_entropy(x:unsqueeze(1), at[{ { 1, 1 } }]):to("float32"):exp() end,
  mse_loss = function(x) return lg.mse_loss(x, x * 0, { reduction = "sum" }) end,
  matmul = function(x) return x:matmul(x) end,
  rms_norm = function(x) return lg.rms_norm(x)[1] * #x end,
  avg_pool2d = function(x) return lg.avg_pool2d(x:reshape(1, 1, 1, -1), { 1, #x }) * #x end,
  scatter_add = function(x, at) return (x[{ { 1, 1 } }] * 0):scatter_add(1, at, x) end,
  broadcast = function(x) return gradient(function(a) return a + x end, x[1]) end,
  bias = function(x) return gradient(function(b) return lg.linear(x:unsqueeze(2), x[1]:reshape(1, 1), b) end, x[{ { 1, 1 } }]) end,
  index = function(x, at) return gradient(function(a) return a[at] end, x[{ { 1, 1 } }]) end,
  embedding = function(x, at) return gradient(function(a) return lg.embedding(at, a) end, x[1]:reshape(1, 1)) end,
}

describe("a long sum keeps counting", function()
  -- Adding 1 changes nothing from 256 in bfloat16, 2,048 in float16 and 2^24 in float32.
  for dtype, n in pairs({ bfloat16 = 8192, float16 = 8192, ["float32 #slow"] = 5 * 2 ^ 22 }) do
    it("in " .. dtype, function()
      local x, at, faults = filled({ n }, 1, dtype:match("%w+")), filled({ n }, 1, "int64"), {}
      for name, count in pairs(COUNTS) do
        local total = count(x, at):item()
        if math.abs(total / n - 1) > 0.02 or total ~= total then faults[name] = total end
      end
      assert.same({}, faults)
    end)
  end
end)

describe("a scan whose partial products overflow", function()
  it("is exact in either direction, along either dimension", function()
    for _, dtype in ipairs({ "float32", "float64", "bfloat16" }) do
      for dim, shape in ipairs({ { 70000, 2 }, { 2, 70000 } }) do
        local a, b = filled(shape, 3, dtype), filled(shape, 0, dtype)
        b:select(dim, -1):fill_(5)
        holds(lg.linear_scan(a, b, dim):sum(), 10)
        holds(lg.linear_scan(a, b:flip(dim), dim, { reverse = true }):sum(), 10)
        a:select(dim, 1):fill_(0)
        holds(a:cumprod(dim):sum(), 0)
        holds(
          gradient(function(x) return x:cumprod(dim) end, a):narrow(dim, 2, 69999):abs():sum(),
          0
        )
      end
    end
  end)

  it("leaves the gradient of a product exact, on either side of a zero", function()
    for _, dtype in ipairs({ "float32", "float64", "bfloat16" }) do
      local x = filled({ 2, 70000 }, 3, dtype)
      x[{ 1, 2 }], x[{ 1, 3 }], x[{ 2, -2 }], x[{ 2, -3 }] = 0, 0, 0, 0
      holds(gradient(function(a) return a:prod(2) end, x):ne(0):sum(), 0)
      holds(gradient(lg.prod, x):ne(0):sum(), 0)
    end
  end)
end)

describe("a half tensor that is used many times", function()
  it("gets all of its gradient, as a leaf or on the way to one", function()
    for dtype, uses in pairs({ bfloat16 = 512, float16 = 2560 }) do
      local function total(x)
        local sum = 0
        for _ = 1, uses do
          sum = sum + x:to("float32")
        end
        return sum
      end
      local x = filled({ 1 }, 1, dtype)
      holds(gradient(function(a) return total(-a) end, x), -uses)
      x.requires_grad = true
      total(x):backward()
      holds(x.grad, uses)
      assert.equal(dtype, x.grad.dtype)
    end
  end)
end)

describe("nothing to reduce", function()
  local none = filled({ 2, 0 }, 1)

  it("gives the identity, or NaN for an average", function()
    local nan = 0 / 0
    local RESULTS = {
      sum = 0,
      prod = 1,
      norm = 0,
      logsumexp = -math.huge,
      any = false,
      all = true,
      mean = nan,
      var = nan,
      std = nan,
    }
    for name, result in pairs(RESULTS) do
      holds(lg[name](none), result)
      holds(lg[name](none, 2), { result, result })
      assert.same({ 0 }, lg[name](none, 1).shape)
    end
    holds(lg.linalg.det(filled({ 0, 0 }, 1)), 1)
    holds(lg.linear(none, none, filled({ 2 }, 3)), { 3, 3, 3, 3 })
    holds(lg.einsum("ij,kj", none, none), { 0, 0, 0, 0 })
    holds(lg.attention(filled({ 1, 2 }, 1), none:t(), none:t()), { 0, 0 })
  end)

  it("is an error for an extreme", function()
    for _, name in ipairs({ "max", "min", "argmax", "argmin" }) do
      raises(function() lg[name](none) end, name)
      raises(function() lg[name](none, 2) end, name)
    end
  end)

  it("gives weights a gradient of 0", function()
    local image, rows = filled({ 0, 2, 3, 3 }, 1), none:t()
    for _, f in ipairs({
      function(w) return lg.linear(rows, w:diag(), w) end,
      function(w) return lg.conv2d(image, w:diag():reshape(2, 2, 1, 1), w) end,
      function(w) return lg.conv_transpose2d(image, w:diag():reshape(2, 2, 1, 1), w) end,
      function(w) return lg.layer_norm(rows, w, w) + lg.rms_norm(rows, w) end,
      function(w) return lg.group_norm(image, 1, w, w) end,
      function(w) return w[filled({ 0 }, 1, "int64")] end,
    }) do
      holds(gradient(f, filled({ 2 }, 1)), { 0, 0 })
    end
  end)
end)

describe("a deep graph #slow", function()
  local function chain(x)
    for i = 1, 50000 do
      x = i % 2 == 0 and x + 1 or x:reshape(1)
    end
    return x:sum()
  end
  local x = filled({ 1 }, 0)

  it("is differentiated, twice too, and dropped", function()
    holds(
      lg.grad(function(a)
        return lg.grad(function(b) return chain(b) * b:sum() end)(a):sum()
      end)(x),
      2
    )
    holds(select(2, lg.jvp(chain, x, x + 1)), 1)
    local live = helper.settled_bytes()
    lg.scope(function() lg.vjp(chain, x) end)
    assert(helper.settled_bytes() <= live)
  end)

  it("is traced, planned and listed", function()
    local graph = lg.trace(chain, x)
    assert(graph:stats().nodes >= 25000 and #tostring(graph) > 25000)
    holds(graph:grad()(x), 1)
  end)
end)

describe("an expression too long for its derivative to be one kernel", function()
  it("has derivatives of each order all the same", function()
    local terms = {}
    for i = 1, 150 do
      terms[i] = ("%d * x * y"):format(i)
    end
    local op = lg.elementwise({ inputs = { "x", "y" }, value = table.concat(terms, " + ") })
    local function square(x) return op(x, x) / 11325 end
    local x = filled({ 2 }, 3)
    holds(gradient(square, x), { 6, 6 })
    holds(gradient(function(a) return gradient(square, a) end, x), { 2, 2 })
    holds(select(2, lg.jvp(square, x, x)), { 18, 18 })
  end)
end)
