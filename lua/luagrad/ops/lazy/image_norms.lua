-- Normalisation within each image.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fold = require("luagrad.internal.fold")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")

---@class luagrad.Ops
local ops = {}

local INSTANCE_OPTIONS = {
  eps = check.not_negative,
  momentum = check.fraction,
  running_mean = floats.check,
  running_var = floats.check,
  use_input_stats = check.boolean,
}
-- As in batch_norm, one batch that overflowed must not spoil the statistics for good.
local blend =
  fused("instance_norm", "old new rate", "where(isfinite(new), (1 - rate) * old + rate * new, old)")

---@class luagrad.InstanceNormOptions
---@field running_mean? luagrad.Tensor
---@field running_var? luagrad.Tensor
---@field use_input_stats? boolean If false, use the running statistics, and leave them as they are
---@field momentum? number How far they move toward the batch's averages; 0.1 unless given
---@field eps? number Added to the variance; 1e-5 unless given

--- Gives each channel of each example mean 0 and variance 1, and then scales and shifts it.
--- ```lua
--- print(lg.instance_norm(lg.randn(1, 2, 4)))
--- ```
---@param x luagrad.Tensor Batch x channels x one or more dimensions
---@param weight? luagrad.Tensor
---@param bias? luagrad.Tensor
---@param options? luagrad.InstanceNormOptions
---@return luagrad.Tensor
function ops.instance_norm(x, weight, bias, options)
  options = check.options(options, INSTANCE_OPTIONS)
  local shape, mean, var = dims.require(x, "x", 3), options.running_mean, options.running_var
  if type(mean) ~= type(var) or not mean and options.use_input_stats == false then
    fail("give both running_mean and running_var")
  end
  if options.use_input_stats == false then
    local statistics = { running_mean = mean, running_var = var, eps = options.eps }
    return lg.batch_norm(x, weight, bias, statistics)
  end
  if dims.count(shape, 3) == 1 then
    fail("needs more than one value a channel, but the shape is %s", shape)
  end
  if mean and (mean.shape ~= var.shape or mean.ndim ~= 1 or #mean ~= shape[2]) then
    fail("the running statistics must be {%d}, not %s and %s", shape[2], mean.shape, var.shape)
  end
  local y = lg.group_norm(x, math.max(shape[2], 1), weight, bias, { eps = options.eps })
  if mean then
    local rows, rate = floats.widen(x:detach(), "x"):flatten(3), options.momentum or 0.1
    mean, var = mean:detach(), var:detach()
    mean:copy_(blend(mean, rows:mean({ 1, 3 }), rate))
    var:copy_(blend(var, rows:var(3):mean(1), rate))
  end
  return y
end

local RESPONSE_OPTIONS = { alpha = check.number, beta = check.number, k = check.number }
local damp =
  fused("local_response_norm", "x sum alpha k beta", "x * exp(-beta * log(k + alpha * sum))")

--- Divides each element by `(k + alpha * m) ^ beta`, where `m` is the mean square over `size`
--- neighbouring channels, as in AlexNet.
--- ```lua
--- print(lg.local_response_norm(lg.randn(1, 6, 4, 4), 5).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x any more dimensions
---@param size integer
---@param options? { alpha?: number, beta?: number, k?: number } 1e-4, 0.75 and 1 unless given
---@return luagrad.Tensor
function ops.local_response_norm(x, size, options)
  options = check.options(options, RESPONSE_OPTIONS)
  local channels, wide, widths = dims.require(x, "x", 2)[2], floats.widen(x, "x"), {}
  for dim = 1, x.ndim do
    widths[dim] = { 0, 0 }
  end
  local before = math.min(math.floor(check.whole(size, "size", 1) / 2), channels)
  local after = math.min(math.floor((size - 1) / 2), channels)
  widths[2] = { before, after }
  local squares = wide:square():pad(widths)
  local sum = fold(
    squares:narrow(2, 1, channels),
    channels > 0 and before + after or 0,
    function(so_far, i) return so_far + squares:narrow(2, i + 1, channels) end
  )
  local alpha = (options.alpha or 1e-4) / size
  return damp(wide, sum, alpha, options.k or 1, options.beta or 0.75):to(x.dtype)
end
ops.local_response_norm = autocast.float32(ops.local_response_norm)

define.ops(ops)
