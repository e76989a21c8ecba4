local data = require("bench.data")
local helper = require("spec.helper")
local lg = require("luagrad")
local reference = require("spec.training.reference")
local nn, holds, raises = lg.nn, helper.holds, helper.raises

data.device = helper.device

local function weighted_sum(x) return (x * data.uniform("weights", x.shape, -1, 1)):sum() end

describe("PyTorch's names, shapes, results and gradients for", function()
  for number, case in ipairs(reference.layers) do
    it(("%s (case %d)"):format(case.name, number), function()
      local arguments, inputs, figures = { unpack(case.arguments) }, {}, {}
      arguments[#arguments + 1] = next(case.options) and case.options or nil
      local layer = data.initialise(nn[case.name](unpack(arguments)))
      for i, shape in ipairs(case.shapes) do
        inputs[i] = data.variable("input " .. i, shape, -2, 2)
      end
      local call, total = { unpack(inputs) }, 0
      if case.name == "LSTM" and call[2] then call = { call[1], { call[2], call[3] } } end
      if case.name == "MultiheadAttention" then
        call[4] = { need_weights = true }
        holds(layer(unpack(inputs)), (layer(unpack(call))))
      end
      local results = { layer(unpack(call)) }
      if type(results[2]) == "table" then results = { results[1], unpack(results[2]) } end
      for i, result in ipairs(results) do
        figures["result " .. i], total = result, total + weighted_sum(result)
      end
      total:backward()

      for i, input in ipairs(inputs) do
        figures["input " .. i] = input.grad
      end
      for name, x in pairs(layer:state_dict()) do
        figures[name] = x
      end
      local order = {}
      for name, parameter in layer:named_parameters() do
        order[#order + 1], figures[name] = name, parameter.grad
      end
      if case.figures.evaluated then figures.evaluated = layer:eval()(inputs[1]) end

      assert.same(case.order, order)
      for name in pairs(figures) do
        assert(case.figures[name], "PyTorch has no " .. name)
      end
      for name, expected in pairs(case.figures) do
        assert.same({ unpack(expected, 2) }, { unpack(figures[name].shape) }, name)
        assert.near(expected[1], weighted_sum(figures[name]):item(), 2e-5, name)
      end
    end)
  end
end)

describe("layers", function()
  before_each(function() lg.seed(1) end)

  it("start with PyTorch's spread of values", function()
    local attention = nn.MultiheadAttention(64, 4)
    for _, case in ipairs({
      { nn.Linear(100, 50).weight, 0.1 },
      { nn.Linear(100, 5000).bias, 0.1 },
      { nn.Conv2d(8, 200, 5, { groups = 2 }).weight, 0.1 },
      { nn.ConvTranspose2d(200, 4, 5).weight, 0.1 },
      { nn.LSTM(30, 100).weight_ih_l0, 0.1 },
      { attention.in_proj_weight, math.sqrt(6 / 256) },
    }) do
      assert.near(case[2], case[1]:abs():max():item(), 1e-3)
      assert.near(case[2] / math.sqrt(3), case[1]:std():item(), 2e-3)
    end
    assert.near(1, nn.Embedding(100, 100).weight:std():item(), 0.03)
    holds(attention.in_proj_bias:abs():sum() + attention.out_proj.bias:abs():sum(), 0)
    holds(nn.LayerNorm(2).weight, { 1, 1 })
    assert.equal("float64", nn.GRU(2, 2, { dtype = "float64" }).bias_hh_l0.dtype)
  end)

  it("drop out only in training", function()
    local x, dropout = lg.ones(4000), nn.Dropout(0.25)
    assert.near(0.25, dropout(x):eq(0):sum():item() / 4000, 0.03)
    holds(dropout(x):max(), 4 / 3)
    holds(dropout:eval()(x), x)
    x = lg.randn(3, 2, 4)
    for _, layer in ipairs({
      nn.GRU(4, 4, { num_layers = 2, dropout = 0.5 }),
      nn.MultiheadAttention(4, 2, { dropout = 0.5 }),
    }) do
      assert.is_false(lg.equal(layer(x), (layer(x))))
      assert.is_true(lg.equal(layer:eval()(x), (layer(x))))
    end
  end)

  it("give an Embedding's padding row no value and no gradient", function()
    local embedding = nn.Embedding(3, 2, { padding_idx = -2 })
    local rows = embedding(lg.tensor({ 2, 3, 3 }, { dtype = "int64" }))
    rows:sum():backward()
    holds(rows[1], { 0, 0 })
    holds(embedding.weight.grad, { 0, 0, 0, 0, 2, 2 })
  end)

  it("move batch norm's running figures once a call, under any transform", function()
    local x, expected = lg.randn(4, 2), nn.BatchNorm1d(2)
    expected(x)
    for _, call in ipairs({
      lg.grad(function(layer) return layer(x):sum() end),
      lg.compile(lg.grad(function(layer) return layer(x):sum() end)),
      function(layer) lg.checkpoint(layer)(x):sum():backward() end,
      lg.compile(function(layer) lg.checkpoint(layer)(x):sum():backward() end),
      function(layer) lg.jvp(layer, x, x) end,
    }) do
      local layer = nn.BatchNorm1d(2)
      call(layer)
      for name, value in pairs(expected:state_dict()) do
        holds(layer[name], value)
      end
    end
  end)

  it("carry a recurrent state from call to call", function()
    for _, name in ipairs({ "RNN", "GRU", "LSTM" }) do
      local layer, x = nn[name](3, 4, { num_layers = 2 }), lg.randn(6, 2, 3)
      local _, state = layer(x[{ { 1, 4 } }])
      holds(layer(x[{ { 5, 6 } }], state), layer(x)[{ { 5, 6 } }])
    end
  end)

  it("hide the keys that an attention mask marks", function()
    local attend, x = nn.MultiheadAttention(4, 2, { batch_first = true }), lg.randn(2, 3, 4)
    local later = lg.ones({ 3, 3 }, { dtype = "bool" }):triu(1)
    local causal = attend(x, { is_causal = true })
    holds(causal[{ {}, { 1, 2 } }], attend(x[{ {}, { 1, 2 } }], { is_causal = true }))
    holds(attend(x, x, x, { attn_mask = later }), causal)
    holds(attend(x, x, x, { attn_mask = lg.where(later, -math.huge, 0):expand(4, 3, 3) }), causal)
    holds(attend(x, x, x, { is_causal = true, need_weights = true }), causal)

    local padding = lg.tensor({ { false, false, true }, { true, true, true } })
    for _, need_weights in ipairs({ false, true }) do
      local y = attend(x, x, x, { key_padding_mask = padding, need_weights = need_weights })
      holds(y[1], (attend(x[1], x[{ 1, { 1, 2 } }])))
      holds(y[2]:abs():sum(), 0)
    end
  end)

  it("name what is wrong, at the user's line", function()
    raises(
      function() nn.Linear(0, 2) end,
      "layers_spec.lua",
      "Linear: in_features must be at least 1"
    )
    raises(function() nn.Linear(2, 2, { bais = false }) end, "Linear", "bais")
    raises(function() nn.Conv2d(3, 4, 3, { groups = 2 }) end, "Conv2d", "2 groups")
    raises(
      function() nn.Conv2d(3, 4, { 3, 3, 3 }) end,
      "kernel_size must be one number or a list of 2"
    )
    raises(function() nn.Conv2d(3, 4, 3, 2, { stride = 1 }) end, "stride is given twice")
    raises(
      function() nn.LSTM(3, 4, 2, true) end,
      "LSTM",
      "argument 4 must go by its name",
      "table of options"
    )
    raises(function() nn.Linear(3, 4, nil, true) end, "Linear: argument 4 must go by its name")
    raises(function() nn.MaxPool2d(2, { strides = 1 }) end, "MaxPool2d", "strides")
    raises(function() nn.GELU({ approximation = "tanh" }) end, "approximation")
    raises(function() nn.Softmax(0) end, "counting starts at 1")
    for _, id in ipairs({ 0, -1 }) do
      local ids = lg.tensor({ id }, { dtype = "int64" })
      raises(function() nn.Embedding(3, 2)(ids) end, "embedding", "counting starts at 1")
    end
    raises(function() nn.Dropout(2) end, "Dropout", "at most 1")
    raises(function() nn.MultiheadAttention(10, 3) end, "3 heads")
    raises(function() nn.LSTM(3, 2)(lg.zeros(4, 2, 5)) end, "layers_spec.lua", "LSTM", "{4, 2, 5}")
    raises(function() nn.LSTM(3, 2)(lg.zeros(4, 2, 3), lg.zeros(1, 2, 2)) end, "{ h, c }")
    raises(function() nn.GRU(3, 2)(lg.zeros(4, 2, 3), lg.zeros(2, 2)) end, "{1, 2, 2}", "{2, 2}")
    raises(function() nn.BatchNorm2d(3)(lg.zeros(4, 3)) end, "BatchNorm2d", "{4, 3}")
    raises(function() nn.LayerNorm(3)(lg.zeros(3, 4)) end, "{3, 4}", "{3}")
  end)
end)

describe("nn.init", function()
  it("draws with the stated spread", function()
    lg.seed(1)
    local x = nn.Conv1d(20, 100, 5).weight
    for _, case in ipairs({
      { "uniform_", { -3, 3 }, math.sqrt(3) },
      { "normal_", { 5, 2 }, 2, 5 },
      { "trunc_normal_", { 0, 1, -1, 1 }, 0.5396 },
      { "xavier_uniform_", { 2 }, 2 * math.sqrt(2 / 600) },
      { "xavier_normal_", {}, math.sqrt(2 / 600) },
      { "kaiming_uniform_", {}, math.sqrt(2 / 100) },
      {
        "kaiming_normal_",
        { { mode = "fan_out", nonlinearity = "tanh" } },
        5 / 3 / math.sqrt(500),
      },
    }) do
      assert.equal(x, nn.init[case[1]](x, unpack(case[2])))
      assert.near(case[3], x:std():item(), 0.03 * case[3], case[1])
      assert.near(case[4] or 0, x:mean():item(), 0.05 * case[3], case[1])
    end
    assert.is_true(x.requires_grad)
    holds(nn.init.ones_(x):min(), 1)
  end)

  it("makes orthogonal matrices of either shape", function()
    local wide, tall = nn.init.orthogonal_(lg.zeros(2, 5), 2), nn.init.orthogonal_(lg.zeros(5, 2))
    holds(wide:matmul(wide:t()), { 4, 0, 0, 4 })
    holds(tall:t():matmul(tall), { 1, 0, 0, 1 })
  end)
end)

describe("arguments", function()
  it("may come by PyTorch's names", function()
    for expected, layer in pairs({
      ["Conv2d(3, 8, 3, stride = 2)"] = nn.Conv2d(3, 8, { kernel_size = 3, stride = 2 }),
      ["Linear(3, 2)"] = nn.Linear({ in_features = 3, out_features = 2 }),
      ["Dropout(0.2)"] = nn.Dropout({ p = 0.2 }),
      ["Softmax(2)"] = nn.Softmax({ dim = 2 }),
      ["Flatten(2, 3)"] = nn.Flatten({ end_dim = 3 }),
      ["Upsample(4)"] = nn.Upsample({ size = 4 }),
    }) do
      assert.equal(expected, tostring(layer):sub(1, #expected))
    end
    holds(nn.init.normal_(lg.zeros(2), { mean = 3, std = 0 }), { 3, 3 })
    holds(nn.init.uniform_(lg.zeros(2), 2, { b = 2 }), { 2, 2 })
  end)

  it("are refused if unknown or repeated", function()
    raises(function() nn.Dropout({ rate = 0.2 }) end, "the options are p")
    raises(function() nn.Conv2d(3, 8, 3, { kernel_size = 3 }) end, "kernel_size is given twice")
  end)
end)

describe("interpolate", function()
  local function ramp(...)
    return lg.range(0, select(-1, ...) - 1, 1, { dtype = "float32" }):expand(...)
  end

  it("rounds a position on a boundary as PyTorch does", function()
    holds(ramp(1, 1, 2):interpolate(82)[1][1][42], 0)
    holds(ramp(1, 1, 2):to("float64"):interpolate(82)[1][1][42], 1)
  end)

  it("sets a factor aside where PyTorch does", function()
    holds(
      ramp(1, 1, 1, 3):interpolate({ scale_factor = { 1, 2.2 } }):flatten(),
      { 0, 0, 1, 1, 2, 2 }
    )
    holds(ramp(1, 1, 3):interpolate({ scale_factor = 2.2 }):flatten(), { 0, 0, 0, 1, 1, 2 })
    holds(ramp(1, 1, 3):interpolate({ scale_factor = 1.2, mode = "linear" }):flatten(), { 0, 1, 2 })
  end)
end)
