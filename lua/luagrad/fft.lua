-- lg.fft: discrete Fourier transforms. The engine's acts on the last dimension, and these move each
-- of theirs there in turn.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local keywords = require("luagrad.internal.keywords")

require("luagrad.internal.state").has_complex = true

---@class luagrad
---@field fft luagrad.fft

--- Discrete Fourier transforms, of any length in n log n time.
---@class luagrad.fft
local fft = {}

--- Which direction divides by the number of points: "backward" unless given. With "ortho", both
--- divide by its square root.
---@alias luagrad.FftNorm "backward"|"forward"|"ortho"

---@class luagrad.FftOptions
---@field n? integer The signal's length, to which it is cut or padded with zeros
---@field dim? integer The last unless given
---@field norm? luagrad.FftNorm

---@class luagrad.FftnOptions
---@field s? integer[] The signal's length along each dimension, where -1 is as if none were given
---@field dim? integer|integer[]
---@field norm? luagrad.FftNorm

local NORMS = { "backward", "forward", "ortho" }
local read_one = keywords("n dim norm", {
  n = function(value, name) check.whole(value, name, 1) end,
  dim = check.whole,
  norm = NORMS,
})
local read_many = keywords("s dim norm", {
  s = function(value, name) check.list(value, name, check.whole) end,
  dim = true,
  norm = NORMS,
})
local read_shift = keywords("dim", { dim = true })

---@alias luagrad.FftKind "fft"|"ifft"|"rfft"|"irfft"

---@param kind luagrad.FftKind
---@param x luagrad.Tensor
---@param dim integer
---@param length? integer
---@param norm? luagrad.FftNorm
---@return luagrad.Tensor
local function along(kind, x, dim, length, norm)
  local is_inverse, size = kind == "ifft" or kind == "irfft", x:size(dim)
  length = length or kind == "irfft" and 2 * (size - 1) or size
  local divides = (norm == "forward") ~= is_inverse
  local scale = norm == "ortho" and 1 / math.sqrt(length) or divides and 1 / length or 1
  local is_last = dim == x.ndim
  local y = is_last and x or engine.transpose(x, dim, -1)
  if kind == "rfft" or kind == "irfft" then
    y = engine[kind](y, length, scale)
  else
    y = engine.fft(y, length, is_inverse, scale)
  end
  return is_last and y or engine.transpose(y, dim, -1)
end

---@param kind luagrad.FftKind
---@param x luagrad.Tensor
---@param ... any
---@return luagrad.Tensor
local function over_one(kind, x, ...)
  local options = read_one(...)
  dims.require(x, "x", 1)
  return along(kind, x, dims.one(x, options.dim, -1), options.n, options.norm)
end

---@param kind luagrad.FftKind
---@param count? integer Of the last dimensions that it takes, unless the options say
---@param x luagrad.Tensor
---@param ... any
---@return luagrad.Tensor
local function over_many(kind, count, x, ...)
  local options = read_many(...)
  local lengths, listed = options.s, {}
  if options.dim then
    dims.require(x, "x", 1)
    listed = dims.list(x, options.dim)
  else
    count = count or lengths and #lengths or #dims.require(x, "x", 1)
    for i = 1, count do
      listed[i] = #dims.require(x, "x", count) - count + i
    end
  end
  if #listed == 0 then fail("needs at least one dimension") end
  if lengths and #lengths ~= #listed then
    fail("s has %d lengths for %d dimensions", #lengths, #listed)
  end
  local function step(step_kind, i)
    local length = lengths and lengths[i] ~= -1 and lengths[i] or nil
    x = along(step_kind, x, listed[i], length, options.norm)
  end
  -- Only the last dimension is halved, so it comes first from a real signal, and last to one.
  if kind == "rfft" then step(kind, #listed) end
  for i = 1, #listed - 1 do
    step((kind == "ifft" or kind == "irfft") and "ifft" or "fft", i)
  end
  if kind ~= "rfft" then step(kind, #listed) end
  return x
end

--- The Fourier transform along `dim`, the last unless given, of `x` cut or padded with zeros to `n`
--- points. Each argument after `x` may also be named in a last table.
--- ```lua
--- print(lg.fft.fft(lg.tensor({ 1, 2, 3 }), { norm = "ortho" }))
--- ```
---@param x luagrad.Tensor
---@param n? integer|luagrad.FftOptions
---@param dim? integer|luagrad.FftOptions
---@param norm? luagrad.FftNorm|luagrad.FftOptions
---@return luagrad.Tensor
function fft.fft(x, n, dim, norm) return over_one("fft", x, n, dim, norm) end

--- The inverse of `fft`.
--- ```lua
--- print(lg.fft.ifft(lg.fft.fft(lg.tensor({ 1, 2, 3 }))))
--- ```
---@param x luagrad.Tensor
---@param n? integer|luagrad.FftOptions
---@param dim? integer|luagrad.FftOptions
---@param norm? luagrad.FftNorm|luagrad.FftOptions
---@return luagrad.Tensor
function fft.ifft(x, n, dim, norm) return over_one("ifft", x, n, dim, norm) end

--- `fft` of a real signal, without the negative frequencies, which mirror the others: `n` points
--- give `floor(n / 2) + 1`.
--- ```lua
--- print(lg.fft.rfft(lg.tensor({ 1, 2, 3, 4 })))
--- ```
---@param x luagrad.Tensor
---@param n? integer|luagrad.FftOptions
---@param dim? integer|luagrad.FftOptions
---@param norm? luagrad.FftNorm|luagrad.FftOptions
---@return luagrad.Tensor
function fft.rfft(x, n, dim, norm) return over_one("rfft", x, n, dim, norm) end

--- The inverse of `rfft`. The length `n` is taken to be even unless given.
--- ```lua
--- print(lg.fft.irfft(lg.fft.rfft(lg.tensor({ 1, 2, 3 })), 3))
--- ```
---@param x luagrad.Tensor
---@param n? integer|luagrad.FftOptions
---@param dim? integer|luagrad.FftOptions
---@param norm? luagrad.FftNorm|luagrad.FftOptions
---@return luagrad.Tensor
function fft.irfft(x, n, dim, norm) return over_one("irfft", x, n, dim, norm) end

--- `fft` along two dimensions, the last two unless given.
--- ```lua
--- print(lg.fft.fft2(lg.ones(2, 4)))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.fft2(x, s, dim, norm) return over_many("fft", 2, x, s, dim, norm) end

--- The inverse of `fft2`.
--- ```lua
--- print(lg.fft.ifft2(lg.ones(2, 4)))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.ifft2(x, s, dim, norm) return over_many("ifft", 2, x, s, dim, norm) end

--- `fft2` of a real signal, without the negative frequencies of the last of its dimensions.
--- ```lua
--- print(lg.fft.rfft2(lg.ones(2, 4)))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.rfft2(x, s, dim, norm) return over_many("rfft", 2, x, s, dim, norm) end

--- The inverse of `rfft2`. The last length is taken to be even unless `s` is given.
--- ```lua
--- print(lg.fft.irfft2(lg.fft.rfft2(lg.ones(2, 4))))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.irfft2(x, s, dim, norm) return over_many("irfft", 2, x, s, dim, norm) end

--- `fft` along several dimensions: those in `dim`, or as many of the last as `s` has, or all.
--- ```lua
--- print(lg.fft.fftn(lg.ones(2, 2, 4)))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.fftn(x, s, dim, norm) return over_many("fft", nil, x, s, dim, norm) end

--- The inverse of `fftn`.
--- ```lua
--- print(lg.fft.ifftn(lg.ones(2, 2, 4)))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.ifftn(x, s, dim, norm) return over_many("ifft", nil, x, s, dim, norm) end

--- `fftn` of a real signal, without the negative frequencies of the last of its dimensions.
--- ```lua
--- print(lg.fft.rfftn(lg.ones(2, 2, 4)))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.rfftn(x, s, dim, norm) return over_many("rfft", nil, x, s, dim, norm) end

--- The inverse of `rfftn`. The last length is taken to be even unless `s` is given.
--- ```lua
--- print(lg.fft.irfftn(lg.fft.rfftn(lg.ones(2, 2, 4))))
--- ```
---@param x luagrad.Tensor
---@param s? integer[]|luagrad.FftnOptions
---@param dim? integer|integer[]|luagrad.FftnOptions
---@param norm? luagrad.FftNorm|luagrad.FftnOptions
---@return luagrad.Tensor
function fft.irfftn(x, s, dim, norm) return over_many("irfft", nil, x, s, dim, norm) end

---@param x luagrad.Tensor
---@param dim? integer|integer[]|{ dim?: integer|integer[] }
---@param direction 1|-1
---@return luagrad.Tensor
local function shift(x, dim, direction)
  local listed, shifts = dims.list(x, read_shift(dim).dim), {}
  if x.ndim == 0 or #listed == 0 then return x:clone() end
  for i, each in ipairs(listed) do
    shifts[i] = direction * math.floor(x:size(each) / 2)
  end
  return x:roll(shifts, listed)
end

--- Puts the frequencies in ascending order, with 0 in the middle, along `dim` or all dimensions.
--- ```lua
--- print(lg.fft.fftshift(lg.fft.fftfreq(5)))
--- ```
---@param x luagrad.Tensor
---@param dim? integer|integer[]
---@return luagrad.Tensor
function fft.fftshift(x, dim) return shift(x, dim, 1) end

--- The inverse of `fftshift`.
--- ```lua
--- print(lg.fft.ifftshift(lg.range(-2, 2)))
--- ```
---@param x luagrad.Tensor
---@param dim? integer|integer[]
---@return luagrad.Tensor
function fft.ifftshift(x, dim) return shift(x, dim, -1) end

---@class luagrad.FrequencyOptions: luagrad.MakeOptions
---@field d? number

local read_frequency = keywords(
  "d",
  { d = check.number, dtype = check.dtype, device = check.string, requires_grad = check.boolean }
)

---@param n integer
---@param is_half boolean
---@param ... any
---@return luagrad.Tensor
local function frequencies(n, is_half, ...)
  local options = read_frequency(...)
  local dtype, half = options.dtype or "float32", math.floor(check.whole(n, "n", 0) / 2)
  if not check.INEXACT[dtype] then check.refuse(dtype, "dtype", "a float") end
  local cycles = engine.iota(is_half and half + 1 or n, options.device) - 1
  if not is_half and n > 0 then cycles = (cycles + half) % n - half end
  local y = (cycles:to("float64") / (n * (options.d or 1))):to(dtype)
  if options.requires_grad then y.requires_grad = true end
  return y
end

--- The frequency of each element of `fft`'s result, in cycles per unit, for `n` samples that are
--- `d` units apart.
--- ```lua
--- print(lg.fft.fftfreq(4, 1 / 8000))
--- ```
---@param n integer
---@param d? number|luagrad.FrequencyOptions 1 unless given
---@param options? luagrad.FrequencyOptions
---@return luagrad.Tensor
function fft.fftfreq(n, d, options) return frequencies(n, false, d, options) end

--- `fftfreq` for the result of `rfft`.
--- ```lua
--- print(lg.fft.rfftfreq(4, 1 / 8000))
--- ```
---@param n integer
---@param d? number|luagrad.FrequencyOptions 1 unless given
---@param options? luagrad.FrequencyOptions
---@return luagrad.Tensor
function fft.rfftfreq(n, d, options) return frequencies(n, true, d, options) end

return define.submodule(fft)
