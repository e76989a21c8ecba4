-- Writes the engine's elementwise formulas as ONNX nodes. A scalar op that ONNX lacks is a formula
-- of others, in the language of lg.elementwise.
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")

local scalars = {}

-- stylua: ignore
local NATIVE = {
  add = "Add", sub = "Sub", mul = "Mul", div = "Div", neg = "Neg", pow = "Pow", abs = "Abs",
  maximum = "Max", minimum = "Min", sign = "Sign", round = "Round", floor = "Floor", ceil = "Ceil",
  relu = "Relu", sqrt = "Sqrt", reciprocal = "Reciprocal", exp = "Exp", log = "Log", erf = "Erf",
  sigmoid = "Sigmoid", softplus = "Softplus", sin = "Sin", cos = "Cos", tan = "Tan", asin = "Asin",
  acos = "Acos", atan = "Atan", sinh = "Sinh", cosh = "Cosh", tanh = "Tanh", asinh = "Asinh",
  acosh = "Acosh", atanh = "Atanh", bitwise_and = "BitwiseAnd", bitwise_or = "BitwiseOr",
  bitwise_xor = "BitwiseXor", fmod = "Mod", where = "Where",
}
local INTEGER_NATIVE = { remainder = "Mod", trunc_divide = "Div" }
-- stylua: ignore
local TESTS = {
  eq = "Equal", lt = "Less", le = "LessOrEqual", gt = "Greater", ge = "GreaterOrEqual",
  isnan = "IsNaN", isinf = "IsInf",
}
local LOGICAL = { logical_and = "And", logical_or = "Or", logical_xor = "Xor", logical_not = "Not" }

--- Nests `format` around `innermost`, with %d from `count` down to 1.
---@param format string
---@param count integer
---@param innermost string
---@return string
local function nested(format, count, innermost)
  local text = "t = " .. innermost .. ";"
  for k = count, 1, -1 do
    text = text .. ("t = %s;"):format(format:gsub("%%d", k))
  end
  return text
end

local FORMULAS = {
  ne = "logical_not(a == b)",
  isfinite = "abs(a) < inf",
  square = "a * a",
  rsqrt = "1 / sqrt(a)",
  trunc = "where(a < 0, ceil(a), floor(a))",
  remainder = "r = fmod(a, b); where(logical_and(r ~= 0, logical_xor(r < 0, b < 0)), r + b, r)",
  floor_divide = "q = a / b; where(isfinite(q * b), round((a - a % b) / b), floor(q))",
  trunc_divide = "trunc(a / b)",
  xlogy = "where(logical_and(a == 0, b == b), 0, a * log(b))",
  xlog1py = "where(logical_and(a == 0, b == b), 0, a * log1p(b))",
  clamp = "minimum(maximum(a, b), c)",
  times = "p = a * b; where(logical_and(isnan(p), logical_and(a == a, b == b)), 0, p)",
  mask_tangent = "where(logical_and(a == 0, isnan(b)), 0, b)",
  drop_below = "where(abs(a) < b, 0, a)",
  add_square = "a + b * c * c",
  root_of_sum = "sqrt(a)",
  scaled_difference = "(a - b) * c",
  hypot = [[m = maximum(abs(a), abs(b)); r = minimum(abs(a), abs(b)) / m;
    where(logical_or(isinf(a), isinf(b)), inf, where(m == 0, 0, m * sqrt(1 + r * r)))]],
  atan2 = [[down = (a < 0) + (1 / a < 0); left = (b < 0) + (1 / b < 0);
    t = where(a == 0, 0 * (b == b), atan(where(abs(a) == abs(b), 1, abs(a / b))));
    t = where(left, pi - t, t); where(isnan(b), b, where(down, -t, t))]],
  exp2 = "2 ^ a",
  log2 = "log(a) * 1.4426950408889634",
  log10 = "log(a) * 0.4342944819032518",
  -- In these two, the rounding of u cancels (Kahan).
  expm1 = "u = exp(a); where(u == 1, a, where(abs(a) < 1, (u - 1) * (a / log(u)), u - 1))",
  log1p = "u = 1 + a; where(u == 1, a, where(abs(a) < 1, log(u) * (a / (u - 1)), log(u)))",
  logaddexp = "maximum(a, b) + log1p(exp(where(a == b, 0, -abs(a - b))))",
  logsigmoid = "-softplus(-a)",
  silu = "a * sigmoid(a)",
  mish = "a * tanh(softplus(a))",
  gelu = "a * (erf(a / 1.4142135623730951) + 1) * 0.5",
  gelu_tanh = "0.5 * a * (1 + tanh(0.7978845608028654 * (a + 0.044715 * a ^ 3)))",
  elu = "where(a > 0, a, expm1(a))",
  selu = "elu(a) * where(a > 0, 1.0507009873554805, 1.7580993408473768)",
  leaky_relu = "where(a > 0, a, a * b)",
  bell = "exp(-0.5 * a * a)",
  -- Laplace's continued fraction, where 1 - erf would cancel.
  erfcx = nested("%d / 2 / (a + t)", 48, "0")
    .. "where(a > 1.5, 0.5641895835477563 / (a + t), exp(a * a) * (1 - erf(a)))",
  erfc = "where(a > 1.5, exp(-a * a) * erfcx(a), 1 - erf(a))",
  -- Its tails, from far out for a large b, and otherwise from erfcx up to the sixth.
  erfc_fraction = nested("(maximum(a, 1) + %d - 1) / 2 / (b + t)", 48, "0")
    .. "far = t + where(a == 0, b, 0); k = 0.5641895835477563 / erfcx(b);"
    .. nested("where(a > 6 - %d, (6 - %d) / 2 / t - b, t)", 5, "where(a > 0, k - b, k)")
    .. "where(b > 1.5, far, where(a > 6, nan, t))",
  ndtr = "0.5 * erfc(a * -0.7071067811865476)",
  log_ndtr = [[x = abs(a) * 0.7071067811865476; e = 0.5 * erfcx(x);
    where(a < 0, log(e) - x * x, log1p(-e * exp(-x * x)))]],
  -- Newton's method on log(ndtr), which is concave.
  ndtri = "p = log(minimum(a, 1 - a));" .. nested(
    "t - (log_ndtr(t) - p) * 1.2533141373155001 * erfcx(t * -0.7071067811865476)",
    5,
    "-sqrt(maximum(-2 * p - 1.3862943611198906, 0))"
  ) .. "t = where(p == -inf, p, t); where(a > 0.5, -t, t)",
  erfinv = [[t = -0.7071067811865476 * ndtri((1 - abs(a)) / 2);
    sign(a) * where(t < 1, t - (erf(t) - abs(a)) * 0.886226925452758 * exp(t * t), t)]],
  -- Stirling's series eight places on, and the reflection formula.
  lgamma = "x = where(a < 0.5, 1 - a, a); z = x + 8; w = 1 / (z * z);"
    .. nested("t * ((x + %d - 1) / z)", 8, "1")
    .. [[y = (x - 0.5) * log(z) - z - log(t) + 0.9189385332046728
        + (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w / 1188)))) / z;
      where(isinf(a), inf, where(a < 0.5, log(pi / abs(sin(pi * (a - round(a))))) - y, y))]],
  digamma = "x = where(a < 0.5, 1 - a, a); z = x + 8; w = 1 / (z * z);"
    .. nested("t + 1 / (x + %d - 1)", 8, "0.5 / z")
    .. [[y = log(z) - t - w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132))));
      r = a - round(a); where((a < 0) * (r == 0), nan, where(a < 0.5, y - pi / tan(pi * r), y))]],
}
-- ONNX has these for floats only.
-- stylua: ignore
local INTEGER_FORMULAS = {
  round = "a", floor = "a", ceil = "a", trunc = "a", relu = "maximum(a, 0)",
  isnan = "a < a", isinf = "a < a", isfinite = "a == a",
  floor_divide = "trunc_divide(a - a % b, b)", fmod = "a - trunc_divide(a, b) * b",
  bitwise_left_shift = "where((b < 0) + (b > 63), 0, a * 2 ^ clamp(b, 0, 62) * (1 + (b == 63)))",
  bitwise_right_shift = "where((b < 0) + (b > 62), -(a < 0), floor_divide(a, 2 ^ clamp(b, 0, 62)))",
}

---@type table<string, { steps: table[], results: integer[] }>
local known = {}

---@param formula any An lg_formula, which lives as long as the process
---@return { steps: table[], results: integer[] }
local function read(formula)
  local key = tostring(formula)
  if known[key] then return known[key] end
  local steps, results = {}, {}
  local view = ffi.new("lg_step_view") --[[@as any]]
  while engine.formula_read_step(formula, #steps + 1, view) ~= 0 do
    local step = { op = ffi.string(view.op), constant = view.constant }
    for i = 1, view.arg_count do
      step[i] = view.args[i - 1] + 1
    end
    steps[#steps + 1] = step
  end
  while engine.formula_result_step(formula, #results + 1) ~= 0 do
    results[#results + 1] = engine.formula_result_step(formula, #results + 1)
  end
  known[key] = { steps = steps, results = results }
  return known[key]
end

---@param formula any
---@return boolean
function scalars.is_identity(formula)
  local steps = read(formula).steps
  return #steps == 1 and steps[1].op == "input"
end

--- A tensor or a number in a formula. A test stays bool until it is calculated with.
---@class luagrad.export.Operand
---@field name? string
---@field dtype? luagrad.Dtype
---@field number? luagrad.export.Size
---@field inputs table<integer, boolean> Those of the outermost formula that it is made from

---@param b luagrad.export.Builder
---@param x luagrad.export.Operand
---@param dtype luagrad.Dtype
---@return string
local function as(b, x, dtype)
  if x.name then return b:cast(x.name, x.dtype, dtype) end
  return dtype == "bool" and b:cast(b:number(x.number, "float64"), "float64", dtype)
    or b:number(x.number, dtype)
end

local evaluate

---@param b luagrad.export.Builder
---@param op string
---@param args luagrad.export.Operand[]
---@param dtype luagrad.Dtype
---@return luagrad.export.Operand
local function apply(b, op, args, dtype)
  local is_float = dtypes.traits[dtype].category == "float"
  local text, op_type = FORMULAS[op], NATIVE[op] or TESTS[op] or LOGICAL[op]
  if not is_float and (INTEGER_FORMULAS[op] or INTEGER_NATIVE[op]) then
    text, op_type = INTEGER_FORMULAS[op], INTEGER_NATIVE[op]
  end
  if text then return evaluate(b, engine.formula_parse(op, "a b c", text), args, dtype)[1] end
  local names, y = {}, { inputs = {}, dtype = (TESTS[op] or LOGICAL[op]) and "bool" or dtype }
  for i, x in ipairs(args) do
    local is_test = LOGICAL[op] or op == "where" and i == 1
    names[i] = x.dtype == "bool" and is_test and x.name or as(b, x, dtype)
    if is_test and x.dtype ~= "bool" then names[i] = b:cast(names[i], dtype, "bool") end
    for k = 1, table.maxn(x.inputs) do
      y.inputs[k] = y.inputs[k] or x.inputs[k]
    end
  end
  if not op_type then b:refuse("needs %s, which ONNX has no counterpart for", op) end
  y.name = b:node(op_type --[[@as string]], names, { fmod = op == "fmod" or nil })
  return y
end

---@param b luagrad.export.Builder
---@param formula any
---@param inputs luagrad.export.Operand[]
---@param dtype luagrad.Dtype The one that every step is calculated in
---@return luagrad.export.Operand[]
function evaluate(b, formula, inputs, dtype)
  local parsed, values, results = read(formula), {}, {}
  for i, step in ipairs(parsed.steps) do
    if step.op == "input" or step.op == "constant" then
      values[i] = step.op == "input" and inputs[i] or { number = step.constant, inputs = {} }
    else
      local args = {}
      for k, position in ipairs(step) do
        args[k] = values[position]
      end
      values[i] = apply(b, step.op, args, dtype)
    end
  end
  for i, position in ipairs(parsed.results) do
    results[i] = values[position]
  end
  return results
end

--- A formula of `a`, `b` and `c`, which are tensors of one dtype, as is the result.
---@param b luagrad.export.Builder
---@param text string
---@param dtype luagrad.Dtype
---@param ... string
---@return string
function scalars.formula(b, text, dtype, ...)
  local inputs = {}
  for i, name in ipairs({ ... }) do
    inputs[i] = { name = name, dtype = dtype, inputs = {} }
  end
  return as(b, evaluate(b, engine.formula_parse("export", "a b c", text), inputs, dtype)[1], dtype)
end

--- Whether the inputs that `y` is made from broadcast to all of `shape`.
---@param op luagrad.export.Op
---@param y luagrad.export.Operand
---@param shape luagrad.export.Size[]
---@return boolean
local function fills(op, y, shape)
  local found = {}
  for i, x in ipairs(op.inputs) do
    for dim, size in ipairs(y.inputs[i] and x.shape or {}) do
      local at = dim + #shape - #x.shape
      found[at] = found[at] or size == shape[at]
    end
  end
  for dim = 1, #shape do
    if not found[dim] then return false end
  end
  return true
end

--- The rule for the op "map".
---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@return string ...
function scalars.map(b, op)
  local dtype, inputs, names = dtypes.traits[op.options.dtype].compute, {}, {}
  for i, x in ipairs(op.inputs) do
    local name = type(x) == "table" and b.names[x]
    inputs[i] = name and { name = name, dtype = x.dtype, inputs = { [i] = true } }
      or { number = x, inputs = {} }
  end
  for i, y in ipairs(evaluate(b, op.formula, inputs, dtype)) do
    local like, from = op.outputs[i], y.dtype == "bool" and "bool" or dtype
    local name = as(b, y, from)
    if not fills(op, y, like.shape) then name = b:expand(name, like.shape) end
    -- A float becomes a narrow integer by wrapping.
    if dtypes.traits[like.dtype].category == "integer" then
      name, from = b:cast(name, from, "int64"), "int64"
    end
    names[i] = b:cast(name, from, like.dtype)
  end
  return unpack(names)
end

return scalars
