-- The 8-bit floats (Micikevicius et al., 2022), which are read as bfloat16: it holds them exactly.
local ffi = require("ffi")

local float8 = {}

--- A float of 8 bits or fewer.
---@class luagrad.SmallFloat
---@field bits integer
---@field mantissa integer The bits after the point. With none there is no sign and no zero either
---@field bias integer
---@field high number The largest finite value. Codes past it are NaN
---@field overflow? number NaN or infinity, if there is a code for what is too large
---@field has_one_zero? boolean The code of -0 is NaN

local NAN = 0 / 0

--- By PyTorch's names.
---@type table<string, luagrad.SmallFloat>
-- stylua: ignore
float8.FORMATS = {
  float8_e4m3fn = { bits = 8, mantissa = 3, bias = 7, high = 448, overflow = NAN },
  float8_e5m2 = { bits = 8, mantissa = 2, bias = 15, high = 57344, overflow = math.huge },
  float8_e8m0fnu = { bits = 8, mantissa = 0, bias = 127, high = 2 ^ 127 },
  float8_e4m3fnuz =
    { bits = 8, mantissa = 3, bias = 8, high = 240, overflow = NAN, has_one_zero = true },
  float8_e5m2fnuz =
    { bits = 8, mantissa = 2, bias = 16, high = 57344, overflow = NAN, has_one_zero = true },
}

float8.FROM_SAFETENSORS = {
  F8_E4M3 = "float8_e4m3fn",
  F8_E4M3FNUZ = "float8_e4m3fnuz",
  F8_E5M2 = "float8_e5m2",
  F8_E5M2FNUZ = "float8_e5m2fnuz",
  F8_E8M0 = "float8_e8m0fnu",
}

--- The value that a code stands for.
---@param format luagrad.SmallFloat
---@param code integer
---@return number
function float8.decode(format, code)
  if format.mantissa == 0 then return code == 255 and NAN or 2 ^ (code - format.bias) end
  local sign_bit, steps = 2 ^ (format.bits - 1), 2 ^ format.mantissa
  if code == sign_bit and format.has_one_zero then return NAN end
  local exponent, fraction = math.floor(code % sign_bit / steps), code % steps / steps
  local size = (math.min(exponent, 1) + fraction) * 2 ^ (math.max(exponent, 1) - format.bias)
  if size > format.high then size = fraction == 0 and format.overflow or NAN end
  return code >= sign_bit and -size or size
end

--- Widens, in place, the codes that fill the first half of a bfloat16 tensor's bytes.
---@param x luagrad.Tensor
---@param name string
function float8.widen(x, name)
  local values, bits = ffi.new("float[256]"), ffi.new("uint16_t[512]")
  for code = 0, 255 do
    values[code] = float8.decode(float8.FORMATS[name], code)
  end
  ffi.copy(bits, values, 256 * 4)
  local codes, elements = ffi.cast("uint8_t *", x:data()), ffi.cast("uint16_t *", x:data())
  for i = x:numel() - 1, 0, -1 do
    -- The upper half of a float.
    elements[i] = bits[2 * codes[i] + 1]
  end
end

return float8
