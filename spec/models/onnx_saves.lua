-- Exports models into a folder, each with its inputs and our results at several sizes, for
-- test_onnx_save.py. Usage: onnx_saves.lua FOLDER layers|examples|programs|ops [PATTERN...]
local Trial = require "spec.ops.support.trial"
local lg = require "luagrad"
local tree = require "luagrad.internal.tree"
local nn = lg.nn

local folder, group = arg[1], arg[2]
local count = 0

local function matches(name)
  for i = 3, #arg do
    if name:find(arg[i]) then return true end
  end
  return #arg < 3
end

-- A letter in a shape is a dynamic dimension. The first sizes are the example's, and the others
-- are not among those that the exporter tries.
local SIZES = {
  { B = 2, T = 6, S = 6, H = 12, W = 12, D = 6 },
  { B = 1, T = 1, S = 1, H = 9, W = 43, D = 5 },
  { B = 43, T = 3, S = 47, H = 8, W = 7, D = 4 },
  { B = 3, T = 53, S = 2, H = 46, W = 45, D = 11 },
  { B = 1, T = 45, S = 45, H = 16, W = 16, D = 8 },
}

local function draw(description, sizes)
  local shape, dynamic = {}, {}
  for dim, size in ipairs(description) do
    shape[dim], dynamic[#dynamic + 1] = sizes[size] or size, sizes[size] and dim
  end
  local most = sizes[description.ids] or description.ids
  if most then return lg.randint(1, most, shape), dynamic end
  return description.mask and lg.rand(shape):lt(0.3) or lg.randn(shape), dynamic
end

local function record(name, f, runs, dynamic)
  count = count + 1
  local stem = ("%s/%d"):format(folder, count)
  lg.onnx.save(stem .. ".onnx", f, runs[1], { dynamic = dynamic })
  for k, inputs in ipairs(runs) do
    local tensors = {}
    for i, x in ipairs(tree.places(inputs)) do
      tensors["input" .. i] = x:clone()
    end
    for i, y in ipairs(tree.places({ f(unpack(inputs)) })) do
      tensors["output" .. i] = y:detach()
    end
    lg.save(("%s-%d.npz"):format(stem, k), tensors)
  end
  print(count, name)
end

local function case(name, f, ...)
  if not matches(name) then return end
  local runs, dynamic = {}, {}
  for k, sizes in ipairs(SIZES) do
    runs[k] = {}
    for i, description in ipairs({ ... }) do
      runs[k][i], dynamic[i] = draw(description, sizes)
    end
  end
  local ok, problem = pcall(record, name, f, runs, dynamic)
  if not ok then io.stderr:write(name, ": ", problem, "\n") end
end

-- The module, and then the gradients by its weights and by a first input of floats.
local function with_gradient(name, module, ...)
  case(name, module, ...)
  local is_float = not (...).ids
  local function loss(variables, ...)
    local total = 0
    for _, y in ipairs(tree.places({ variables[1](variables[2] or ..., select(2, ...)) })) do
      total = total + (y.dtype == "float32" and y:sin():mean() or 0)
    end
    return total
  end
  local gradient = lg.grad(loss)
  local function gradients(x, ...)
    local found = gradient({ module, is_float and x or nil }, x, ...)
    return found[2], type(module) == "table" and found[1]:parameters() or nil
  end
  case(name .. ", gradient", gradients, ...)
end

local groups = {}

function groups.layers()
  local line, image, volume = { "B", 4, "H" }, { "B", 4, "H", "W" }, { "B", 4, "D", "H", 6 }
  local rows, steps = { "B", "T", 4 }, { "T", "B", 4 }
  local function layer(source, ...)
    local module = assert(loadstring("local nn = ... return nn." .. source))(nn)
    lg.no_grad(function()
      for _, x in ipairs(tree.leaves(module:state_dict())) do
        if x.dtype == "float32" then x:add_(lg.rand_like(x) / 4) end
      end
    end)
    with_gradient(source, source:find(":train") and module or module:eval(), ...)
  end
  for name in
    ([[ELU GELU Identity LeakyReLU LogSigmoid Mish ReLU ReLU6 SELU SiLU Sigmoid Softplus Tanh
      Dropout Flatten GLU PReLU Sparsemax Dropout1d]]):gmatch("%w+")
  do
    layer(name .. "()", rows)
  end
  for rank, input in ipairs({ line, image, volume }) do
    for _, source in ipairs({
      "Conv%dd(4, 6, 3, { padding = 1 })",
      "Conv%dd(4, 6, 2, { stride = 2, dilation = 2, groups = 2 })",
      "ConvTranspose%dd(4, 2, 3, { stride = 2, padding = 1, output_padding = 1 })",
      "MaxPool%dd(2)",
      "MaxPool%dd(3, { stride = 2, padding = 1, ceil_mode = true })",
      "AvgPool%dd(2)",
      "AvgPool%dd(3, { stride = 2, padding = 1, ceil_mode = true, count_include_pad = false })",
      "AdaptiveAvgPool%dd(2)",
      "AdaptiveMaxPool%dd(3)",
      "InstanceNorm%dd(4, { affine = true })",
      "BatchNorm%dd(4)",
      "BatchNorm%dd(4):train()",
    }) do
      layer(source:format(rank), input)
    end
  end
  for _, source in ipairs({
    "Conv2d(4, 2, 4, { padding = 'same' })",
    "GroupNorm(2, 4)",
    "LocalResponseNorm(3)",
    "PixelShuffle(2)",
    "Unfold(3, { stride = 2, padding = 1 })",
    "Dropout2d()",
    "AdaptiveAvgPool2d(1)",
    "AdaptiveAvgPool2d({ 3, 2 })",
    "Upsample({ scale_factor = 2 })",
    "Upsample({ scale_factor = 1.5, mode = 'bilinear' })",
    "Upsample({ scale_factor = 2, mode = 'bicubic', align_corners = true })",
    "Upsample({ size = { 10, 14 }, mode = 'nearest-exact' })",
  }) do
    layer(source, image)
  end
  for _, source in ipairs({
    "Linear(4, 3)",
    "LayerNorm(4)",
    "RMSNorm(4)",
    "RotaryEmbedding(4)",
    "TransformerEncoderLayer(4, 2, { dim_feedforward = 6 })",
    "Softmax(2)",
    "LogSoftmax(-1)",
    "Sequential({ nn.Linear(4, 5), nn.Tanh() })",
    "MultiheadAttention(4, 2, { batch_first = true })",
    "LSTM(4, 3, { batch_first = true })",
  }) do
    layer(source, rows)
  end
  layer("Embedding(9, 4, { padding_idx = 2 })", { "B", "T", ids = 9 })
  layer(
    "Transformer(4, 2, { num_encoder_layers = 1, num_decoder_layers = 1, dim_feedforward = 6 })",
    steps,
    { "S", "B", 4 }
  )
  layer("Bilinear(4, 3, 2)", { "B", 4 }, { "B", 3 })
  layer("PixelUnshuffle(2)", { "B", 2, 4, 6 })
  layer("Fold(6, 2, { stride = 2 })", { "B", 8, 9 })
  layer("DeformConv2d(4, 2, 3, { padding = 1 })", image, { "B", 18, "H", "W" })
  layer("CRF1d(4)", steps, { "T", "B", ids = 4 })
  for _, name in ipairs({ "RNNCell", "LSTMCell", "GRUCell" }) do
    layer(name .. "(4, 3)", { "B", 4 })
  end
  local pool, unpool = nn.MaxPool2d(2, { return_indices = true }), nn.MaxUnpool2d(2)
  with_gradient("MaxUnpool2d", function(x) return unpool(pool(x)) end, { "B", 2, 4, 6 })
  layer("RNN(4, 3)", steps, { 1, "B", 3 })
  layer("GRU(4, 3, { bidirectional = true, num_layers = 2 })", steps)
  layer("LSTM(4, 3, { bidirectional = true, num_layers = 2 })", steps)
  layer("MultiheadAttention(4, 2)", steps, { "S", "B", 4 })

  local attention, lstm =
    nn.MultiheadAttention(4, 2):eval(), nn.LSTM(4, 3, { bidirectional = true })
  with_gradient(
    "attention with masks",
    function(x, hidden)
      return attention(x, { is_causal = true, key_padding_mask = hidden, need_weights = true })
    end,
    steps,
    { "B", "T", mask = true }
  )
  with_gradient(
    "LSTM with lengths",
    function(x, lengths) return lstm(x, { lengths = lengths }) end,
    steps,
    { "B", ids = "T" }
  )
  for _, bits in ipairs({ 4, 8 }) do
    local model = nn.Sequential({ nn.Embedding(9, 40), nn.Linear(40, 3) })
    case("quantized to " .. bits, nn.quantize(model, { bits = bits }), { "B", "T", ids = 9 })
  end
end

function groups.examples()
  local ids = { "B", "T", ids = 11 }
  local sizes = { characters = 11, width = 8, layers = 2, heads = 2, length = 64 }
  for _, name in ipairs({ "lstm", "recurrence", "transformer" }) do
    with_gradient(name, dofile("examples/characters/" .. name .. ".lua")(sizes), ids)
  end
  local llama = dofile("examples/llama/model.lua")({
    hidden_size = 16,
    intermediate_size = 12,
    num_attention_heads = 4,
    num_key_value_heads = 2,
    num_hidden_layers = 2,
    vocab_size = 11,
    rms_norm_eps = 1e-5,
  })
  with_gradient("llama", llama:eval(), ids)
  case(
    "llama with a cache",
    function(tokens, past, ...)
      local cache = { { ... }, { select(3, ...) } }
      return llama:next_scores(tokens, cache, past), ...
    end,
    { "T", ids = 11 },
    { ids = 5 },
    { 1, 2, 64, 4 },
    { 1, 2, 64, 4 },
    { 1, 2, 64, 4 },
    { 1, 2, 64, 4 }
  )

  local weights = { ["wte.weight"] = lg.randn(11, 8), ["wpe.weight"] = lg.randn(64, 8) }
  for name, shape in pairs({
    ["h.0.attn.c_attn"] = { 8, 24 },
    ["h.0.attn.c_proj"] = { 8, 8 },
    ["h.0.mlp.c_fc"] = { 8, 32 },
    ["h.0.mlp.c_proj"] = { 32, 8 },
    ["h.0.ln_1"] = { 8 },
    ["h.0.ln_2"] = { 8 },
    ln_f = { 8 },
  }) do
    weights[name .. ".weight"], weights[name .. ".bias"] =
      lg.randn(shape) / 3, lg.randn(shape[#shape])
  end
  local config = { n_layer = 1, n_head = 2, n_embd = 8, layer_norm_epsilon = 1e-5 }
  with_gradient("gpt2", dofile("examples/gpt2/model.lua")(config, weights):eval(), ids)

  local padded = { padding = 1, bias = false }
  -- stylua: ignore
  with_gradient("fashion_cnn", nn.Sequential({
    nn.Conv2d(1, 4, 3, padded), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(4, 8, 3, padded), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(8 * 7 * 7, 16), nn.ReLU(), nn.Linear(16, 10),
  }):eval(), { "B", 1, 28, 28 })
end

function groups.programs()
  local x, weight = { "B", "T", 3 }, lg.randn(3, 3)
  for _, source in ipairs({
    "x:reshape(B * T, 3):sum(1) / (B * T) + x:var() * T ^ -0.5 + math.log(T)",
    "x[{ {}, -1 }], x:narrow(2, 1, math.ceil(T / 2)), x:flip(2), x:cumsum(2), x:cumprod(2)",
    "x:pad({ { 0, 0 }, { 0, -T % 8 }, { 1, 1 } })",
    "x * lg.linspace(0, 1, T):unsqueeze(2), x:sum() * lg.tensor({ B, T }), lg.eye(T):tril()",
    "x:matmul(x:transpose(2, 3)):triu(1):softmax(), x:sort(2), x:argmax(), x:roll(3, 2)",
    "x:transpose(2, 3):max_pool1d(T), x:transpose(2, 3):avg_pool1d(T), x:tile(1, 2, 1)",
    "lg.cat({ x, x:mean(2, { keepdim = true }) }, 2):std(2), x:logsumexp(2), x:norm()",
    "lg.mse_loss(x, x:tanh()), lg.cross_entropy(x:flatten(1, 2), x:argmax(3):flatten())",
    "lg.fft.irfft(lg.fft.rfft(x, T, 2):square(), T, 2) / T, lg.fft.fft(x):transpose(1, 3):abs()",
    "lg.vmap(function(row) return row:matmul(w):sum(1) end)(x)",
    "lg.checkpoint(function(y) return y:matmul(w):tanh() end)(x)",
    "lg.cond(x:sum():gt(0), lg.exp, function(y) return y:matmul(w) end, x)",
    "lg.scan(function(h, y) return (h:matmul(w) + y):tanh(), h end, x[1][1], x:flatten(1, 2))",
  }) do
    local body = "local lg, w, x = ... local B, T = unpack(x.shape) return " .. source
    local f = assert(loadstring(body, "=case"))
    with_gradient(source, function(input) return f(lg, weight, input) end, x)
  end
  case("a window", function(input) return input:narrow(2, 1, math.min(input:size(2), 20)) end, x)
  case("while_loop", function(input)
    local function goes_on(y) return y:abs():sum():lt(1000) end
    return lg.while_loop(goes_on, function(y) return y * 2 end, input)
  end, x)
  case("writes", function(input)
    local y = lg.zeros(#input, input:size(2) + 1, 3)
    local last = y[{ {}, -1 }]
    y[{ {}, { 2, -1 } }] = input
    y:transpose(1, 3)[2]:mul_(3)
    return y, last, input:add_(1)
  end, x)
  case("per-example gradients", function(input)
    local function loss(w, row) return row:matmul(w):tanh():sum() end
    return lg.vmap(function(row) return (lg.grad(loss)(weight, row)) end)(input)
  end, x)
  case("hessian", lg.hessian(function(y) return (y:sin() * y:sum()):sum() end), { "T" })
end

-- The op table, at its own sizes. What is refused is listed with no number.
function groups.ops()
  for _, cases in ipairs(require "spec.ops.support.cases") do
    for _, each in ipairs(cases) do
      local trial = matches(each[1]) and not each.skip.compile and Trial.new(each):as("float32")
      if trial and not each.random then
        for i, run in ipairs({
          trial.expression,
          trial:is_differentiable() and trial:gradient() or nil,
        }) do
          local name = each[1]:gsub("%s+", " ") .. (i == 2 and ", gradient" or "")
          local ok, problem = pcall(
            record,
            name,
            function(...) return run({ ... }) end,
            { trial.inputs }
          )
          if not ok then print("", (problem:gsub("%s+", " "))) end
        end
      end
    end
  end
end

lg.seed(1)
groups[group]()
