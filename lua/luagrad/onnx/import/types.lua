-- ONNX's element types. Those of 8 bits or fewer that are no dtype of ours are *narrow*: their
-- values are carried exactly in a wider dtype.
local dtypes = require("luagrad.internal.dtypes")
local float8 = require("luagrad.io.float8")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")

local types = {}
local FLOAT8 = float8.FORMATS

--- A small float, or an integer type from `low` to `high`.
---@type table<string, table>
-- stylua: ignore
types.NARROW = {
  int4 = { bits = 4, low = -8, high = 7 }, uint4 = { bits = 4, low = 0, high = 15 },
  int2 = { bits = 2, low = -2, high = 1 }, uint2 = { bits = 2, low = 0, high = 3 },
  float8e4m3fn = FLOAT8.float8_e4m3fn, float8e4m3fnuz = FLOAT8.float8_e4m3fnuz,
  float8e5m2 = FLOAT8.float8_e5m2, float8e5m2fnuz = FLOAT8.float8_e5m2fnuz,
  float8e8m0 = FLOAT8.float8_e8m0fnu,
  float6e2m3 = { bits = 6, mantissa = 3, bias = 1, high = 7.5 },
  float6e3m2 = { bits = 6, mantissa = 2, bias = 3, high = 28 },
  float4e2m1 = { bits = 4, mantissa = 1, bias = 1, high = 6 },
}

--- The dtype that holds a type's values, if there is one.
---@param name string
---@return luagrad.Dtype
function types.carrier(name)
  local narrow = types.NARROW[name]
  if not narrow then return dtypes.traits[name] and name end
  return narrow.mantissa and "float32" or narrow.low < 0 and "int8" or "uint8"
end

--- The least and the greatest finite value of a type.
---@param name string
---@return number
---@return number
function types.range(name)
  local traits = types.NARROW[name] or dtypes.traits[name] --[[@as table]]
  local high = traits.high or traits.largest or 2 ^ traits.digits - 1
  if traits.mantissa or traits.largest then return -high, high end
  return traits.low or traits.digits < 8 * traits.size and -high - 1 or 0, high
end

--- The value that a narrow type's bits stand for.
---@param narrow table
---@param code integer
---@return number
function types.decode(narrow, code)
  if not narrow.low then return float8.decode(narrow, code) end
  return code > narrow.high and code - 2 ^ narrow.bits or code
end

local round_float = fused(
  "cast",
  "x least mantissa high overflow",
  "step = exp2(clamp(floor(log2(abs(x))), least, 128) - mantissa); y = round(x / step) * step; "
    .. "where(abs(y) > high, sign(y) * overflow, y)"
)

-- How each round_mode turns a logarithm into float8e8m0's exponent.
local EXPONENTS = {
  up = lg.ceil,
  down = lg.floor,
  nearest = function(x) return (x + math.log(4 / 3, 2) + 1e-12):floor() end,
}

--- `x` as values of the type `name`, in the dtype that carries them.
---@param x luagrad.Tensor
---@param name string
---@param saturates? boolean
---@param round_mode? string
---@return luagrad.Tensor
function types.cast(x, name, saturates, round_mode)
  local narrow = types.NARROW[name]
  if not narrow then return x:to(name) end
  local high = narrow.high
  if narrow.low then
    -- Integers wrap. A float out of range is undefined, and gives 0 as in ONNX's reference.
    if x.dtype:find("float") then
      x = lg.where(x:trunc():clamp(narrow.low, high):eq(x:trunc()), x, 0)
    end
    return ((x:to("int64") - narrow.low) % 2 ^ narrow.bits + narrow.low):to(types.carrier(name))
  end
  local y = x:to("float64")
  if narrow.mantissa == 0 then
    y = EXPONENTS[round_mode or "up"](y:abs():log2()):exp2()
    y = saturates and y:clamp(1 / high, high) or lg.where(y:gt(high), 0 / 0, y:maximum(1 / high))
  else
    local overflow = not saturates and narrow.overflow or high
    y = round_float(y, 1 - narrow.bias, narrow.mantissa, high, overflow)
  end
  return (narrow.has_one_zero and lg.where(y:eq(0), 0, y) or y):to("float32")
end

return types
