-- Normalisation.
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

local KEEP = { keepdim = true }

--- A norm over the dimensions from `axis` on, whose weights may have any shape that broadcasts.
---@param normalise fun(x: luagrad.Tensor, scale: any, bias: any, options: table): luagrad.Tensor
---@param a table
---@param x luagrad.Tensor
---@param scale? luagrad.Tensor
---@param bias? luagrad.Tensor
---@return luagrad.Tensor
local function over_last(normalise, a, x, scale, bias)
  local d, options = op.dim(a.axis, x.ndim), { eps = a.epsilon }
  local function is_row(w) return not w or w.ndim == 1 and #w == x:size(-1) end
  if d == x.ndim and is_row(scale) and is_row(bias) then
    return normalise(x, scale, bias, options)
  end
  local y = normalise(x:flatten(d), nil, nil, options):reshape(x.shape)
  y = scale and y:to(scale.dtype) * scale or y
  return bias and y + bias or y
end

op(
  "LayerNormalization",
  "x scale bias? | axis=-1 epsilon=1e-5 stash_type:type",
  function(a, x, scale, bias)
    local y = over_last(lg.layer_norm, a, x, scale, bias)
    if a.outputs == 1 then return y end
    local dims = op.part(op.dims(nil, x.ndim), op.dim(a.axis, x.ndim))
    x = x:to(op.dtype(a, a.stash_type or "float32"))
    return y,
      x:mean(dims, KEEP),
      (x:var(dims, { keepdim = true, correction = 0 }) + a.epsilon):rsqrt()
  end
)

local function rms_norm(x, scale, bias, options)
  local y = lg.rms_norm(x, scale, options)
  return bias and y + bias or y
end
op(
  "RMSNormalization",
  "x scale | axis=-1 epsilon=1e-5 stash_type:type",
  function(...) return over_last(rms_norm, ...) end
)

op(
  "InstanceNormalization",
  "x scale bias | epsilon=1e-5",
  function(a, x, scale, bias) return x:group_norm(x:size(2), scale, bias, { eps = a.epsilon }) end
)

op(
  "GroupNormalization",
  "x scale bias | epsilon=1e-5 num_groups! stash_type:type",
  function(a, x, scale, bias)
    -- Before opset 21 the weights went with the groups.
    if #scale == a.num_groups then
      local count = x:size(2) / a.num_groups
      scale, bias = scale:repeat_interleave(count), bias:repeat_interleave(count)
    end
    return x:group_norm(a.num_groups, scale, bias, { eps = a.epsilon })
  end
)

op(
  "BatchNormalization",
  "x scale bias mean var | epsilon=1e-5 momentum=0.9 spatial=1 training_mode=0",
  function(a, x, scale, bias, mean, var)
    if a.spatial == 0 then fail("luagrad lacks spatial = 0") end
    local images = x.ndim == 1 and x:unsqueeze(2) or x
    if a.training_mode == 0 and (a.opset >= 14 or a.outputs == 1) then
      local options = { running_mean = mean, running_var = var, eps = a.epsilon }
      return images:batch_norm(scale, bias, options):reshape(x.shape)
    end
    local y = images:batch_norm(scale, bias, { training = true, eps = a.epsilon }):reshape(x.shape)
    local dims, wide = op.dims(nil, images.ndim), images:to(dtypes.traits[x.dtype].compute)
    table.remove(dims, 2)
    local function blend(old, new) return lg.lerp(new, old, a.momentum):to(old.dtype) end
    return y, blend(mean, wide:mean(dims)), blend(var, wide:var(dims, { correction = 0 }))
  end
)

op("MeanVarianceNormalization", "x | axes:list epsilon=1e-9", function(a, x)
  local axes = a.axes or { 0, 2, 3 }
  local dims = op.dims(axes[1] and axes, x.ndim)
  local deviation = x:std(dims, { keepdim = true, correction = 0 })
  return (x - x:mean(dims, KEEP)) / (deviation + a.epsilon)
end)

op("LpNormalization", "x | axis=-1 p=2", function(a, x)
  local norm = x:norm(op.dim(a.axis, x.ndim), { p = a.p, keepdim = true })
  return x / lg.where(norm:eq(0), 1, norm)
end)

op("LRN", "x | alpha=0.0001 beta=0.75 bias=1 size!", function(a, x)
  -- An even window has its extra channel after the centre, and ours has it before.
  local function turned(y) return a.size % 2 == 0 and y:flip(2) or y end
  local wide = turned(x):to(dtypes.traits[x.dtype].compute)
  local options = { alpha = a.alpha, beta = a.beta, k = a.bias }
  return turned(wide:local_response_norm(a.size, options)):to(x.dtype)
end)
