-- Normalisation.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local shapes = require("luagrad.internal.shape")

---@class luagrad.Ops
local ops = {}

local optional = check.optional_tensor

local EPS = 1e-5
local OPTIONS = { eps = check.not_negative }

--- Runs a norm of the last dimension over as many as `normalized_shape`, or else the weight, has.
---@param norm function The engine's
---@param x luagrad.Tensor
---@param options { normalized_shape?: integer[] }
---@param weight luagrad.Operand
---@param bias luagrad.Operand
---@param eps number
---@return luagrad.Tensor
local function over_last_dims(norm, x, options, weight, bias, eps)
  local sizes, shaped = options.normalized_shape, type(weight) == "number" and bias or weight
  if not sizes then
    if type(shaped) == "number" or engine.ndim(shaped) < 2 then
      return norm(x, weight, bias, eps)
    end
    sizes = shaped.shape
  end
  local shape = check.tensor(x, "x").shape
  local first = #shape - #sizes + 1
  if #sizes == 0 or first < 1 or not shapes.equal({ unpack(shape, first) }, sizes) then
    fail("the shape %s does not end in %s", shape, shapes.format(sizes))
  end
  if #sizes == 1 then return norm(x, weight, bias, eps) end
  local function flat(values)
    if type(values) == "number" then return values end
    if shapes.equal(values.shape, sizes) then return values:flatten() end
    fail("the weight and bias need shape %s, not %s", shapes.format(sizes), values.shape)
  end
  return engine.reshape(norm(x:flatten(first), flat(weight), flat(bias), eps), shape)
end

local ROW_OPTIONS = {
  eps = OPTIONS.eps,
  normalized_shape = function(sizes, name) check.list(sizes, name, check.whole) end,
}

--- Gives each row of the last dimension mean 0 and variance 1, and then scales and shifts it. A row
--- spans several dimensions if `weight` or the option `normalized_shape` does. `eps`, 1e-5 unless
--- given, is added to the variance.
--- ```lua
--- print(lg.layer_norm(lg.tensor({ 1, 2, 3 })))
--- ```
---@param x luagrad.Tensor
---@param weight? luagrad.Tensor
---@param bias? luagrad.Tensor
---@param options? { eps?: number, normalized_shape?: integer[] }
---@return luagrad.Tensor
function ops.layer_norm(x, weight, bias, options)
  options = check.options(options, ROW_OPTIONS)
  local factor, shift = optional(weight, "weight", 1), optional(bias, "bias", 0)
  return over_last_dims(engine.layer_norm, x, options, factor, shift, options.eps or EPS)
end
ops.layer_norm = autocast.float32(ops.layer_norm)

local function rms_norm(x, weight, _, eps) return engine.rms_norm(x, weight, eps) end

--- Divides each row, as for `layer_norm`, by its root mean square, and then scales it. `eps` is
--- added to the mean square: unless given it is 2^-23, or 2^-52 for float64.
--- ```lua
--- print(lg.rms_norm(lg.tensor({ 3, 4 })))
--- ```
---@param x luagrad.Tensor
---@param weight? luagrad.Tensor
---@param options? { eps?: number, normalized_shape?: integer[] }
---@return luagrad.Tensor
function ops.rms_norm(x, weight, options)
  options = check.options(options, ROW_OPTIONS)
  local eps = check.tensor(x, "x").dtype == "float64" and 2 ^ -52 or 2 ^ -23
  return over_last_dims(rms_norm, x, options, optional(weight, "weight", 1), 0, options.eps or eps)
end
ops.rms_norm = autocast.float32(ops.rms_norm)

--- Gives each group of channels in each example mean 0 and variance 1, and then scales and shifts
--- each channel.
--- ```lua
--- print(lg.group_norm(lg.randn(1, 4, 3), 2))
--- ```
---@param x luagrad.Tensor Batch x channels x any more dimensions
---@param groups integer
---@param weight? luagrad.Tensor
---@param bias? luagrad.Tensor
---@param options? { eps?: number } `eps`, 1e-5 unless given, is added to the variance
---@return luagrad.Tensor
function ops.group_norm(x, groups, weight, bias, options)
  local eps = check.options(options, OPTIONS).eps or EPS
  local factor, shift = optional(weight, "weight", 1), optional(bias, "bias", 0)
  return engine.group_norm(x, groups, factor, shift, eps)
end
ops.group_norm = autocast.float32(ops.group_norm)

local BATCH_OPTIONS = {
  eps = OPTIONS.eps,
  momentum = function(value, name)
    if type(value) ~= "cdata" then return check.number(value, name, 0, 1) end
    if check.tensor(value, name).ndim > 0 then
      fail("momentum must be one number, not %s", value.shape)
    end
  end,
  running_mean = check.tensor,
  running_var = check.tensor,
  training = check.boolean,
}

---@param x luagrad.Tensor
---@param values luagrad.Operand
---@param name string
---@return luagrad.Operand
local function check_channels(x, values, name)
  if type(values) == "number" then return values end
  local tensor = values --[[@as luagrad.Tensor]]
  if tensor.ndim ~= 1 or #tensor ~= x:size(2) then
    fail(
      "for an input of shape %s the %s needs shape {%d}, not %s",
      x.shape,
      name,
      x:size(2),
      tensor.shape
    )
  end
  if not check.FLOATS[tensor.dtype] then
    fail("the %s must be floats, not %s", name, tensor.dtype)
  end
  return tensor
end

local scale_of = fused("batch_norm", "weight var eps", "weight / sqrt(var + eps)")
-- A compiled convolution takes this formula into its epilogue: see src/graph/convolutions.c.
local standardise =
  fused("batch_norm", "x mean scale bias", "scaled_difference(x, mean, scale) + bias")
local outgrows = fused(
  "batch_norm",
  "old var rate unbias largest",
  "isfinite(var + old) * ((1 - rate) * old + rate * var * unbias) > largest"
)
local blend

---@param x luagrad.Tensor
---@param weight luagrad.Operand
---@param bias luagrad.Operand
---@param options table
---@return luagrad.Tensor
local function use_running_statistics(x, weight, bias, options)
  if not options.running_mean then fail("give running_mean and running_var, or training = true") end
  local shape, dtype = { x:size(2) }, dtypes.traits[x.dtype].compute
  for i = 2, x.ndim - 1 do
    shape[i] = 1
  end
  local function spread(values)
    if type(values) == "number" then return values end
    return engine.reshape(engine.cast(values, dtype), shape)
  end
  weight, bias = check_channels(x, weight, "weight"), check_channels(x, bias, "bias")
  local variance = options.running_var
  variance = variance.dtype == "float64" and variance or engine.cast(variance, dtype)
  local scale = scale_of(weight, variance, options.eps or EPS)
  return standardise(x, spread(options.running_mean), spread(scale), spread(bias)):to(x.dtype)
end

---@class luagrad.BatchNormOptions
---@field running_mean? luagrad.Tensor
---@field running_var? luagrad.Tensor
---@field training? boolean Use the batch's own statistics, and move the running ones toward them
---@field momentum? number|luagrad.Tensor How far they move; 0.1 unless given
---@field eps? number Added to the variance; 1e-5 unless given

--- Gives each channel mean 0 and variance 1, and then scales and shifts it.
--- ```lua
--- print(lg.batch_norm(lg.randn(4, 2), nil, nil, { training = true }))
--- ```
---@param x luagrad.Tensor Batch x channels x any more dimensions
---@param weight? luagrad.Tensor
---@param bias? luagrad.Tensor
---@param options? luagrad.BatchNormOptions
---@return luagrad.Tensor
function ops.batch_norm(x, weight, bias, options)
  options = check.options(options, BATCH_OPTIONS)
  if check.tensor(x, "x").ndim < 2 then
    fail("an input of shape %s lacks a batch and channels", x.shape)
  end
  if not check.FLOATS[x.dtype] then fail("the input must be floats, not %s", x.dtype) end
  local factor, shift = optional(weight, "weight", 1), optional(bias, "bias", 0)
  local running = { options.running_mean, options.running_var }
  if type(running[1]) ~= type(running[2]) then
    fail("give both running_mean and running_var, or neither")
  end
  for i, statistic in ipairs(running) do
    check_channels(x, statistic, i == 1 and "running_mean" or "running_var")
  end
  if not options.training then return use_running_statistics(x, factor, shift, options) end

  local count = x:numel() / x:size(2)
  if count == 1 then
    fail("training needs more than one value a channel, but the shape is %s", x.shape)
  end
  local y, mean, variance = engine.batch_norm(x, factor, shift, options.eps or EPS)
  if running[1] and count > 1 then
    blend = blend
      or engine.formula_parse(
        "batch_norm",
        "old_mean old_var mean var rate unbias",
        -- One batch that overflowed, which a GradScaler skips, must not spoil them for good.
        "finite = isfinite(mean) * isfinite(var); "
          .. "where(finite, (1 - rate) * old_mean + rate * mean, old_mean), "
          .. "where(finite, (1 - rate) * old_var + rate * var * unbias, old_var)"
      )
    local rate, unbias = options.momentum or 0.1, count / (count - 1)
    -- lg.grad makes variables of all of a model's tensors, and they share its memory.
    running = { running[1]:detach(), running[2]:detach() }
    local stored = dtypes.traits[running[2].dtype]
    local largest_variance = 2 * dtypes.traits[x.dtype].largest ^ 2
    if stored.compute == "float32" and largest_variance > stored.largest then
      engine.check_none(
        outgrows(running[2], variance, rate, unbias, stored.largest),
        "batch_norm",
        "running_var would overflow its dtype: widen it, or scale the input down"
      )
    end
    engine.map_into(blend, running, { running[1], running[2], mean, variance, rate, unbias })
  end
  return y
end

define.ops(ops)
