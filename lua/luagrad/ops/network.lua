-- Matrix products, softmax and the two commonest losses.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local loss = require("luagrad.internal.loss")
local scaled_mean = require("luagrad.internal.scaled_mean")

---@class luagrad.Ops
local ops = {}

--- The matrix product. A vector counts as one row on the left and one column on the right, and
--- leading dimensions broadcast.
--- ```lua
--- print(lg.ones(2, 3):matmul(lg.ones(3, 4)))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return luagrad.Tensor
function ops.matmul(a, b) return engine.matmul(a, b) end
ops.matmul = autocast.lower_precision(ops.matmul)

--- `x:matmul(weight:t()) + bias` as one op.
--- ```lua
--- print(lg.linear(lg.ones(2, 3), lg.ones(4, 3), lg.zeros(4)))
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor|luagrad.QuantizedWeight Outputs x inputs
---@param bias? luagrad.Tensor
---@return luagrad.Tensor
function ops.linear(x, weight, bias)
  if type(weight) == "table" and weight._quantized then return weight:linear(x, bias) end
  return engine.linear(x, weight, check.optional_tensor(bias, "bias", 0))
end
ops.linear = autocast.lower_precision(ops.linear)

local SOFTMAX_OPTIONS = { dtype = check.dtype }

---@param x luagrad.Tensor
---@param dim any
---@param options any
---@return luagrad.Tensor x
---@return any dim
local function softmax_arguments(x, dim, options)
  dim, options = check.before_options(dim, options, SOFTMAX_OPTIONS)
  return options.dtype and engine.cast(x, options.dtype) or x, type(dim) == "nil" and -1 or dim
end

--- `exp(x)`, scaled to sum to 1 along `dim`.
--- ```lua
--- print(lg.tensor({ 1, 2, 3 }):softmax())
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table The last unless given
---@param options? { dtype?: luagrad.Dtype } Convert to `dtype` first
---@return luagrad.Tensor
function ops.softmax(x, dim, options) return engine.softmax(softmax_arguments(x, dim, options)) end
ops.softmax = autocast.float32(ops.softmax)

--- The logarithm of `softmax`, without its underflow.
--- ```lua
--- print(lg.tensor({ 1, 2, 3 }):log_softmax())
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table The last unless given
---@param options? { dtype?: luagrad.Dtype } Convert to `dtype` first
---@return luagrad.Tensor
function ops.log_softmax(x, dim, options)
  return engine.log_softmax(softmax_arguments(x, dim, options))
end
ops.log_softmax = autocast.float32(ops.log_softmax)

local ENTROPY_OPTIONS = {
  reduction = loss.REDUCTIONS,
  label_smoothing = check.fraction,
  ignore_index = check.whole,
  weight = check.tensor,
}

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function classes_last(x)
  local ndim = engine.ndim(x)
  if ndim <= 2 then return x end
  local order = { 1, [ndim] = 2 }
  for dim = 3, ndim do
    order[dim - 1] = dim
  end
  return engine.permute(x, order)
end

---@param logits luagrad.Tensor
---@param target luagrad.Tensor
---@param options table
---@return luagrad.Tensor
local function entropy_of_probabilities(logits, target, options)
  if logits.shape ~= target.shape then
    local text = 'a %s target holds probabilities, and needs shape %s, not %s; labels are "int64"'
    fail(text, target.dtype, logits.shape, target.shape)
  end
  if options.ignore_index then fail("ignore_index needs labels, not probabilities") end
  logits, target = classes_last(logits), classes_last(target)
  local smoothing = options.label_smoothing
  if smoothing then target = target * (1 - smoothing) + smoothing / logits:size(-1) end
  if options.weight then target = target * options.weight end
  -- A masked class has the logarithm -inf, which its probability of 0 must not turn into NaN.
  local logs = logits:log_softmax()
  logs = lg.where(target:eq(0), lg.where(logs:eq(-math.huge), 0, logs), logs)
  return loss.reduce(-(target * logs):sum(-1), options.reduction)
end
entropy_of_probabilities = autocast.float32(entropy_of_probabilities)

---@param logits luagrad.Tensor With the classes last
---@param labels luagrad.Tensor
---@param options table
---@return luagrad.Tensor losses
---@return luagrad.Tensor? counts How much each label counts in the mean, if not 1
local function entropy_of_labels(logits, labels, options)
  local weight, ignored = options.weight, options.ignore_index
  local smoothing = options.label_smoothing or 0
  local losses = engine.wide_cross_entropy(
    logits,
    labels,
    weight and 0 or smoothing,
    ignored ~= nil,
    ignored or 0
  )
  local counted = ignored and labels:to("int64"):ne(ignored)
  if not weight then return losses, counted and counted:to(losses.dtype) end

  local positions = counted and lg.where(counted, labels, 1) or labels
  local counts = weight:index_select(1, positions:reshape(labels:numel())):reshape(labels.shape)
  losses = loss.weigh(losses, counts)
  if smoothing > 0 then
    if counted then logits = lg.where(counted:unsqueeze(-1), logits, 0) end
    local spread = loss.weigh(logits:log_softmax(), weight):mean(-1)
    losses = losses * (1 - smoothing) - spread * smoothing
  end
  if not counted then return losses, counts end
  return lg.where(counted, losses, 0), lg.where(counted, counts, 0)
end

---@class luagrad.CrossEntropyOptions
---@field reduction? "mean"|"sum"|"none" The mean unless given
---@field label_smoothing? number The share of each label that is spread over all classes
---@field ignore_index? integer Labels equal to this count for nothing
---@field weight? luagrad.Tensor For each class. The mean divides by the labels' total weight

--- The cross-entropy between `logits` and a target. The logits are classes, batch x classes, or
--- batch x classes x more dimensions. The target is either integer labels from 1, without the class
--- dimension, or probabilities in the shape of the logits. If every label is ignored or has no
--- weight, the mean and its gradient are 0.
--- ```lua
--- print(lg.cross_entropy(lg.randn(2, 3), lg.tensor({ 3, 1 }, { dtype = "int64" })))
--- ```
---@param logits luagrad.Tensor
---@param target luagrad.Tensor
---@param options? luagrad.CrossEntropyOptions
---@return luagrad.Tensor
function ops.cross_entropy(logits, target, options)
  options = check.options(options, ENTROPY_OPTIONS)
  loss.check_classes(check.tensor(logits, "logits"), options.weight)
  if check.FLOATS[check.tensor(target, "target").dtype] then
    return entropy_of_probabilities(logits, target, options)
  end
  loss.check_label_shape(logits, target)
  local losses, counts = entropy_of_labels(classes_last(logits), target, options)
  local reduction = options.reduction or "mean"
  -- The losses of half logits are float32, since one may be too large when the mean is not.
  local dtype = engine.dtype_of(logits)
  local narrows = dtype ~= "float32"
    and not autocast.is_on()
    and (options.weight or logits).dtype == dtype
  if counts and reduction == "mean" then
    losses, reduction = loss.weighted_mean(losses, counts), "none"
  end
  return loss.reduce(losses, reduction, narrows and dtype or nil)
end

local SQUARED_ERROR_OPTIONS = { reduction = loss.REDUCTIONS }
local squared_error
local scaled_squared_error = fused("mse_loss", "a b scale", "d = (a - b) * scale; d * d")
local mean_found = ffi.new("double[1]")

---@type luagrad.ScaledLosses
local function squared_errors(input, target, scale)
  if scale then return scaled_squared_error(input, target, scale) end
  return engine.map2(squared_error, input, target)
end

--- The mean of `(input - target) ^ 2`. The shapes must be equal.
--- ```lua
--- print(lg.mse_loss(lg.tensor({ 1, 2 }), lg.tensor({ 1, 4 })))
--- ```
---@param input luagrad.Tensor
---@param target luagrad.Tensor
---@param options? { reduction?: "mean"|"sum"|"none" }
---@return luagrad.Tensor
function ops.mse_loss(input, target, options)
  options = check.options(options, SQUARED_ERROR_OPTIONS)
  loss.check_shapes(input, target)
  squared_error = squared_error or engine.formula_parse("mse_loss", "a b", "d = a - b; d * d")
  -- A square may be past the dtype's range when the mean is not. Only on the CPU does it cost
  -- nothing to try first, and look.
  local dtype = engine.dtype_of(input)
  local is_mean = (options.reduction or "mean") == "mean"
  if is_mean and (dtype == "float64" or engine.dtype_of(target) == "float64") then
    return scaled_mean(squared_errors, input, target, input:numel())
  end
  local is_narrow = dtype == "float16" and target.dtype == "float16"
  local may_overflow = is_mean and (dtypes.traits[dtype].largest or 0) >= 2 ^ 64
  if
    not may_overflow
    or engine.device_of(input) == "cpu" and engine.has_values(input) and engine.has_values(target)
  then
    local squares = engine.map2(squared_error, is_narrow and input:to("float32") or input, target)
    local y = loss.reduce(squares, options.reduction, is_narrow and "float16" or nil)
    if not may_overflow or not engine.has_values(y) then return y end
    engine.read(y, "float64", mean_found)
    if mean_found[0] ~= math.huge then return y end
  end
  local gaps = input - target
  return engine.cast(engine.sum_of_powers(gaps, nil, false, true) / gaps:numel(), gaps.dtype)
end
ops.mse_loss = autocast.float32(ops.mse_loss)

define.ops(ops)
