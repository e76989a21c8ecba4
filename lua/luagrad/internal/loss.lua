-- What the losses share.
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local fused = require("luagrad.internal.fused")

local loss = { REDUCTIONS = { "mean", "sum", "none" } }

--- A loss times its weight. An infinite loss that weighs nothing is 0.
loss.weigh = fused("weigh", "loss weight", "times(loss, weight)")
local ratio = fused("mean", "a b", "none = b == 0; where(none, 0, a / where(none, 1, b))")

--- For comparing shapes with no loop, which would keep the JIT compiler from the whole op.
---@param x luagrad.Tensor
---@return string
local function shape_bytes(x) return ffi.string(engine.shape(x), 8 * engine.ndim(x)) end

--- A column minus a row would silently become a matrix, so losses never broadcast.
---@param input any
---@param target any
function loss.check_shapes(input, target)
  if shape_bytes(check.tensor(input, "input")) == shape_bytes(check.tensor(target, "target")) then
    return
  end
  fail(
    "the input has shape %s and the target %s; losses never broadcast",
    input.shape,
    target.shape
  )
end

---@param logits luagrad.Tensor
---@param weight? luagrad.Tensor One for each class
function loss.check_classes(logits, weight)
  local ndim = logits.ndim
  if ndim == 0 then fail("logits of shape {} have no classes") end
  if weight and (weight.ndim ~= 1 or #weight ~= logits:size(math.min(ndim, 2))) then
    fail("a weight of shape %s does not suit logits of shape %s", weight.shape, logits.shape)
  end
end

---@param logits luagrad.Tensor
---@param labels luagrad.Tensor
function loss.check_label_shape(logits, labels)
  local ndim, sizes = engine.ndim(logits), engine.shape(logits)
  local fits, label_sizes = engine.ndim(labels) == ndim - 1, engine.shape(labels)
  for i = 0, fits and ndim - 2 or -1 do
    fits = fits and label_sizes[i] == sizes[i == 0 and 0 or i + 1]
  end
  if fits then return end
  fail(
    "logits of shape %s cannot take labels of shape %s: the classes are in dimension 2",
    logits.shape,
    labels.shape
  )
end

---@param losses luagrad.Tensor
---@param reduction? string The mean unless given
---@param dtype? luagrad.Dtype The result's, if the losses are wider
---@return luagrad.Tensor
function loss.reduce(losses, reduction, dtype)
  if reduction ~= "none" then
    losses = (reduction == "sum" and engine.sum or engine.mean)(losses)
  end
  return dtype and engine.cast(losses, dtype) or losses
end

--- The weighted mean of the losses. If the weights sum to 0, the mean and its gradient are 0.
---@param losses luagrad.Tensor Already weighted
---@param counts luagrad.Tensor
---@return luagrad.Tensor
function loss.weighted_mean(losses, counts)
  -- The share of labels that count may be too small for a half type.
  local dtype = dtypes.traits[losses.dtype].compute
  return ratio(losses:to(dtype):mean(), counts:to(dtype):mean()):to(losses.dtype)
end

return loss
