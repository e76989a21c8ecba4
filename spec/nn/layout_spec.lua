-- Images stay channels-last from a convolution on, and nothing but speed depends on that.
local helper = require("spec.helper")
local lg = require("luagrad")
local nn = lg.nn

local function random(...) return lg.randn({ ... }, { device = helper.device }) end
local function is_channels_last(x) return x:movedim(2, -1):is_contiguous() end
local function features()
  return lg.conv2d(random(2, 3, 6, 7), random(8, 3, 3, 3), nil, { padding = 1 })
end

local OPS = {
  relu = lg.relu,
  ["a sum with a bias"] = function(x) return lg.ones({ 8, 1, 1 }, { device = x.device }) + x end,
  batch_norm = function(x) return lg.batch_norm(x, nil, nil, { training = true }) end,
  group_norm = function(x) return lg.group_norm(x, 2) end,
  max_pool2d = function(x) return x:max_pool2d(3, { stride = 2, padding = 1 }) end,
  avg_pool2d = function(x) return x:avg_pool2d(2, { ceil_mode = true }) end,
  cat = function(x) return lg.cat({ x, x:narrow(2, 2, 3) }, 2) end,
  pad = function(x) return x:pad({ { 0, 0 }, { 0, 0 }, { 1, 2 }, { 0, 1 } }) end,
  nearest = function(x) return lg.interpolate(x, { scale_factor = 2 }) end,
  bilinear = function(x) return lg.interpolate(x, { 9, 4 }, { mode = "bilinear" }) end,
}

describe("a channels-last image", function()
  before_each(function() lg.seed(1) end)

  for name, op in pairs(OPS) do
    it("stays so through " .. name .. ", with a row-major one's values and gradients", function()
      for dtype, tolerance in pairs({ float32 = 1e-5, bfloat16 = 5e-2 }) do
        local x, close = features():to(dtype) / 8, { rtol = tolerance, atol = tolerance }
        local y, pullback = lg.vjp(op, x)
        local expected, expected_pullback = lg.vjp(op, x:contiguous())
        assert.is_true(is_channels_last(y) and expected:is_contiguous())
        assert.is_true(lg.allclose(y, expected, close))
        local seed = lg.rand_like(expected)
        assert.is_true(lg.allclose(pullback(seed), expected_pullback(seed), close))
      end
    end)
  end

  it("is not rearranged between the layers of a network, in either pass", function()
    local model = nn.Sequential({
      nn.Conv2d(8, 8, 3, { padding = 1, groups = 8 }),
      nn.BatchNorm2d(8),
      nn.ReLU(),
      nn.MaxPool2d(2),
      nn.ConvTranspose2d(8, 6, 2, { stride = 2 }),
      nn.GroupNorm(2, 6),
    }):to(helper.device)
    local x = features()
    for _, op in ipairs(lg.profile(function() model(x):square():sum():backward() end).ops) do
      if op.name == "copy" then assert.is_true(op.bytes < 2 * 8 * 3 * 3 * 4) end
    end
  end)

  it("has the statistics of values near the ends of the range", function()
    for _, size in ipairs({ 1e30, 1e-30 }) do
      local x = features()
      local expected = lg.group_norm(x, 2, nil, nil, { eps = 0 })
      local y, pullback = lg.vjp(
        function(a) return lg.group_norm(a, 2, nil, nil, { eps = 0 }) end,
        x * size
      )
      assert.is_true(lg.allclose(y, expected, { atol = 1e-5 }))
      assert.is_true(pullback(lg.rand_like(y)):isfinite():all():item())
    end
    local far = features() + 1e5
    local options = { training = true }
    local exact = lg.batch_norm(far:to("float64"):contiguous(), nil, nil, options):to("float32")
    assert.is_true(lg.allclose(lg.batch_norm(far, nil, nil, options), exact, { atol = 1e-4 }))
    local large = features():fill_(3e38)
    assert.is_true(lg.allclose(large:avg_pool2d(2), large:narrow(3, 1, 3):narrow(4, 1, 3)))
  end)

  it("flattens and saves in the order of its shape", function()
    local x, path = features(), os.tmpname() .. ".safetensors"
    finally(function()
      os.remove(path)
      os.remove(path:sub(1, -13))
    end)
    assert.equal(x[2][3][4][5]:item(), x:flatten(2)[2][2 * 42 + 3 * 7 + 5]:item())
    lg.save(path, { x = x })
    assert.is_true(lg.equal(x:to("cpu"), lg.load(path).x))
  end)

  it("is made contiguous for data(), unless a view would be left behind", function()
    local x = lg.conv2d(lg.randn(2, 3, 4, 5), lg.randn(8, 3, 1, 1))
    local expected, view = x:contiguous(), x[1]
    helper.raises(function() return x:data(), view end, "data", "contiguous")
    view = nil
    assert.equal(expected[1][2][1][3]:item(), x:data()[22])
    assert.is_true(lg.equal(x, expected))
  end)

  it(
    "is not what a convolution gives for a picture's few channels",
    function() assert.is_true(lg.conv2d(features(), random(3, 8, 1, 1)):is_contiguous()) end
  )
end)

describe("a vision network", function()
  it("frees each layer's input at once, within nested Sequentials too", function()
    local blocks, x = {}, lg.randn(1, 8, 64, 64) * 9
    for i = 1, 6 do
      blocks[i] = nn.Sequential({ nn.Identity(), nn.ReLU6() })
    end
    local model, before = nn.Sequential(blocks), lg.memory().live
    local y = model(x)
    assert.is_true(lg.memory().live - before <= 4 * x:numel())
    assert.is_true(lg.equal(y, x:clamp(0, 6)))
  end)

  it("has the same results and gradients on any number of threads", function()
    if helper.device ~= "cpu" then return pending("threads are the CPU's") end
    lg.seed(1)
    local model = nn.Sequential({
      nn.Conv2d(3, 24, 3, { stride = 2, padding = 1 }),
      nn.BatchNorm2d(24),
      nn.Conv2d(24, 72, 3, { padding = 1 }),
      nn.Conv2d(72, 72, 3, { stride = 2, padding = 1, groups = 72 }),
      nn.Conv2d(72, 300, 1),
      nn.GroupNorm(3, 300),
      nn.MaxPool2d(3, { stride = 2, padding = 1 }),
      nn.ConvTranspose2d(300, 40, 3, { stride = 2 }),
    })
    local x, threads = lg.randn(5, 3, 50, 46), lg.get_threads()
    finally(function() lg.set_threads(threads) end)
    local function run(count)
      lg.set_threads(count)
      local y = model(x)
      return { y, unpack(lg.gradients({ y:square():sum() }, model:parameters())) }
    end
    local expected = run(1)
    for _, count in ipairs({ 2, 3, 7 }) do
      for i, result in ipairs(run(count)) do
        assert.is_true(lg.equal(result, expected[i]))
      end
    end
  end)
end)
