-- The core kernels against the CPU's, at sizes that take several blocks, packs and passes.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.cuda.support")
local agrees, draw, scale = support.agrees, support.draw, support.scale
local on_cuda, with_gradients = support.describer(describe, pending), support.with_gradients

on_cuda("CUDA's map", function()
  before_each(function() lg.seed(1) end)

  it("takes packs, broadcasts, strides and misaligned views", function()
    agrees(
      function(x, row, column)
        return x + x,
          x + row,
          x + column,
          x + 0.1,
          x + x:t(),
          x:flip(2) + x,
          x:narrow(2, 2, 132) + x:narrow(2, 1, 132),
          x:narrow(2, 1, 131) + 1
      end,
      draw({ 136, 136 }),
      draw({ 136 }),
      draw({ 136, 1 })
    )
  end)

  it("converts between dtypes in packs", function()
    local x = draw({ 17000 }, "float32", -300, 300)
    for _, dtype in ipairs({ "bool", "uint8", "int32", "float16", "bfloat16", "float64" }) do
      agrees(function(a) return a:to(dtype), a:to(dtype):to("float32") end, x)
    end
  end)

  it("walks many dimensions", function()
    local x = draw({ 2, 3, 2, 3, 2, 3, 2 })
    agrees(function(a) return a + a:permute(7, 6, 5, 4, 3, 2, 1) end, x)
  end)

  it("writes through a view, in place", function()
    agrees(function(x)
      x = x:clone()
      x:narrow(2, 5, 128):mul_(3)
      x[{ {}, { 1, -1, step = 2 } }]:add_(1)
      return x
    end, draw({ 256, 136 }))
  end)
end)

on_cuda("CUDA's reductions", function()
  before_each(function() lg.seed(2) end)

  it("sum along any dimensions, in one pass or two", function()
    for _, shape in ipairs({
      { 40000 * scale },
      { 40001 * scale + 2 },
      { 3, 20000 },
      { 6000, 8 },
      { 7000, 3 },
      { 5, 4200 },
    }) do
      agrees(function(x) return x:sum(1), x:sum(-1), x:mean() end, draw(shape, "float32", 0, 1))
    end
    agrees(
      function(x) return x:sum({ 1, 3 }), x:sum(2), x:permute(3, 1, 2):sum({ 1, 2 }) end,
      draw({ 30, 20, 32 }, "float32", 0, 1)
    )
  end)

  it("accumulate halves in float32, and integers in int64", function()
    agrees(function(x) return x:mean(), x:sum(1) end, draw({ 2500, 16 }, "bfloat16", 0, 1))
    agrees(function(x) return x:sum() end, draw({ 80000 }, "uint8", 0, 256))
    agrees(function(x) return x:prod() end, draw({ 30000 }, "float64", 0.99, 1.01))
  end)

  it("find the first extreme, or NaN, across passes", function()
    local x = draw({ 5000 * scale, 8 }, "float32", 0, 50):floor()
    local function extremes(a) return a:argmax(), a:argmax(1), a:t():argmax(), a:min(), a:min(1) end
    agrees(extremes, x)
    x[4001][3], x[4500][3] = 0 / 0, 0 / 0
    agrees(extremes, x)
    agrees(function(a) return a:argmax(), a:max() end, lg.full({ 300 }, -math.huge))
  end)
end)

on_cuda("CUDA's normal distribution", function()
  it("is right to a few ulp, far into its tail", function()
    local x = lg.linspace(-12.5, 6, 4001)
    local ratio = x:to("cuda"):ndtr():to("cpu"):to("float64") / x:to("float64"):ndtr()
    assert.is_true((ratio - 1):abs():max():item() < 8 * 2 ^ -23)
  end)
end)

on_cuda("CUDA's scans", function()
  before_each(function() lg.seed(3) end)
  local shapes = { { 60, 300 }, { 1, 12000 * scale }, { 3, 1031 }, { 3000, 3 }, { 300, 70 } }

  it("run along and across rows, whole or in segments", function()
    for _, shape in ipairs(shapes) do
      agrees(
        function(x) return x:cumsum(1), x:cumsum(2), x:flip(2):cumsum(2) end,
        draw(shape, "float64", 0, 1)
      )
      agrees(function(x) return x:cumsum(1), x:cumsum(2) end, draw(shape, "int64", -9, 9))
      agrees(function(x) return x:logcumsumexp(1), x:logcumsumexp(2) end, draw(shape, "float64"))
    end
    agrees(function(x) return x:cumsum(1), x:cumsum(2) end, draw({ 40, 520 }, "float16", 0, 1))
  end)

  it("give linear_scan, cumprod and their gradients", function()
    for _, shape in ipairs(shapes) do
      for dim = 1, 2 do
        for _, reverse in ipairs({ false, true }) do
          agrees(
            with_gradients(
              function(a, b) return lg.linear_scan(a, b, dim, { reverse = reverse }) end
            ),
            draw(shape),
            draw(shape)
          )
        end
        agrees(
          with_gradients(function(x) return x:cumprod(dim) end),
          draw(shape, "float64", 0.998, 1.002)
        )
      end
    end
  end)

  it("keep float32 sums, products and decays exact #desktop", function()
    local function repeated(values) return lg.tensor(values):expand(600, 4):flatten() end
    for _, x in ipairs({
      draw({ 20000 * scale }),
      repeated({ 3e38, 3e38, -3e38, -3e38 }),
      repeated({ 1e8, 1, -1e8, 0 }),
      lg.tensor({ -0.0, 1, math.huge, 1, -math.huge }),
    }) do
      agrees(function(a) return a:cumsum(1) end, x)
    end
    agrees(function(a) return a:cumsum(1) * 1e30 * 1e10 end, repeated({ 1e-42, 0, 0, 3e-42 }))
    agrees(
      with_gradients(function(a, b) return lg.linear_scan(a, b, 2) end),
      draw({ 3, 1031 }),
      draw({ 3, 1031 })
    )
    local decay = lg.full({ 20000 }, 0.9999)
    agrees(function(a) return a:cumprod(1), lg.linear_scan(a, 1 - a, 1) end, decay)
  end)

  it("overflow and underflow only where the recurrence does #desktop", function()
    for _, shape in ipairs({ { 3000, 1 }, { 20000 * scale, 1 }, { 3000, 2 } }) do
      local b, x = lg.zeros(shape), lg.full(shape, 1e6)
      b[-1], x[2] = 1, 0
      agrees(function(a, c) return lg.linear_scan(a, c, 1), a:cumprod(1) end, x, b)
      x[2] = 1
      agrees(function(a) return a:cumprod(1) end, x)
    end
    local x = lg.ones({ 64 })
    x[1], x[9], x[10], x[17], x[18] = 1e30, 1e-25, 1e-25, 1e25, 1e25
    helper.holds(x:to("cuda"):cumprod(1)[-1], 1e30)
  end)
end)

on_cuda("CUDA's indexing and sorting", function()
  before_each(function() lg.seed(4) end)

  it("gathers rows in packs, and adds their gradients", function()
    local index = lg.randint(1, 20, { 300 })
    for _, case in ipairs({ { 24, "float32" }, { 6, "float32" }, { 7, "float16" } }) do
      agrees(
        with_gradients(function(x) return x:index_select(1, index:to(x.device)) end),
        draw({ 20, case[1] }, case[2])
      )
    end
  end)

  it("keeps the last value that is put at a position", function()
    agrees(
      function(x, index, source) return x:scatter(2, index, source) end,
      draw({ 3, 9 }),
      lg.randint(1, 9, { 3, 700 }),
      draw({ 3, 700 })
    )
  end)

  it("adds subnormals", function()
    local tiny = lg.full({ 4 }, 2 ^ -140, { device = "cuda" })
    local sums =
      tiny:scatter_add(1, lg.tensor({ 1, 1, 2, 1 }, { dtype = "int64", device = "cuda" }), tiny)
    helper.holds(sums:to("float64") * 2 ^ 140, { 4, 2, 1, 1 })
  end)

  it("sorts stably, in tiles and by merging them", function()
    for _, shape in ipairs({ { 90, 37 }, { 2, 1024 }, { 2, 1025 }, { 5000, 2 } }) do
      local x = draw(shape, "float32", -20, 20):round()
      x[2][1] = 0 / 0
      agrees(
        function(a)
          return a:argsort(1), a:argsort(2, { descending = true }), (select(2, a:topk(2, 1)))
        end,
        x
      )
    end
  end)

  it("selects the first few of long rows, with ties, in any order", function()
    local x = draw({ 3, 9000 * scale }, "float32", -20, 20):round()
    x[1][77], x[2] = 0 / 0, lg.range(1, 9000 * scale)
    agrees(function(a)
      local function top(from, ...) return (select(2, from:topk(...))) end
      return top(a, 5, 2), top(a[1], 512, 1), top(a:t(), 1, 1, { largest = false })
    end, x)
  end)

  it("draws the CPU's random numbers", function()
    for _, dtype in ipairs({ "bfloat16", "float32", "float64" }) do
      agrees(function(x)
        lg.seed(5)
        return lg.rand_like(x),
          lg.randn_like(x),
          lg.rand_like(x:narrow(1, 1, 1500)),
          lg.randint(-5, 1e12, x.shape, { device = x.device })
      end, lg.zeros({ 1501 }, { dtype = dtype }))
    end
  end)
end)

on_cuda("CUDA's softmax and cross-entropy", function()
  before_each(function() lg.seed(6) end)

  it("take rows of any length and alignment", function()
    for _, case in ipairs({
      { { 5, 1027 }, "float32" },
      { { 300, 10 }, "float64" },
      { { 3, 131 }, "bfloat16" },
    }) do
      local x, labels = draw(case[1], case[2], -4, 4), lg.randint(1, 10, { case[1][1] })
      agrees(with_gradients(function(a) return a:softmax(2) end), x)
      agrees(with_gradients(function(a) return a:log_softmax(1) end), x)
      agrees(
        with_gradients(
          function(a)
            return lg.cross_entropy(
              a,
              labels:to(a.device),
              { label_smoothing = 0.1, ignore_index = 3, reduction = "none" }
            )
          end
        ),
        x
      )
    end
  end)

  it("take long rows that lie across memory, or off its alignment", function()
    local x, labels = draw({ 300 * 70 + 1 }, "float32", -4, 4), lg.randint(1, 7000, { 3 })
    agrees(
      with_gradients(function(a) return a:narrow(1, 2, 21000):reshape(300, 70):softmax(1) end),
      x
    )
    agrees(
      with_gradients(
        function(a)
          return lg.cross_entropy(
            a:narrow(1, 2, 21000):reshape(3, 7000),
            labels:to(a.device),
            { reduction = "none" }
          )
        end
      ),
      x
    )
  end)

  it("cut a long row into segments", function()
    local x, label = draw({ 1, 20003 }, "float32", -4, 4), lg.tensor({ 15001 }, { dtype = "int64" })
    agrees(with_gradients(function(a) return a:log_softmax(2) end), x)
    agrees(
      with_gradients(function(a) return a:narrow(2, 1, 9000):reshape(-1, 3):softmax(1) * 1e3 end),
      x
    )
    local options = { label_smoothing = 0.1 }
    local function loss(a) return lg.cross_entropy(a, label:to(a.device), options) end
    agrees(with_gradients(loss), x)
    x:narrow(2, 1, 12000):fill_(-math.huge)
    agrees(function(a) return a:log_softmax(2) end, x)
  end)

  it("give float32 losses of halves under autocast", function()
    local labels = lg.randint(1, 131, { 3 })
    agrees(
      with_gradients(
        function(a) return lg.autocast("bfloat16", lg.cross_entropy, a, labels:to(a.device)) end
      ),
      draw({ 3, 131 }, "bfloat16", -4, 4)
    )
  end)

  it("give masked elements no weight", function()
    local x = lg.full({ 3, 600 }, -math.huge)
    x[1][600], x[2][1], x[2][300] = 1, 2, 2
    agrees(function(a) return a:softmax(2), a:log_softmax(2) end, x)
  end)
end)

on_cuda("CUDA's matrix products", function()
  before_each(function() lg.seed(7) end)

  it("take transposed, padded, reversed and broadcast batches", function()
    for _, dtype in ipairs({ "float16", "float32", "float64", "int32" }) do
      agrees(
        function(a, b)
          return a:matmul(b),
            b:transpose(3, 4):matmul(a:transpose(3, 4)),
            a:transpose(1, 2):matmul(b[1][1]),
            a:flip(2):narrow(4, 2, 7):matmul(b:narrow(3, 1, 7)),
            a[1][1][1]:matmul(b[1][1])
        end,
        draw({ 2, 3, 18, 19 }, dtype, -3, 3),
        draw({ 2, 1, 19, 17 }, dtype, -3, 3)
      )
    end
  end)

  it("pad large halves of odd sizes", function()
    agrees(
      function(x, weight, bias)
        local y = lg.linear(x, weight, bias)
        return y,
          y:matmul(weight),
          y:t():matmul(x),
          x:narrow(2, 2, 257):matmul(weight:t():narrow(1, 1, 257))
      end,
      draw({ 261, 264 }, "float16") / 8,
      draw({ 259, 264 }, "float16") / 8,
      draw({ 259 }, "float16")
    )
  end)

  it("add a bias of any layout", function()
    for _, dtype in ipairs({ "float16", "bfloat16", "float32", "float64" }) do
      agrees(
        function(x, weight, bias)
          return lg.linear(x, weight),
            lg.linear(x, weight, bias:narrow(1, 1, 6)),
            lg.linear(x, weight, bias:narrow(1, 2, 6)),
            lg.linear(x:t():contiguous():t(), weight:t():contiguous():t(), bias:narrow(1, 1, 6)),
            lg.linear(x, weight, bias[{ { 1, 12, step = 2 } }])
        end,
        draw({ 5, 9 }, dtype),
        draw({ 6, 9 }, dtype),
        draw({ 12 }, dtype)
      )
    end
  end)

  it("use TF32 only when asked", function()
    local x, identity =
      lg.full({ 256, 256 }, 1 + 2 ^ -15, { device = "cuda" }), lg.eye(256, { device = "cuda" })
    assert.equal(1 + 2 ^ -15, x:matmul(identity)[1][1]:item())
    lg.cuda.set_tf32(true)
    local rounded = x:matmul(identity)[1][1]:item()
    lg.cuda.set_tf32(false)
    -- A card may have no TF32, or choose not to use it.
    assert.is_true(rounded == 1 or not support.standin and rounded == 1 + 2 ^ -15)
  end)
end)
