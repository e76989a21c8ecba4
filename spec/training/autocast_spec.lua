local helper = require("spec.helper")
local lg = require("luagrad")
local nn, holds = lg.nn, helper.holds

describe("autocast", function()
  for _, half in ipairs({ "bfloat16", "float16" }) do
    it("runs products in " .. half .. ", and losses, softmax and norms in float32", function()
      local x, image = lg.rand(4, 4), lg.rand(2, 2, 4, 4)
      local low, low_image, labels = x:to(half), image:to(half), lg.randint(1, 4, { 4 })
      lg.autocast(half, function()
        for name, y in pairs({
          matmul = x:matmul(low),
          linear = nn.Linear(4, 2)(x),
          einsum = lg.einsum("ij,jk->ik", x, x),
          conv = nn.Conv2d(2, 2, 3)(image),
          transposed = nn.ConvTranspose2d(2, 2, 3)(low_image),
          attention = lg.attention(image, low_image, image),
          heads = nn.MultiheadAttention(4, 2)(x),
          weighted_heads = nn.MultiheadAttention(4, 2)(x, { need_weights = true }),
          lstm = nn.LSTM(4, 2)(x),
          gru = nn.GRU(4, 2)(x),
          batch_norm = nn.BatchNorm2d(2)(low_image),
        }) do
          assert.equal(half, y.dtype, name)
        end
        for name, y in pairs({
          softmax = low:softmax(),
          log_softmax = low:log_softmax(),
          cross_entropy = lg.cross_entropy(low, labels),
          nll_loss = lg.nll_loss(low, labels),
          mse_loss = lg.mse_loss(low, low),
          l1_loss = lg.l1_loss(low, low),
          huber_loss = lg.huber_loss(low, low),
          kl_div = lg.kl_div(low, low),
          binary = lg.binary_cross_entropy_with_logits(low, low),
          layer_norm = nn.LayerNorm(4)(low),
          rms_norm = nn.RMSNorm(4)(low),
          group_norm = nn.GroupNorm(1, 2)(low_image),
          turned_off = lg.autocast("float32", lg.matmul, low, x),
        }) do
          assert.equal("float32", y.dtype, name)
        end
        assert.equal("float64", x:to("float64"):matmul(x:to("float64")).dtype)
      end)
      assert.equal("float32", x:matmul(x).dtype)
    end)
  end

  it("gives float32 gradients near the exact ones, through checkpoint too", function()
    local model, x = nn.Sequential({ nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1) }), lg.randn(16, 4)
    local function gradient(dtype, f)
      return lg.gradients({ lg.autocast(dtype, f, x):mean() }, { model[1].weight })[1]
    end
    local rounded = gradient("bfloat16", model)
    assert.equal("float32", rounded.dtype)
    holds(rounded, gradient("float32", model), 1e-2)
    assert.is_false(lg.equal(rounded, gradient("float32", model)))
    holds(gradient("bfloat16", lg.checkpoint(model)), rounded, 0)
  end)

  it("takes the cross-entropy of halves as of their float32 copy, in every mode", function()
    local x, labels = lg.randn(3, 40):to("bfloat16"), lg.tensor({ 1, 40, 7 }, { dtype = "int64" })
    local options = { reduction = "none", label_smoothing = 0.1, ignore_index = 7 }
    local function plain(a) return lg.cross_entropy(a:to("float32"), labels, options) end
    local function mixed(a) return lg.autocast("bfloat16", lg.cross_entropy, a, labels, options) end
    local function results(f)
      local gradient = lg.grad(function(a) return f(a):sum() end)
      return {
        f(x),
        gradient(x),
        select(2, lg.jvp(f, x, x)),
        lg.vmap(f)(x:unsqueeze(1)),
        (select(2, lg.jvp(gradient, x, x))),
      }
    end
    local expected = results(plain)
    for i, y in ipairs(results(mixed)) do
      assert.equal(expected[i].dtype, y.dtype)
      holds(y, expected[i], y.dtype == "float32" and 1e-5 or 1e-2)
    end
  end)

  it("belongs to its coroutine, and to a compiled function's signature", function()
    local x, product = lg.ones(2, 2), lg.compile(lg.matmul)
    local inside = coroutine.wrap(lg.autocast)
    inside("float16", function()
      coroutine.yield()
      assert.equal("float16", product(x, x).dtype)
    end)
    assert.equal("float32", product(x, x).dtype)
    inside()
  end)
end)

describe("GradScaler", function()
  for compiled = 1, 3 do
    it(("works when only part %d of a step is compiled"):format(compiled), function()
      local weight = lg.ones({ 1 }, { requires_grad = true })
      local optimizer, scaler = lg.optim.SGD({ weight }, { lr = 1 }), lg.optim.GradScaler()
      local parts = {
        function() scaler:unscale_(optimizer) end,
        function() scaler:step(optimizer) end,
        function() scaler:update() end,
      }
      parts[compiled] = lg.compile(parts[compiled])
      for _, factor in ipairs({ 1, math.huge, 2 }) do
        optimizer:zero_grad()
        scaler:scale(weight:sum() * factor):backward()
        for _, part in ipairs(parts) do
          part()
        end
      end
      holds(weight, { -2 })
      assert.equal(2 ^ 15, scaler:get_scale())
    end)
  end

  it("refuses a second step before an update, which would use scaled gradients", function()
    local optimizer, scaler = lg.optim.SGD(nn.Linear(1, 1)), lg.optim.GradScaler()
    scaler:step(optimizer)
    helper.raises(function() scaler:step(optimizer) end, "end each step with scaler:update()")
  end)

  for mode, wrap in pairs({ eager = function(f) return f end, compiled = lg.compile }) do
    it("saves small gradients, skips overflows and adapts, " .. mode, function()
      local weight = lg.ones({ 1, 1 }, { requires_grad = true })
      local optimizer = lg.optim.SGD({ weight }, { lr = 2 ^ 28, momentum = 0.5 })
      local scaler = lg.optim.GradScaler({ growth_interval = 2 })
      local step = wrap(function(factor)
        optimizer:zero_grad()
        local y = lg.autocast("float16", lg.linear, lg.ones(1, 1), weight)
        scaler:scale(y:to("float32"):sum() * factor):backward()
        scaler:step(optimizer)
        scaler:update()
      end)
      -- 2 ^ -30 is 0 in float16.
      for _, case in ipairs({
        { 2 ^ -30, 0.75, 16 },
        { 4, 0.75, 15 },
        { 0, 0.625, 15 },
        { 0, 0.5625, 16 },
      }) do
        step(lg.tensor(case[1]))
        holds(weight, case[2])
        assert.equal(2 ^ case[3], scaler:get_scale())
      end
      local resumed = lg.optim.GradScaler({ init_scale = 1 })
      resumed:load_state_dict(scaler:state_dict())
      assert.same(scaler:state_dict(), resumed:state_dict())
    end)
  end
end)
