-- Signal processing.
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

local DOUBLE = { dtype = "float64" }

--- A window that is a sum of cosines.
---@param name string
---@param attributes string
---@param coefficients fun(a: table): number, number, number
local function window(name, attributes, coefficients)
  op(name .. "Window", "size:number | output_datatype:type periodic=1 " .. attributes, function(a)
    local turn = op.iota(a.size, "cpu"):to("float64")
      * (2 * math.pi / (a.periodic ~= 0 and a.size or a.size - 1))
    local level, first, second = coefficients(a)
    return (level - turn:cos() * first + (2 * turn):cos() * second):to(
      a.output_datatype or "float32"
    )
  end)
end

window("Hann", "", function() return 0.5, 0.5, 0 end)
window("Blackman", "", function() return 0.42, 0.5, 0.08 end)
window("Hamming", "alpha=0.54 beta=0.46", function(a)
  if a.opset < 29 then return 25 / 46, 21 / 46, 0 end
  return a.alpha, a.beta, 0
end)

op(
  "MelWeightMatrix",
  "bands:number length:number rate:number low:number high:number | output_datatype:type",
  function(a)
    local low, high = math.log(1 + a.low / 700), math.log(1 + a.high / 700)
    local mels = lg.range(0, a.bands + 1, DOUBLE) * ((high - low) / (a.bands + 2)) + low
    local edges = (mels:expm1() * 700 * (a.length + 1) / a.rate):floor()
    local left, centre, right =
      edges:narrow(1, 1, a.bands), edges:narrow(1, 2, a.bands), edges:narrow(1, 3, a.bands)
    local bin = op.iota(math.floor(a.length / 2) + 1, "cpu", 1)
    local slope =
      lg.where(bin:lt(centre), (bin - left) / (centre - left), (right - bin) / (right - centre))
    return lg.where(bin:eq(centre), 1, lg.where(bin:eq(right), 0, slope:maximum(0)))
      :to(a.output_datatype or "float32")
  end
)

--- A signal whose last dimension holds one real part, or a real and an imaginary one. It is
--- float64, since models take the phase of faint bins, which float32 would round to 0 / 0.
---@param x luagrad.Tensor
---@return luagrad.Tensor
local function signal(x)
  if x:size(-1) > 2 then fail("the last size must be 1 or 2, but the shape is %s", x.shape) end
  x = x:to("float64")
  return x:size(-1) == 1 and x:select(-1, 1) or x:view_as_complex()
end

op("DFT", "x length:number? axis:number? | axis inverse=0 onesided=0", function(a, x)
  local d = op.dim(a.axis or a.opset < 20 and 1 or -2, x.ndim)
  local name = (a.inverse ~= 0 and "i" or "") .. (a.onesided ~= 0 and "rfft" or "fft")
  local y = lg.fft[name](signal(x), { n = a.length, dim = d })
  return (y:is_complex() and y:view_as_real() or y:unsqueeze(-1)):to(x.dtype)
end)

op("STFT", "x step:number window? length:number? | onesided=1", function(a, x, weights)
  -- Exporters leave out the last dimension of a real signal.
  local samples = signal(x.ndim == 2 and x:unsqueeze(3) or x)
  local options = { hop_length = a.step, center = false, onesided = a.onesided ~= 0 }
  options.window = weights and weights:to("float64")
  local y = lg.stft(samples, a.length or weights and #weights or x:size(2), options)
  return y:transpose(2, 3):view_as_real():to(x.dtype)
end)
