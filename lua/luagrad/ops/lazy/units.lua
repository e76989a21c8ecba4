-- Activations, dropouts and products that act on more than one element at a time.
local autocast = require("luagrad.internal.autocast")
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local shapes = require("luagrad.internal.shape")

---@class luagrad.Ops
local ops = {}

local sloped = fused("prelu", "x slope", "where(x > 0, x, 0) + where(x > 0, 0, x) * slope")

--- `x` where it is positive, and `weight * x` elsewhere.
--- ```lua
--- print(lg.prelu(lg.tensor({ { -1, -1 }, { 2, -2 } }), lg.tensor({ 0.1, 0.5 })))
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor One slope, or one for each channel, which is dimension 2
---@return luagrad.Tensor
function ops.prelu(x, weight)
  local channels = floats.check(x, "x").shape[2] or 1
  if check.tensor(weight, "weight"):numel() == 1 then return sloped(x, weight:reshape({})) end
  if weight.ndim ~= 1 or #weight ~= channels then
    fail("an input of shape %s needs 1 or %d slopes, not shape %s", x.shape, channels, weight.shape)
  end
  return sloped(x, dims.append(weight, x.ndim - 2))
end
ops.prelu = autocast.lower_precision(ops.prelu)

local gate = fused("glu", "a b", "a * sigmoid(b)")

--- The gated linear unit: the first half of `x` along `dim`, times the sigmoid of the second.
--- ```lua
--- print(lg.glu(lg.randn(2, 6)).shape)
--- ```
---@param x luagrad.Tensor
---@param dim? integer The last unless given
---@return luagrad.Tensor
function ops.glu(x, dim)
  dim = dims.one(x, dim, -1)
  if dims.require(floats.check(x, "x"), "x", 1)[dim] % 2 ~= 0 then
    fail("dimension %d of shape %s cannot be halved", dim, x.shape)
  end
  return gate(unpack(x:chunk(2, dim)))
end

--- Sparsemax (Martins and Astudillo, 2016): the probabilities nearest to `x` along `dim`. Unlike
--- `softmax`, it gives exact zeros.
--- ```lua
--- print(lg.tensor({ 1, 1.5, -1 }):sparsemax())
--- ```
---@param x luagrad.Tensor
---@param dim? integer The last unless given
---@return luagrad.Tensor
function ops.sparsemax(x, dim)
  dim = dims.one(x, dim, -1)
  local wide, keep = floats.widen(x, "x"), { keepdim = true }
  if x:numel() == 0 then return x:clone() end
  local count = dims.require(x, "x", 1)[dim]
  local z = wide - wide:detach():max(dim, keep)
  local sums = z:detach():sort(dim, { descending = true }):cumsum(dim)
  local ranks = dims.append(engine.iota(count, x.device), x.ndim - dim)
  local is_zero = z:le(((sums - 1) / ranks):max(dim, keep))
  -- The threshold again, from the support alone, which is all that its derivative needs.
  local threshold = (lg.where(is_zero, 0, z):sum(dim, keep) - 1) / (count - is_zero:sum(dim, keep))
  return lg.where(is_zero, 0, z - threshold):to(x.dtype)
end
ops.sparsemax = autocast.float32(ops.sparsemax)

local GUMBEL_OPTIONS = {
  tau = function(value, name)
    if lg.is_tensor(value) then return end
    if check.number(value, name, 0) == 0 then check.refuse(value, name, "more than 0") end
  end,
  hard = check.boolean,
  dim = check.whole,
}
local perturb = fused("gumbel_softmax", "x u tau", "(x - log(0 - log(maximum(u, 1e-30)))) / tau")

---@class luagrad.GumbelOptions
---@field tau? number|luagrad.Tensor The temperature; 1 unless given
---@field hard? boolean Give a one-hot draw, with the gradient of the soft one
---@field dim? integer The last unless given

--- A differentiable draw from the classes: the softmax of `logits` plus Gumbel noise.
--- ```lua
--- print(lg.gumbel_softmax(lg.randn(2, 3), { tau = 0.5, hard = true }))
--- ```
---@param logits luagrad.Tensor
---@param options? luagrad.GumbelOptions
---@return luagrad.Tensor
function ops.gumbel_softmax(logits, options)
  options = check.options(options, GUMBEL_OPTIONS)
  local wide, dim = floats.widen(logits, "logits"), dims.one(logits, options.dim, -1)
  local noise = engine.rand(logits.shape, "float32", logits.device)
  local y = perturb(wide, noise, options.tau or 1):softmax(dim)
  if options.hard and y:numel() > 0 then
    y = y:zeros_like():scatter(dim, y:argmax(dim, { keepdim = true }), 1) + (y - y:detach())
  end
  return y:to(logits.dtype)
end
ops.gumbel_softmax = autocast.float32(ops.gumbel_softmax)

local DROPOUT_OPTIONS = { training = check.boolean }
local thin = fused("dropout", "x scale", "where(scale == 0, 0, x * scale)")

---@param rank integer
---@param x any
---@param p any
---@param options any
---@return luagrad.Tensor
local function drop_channels(rank, x, p, options)
  p, options = check.before_options(p, options, DROPOUT_OPTIONS)
  axes.check_images(floats.check(x, "x"), rank)
  local ones = dims.constant(x, { unpack(x.shape, 1, x.ndim - rank) }, 1)
  local scales = lg.dropout(ones, p, options)
  return rawequal(scales, ones) and x or thin(x, dims.append(scales, rank))
end

--- `dropout` of whole channels of batch x channels x length. The batch may be left out.
--- ```lua
--- print(lg.dropout1d(lg.ones(1, 4, 3), 0.5))
--- ```
---@param x luagrad.Tensor
---@param p? number 0.5 unless given
---@param options? { training?: boolean }
---@return luagrad.Tensor
function ops.dropout1d(x, p, options) return drop_channels(1, x, p, options) end

--- `dropout` of whole channels of batch x channels x height x width. The batch may be left out.
--- ```lua
--- print(lg.dropout2d(lg.ones(1, 4, 2, 2), 0.5))
--- ```
---@param x luagrad.Tensor
---@param p? number 0.5 unless given
---@param options? { training?: boolean }
---@return luagrad.Tensor
function ops.dropout2d(x, p, options) return drop_channels(2, x, p, options) end

--- `dropout2d` for volumes.
--- ```lua
--- print(lg.dropout3d(lg.ones(1, 4, 2, 2, 2), 0.5).shape)
--- ```
---@param x luagrad.Tensor
---@param p? number 0.5 unless given
---@param options? { training?: boolean }
---@return luagrad.Tensor
function ops.dropout3d(x, p, options) return drop_channels(3, x, p, options) end

--- `a' * weight[k] * b + bias[k]` for each output `k`, over the last dimensions of `a` and `b`.
--- ```lua
--- print(lg.bilinear(lg.randn(5, 2), lg.randn(5, 3), lg.randn(4, 2, 3)).shape)
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor With the sizes of `a`, but for the last
---@param weight luagrad.Tensor Outputs x the width of `a` x that of `b`
---@param bias? luagrad.Tensor
---@return luagrad.Tensor
function ops.bilinear(a, b, weight, bias)
  local outputs, rows, columns = unpack(dims.require(weight, "weight", 3, 3))
  local left, right = dims.require(a, "a", 1), dims.require(b, "b", 1)
  local fits = table.remove(left) == rows and table.remove(right) == columns
  if not fits or not shapes.equal(left, right) then
    fail("inputs %s and %s do not suit a weight of shape %s", a.shape, b.shape, weight.shape)
  end
  if type(bias) ~= "nil" and dims.require(bias, "bias", 1, 1)[1] ~= outputs then
    fail("the bias must be {%d}, not %s", outputs, bias.shape)
  end
  -- The temporary has the batch times the two smallest of the weight's sizes.
  local y
  if outputs >= math.max(rows, columns) then
    y = lg.linear((a:unsqueeze(-1) * b:unsqueeze(-2)):flatten(-2), weight:flatten(2))
  else
    if rows > columns then
      a, b, weight = b, a, weight:transpose(2, 3)
    end
    local halves = lg.linear(b, weight:flatten(1, 2)):unflatten(-1, { outputs, weight:size(2) })
    y = halves:matmul(a:unsqueeze(-1)):squeeze(-1)
  end
  return bias and y + bias or y
end
ops.bilinear = autocast.lower_precision(ops.bilinear)

define.ops(ops)
