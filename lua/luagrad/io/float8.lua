-- The 8-bit floats (Micikevicius et al., 2022), which are read as bfloat16: it holds them exactly.
local ffi = require("ffi")

local float8 = {}

--- By PyTorch's names. `nan` lists the codes, and `infinity` is the magnitude that stands for it.
---@type table<string, { mantissa: integer, bias: integer, nan: integer[], infinity?: integer }>
float8.FORMATS = {
  float8_e4m3fn = { mantissa = 3, bias = 7, nan = { 127, 255 } },
  float8_e4m3fnuz = { mantissa = 3, bias = 8, nan = { 128 } },
  float8_e5m2 = { mantissa = 2, bias = 15, nan = { 125, 126, 127, 253, 254, 255 }, infinity = 124 },
  float8_e5m2fnuz = { mantissa = 2, bias = 16, nan = { 128 } },
  -- Only an exponent, with no sign and no zero.
  float8_e8m0fnu = { mantissa = 0, bias = 127, nan = { 255 } },
}

float8.FROM_SAFETENSORS = {
  F8_E4M3 = "float8_e4m3fn",
  F8_E4M3FNUZ = "float8_e4m3fnuz",
  F8_E5M2 = "float8_e5m2",
  F8_E5M2FNUZ = "float8_e5m2fnuz",
  F8_E8M0 = "float8_e8m0fnu",
}

--- The value of each code from 0 to 255.
---@param name string
---@return any values A C array of floats
local function values_of(name)
  local format, values = float8.FORMATS[name], ffi.new("float[256]")
  local steps = 2 ^ format.mantissa
  for code = 0, 127 do
    local exponent, fraction = math.floor(code / steps), code % steps / steps
    local value = (exponent == 0 and 2 * fraction or 1 + fraction) * 2 ^ (exponent - format.bias)
    values[code] = code == format.infinity and math.huge or value
    values[code + 128] = -values[code]
  end
  for code = 0, steps == 1 and 254 or -1 do
    values[code] = 2 ^ (code - format.bias)
  end
  for _, code in ipairs(format.nan) do
    values[code] = 0 / 0
  end
  return values
end

--- Widens, in place, the codes that fill the first half of a bfloat16 tensor's bytes.
---@param x luagrad.Tensor
---@param name string
function float8.widen(x, name)
  local bits = ffi.new("uint16_t[512]")
  ffi.copy(bits, values_of(name), ffi.sizeof(bits))
  local codes, elements = ffi.cast("uint8_t *", x:data()), ffi.cast("uint16_t *", x:data())
  for i = x:numel() - 1, 0, -1 do
    -- The upper half of a float.
    elements[i] = bits[2 * codes[i] + 1]
  end
end

return float8
