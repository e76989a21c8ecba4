-- nn.init: ways to fill a parameter.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local signature = require("luagrad.nn.signature")

--- Each function whose name ends in `_` fills a tensor in place, without recording, and returns it.
---@class luagrad.nn.init
local init = {}

local GAINS = { linear = 1, conv1d = 1, conv2d = 1, conv3d = 1, sigmoid = 1 }
GAINS.tanh, GAINS.relu, GAINS.selu = 5 / 3, math.sqrt(2), 3 / 4
local NONLINEARITIES =
  { "linear", "conv1d", "conv2d", "conv3d", "sigmoid", "tanh", "relu", "leaky_relu", "selu" }
local KAIMING = { a = check.number, mode = { "fan_in", "fan_out" }, nonlinearity = NONLINEARITIES }

---@param x luagrad.Tensor
---@param values luagrad.Operand
---@return luagrad.Tensor
local function fill(x, values)
  modes.no_grad(type(values) == "number" and lg.fill_ or lg.copy_, x, values)
  return x
end

--- Half types are drawn in float32, and rounded once.
---@param x any
---@param distribution fun(shape: integer[], options: table): luagrad.Tensor
---@param sizes? integer[]
---@return luagrad.Tensor
local function draw(x, distribution, sizes)
  if not check.INEXACT[check.tensor(x, "x").dtype] then
    fail("x must hold floats, not %s", x.dtype)
  end
  local dtype = dtypes.traits[x.dtype].compute
  return distribution(sizes or x.shape, { dtype = dtype, device = x.device })
end

---@param x any
---@return integer fan_in
---@return integer fan_out
local function fans(x)
  local sizes = check.tensor(x, "x").shape
  if #sizes < 2 then fail("x must have at least 2 dimensions, and is %s", sizes) end
  local window = dims.count(sizes, 3)
  return sizes[2] * window, sizes[1] * window
end

---@param x luagrad.Tensor
---@param gain? number
---@return number
local function xavier_deviation(x, gain)
  local fan_in, fan_out = fans(x)
  return check.number(gain or 1, "gain", 0) * math.sqrt(2 / math.max(fan_in + fan_out, 1))
end

---@param x luagrad.Tensor
---@param options? table
---@return number
local function kaiming_deviation(x, options)
  options = check.options(options, KAIMING)
  local fan_in, fan_out = fans(x)
  local gain = init.calculate_gain(options.nonlinearity or "leaky_relu", options.a or 0)
  return gain / math.sqrt(math.max(options.mode == "fan_out" and fan_out or fan_in, 1))
end

--- The recommended gain for a nonlinearity, which preserves the variance of activations.
--- ```lua
--- print(nn.init.calculate_gain("relu"))
--- ```
---@param nonlinearity string
---@param negative_slope? number For "leaky_relu"
---@return number
function init.calculate_gain(nonlinearity, negative_slope)
  return GAINS[check.choice(nonlinearity, "nonlinearity", NONLINEARITIES)]
    or math.sqrt(2 / (1 + check.number(negative_slope or 0.01, "negative_slope") ^ 2))
end

--- One value throughout.
--- ```lua
--- print(nn.init.constant_(nn.Linear(3, 2).weight, 0.5))
--- ```
---@param x luagrad.Tensor
---@param value number
---@return luagrad.Tensor x
function init.constant_(x, value)
  check.tensor(x, "x")
  return fill(x, check.number(value, "value"))
end

--- Zeros.
--- ```lua
--- print(nn.init.zeros_(nn.Linear(3, 2).weight))
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor x
function init.zeros_(x) return init.constant_(x, 0) end

--- Ones.
--- ```lua
--- print(nn.init.ones_(nn.Linear(3, 2).weight))
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor x
function init.ones_(x) return init.constant_(x, 1) end

--- Uniform between `low` and `high`: 0 and 1 unless given.
--- ```lua
--- print(nn.init.uniform_(nn.Linear(3, 2).weight, -1, 1))
--- ```
---@param x luagrad.Tensor
---@param low? number
---@param high? number
---@return luagrad.Tensor x
function init.uniform_(x, low, high)
  if check.is_complex(x) then
    init.uniform_(x:detach():view_as_real(), low, high)
    return x
  end
  low = check.number(low or 0, "low")
  return fill(x, draw(x, lg.rand):mul_(check.number(high or 1, "high", low) - low):add_(low))
end

--- Normal, with mean 0 and standard deviation 1 unless given.
--- ```lua
--- print(nn.init.normal_(nn.Linear(3, 2).weight, 0, 0.02))
--- ```
---@param x luagrad.Tensor
---@param mean? number
---@param std? number
---@return luagrad.Tensor x
function init.normal_(x, mean, std)
  mean, std = check.number(mean or 0, "mean"), check.number(std or 1, "std", 0)
  return fill(x, draw(x, lg.randn):mul_(std):add_(mean))
end

local from_share =
  fused("trunc_normal_", "share std mean low high", "clamp(ndtri(share) * std + mean, low, high)")

--- Normal, but only between `low` and `high`: -2 and 2 unless given.
--- ```lua
--- print(nn.init.trunc_normal_(nn.Linear(3, 2).weight, 0, 0.02))
--- ```
---@param x luagrad.Tensor
---@param mean? number
---@param std? number
---@param low? number
---@param high? number
---@return luagrad.Tensor x
function init.trunc_normal_(x, mean, std, low, high)
  mean, std = check.number(mean or 0, "mean"), check.number(std or 1, "std", 2 ^ -1022)
  low = check.number(low or -2, "low")
  high = check.number(high or 2, "high", low)
  local ends = lg.tensor({ low - mean, high - mean }, { dtype = "float64" })
    :div(std)
    :ndtr()
    :totable()
  local draws = draw(x, lg.rand):to("float64")
  -- A draw of exactly 0 would land on `low`, however far out that is.
  draws:mul_(1 - 2 ^ -24):add_(2 ^ -25):mul_(ends[2] - ends[1]):add_(ends[1])
  return fill(x, from_share(draws, std, mean, low, high))
end

--- Uniform, with a variance of gain^2 * 2 / (fan_in + fan_out).
--- ```lua
--- print(nn.init.xavier_uniform_(nn.Linear(3, 2).weight))
--- ```
---@param x luagrad.Tensor
---@param gain? number
---@return luagrad.Tensor x
function init.xavier_uniform_(x, gain)
  local bound = math.sqrt(3) * xavier_deviation(x, gain)
  return init.uniform_(x, -bound, bound)
end

--- Normal, with `xavier_uniform_`'s variance.
--- ```lua
--- print(nn.init.xavier_normal_(nn.Linear(3, 2).weight))
--- ```
---@param x luagrad.Tensor
---@param gain? number
---@return luagrad.Tensor x
function init.xavier_normal_(x, gain) return init.normal_(x, 0, xavier_deviation(x, gain)) end

--- Uniform, with a variance of gain^2 / fan. By default the gain is ReLU's and the fan is fan_in;
--- `a` is a leaky ReLU's slope.
--- ```lua
--- print(nn.init.kaiming_uniform_(nn.Linear(3, 2).weight))
--- ```
---@param x luagrad.Tensor
---@param options? { a?: number, mode?: "fan_in"|"fan_out", nonlinearity?: string }
---@return luagrad.Tensor x
function init.kaiming_uniform_(x, options)
  local bound = math.sqrt(3) * kaiming_deviation(x, options)
  return init.uniform_(x, -bound, bound)
end

--- Normal, with `kaiming_uniform_`'s variance.
--- ```lua
--- print(nn.init.kaiming_normal_(nn.Linear(3, 2).weight, { mode = "fan_out" }))
--- ```
---@param x luagrad.Tensor
---@param options? { a?: number, mode?: "fan_in"|"fan_out", nonlinearity?: string }
---@return luagrad.Tensor x
function init.kaiming_normal_(x, options)
  local deviation = kaiming_deviation(x, options)
  return init.normal_(x, 0, deviation)
end

--- A random matrix with orthonormal rows, or columns if there are fewer of those, times `gain`.
--- Dimensions after the first count as one.
--- ```lua
--- print(nn.init.orthogonal_(nn.Linear(3, 2).weight))
--- ```
---@param x luagrad.Tensor
---@param gain? number
---@return luagrad.Tensor x
function init.orthogonal_(x, gain)
  local columns, rows = fans(x), x:size(1)
  local q, r = lg.linalg.qr(draw(x, lg.randn, { math.max(rows, columns), math.min(rows, columns) }))
  q = q * r:diagonal():sign() * check.number(gain or 1, "gain")
  return fill(x, (rows < columns and q:t() or q):reshape(x.shape))
end

for name, names in pairs({
  constant_ = { "x", "val" },
  uniform_ = { "x", "a", "b" },
  normal_ = { "x", "mean", "std" },
  trunc_normal_ = { "x", "mean", "std", "a", "b" },
  xavier_uniform_ = { "x", "gain" },
  xavier_normal_ = { "x", "gain" },
  orthogonal_ = { "x", "gain" },
}) do
  init[name] = signature(init[name], names)
end

return define.submodule(init)
