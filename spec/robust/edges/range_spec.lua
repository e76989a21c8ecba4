-- Where the input and the answer both fit a dtype, nothing between them overflows or underflows.
-- These functions scale with their input, so the answer near 1 gives the answer far from it.
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")
local nn, holds = lg.nn, helper.holds

local function tensor(values, dtype)
  return lg.tensor(values, { dtype = dtype, device = helper.device })
end

local VALUES = { { 0.5, -0.75, 0.125, 1 }, { 0.25, 0.25, -0.5, 0.125 } }
local SEED = { { 1, -2, 0.5, 3 }, { 2, 1, -1, 0.25 } }
local EXPONENTS = {
  bfloat16 = { 120, -120 },
  float32 = { 127, 70, -70, -120 },
  float64 = { 1023, 520, -520, -1015 },
}
local TOLERANCES = { bfloat16 = 2e-2, float32 = 2e-5, float64 = 1e-12 }

local function with_gradient(f, x)
  local y, pullback = lg.vjp(f, x)
  local seed = tensor(SEED, y.dtype):flatten():narrow(1, 1, y:numel()):reshape(y.shape)
  return y, (pullback(seed))
end

local MODES = {
  eager = with_gradient,
  compiled = function(f, x)
    return lg.compile(function(input) return with_gradient(f, input) end)(x)
  end,
  mapped = function(f, x)
    return with_gradient(function(input) return lg.vmap(f)(input:unsqueeze(1))[1] end, x)
  end,
}

-- `f(c x)` is `c ^ degree * f(x)`.
local function scales(name, degree, f)
  it(name, function()
    local value, gradient = with_gradient(f, tensor(VALUES, "float64"))
    for dtype, exponents in pairs(EXPONENTS) do
      for _, exponent in ipairs(exponents) do
        for mode, run in pairs(MODES) do
          local c = 2 ^ exponent
          local y, by_x = run(f, (tensor(VALUES, "float64") * c):to(dtype))
          local ok, message = pcall(function()
            assert.equal(dtype, y.dtype)
            holds(y:to("float64") / c ^ degree, value, TOLERANCES[dtype])
            holds(by_x:to("float64") * c ^ (1 - degree), gradient, TOLERANCES[dtype])
          end)
          assert(ok, ("%s, %s at 2^%d: %s"):format(mode, dtype, exponent, tostring(message)))
        end
      end
    end
  end)
end

describe("range:", function()
  scales("the 2-norm", 1, function(x) return x:norm(2) end)
  scales("a high norm", 1, function(x) return x:norm(2, { p = 60 }) end)
  scales("a negative norm", 1, function(x) return x:norm(2, { p = -3 }) end)
  scales("std", 1, function(x) return x:std(2) end)
  scales("layer_norm", 0, function(x) return lg.layer_norm(x, nil, nil, { eps = 0 }) end)
  scales("rms_norm", 0, function(x) return lg.rms_norm(x, nil, { eps = 0 }) end)
  scales(
    "group_norm",
    0,
    function(x) return lg.group_norm(x:reshape(1, 4, 2), 2, nil, nil, { eps = 0 }) end
  )
  scales(
    "batch_norm",
    0,
    function(x) return lg.batch_norm(x:t(), nil, nil, { eps = 0, training = true }) end
  )

  local SIZES = { bfloat16 = 2 ^ 127, float32 = 2 ^ 127, float64 = 2 ^ 1023 }

  it("sums and means whose partial sums are too large", function()
    for dtype, size in pairs(SIZES) do
      for _, length in ipairs({ 2, 20000 }) do
        local x = tensor({ size }, dtype):tile({ length })
        local cancelling = lg.cat({ x, -x, x[{ { 1, 1 } }] }, 1)
        holds(cancelling:sum(), size)
        holds(lg.compile(function(t) return (-t):sum() end)(cancelling), -size)
        holds(
          lg.compile(function(t) return (-t):sum(1) end)(cancelling:unsqueeze(2):tile({ 1, 16 }))[1],
          -size
        )
        holds(lg.stack({ cancelling, cancelling / size }, 2):sum(1), { size, 1 })
        holds(lg.stack({ x / size, x }, 1):mean(2), { 1, size })
        holds(lg.compile(function(t) return t:abs():mean() end)(x), size)
      end
    end
    local x = tensor({ 2 ^ 127, 2 ^ 127, -2 ^ 127 })
    holds(x:cumsum(1), { 2 ^ 127, math.huge, 2 ^ 127 })
    holds(tensor({ 2 ^ 1023, 2 ^ 1023, -math.huge }, "float64"):sum(), -math.huge)
  end)

  it("mean losses of which one term is out of range", function()
    for dtype, top in pairs({ bfloat16 = 2 ^ 127, float32 = 2 ^ 127, float64 = 2 ^ 1023 }) do
      local root = 2 * math.sqrt(top / 2)
      -- The loss, its options, the first input, and the mean and that input's gradient.
      for _, case in ipairs({
        { lg.l1_loss, {}, top, top / 8, 1 / 16 },
        { lg.huber_loss, {}, top, top / 8, 1 / 16 },
        { lg.huber_loss, { delta = 4 }, top, top / 2, 1 / 4 },
        { lg.huber_loss, { delta = 8 * root }, root, top / 4, root / 8 },
        { lg.mse_loss, {}, root, top / 2, root / 4 },
      }) do
        local x = lg.cat({ tensor({ case[3] }, dtype), tensor({ 0 }, dtype):tile({ 15 }) }, 1)
        local target = -x
        for _, run in pairs(MODES) do
          local y, by_x = run(function(input) return case[1](input, target, case[2]) end, x)
          holds(y:to("float64") / case[4], 1, TOLERANCES[dtype])
          holds(by_x[1]:to("float64") / case[5], 1, TOLERANCES[dtype])
        end
      end
    end
    holds(
      lg.huber_loss(tensor({ 2 ^ 127 }), tensor({ -2 ^ 127 }), { delta = 0.25, reduction = "sum" }),
      2 ^ 126
    )
  end)

  it("products whose partial products are out of range", function()
    for dtype, size in pairs(SIZES) do
      for _, length in ipairs({ 3, 10000 }) do
        local x = tensor({ size / 2, 2 / size }, dtype):unsqueeze(2):expand({ 2, length })
        holds(lg.cat({ x:flatten(), tensor({ -3 }, dtype) }, 1):prod(), -3)
      end
      holds(tensor({ size, size, 0 }, dtype):prod(), 0)
    end
    local x = tensor({ { 2 ^ 100, 2 ^ 100, 2 ^ -100 }, { 2 ^ -100, 2 ^ -100, 2 ^ 100 } })
    holds(x:prod(2), { 2 ^ 100, 2 ^ -100 })
    holds(x:cumprod(2), { 2 ^ 100, math.huge, 2 ^ 100, 2 ^ -100, 0, 2 ^ -100 })
  end)

  it("average pooling", function()
    for dtype, size in pairs(SIZES) do
      local x = tensor({ { { size, size, 1, 3 }, { size, size, 1, 3 } } }, dtype)
      holds(lg.avg_pool2d(x, 2), { size, 2 })
      local padded = lg.avg_pool2d(x, 3, { padding = 1, count_include_pad = false })
      holds(padded, { size, 2 })
    end
  end)

  it("the cross product of long vectors that are nearly parallel", function()
    for dtype, size in pairs({ float32 = 2 ^ 66, float64 = 2 ^ 514 }) do
      local a, b = tensor({ 1, 1, 0 }, dtype) * size, tensor({ 1, 1 + 2 ^ -8, 0 }, dtype) * size
      for _, run in pairs(MODES) do
        local y, by_a = run(function(x) return x:cross(b) end, a)
        holds(y, { 0, 0, size / 256 * size })
        holds(by_a, b:cross(tensor({ 1, -2, 0.5 }, dtype)))
      end
    end
  end)

  it("a mean squared error of which one square is too large", function()
    for _, dtype in ipairs({ "bfloat16", "float32" }) do
      local x = tensor({ 2 ^ 64, 0, 0, 0 }, dtype)
      for _, run in pairs(MODES) do
        local y, by_x = run(function(t) return lg.mse_loss(t, lg.zeros_like(x)) end, x)
        assert.equal(dtype, y.dtype)
        holds(y, 2 ^ 126)
        holds(by_x, x / 2)
      end
    end
  end)

  it("batch norm by running figures", function()
    local x, mean = tensor({ { 2 ^ 127 } }), tensor({ -2 ^ 127 })
    holds(
      lg.batch_norm(x, nil, nil, { running_mean = mean, running_var = tensor({ 2 ^ 100 }) }),
      2 ^ 78
    )
    local wide = tensor({ 2 ^ 200 }, "float64")
    holds(lg.batch_norm(x, nil, nil, { running_mean = mean, running_var = wide }), 2 ^ 28)
  end)

  it("a norm under 1 counts a term that is tiny beside the rest", function()
    local norm = tensor({ 2 ^ 50, 2 ^ -120 }):norm(nil, { p = 1 / 64 })
    holds(norm:to("float64") / (2 ^ (50 / 64) + 2 ^ (-120 / 64)) ^ 64, 1)
  end)

  it("a variance whose sum of squares is too large", function()
    for dtype, size in pairs({ float32 = 2 ^ 63, float64 = 2 ^ 511 }) do
      local x = tensor({ size, -size }, dtype):tile({ 8 })
      local variance, gradient = with_gradient(function(t) return t:var({ correction = 0 }) end, x)
      holds(variance, size ^ 2)
      holds(gradient, x / 8)
    end
  end)

  it("equal values whose sum is too large", function()
    for dtype, size in pairs({ float32 = 3e38, float64 = 1.7e308 }) do
      local x = tensor({ size, size, size }, dtype)
      holds(x:std(), 0)
      holds(lg.layer_norm(x), { 0, 0, 0 })
      holds(lg.vmap(lg.layer_norm)(x:unsqueeze(1)), { 0, 0, 0 })
    end
  end)

  it("a long set, beside one that is in range", function()
    for dtype, size in pairs({ float32 = 3e38, float64 = 1.7e308 }) do
      local signs = tensor({ { 1, -1 } }, dtype):tile({ 2, 8500 })
      local y = lg.layer_norm(signs * tensor({ { size }, { 1000 } }, dtype))
      holds((y - signs):abs():max(), 0)
    end
  end)

  it("batch norm's running figures", function()
    local layer = nn.BatchNorm1d(1, { momentum = 1, device = helper.device })
    layer(tensor({ { 2 ^ 62 }, { 3 * 2 ^ 62 } }))
    holds(lg.cat({ layer.running_mean, layer.running_var }, 1), { 2 ^ 63, 2 ^ 125 })
    helper.raises(function() layer(tensor({ { 1e30 }, { -1e30 } })):sum():item() end, "overflow")
    if helper.device ~= "cpu" then return end
    holds(layer.running_var, 2 ^ 125)
  end)

  it("the running figures of a half-precision batch norm", function()
    for _, dtype in ipairs({ "float16", "bfloat16" }) do
      local x = tensor({ { -1024 }, { 1024 } }, dtype)
      local trained = nn.BatchNorm1d(1, { momentum = 1, device = helper.device })
      trained(x:to("float32"))
      local made = nn.BatchNorm1d(1, { momentum = 2 ^ -10, dtype = dtype, device = helper.device })
      made:load_state_dict(trained:to(dtype):state_dict())
      made(x * 0)
      holds(made.running_var, 2 ^ 21 - 2 ^ 11)
      holds(trained:eval()(x), { -0.707, 0.707 }, 5e-3)
      assert.same({ dtype, dtype }, { trained.weight.dtype, trained(x).dtype })
      assert.equal("float64", trained:to("float64").running_var.dtype)
    end
    local mean, var = lg.tensor({ 0 }):to("float16"), lg.tensor({ 1 }):to("float16")
    local options = { training = true, running_mean = mean, running_var = var }
    helper.raises(
      function() lg.batch_norm(lg.tensor({ { 0 }, { 2000 } }), nil, nil, options) end,
      "overflow"
    )
    holds(mean, 0)
  end)

  it("a float16 loss of which one term is too large", function()
    local x, zeros = tensor({ 49152, 0, 0, 0 }, "float16"), tensor({ 0, 0, 0, 0 }, "float16")
    local logits = lg.stack({ x, -x }, 2)
    for _, loss in ipairs({
      lg.l1_loss(x, -x),
      lg.huber_loss(x, -x),
      lg.cross_entropy(logits, tensor({ 2, 2, 2, 2 }, "int64")),
      lg.binary_cross_entropy_with_logits(x, zeros, { weight = zeros + 2 }),
    }) do
      assert.equal("float16", loss.dtype)
      holds(loss, 24576)
    end
  end)

  it("clipping", function()
    for _, case in ipairs({
      { "float32", 8e37, 1e-10 },
      { "float32", 1e-30, 1e-31 },
      { "float16", 16000, 1 },
      { "float64", 1e200, 1 },
      { "float64", 1e-200, 1e-210 },
    }) do
      local dtype, size, limit = unpack(case)
      for p, norm in pairs({ [1] = 7, [2] = 5, [60] = 4 }) do
        local a, b = tensor({ 0 }, dtype), tensor({ 0 }, dtype)
        a.requires_grad, b.requires_grad = true, true
        a.grad, b.grad = tensor({ 3 * size }, dtype), tensor({ -4 * size }, dtype)
        lg.optim.clip_grad_norm({ a, b }, limit, { norm_type = p })
        local clipped = lg.cat({ a.grad, b.grad }, 1):to("float64") / limit
        holds(clipped, { 3 / norm, -4 / norm }, dtype == "float16" and 1e-3 or 1e-5)
      end
    end
  end)

  it("an int64 goes into Lua exactly", function()
    local x = tensor({ 2 ^ 53, ffi.new("int64_t", 2 ^ 53) + 1, -2 ^ 63, -5 }, "int64")
    local list = x:totable()
    assert.same({ 2 ^ 53, -5 }, { list[1], list[4] })
    assert.equal("9007199254740993LL", tostring(x[2]:item()))
    assert.is_true(lg.equal(tensor(list, "int64"), x))
    assert.is_false(lg.allclose(x[1], x[2], { rtol = 0 }))
    assert.is_false(lg.allclose(-x[2], -2 ^ 53, { rtol = 0 }))
    assert.is_true(lg.allclose(x[2], x[1], { rtol = 0, atol = 1 }))
    assert.is_true(lg.allclose(x[3] - 1, x[3] - 3, { rtol = 0, atol = 2 }))
    assert.is_false(lg.equal(tensor({ 2 ^ 24 + 1 }, "int32"), tensor({ 2 ^ 24 })))
  end)
end)

describe("a batch in which no label counts", function()
  local function check(options, logits)
    local labels = tensor({ 1, 1 }, "int64")
    for _, loss in ipairs({ lg.cross_entropy, not options.label_smoothing and lg.nll_loss or nil }) do
      for _, run in ipairs({ MODES.eager, MODES.compiled }) do
        local mean, gradient = run(function(x) return loss(x, labels, options) end, tensor(logits))
        holds(mean, 0)
        holds(gradient, { 0, 0, 0, 0 })
      end
    end
  end

  it("has no loss and no gradient, if all weigh nothing", function()
    check({ weight = tensor({ 0, 2 }) }, { { 1, 2 }, { -math.huge, 0 } })
    check({ weight = tensor({ 0, 2 }), label_smoothing = 0.1 }, { { 1, 2 }, { 3, 0 } })
  end)

  it("has none if all are ignored", function()
    local junk = { { 1, 0 / 0 }, { math.huge, 0 } }
    check({ ignore_index = 1 }, junk)
    check({ ignore_index = 1, weight = tensor({ 1, 2 }), label_smoothing = 0.1 }, junk)
  end)

  it("or only one in many, in float16", function()
    local labels = lg.zeros({ 70000 }, { dtype = "int64", device = helper.device })
    labels[1] = 2
    local logits = lg.zeros({ 70000, 2 }, { dtype = "float16", device = helper.device })
    local function loss(x) return lg.cross_entropy(x, labels, { ignore_index = 0 }) end
    local mean, gradient = with_gradient(loss, logits)
    holds(mean, math.log(2), 1e-3)
    holds(gradient[1], { 0.5, -0.5 }, 1e-3)
  end)
end)
