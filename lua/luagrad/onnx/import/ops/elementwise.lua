-- Operators on each element.
local FLOATS = require("luagrad.internal.check").FLOATS
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")
local raw = require("luagrad.io.raw")
local types = require("luagrad.onnx.import.types")

for name, ours in
  ([[Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Mish Neg
  Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh Not=logical_not
  BitwiseNot=bitwise_not]]):gmatch("(%w+)=?(%S*)")
do
  op(name, "x", function(_, x) return lg[ours ~= "" and ours or name:lower()](x) end)
end

for name, ours in
  ([[Add=add Sub=sub Mul=mul Equal=eq Less=lt LessOrEqual=le Greater=gt GreaterOrEqual=ge
  And=logical_and Or=logical_or Xor=logical_xor BitwiseAnd=bitwise_and BitwiseOr=bitwise_or
  BitwiseXor=bitwise_xor]]):gmatch("(%w+)=(%S+)")
do
  op(name, "a b", function(_, x, y) return lg[ours](x, y) end)
end

---@param combine function
---@return fun(a: table, ...: luagrad.Tensor): luagrad.Tensor
local function folding(combine)
  return function(_, total, ...)
    for _, x in ipairs({ ... }) do
      total = combine(total, x)
    end
    return total
  end
end

local sum = folding(lg.add)
op("Sum", "first rest*", sum)
op("Mean", "first rest*", function(a, ...) return sum(a, ...) / select("#", ...) end)
op("Max", "first rest*", folding(lg.maximum))
op("Min", "first rest*", folding(lg.minimum))

op(
  "Div",
  "a b",
  function(_, x, y) return FLOATS[x.dtype] and x / y or x:div(y, { rounding_mode = "trunc" }) end
)
op("Mod", "a b | fmod=0", function(a, x, y) return a.fmod == 0 and x % y or x:fmod(y) end)
op("Pow", "x y:scalar", function(_, x, y)
  local is_whole = type(y) == "number" and y % 1 == 0 and y >= 0
    or lg.is_tensor(y) and not FLOATS[y.dtype]
  return ((FLOATS[x.dtype] or is_whole) and x or x:to("float64")):pow(y):to(x.dtype)
end)
op("BitShift", "x y | direction:string!", function(a, x, y)
  if a.direction == "LEFT" then return x:bitwise_left_shift(y) end
  if a.direction == "RIGHT" then return x:bitwise_right_shift(y) end
  fail("the direction must be LEFT or RIGHT")
end)
op("Where", "condition x y", function(_, ...) return lg.where(...) end)
op("Identity", "x:any", function(_, x) return x end)
op("Clip", "x min:scalar? max:scalar? | min max", function(a, x, min, max)
  min, max = min or a.min, max or a.max
  return (min or max) and x:clamp(min, max):to(x.dtype) or x
end)
op("IsInf", "x | detect_negative=1 detect_positive=1", function(a, x)
  if a.detect_negative ~= 0 and a.detect_positive ~= 0 then return x:isinf() end
  return x:eq(
    a.detect_negative ~= 0 and -math.huge or a.detect_positive ~= 0 and math.huge or 0 / 0
  )
end)

--- An op that is one formula of `x` and of its attributes.
---@param name string
---@param attributes string
---@param text string
local function formula(name, attributes, text)
  local names = attributes:gsub("=%S+", "")
  local f = fused(name, "x " .. names, text)
  op(name, "x | " .. attributes, function(a, x)
    local values = {}
    for attribute in names:gmatch("%S+") do
      values[#values + 1] = a[attribute]
    end
    return f(x, unpack(values)):to(x.dtype)
  end)
end

formula("Celu", "alpha=1", "where(x > 0, x, alpha * expm1(minimum(x, 0) / alpha))")
formula(
  "Selu",
  "alpha=1.67326319217681884765625 gamma=1.05070102214813232421875",
  "gamma * where(x > 0, x, alpha * expm1(minimum(x, 0)))"
)
formula("HardSigmoid", "alpha=0.2 beta=0.5", "clamp(alpha * x + beta, 0, 1)")
formula("HardSwish", "", "x * clamp(x / 6 + 0.5, 0, 1)")
formula("Shrink", "bias=0 lambd=0.5", "where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))")
formula("Softsign", "", "x / (1 + abs(x))")
formula("Swish", "alpha=1", "x * sigmoid(alpha * x)")
formula("ThresholdedRelu", "alpha=1", "where(x > alpha, x, 0)")

op("Elu", "x | alpha=1", function(a, x) return x:elu(a.alpha) end)
op("LeakyRelu", "x | alpha=0.01", function(a, x) return x:leaky_relu(a.alpha) end)
op("PRelu", "x slope", function(a, x, slope)
  -- Before opset 7 a vector went with the channels.
  if a.opset < 7 and slope.ndim == 1 then slope = op.spread(slope, x.ndim - 2) end
  return lg.where(x:lt(0), x * slope, x)
end)
op(
  "Gelu",
  "x | approximate=none/tanh",
  function(a, x) return x:gelu({ approximate = a.approximate }) end
)
op("GeGLU", "gate x | approximate=none/tanh", function(a, gate, x)
  local wide = gate:to(dtypes.traits[gate.dtype].compute)
  return (wide:gelu({ approximate = a.approximate }) * x):to(x.dtype)
end)
op(
  "SwiGLU",
  "gate x | alpha=1",
  function(a, gate, x) return op.by_name.Swish.convert(a, gate) * x end
)

local CASTING = " saturate=1 round_mode=up/down/nearest"

---@param a table
---@param x luagrad.Tensor
---@return luagrad.Tensor
local function cast(a, x)
  local to = a.to and op.dtype(a, a.to) or a.like
  return types.cast(x, to, a.saturate ~= 0, a.round_mode)
end

op("Cast", "x | to:type!" .. CASTING, cast)
op("CastLike", "x like:dtype |" .. CASTING, cast)

op("BitCast", "x | to:type!", function(a, x)
  local traits = dtypes.traits[a.to]
  if a.from or not traits or traits.size ~= dtypes.traits[x.dtype].size then
    fail("luagrad cannot take the bits of %s as %s", a.from or x.dtype, a.to)
  end
  if a.to == "bool" then return x:ne(0) end
  local plain, y = raw.on_host(x), lg.zeros(x.shape, { dtype = a.to })
  ffi.copy(y:data(), raw.address(plain), raw.length(plain))
  return y:to(plain.device):to(x.device)
end)
