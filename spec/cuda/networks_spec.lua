-- The kernels for networks against the CPU's, at sizes that take several tiles, packs and parts.
local lg = require("luagrad")
local support = require("spec.cuda.support")
local agrees, draw = support.agrees, support.draw
local on_cuda, with_gradients = support.describer(describe, pending), support.with_gradients

on_cuda("CUDA's attention", function()
  before_each(function() lg.seed(8) end)

  local function attend(dtype, heads, queries, keys, width, value_width, options)
    agrees(
      with_gradients(function(q, k, v)
        local mask = options.mask and options.mask:to(q.device)
        return lg.attention(
          q,
          k,
          v,
          { causal = options.causal, scale = options.scale, mask = mask }
        )
      end),
      draw({ heads, queries, width }, dtype, -2, 2),
      draw({ heads, keys, width }, dtype, -2, 2),
      draw({ heads, keys, value_width }, dtype)
    )
  end

  it("runs halves on the tensor cores, over whole and partial tiles", function()
    attend("bfloat16", 1, 130, 130, 64, 64, { causal = true })
    attend("float16", 2, 20, 70, 24, 13, {})
  end)

  it(
    "fits wide heads to a card with less shared memory #desktop",
    function() attend("bfloat16", 1, 140, 70, 128, 128, { causal = true }) end
  )

  it("splits the keys of a few queries, where some splits see nothing", function()
    attend("float32", 1, 1, 1100, 16, 16, { causal = true })
    attend("float32", 1, 1, 600, 7, 5, { mask = lg.range(1, 600):gt(400) })
    attend(
      "float32",
      1,
      9,
      530,
      16,
      16,
      { causal = true, mask = lg.range(1, 9):gt(1):unsqueeze(2) }
    )
    local q, k, v = draw({ 1, 1, 16 }), draw({ 1, 900, 16 }), draw({ 1, 900, 16 })
    v[1][700] = 0 / 0
    for _, length in ipairs({ 0, 5, 699 }) do
      agrees(
        function(a, b, c, lengths) return lg.attention(a, b, c, { key_lengths = lengths }) end,
        q,
        k,
        v,
        lg.tensor({ length }, { dtype = "int64" })
      )
    end
  end)

  it("aligns the last query with the last key", function()
    attend("float32", 3, 70, 135, 16, 16, { causal = true })
    attend("float32", 1, 140, 40, 16, 16, { causal = true, scale = -0.3 })
  end)

  it("takes a mask, which may hide a whole row", function()
    local mask = lg.rand({ 2, 67, 70 }):lt(0.7)
    mask[1][5]:fill_(false)
    attend("float32", 2, 67, 70, 7, 9, { mask = mask })
    attend("float32", 2, 67, 70, 8, 8, { mask = mask[2][1], causal = true })
  end)

  it("reads wide heads in several goes", function()
    attend("float64", 1, 66, 40, 70, 5, { causal = true })
    attend("float64", 1, 9, 66, 6, 40, {})
  end)

  it("serves a few queries from a long cache", function()
    attend("float32", 2, 3, 600, 16, 24, { causal = true })
    attend("float32", 1, 1, 300, 7, 5, { mask = lg.rand({ 300 }):lt(0.5) })
  end)
end)

on_cuda("CUDA's norms", function()
  before_each(function() lg.seed(9) end)

  it("take rows that fit in registers, that do not, and that are cut", function()
    for _, case in ipairs({
      { { 70, 768 }, "float32" },
      { { 2, 9000 }, "float32" },
      { { 2, 17000 }, "float32" },
      { { 600, 7 }, "float64" },
      { { 5, 264 }, "bfloat16" },
    }) do
      local shape, dtype = case[1], case[2]
      local x, weight = draw(shape, dtype, 2, 4), draw({ shape[2] }, dtype)
      agrees(with_gradients(lg.layer_norm), x, weight, draw({ shape[2] }, dtype))
      agrees(with_gradients(lg.rms_norm), x, weight)
    end
  end)

  it("take channels across a batch, and groups", function()
    -- The last two are channels-last, with sets that are cut into parts.
    for i, shape in ipairs({
      { 90, 2, 14, 14 },
      { 5, 4, 7, 7 },
      { 40, 6 },
      { 2, 6, 19, 29 },
      { 1, 16, 50, 42 },
    }) do
      local function laid_out(a)
        if i <= 3 then return a end
        return a:movedim(2, 4):contiguous():movedim(4, 2)
      end
      local x, weight, bias =
        draw(shape, "float64"), draw({ shape[2] }, "float64"), draw({ shape[2] }, "float64")
      agrees(
        with_gradients(
          function(a, w, b) return lg.batch_norm(laid_out(a), w, b, { training = true }) end
        ),
        x,
        weight,
        bias
      )
      agrees(
        with_gradients(function(a, w, b) return lg.group_norm(laid_out(a), 2, w, b) end),
        x,
        weight,
        bias
      )
    end
  end)
end)

on_cuda("CUDA's LSTM", function()
  it("runs both ways, over several blocks, from given states", function()
    for _, dtype in ipairs({ "float32", "bfloat16" }) do
      agrees(function(x, h, c)
        lg.seed(2)
        local lstm = lg.nn.LSTM(5, 37, { bidirectional = true }):to(x.device):to(dtype)
        return with_gradients(function(a, first_h, first_c)
          local y, last = lstm(a, { first_h, first_c })
          return lg.cat({ y:flatten(), last[2]:flatten() }, 1)
        end)(x, h, c)
      end, draw({ 4, 9, 5 }, dtype), draw({ 2, 9, 37 }, dtype), draw({ 2, 9, 37 }, dtype))
    end
  end)
end)

on_cuda("CUDA's windows", function()
  before_each(function() lg.seed(10) end)

  it("pool with overlaps, gaps and padding", function()
    for _, options in ipairs({
      { stride = 2, padding = 1 },
      { stride = { 4, 1 } },
      { stride = 2, padding = 1, ceil_mode = true },
    }) do
      local x = draw({ 2, 3, 12, 13 })
      agrees(with_gradients(function(a) return lg.max_pool2d(a, 3, options) end), x)
      agrees(with_gradients(function(a) return lg.avg_pool2d(a, 3, options) end), x)
    end
  end)

  it("convolve with strides, dilation and groups, in one to three axes", function()
    for _, case in ipairs({
      { lg.conv2d, { 2, 8, 9, 11 }, { 8, 8, 3, 3 }, { padding = 1 }, "bfloat16" },
      { lg.conv2d, { 2, 70, 3, 4 }, { 8, 35, 1, 2 }, { groups = 2 }, "bfloat16" },
      {
        lg.conv2d,
        { 2, 4, 9, 11 },
        { 8, 2, 3, 2 },
        { stride = 2, dilation = { 2, 3 }, groups = 2 },
        "float32",
      },
      {
        lg.conv_transpose2d,
        { 2, 3, 4, 5 },
        { 3, 8, 3, 3 },
        { stride = 2, output_padding = 1 },
        "float32",
      },
      { lg.conv1d, { 3, 2, 20 }, { 8, 2, 5 }, { stride = 3, padding = 4 }, "float64" },
      { lg.conv3d, { 1, 2, 4, 5, 6 }, { 8, 2, 2, 3, 1 }, { padding = 1 }, "float32" },
    }) do
      local convolve, options, dtype = case[1], case[4], case[5]
      local f = with_gradients(function(x, w, b) return convolve(x, w, b, options) end)
      local x, weight, bias = draw(case[2], dtype) / 4, draw(case[3], dtype), draw({ 8 }, dtype)
      local before = support.standin and support.standin.standin_convolutions
      agrees(f, x, weight, bias)
      if os.getenv("STANDIN_CUDNN") == "1" then
        assert.equal(before + 3, support.standin.standin_convolutions)
      end
      -- cuDNN does not get a misaligned input, so this is the way without it.
      agrees(
        function(longer, w, b) return f(longer:narrow(1, 2, x:numel()):reshape(x.shape), w, b) end,
        lg.cat({ bias:narrow(1, 1, 1), x:flatten() }, 1),
        weight,
        bias
      )
    end
  end)
end)
