-- Quantizing, dequantizing, and the products of quantized tensors.
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")
local types = require("luagrad.onnx.import.types")
local windows = require("luagrad.onnx.import.ops.windows")

--- A scale or a zero point in a shape that broadcasts to `x`: one for all of it, for each position
--- along an axis, or for each block of positions.
---@param a table
---@param x luagrad.Tensor
---@param p luagrad.Tensor
---@return luagrad.Tensor
local function aligned(a, x, p)
  if p:numel() == 1 then return p:reshape({}) end
  local d = op.dim(a.axis, x.ndim)
  if a.block_size > 0 then return p:repeat_interleave(a.block_size, d):narrow(d, 1, x:size(d)) end
  if p.ndim ~= 1 or #p ~= x:size(d) then
    fail("a scale of shape %s does not fit shape %s", p.shape, x.shape)
  end
  return op.spread(p, x.ndim - d)
end

--- Rounds `x` to the type `name`, after adding a zero point.
---@param x luagrad.Tensor
---@param zero luagrad.Operand
---@param name string
---@param saturates? boolean
---@return luagrad.Tensor
local function quantize(x, zero, name, saturates)
  if not name:find("int") then return types.cast(x + zero, name, saturates) end
  return (x:round():to("float32") + zero):clamp(types.range(name)):to(types.carrier(name))
end

op(
  "QuantizeLinear",
  "x scale zero? | axis=1 block_size=0 output_dtype:type precision:type saturate=1",
  function(a, x, scale, zero)
    local precision = a.precision or scale.dtype
    local name = a.output_dtype or zero and zero.dtype or "uint8"
    local steps = x:to(precision) / aligned(a, x, scale):to(precision)
    return quantize(steps, zero and aligned(a, x, zero) or 0, name, a.saturate ~= 0)
  end
)

op(
  "DequantizeLinear",
  "x scale zero? | axis=1 block_size=0 output_dtype:type",
  function(a, x, scale, zero)
    local steps = x:to("float32")
    if zero then steps = steps - aligned(a, x, zero):to("float32") end
    return (steps * aligned(a, x, scale)):to(op.dtype(a, a.output_dtype or scale.dtype))
  end
)

op("DynamicQuantizeLinear", "x", function(_, x)
  x = x:detach()
  local low, high = x:min():minimum(0), x:max():maximum(0)
  local scale = lg.where(low:eq(high), 1, (high - low) / 255)
  local zero = quantize(-low / scale, 0, "uint8")
  return quantize(x / scale, zero, "uint8"), scale, zero
end)

--- A quantized tensor less its zero point, in float64, where its sums of products are exact.
---@param x luagrad.Tensor
---@param zero? luagrad.Tensor
---@param trailing integer The dimensions after the one that a vector of zero points goes with
---@return luagrad.Tensor
local function centred(x, zero, trailing)
  if not zero then return x:to("float64") end
  return x:to("float64") - (zero.ndim == 1 and op.spread(zero, trailing) or zero)
end

op(
  "MatMulInteger",
  "a b a_zero? b_zero?",
  function(_, x, w, x_zero, w_zero)
    return centred(x, x_zero, math.min(x.ndim - 1, 1)):matmul(centred(w, w_zero, 0)):to("int32")
  end
)

op(
  "ConvInteger",
  "x w x_zero? w_zero? |" .. windows.CONVOLUTION,
  function(a, x, w, x_zero, w_zero)
    return windows
      .convolve(a, centred(x, x_zero, 0), centred(w, w_zero, w.ndim - 1))
      :round()
      :to("int32")
  end
)

local OPERANDS = "x x_scale x_zero w w_scale w_zero y_scale y_zero "

op("QLinearMatMul", OPERANDS, function(a, x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero)
  local trailing = math.min(x.ndim - 1, 1)
  local sums = centred(x, x_zero, trailing):matmul(centred(w, w_zero, 0))
  x_scale = x_scale.ndim == 1 and op.spread(x_scale, trailing) or x_scale
  local scale = x_scale:to("float32") * w_scale / y_scale
  return quantize(sums * scale, y_zero, a.output_dtype or y_zero.dtype, true)
end)

op(
  "QLinearConv",
  OPERANDS .. "bias? |" .. windows.CONVOLUTION,
  function(a, x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
    bias = bias and bias:to("float64")
    local sums = windows.convolve(a, centred(x, x_zero, 0), centred(w, w_zero, w.ndim - 1), bias)
    return quantize(sums * op.spread(x_scale * w_scale / y_scale, x.ndim - 2), y_zero, y_zero.dtype)
  end
)
