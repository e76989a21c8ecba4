-- Values and derivatives at zeros, infinities and NaN, in every floating-point dtype and every mode.
local helper = require("spec.helper")
local lg = require("luagrad")

local inf, nan, LN2 = math.huge, 0 / 0, math.log(2)

-- Each case has an expression of `x`, the values of `x`, the results, and the gradient of their sum.
-- With `seed`, each result is weighed by that number. T makes a tensor like `x`, and I positions.
-- stylua: ignore
local CATEGORIES = {
  ["products at zeros"] = {
    { "x:cumprod(1)", { 2, 0, 3, 4 }, { 2, 0, 0, 0 }, { 1, 32, 0, 0 } },
    { "x:cumprod(1)", { 0, 2, 0, 4 }, { 0, 0, 0, 0 }, { 3, 0, 0, 0 } },
    { "x:prod()", { 5, 0, 3 }, 0, { 0, 15, 0 } },
    { "x:prod(2)", { { 0, 0, 2 }, { 2, 3, 0 } }, { 0, 0 }, { 0, 0, 0, 0, 0, 6 } },
    { "lg.linear_scan(x, T({ 1, 1, 1 }), 1)", { 5, 0, 2 }, { 1, 1, 3 }, { 0, 3, 1 } },
    { "lg.linalg.det(x)", { { 1, 2 }, { 2, 4 } }, 0, { 4, -2, -2, 1 }, wide = true },
  },
  ["kinks"] = {
    { "x ^ 0", { 0, inf }, { 1, 1 }, { 0, 0 } },
    { "x ^ T({ 0, 1, 2 })", { 0, 0, 0 }, { 1, 0, 0 }, { 0, 1, 0 } },
    { "0 ^ x", { 2, 0.5 }, { 0, 0 }, { 0, 0 } },
    { "x:abs() + x:relu()", { 0 }, 0, 0 },
    { "x:norm()", { 0, 0 }, 0, { 0, 0 } },
    { "x:norm(1, { p = 1 }) + x:norm(1, { p = 3 })", { 0, 0 }, 0, { 0, 0 } },
    { "x:norm(1, { p = 0.5 })", { 0, 4 }, 4, { 0, 1 } },
    { "x:std()", { 3, 3 }, 0, { 0, 0 } },
    { "lg.l1_loss(x, x:detach())", { 1, 2 }, 0, { 0, 0 } },
    { "lg.atan2(x, x)", { 0 }, 0, 0 },
    { "lg.layer_norm(x) + lg.rms_norm(x)", { 0, 0 }, { 0, 0 } },
  },
  ["an infinite gradient goes only to the winner"] = {
    seed = inf,
    { "lg.maximum(x, 2)", { 1, 3 }, { 2, 3 }, { 0, inf } },
    { "lg.minimum(2, x)", { 1, 3 }, { 1, 2 }, { inf, 0 } },
    { "x:relu()", { -1, 3 }, { 0, 3 }, { 0, inf } },
    { "x:clamp(0, 2)", { -1, 1, 3 }, { 0, 1, 2 }, { 0, inf, 0 } },
    { "lg.where(x:gt(2), x, 0)", { 1, 3 }, { 0, 3 }, { 0, inf } },
    { "x:masked_fill(x:gt(2), 7)", { 1, 3 }, { 1, 7 }, { inf, 0 } },
    { "x:max()", { 1, 3, 2 }, 3, { 0, inf, 0 } },
    { "x:min(2)", { { 1, 3 }, { 5, 4 } }, { 1, 4 }, { inf, 0, 0, inf } },
    { "x:norm(1, { p = math.huge })", { 1, 3 }, 3, { 0, inf } },
    { "(x:topk(1))", { 1, 3, 2 }, 3, { 0, inf, 0 } },
    { "lg.max_pool2d(x, 2)", { { { { 1, 4 }, { 2, 3 } } } }, 4, { 0, inf, 0, 0 } },
    { "x:tril()", { { 1, 2 }, { 3, 4 } }, { 1, 0, 3, 4 }, { inf, 0, inf, inf } },
    { "x:diag()", { { 1, 2 }, { 3, 4 } }, { 1, 4 }, { inf, 0, 0, inf } },
    { "x:scatter(1, I({ 1 }), 9)", { 1, 2 }, { 9, 2 }, { 0, inf } },
    { "x:floor() + x:sign()", { 1.5 }, 2, 0 },
    { "lg.dropout(x, 1)", { 1, 2 }, { 0, 0 }, { 0, 0 } },
    { "lg.nll_loss(x, I({ 2 }))", { { -1, -2 } }, 2, { 0, -inf } },
    { "lg.interpolate(x, { 1, 1 })", { { { { 1, 2 } } } }, 1, { inf, 0 } },
  },
  ["what is left out cannot spoil a result"] = {
    { "x:triu()", { { 1, 2 }, { inf, 4 } }, { 1, 2, 0, 4 }, { 1, 1, 0, 1 } },
    { "x:diag()", { inf, 1 }, { inf, 0, 0, 1 }, { 1, 1 } },
    { "lg.einsum('ii', x)", { { 1, nan }, { inf, 4 } }, 5, { 1, 0, 0, 1 } },
    { "x:relu() + x:clamp(0, 1)", { -inf }, 0, 0 },
    { "lg.nll_loss(x, I({ 2 }))", { { -inf, -2 } }, 2, { 0, -1 } },
    { "lg.nll_loss(x, I({ 9, 1 }), { ignore_index = 9 })", { { -inf }, { -2 } }, 2, { 0, -1 } },
    { "lg.cross_entropy(x, I({ 9, 1 }), { ignore_index = 9 })", { { nan, inf }, { 0, 0 } }, LN2, { 0, 0, -0.5, 0.5 } },
    { "lg.kl_div(x, T({ 0, 1 }), { reduction = 'sum' })", { -inf, -2 }, 2, { 0, -1 } },
    { "lg.adaptive_avg_pool2d(x, { 1, 2 })", { { { { inf, 1, 3 } } } }, { inf, 2 }, { 0.5, 1, 0.5 } },
    { "lg.interpolate(x, { 1, 4 })", { { { { inf, 1 } } } }, { inf, inf, 1, 1 }, { 2, 2 } },
  },
  ["NaN is not dropped"] = {
    { "lg.minimum(x, 0) + 0 * lg.maximum(0, x):isnan()", { nan }, nan },
    { "x:max(1)", { { 1, nan, 1 }, { nan, 1, 2 } }, { nan, nan, 2 } },
    { "lg.cat({ x:clamp(0, 1), x:leaky_relu(), x:elu(), x:selu() })", { nan }, { nan, nan, nan, nan } },
    { "lg.cat({ x:softplus(), x:logsigmoid(), x:mish(), x:gelu() })", { nan }, { nan, nan, nan, nan } },
    { "x:clamp(0 / 0, 1)", { 0.5 }, nan },
    { "lg.max_pool2d(x, 2)", { { { { 1, nan }, { 5, 3 } } } }, nan },
    { "(x:sort())", { 2, nan, -inf }, { -inf, 2, nan } },
    { "(x:topk(1))", { 2, nan, 3 }, nan },
    { "lg.stack({ x:logsumexp(), x:norm(1, { p = math.huge }), x:norm() })", { 1, nan, 2 }, { nan, nan, nan } },
    { "x:softmax() + x:logcumsumexp(1)", { nan, 1 }, { nan, nan } },
    { "lg.logaddexp(x, math.huge)", { nan }, nan },
    { "lg.huber_loss(x, T({ 0 }))", { nan }, nan },
    { "x:cumprod(1)", { 0, nan, 0 }, { 0, nan, nan } },
    { "x:matmul(T({ { 0 }, { 1 } }))", { { nan, 1 } }, nan },
    { "lg.attention(x, T({ { 1 }, { 2 } }), T({ { 1 }, { 2 } }))", { { nan } }, nan },
  },
  ["limits of exp and log"] = {
    { "x:exp() + x:exp2()", { -inf, -2000, 2000 }, { 0, 0, inf }, { 0, 0, inf } },
    { "x:expm1()", { -inf, -2000, inf }, { -1, -1, inf }, { 0, 0, inf } },
    { "x:log() + x:log2() + x:log10()", { 0, inf }, { -inf, inf }, { inf, 0 } },
    { "x:log1p()", { -1, inf }, { -inf, inf }, { inf, 0 } },
    { "x:sqrt()", { 0, inf }, { 0, inf }, { inf, 0 } },
    { "x:rsqrt() + x:reciprocal()", { 0, inf }, { inf, 0 }, { -inf, 0 } },
    { "x:atan() * 2 / math.pi + x:erf()", { -inf, inf }, { -2, 2 }, { 0, 0 } },
  },
  ["activations far from zero"] = {
    { "x:sigmoid() + x:tanh() + x:ndtr()", { -inf, -1024, 1024, inf }, { -1, -1, 3, 3 }, { 0, 0, 0, 0 } },
    { "x:softplus()", { -inf, -1024, 1024, inf }, { 0, 0, 1024, inf }, { 0, 0, 1, 1 } },
    { "x:softplus({ beta = 2 })", { -1024, 1024 }, { 0, 1024 }, { 0, 1 } },
    { "x:logsigmoid()", { -inf, -1024, 1024, inf }, { -inf, -1024, 0, 0 }, { 1, 1, 0, 0 } },
    { "x:elu()", { -inf, -1024, 1024, inf }, { -1, -1, 1024, inf }, { 0, 0, 1, 1 } },
    { "x:selu() / 1.0507009873554805", { 1024 }, 1024, 1 },
    { "x:silu() + x:mish()", { -1024, 1024 }, { 0, 2048 }, { 0, 2 } },
    { "x:gelu() + x:gelu({ approximate = 'tanh' })", { -1024, 1024 }, { 0, 2048 }, { 0, 2 } },
    { "x:gelu() + x:gelu({ approximate = 'tanh' })", { -2 ^ 100, 2 ^ 100 }, { 0, 2 ^ 101 }, { 0, 2 }, wide = true },
    { "x:log_ndtr()", { -128, 1024 }, { -8197.771030, 0 }, { 128.0078115, 0 } },
    { "lg.binary_cross_entropy_with_logits(x, T({ 1, 0 }))", { -1024, 1024 }, 1024, { -0.5, 0.5 } },
    { "lg.cross_entropy(x, I({ 1 }))", { { -1024, 1024 } }, 2048, { -1, 1 } },
    { "x:logsumexp() + lg.logaddexp(x[1], x[2])", { -1024, 1024 }, 2048, { 0, 2 } },
    { "x:logcumsumexp(1)", { -1024, 1024, 0 }, { -1024, 1024, 1024 }, { 1, 2, 0 } },
    { "lg.huber_loss(x, T({ 0 }))", { 2 ^ 100 }, 2 ^ 100, 1, wide = true },
  },
  ["masks"] = {
    { "x:logsumexp(2)", { { -inf, -inf }, { -inf, 2 } }, { -inf, 2 }, { 0, 0, 0, 1 } },
    { "x:logsumexp()", { inf, 1 }, inf },
    { "lg.logaddexp(x[1], x[2])", { -inf, -inf }, -inf, { 0, 0 } },
    { "x:logcumsumexp(1)", { -inf, -inf, 2 }, { -inf, -inf, 2 }, { 0, 0, 1 } },
    { "x:softmax()[2]", { -inf, 0, 0 }, 0.5, { 0, 0.25, -0.25 } },
    { "x:log_softmax()[2]", { -inf, 0, 0 }, -LN2, { 0, 0.5, -0.5 } },
    { "lg.cross_entropy(x, I({ 2 }))", { { -inf, 0, 0 } }, LN2, { 0, -0.5, 0.5 } },
    { "lg.max_pool2d(x, 2, { padding = 1 })", { { { { -inf } } } }, -inf, 1 },
    { "lg.attention(x, x, x, { mask = x:t():gt(9) })", { { 1 }, { 2 } }, { 0, 0 }, { 0, 0 } },
    { "lg.attention(x, x, x, { mask = T({ { -1 / 0, -1 / 0 } }) })", { { 1 }, { 2 } }, { 0, 0 }, { 0, 0 } },
    { "lg.attention(x, x[{ { 1, 1 } }], x[{ { 1, 1 } }], { causal = true })", { { 1 }, { 2 } }, { 0, 1 }, { 1, 0 } },
  },
  ["spread far from zero"] = {
    wide = true,
    { "x:var()", { 40000, 40001, 40002 }, 1, { -1, 0, 1 } },
    { "x:std(1)", { { 40000 }, { 40001 }, { 40002 } }, 1, { -0.5, 0, 0.5 } },
    { "lg.layer_norm(x, nil, nil, { eps = 0 })", { 40000, 40002 }, { -1, 1 }, { 0, 0 } },
    { "lg.group_norm(x, 1, nil, nil, { eps = 0 })", { { 40000, 40002 } }, { -1, 1 }, { 0, 0 } },
    { "lg.batch_norm(x, nil, nil, { eps = 0, training = true })", { { 40000 }, { 40002 } }, { -1, 1 }, { 0, 0 } },
  },
  ["squares past the range of float16"] = {
    { "x:norm()", { 3072, 4096 }, 5120, { 0.6, 0.8 } },
    { "x:std()", { -4096, 0, 4096 }, 4096, { -0.5, 0, 0.5 } },
    { "lg.rms_norm(x) + lg.layer_norm(x)", { -4096, 4096 }, { -2, 2 } },
    { "lg.mse_loss(x, x:detach() * 0)", { 256, 0, 0, 0 }, 16384, { 128, 0, 0, 0 } },
    { "x:mean()", { 49152, 49152 }, 49152, { 0.5, 0.5 } },
    { "lg.avg_pool2d(x, { 1, 2 }) / 2 + lg.adaptive_avg_pool2d(x, 1) / 2", { { { { 49152, 49152 } } } }, 49152, { 0.5, 0.5 } },
    { "lg.attention(x, x, x)", { { 1024 }, { 512 } }, { 1024, 1024 }, { 2, 0 } },
  },
  ["repeated positions add up"] = {
    { "x[I({ 3, 1, 3, -1 })]", { 1, 2, 3 }, { 3, 1, 3, 3 }, { 1, 0, 3 } },
    { "x[{ I({ 1, 1 }), I({ 2, 2 }) }]", { { 1, 2 } }, { 2, 2 }, { 0, 2 } },
    { "x:gather(1, I({ 2, 2 })) + x:index_select(1, I({ 2, 2 }))", { 1, 2 }, { 4, 4 }, { 0, 4 } },
    { "lg.embedding(I({ 2, 2, 2 }), x)", { { 1 }, { 2 } }, { 2, 2, 2 }, { 0, 3 } },
    { "T({ 0, 0 }):scatter_add(1, I({ 2, 2 }), x)", { 1, 2 }, { 0, 3 }, { 1, 1 } },
    { "T({ 0, 0 }):scatter(1, I({ 2, 2 }), x)", { 1, 2 }, { 0, 2 }, { 0, 1 } },
    { "lg.max_pool2d(x, { 1, 2 }, { stride = 1 })", { { { { 1, 5, 2 } } } }, { 5, 5 }, { 0, 2, 0 } },
    { "lg.maximum(x, x) + x:max()", { 1, 1 }, { 2, 2 }, { 2, 2 } },
  },
}

local TOLERANCES = { float64 = 1e-7, float32 = 1e-4, float16 = 4e-3, bfloat16 = 2e-2 }

-- On a device, each dtype has kernels of its own to build.
local ON_CPU = helper.device == "cpu"
local DTYPES = os.getenv("LUAGRAD_TEST_DTYPES")
  or ON_CPU and "float32 float64 float16 bfloat16"
  or "float32"

local function prepare(case, dtype, seed)
  local place = { dtype = dtype, device = helper.device }
  local function T(values) return lg.tensor(values, place) end
  local function I(values) return lg.tensor(values, { dtype = "int64", device = helper.device }) end
  local f =
    assert(loadstring("local lg, T, I = ... return function(x) return " .. case[1] .. " end"))
  f = f(lg, T, I)
  local function both(x)
    local y, pullback = lg.vjp(f, x)
    return y, pullback(lg.full(y.shape, seed or 1, place))
  end
  return T(case[2]), both, f
end

-- Each gives the results and the gradient.
local MODES = {
  eager = function(x, both) return both(x) end,
  vmap = function(x, both) return lg.vmap(both)(x:unsqueeze(1)) end,
  -- A derivative of the gradient takes the composite forms, in place of the fused kernels.
  jvp = function(x, both)
    return unpack((lg.jvp(function(a) return { both(a) } end, x, lg.ones_like(x))))
  end,
}

local function compare(faults, case, what, tolerance, run)
  local ok, problem = pcall(function()
    local y, gradient = run()
    helper.holds(y, case[3], tolerance)
    what = what .. ", gradient"
    if case[4] then helper.holds(gradient, case[4], tolerance) end
  end)
  if not ok then faults[#faults + 1] = ("%s [%s]: %s"):format(case[1], what, problem) end
end

local function each_trial(cases, dtypes, visit)
  for dtype in dtypes:gmatch("%w+") do
    for _, case in ipairs(cases) do
      if not (dtype:find("16") and (case.wide or cases.wide)) then
        visit(case, dtype, prepare(case, dtype, cases.seed))
      end
    end
  end
end

for category, cases in pairs(CATEGORIES) do
  describe(category, function()
    it("in every dtype and transform", function()
      local faults = {}
      each_trial(cases, DTYPES, function(case, dtype, ...)
        for mode, run in pairs(MODES) do
          local x, both = ...
          compare(
            faults,
            case,
            dtype .. " " .. mode,
            TOLERANCES[dtype],
            function() return run(x, both) end
          )
        end
      end)
      assert(#faults == 0, table.concat(faults, "\n"))
    end)

    it("when #compiled", function()
      local trials, inputs, faults = {}, {}, {}
      each_trial(cases, "float32", function(case, dtype, x, both)
        trials[#trials + 1], inputs[#inputs + 1] = { case = case, dtype = dtype, both = both }, x
      end)
      local outcomes = lg.compile(function(xs)
        local list = {}
        for i, trial in ipairs(trials) do
          list[i] = { trial.both(xs[i]) }
        end
        return list
      end)(inputs)
      for i, trial in ipairs(trials) do
        compare(
          faults,
          trial.case,
          trial.dtype,
          TOLERANCES[trial.dtype],
          function() return unpack(outcomes[i]) end
        )
      end
      assert(#faults == 0, table.concat(faults, "\n"))
    end)
  end)
end
