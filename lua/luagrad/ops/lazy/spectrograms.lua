-- The short-time Fourier transform, its inverse, and the windows that they use.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local keywords = require("luagrad.internal.keywords")
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")

---@class luagrad.Ops
local ops = {}
---@class luagrad.Functions
local functions = {}

---@class luagrad.FrameOptions
---@field hop_length? integer Between frames: a quarter of `n_fft` unless given
---@field win_length? integer `n_fft` unless given. A shorter window is centred among zeros
---@field window? luagrad.Tensor A vector of `win_length`: all ones unless given
---@field center? boolean Unless false, the signal is padded by half a frame at both ends
---@field normalized? boolean Whether the spectrum is divided by the square root of `n_fft`
---@field onesided? boolean Whether negative frequencies are left out, as for a real signal

---@class luagrad.StftOptions: luagrad.FrameOptions
---@field pad_mode? "reflect"|"constant"|"replicate"|"circular" "reflect" unless given
---@field return_complex? boolean If false, the result is as from `view_as_real`

---@class luagrad.IstftOptions: luagrad.FrameOptions
---@field length? integer Of the signal, which is cut or padded with zeros to it
---@field return_complex? boolean Whether the signal is complex

---@param value any
---@param name string
local function positive(value, name) check.whole(value, name, 1) end

local SHARED = {
  hop_length = positive,
  win_length = positive,
  window = check.tensor,
  center = check.boolean,
  normalized = check.boolean,
  onesided = check.boolean,
  return_complex = check.boolean,
}
---@type table<string, any>
local STFT = { pad_mode = { "reflect", "constant", "replicate", "circular" } }
local ISTFT = { length = positive }
for name, kind in pairs(SHARED) do
  STFT[name], ISTFT[name] = kind, kind
end
local ORDER = "hop_length win_length window"
local read_stft, read_istft = keywords(ORDER, STFT), keywords(ORDER, ISTFT)

--- The hop, and the window at the frame's length.
---@param n_fft integer
---@param options luagrad.FrameOptions
---@param like luagrad.Tensor Real, with the dtype and device for a window of ones
---@return integer
---@return luagrad.Tensor
local function framing(n_fft, options, like)
  local hop = options.hop_length or math.floor(check.whole(n_fft, "n_fft", 4) / 4)
  local length = check.whole(options.win_length or n_fft, "win_length", 1, n_fft)
  local window = options.window or dims.constant(like, { length }, 1)
  if dims.require(window, "window", 1, 1)[1] ~= length then
    fail("the window has %d elements, but win_length is %d", #window, length)
  end
  local before = math.floor((n_fft - length) / 2)
  return hop, length < n_fft and window:pad({ { before, n_fft - length - before } }) or window
end

--- The position in the signal of each element of each frame, as {count, n_fft}.
---@param count integer
---@param n_fft integer
---@param hop integer
---@param device string
---@return luagrad.Tensor
local function frame_positions(count, n_fft, hop, device)
  return ((engine.iota(count, device) - 1) * hop):unsqueeze(2) + engine.iota(n_fft, device)
end

---@param x luagrad.Tensor
---@param before integer
---@param after integer
---@param mode? string
---@return luagrad.Tensor
local function pad_last(x, before, after, mode)
  local widths = {}
  for dim = 1, x.ndim do
    widths[dim] = dim == x.ndim and { before, after } or { 0, 0 }
  end
  return x:pad(widths, { mode = mode })
end

--- The short-time Fourier transform along the last dimension, as {..., frequencies, frames}. Each
--- argument after `n_fft` may also be named in a last table, with the other options.
--- ```lua
--- print(lg.stft(lg.randn(2, 1000), 64, { window = lg.hann_window(64) }):abs().shape)
--- ```
---@param x luagrad.Tensor
---@param n_fft integer The length of a frame
---@param hop_length? integer|luagrad.StftOptions
---@param win_length? integer|luagrad.StftOptions
---@param window? luagrad.Tensor|luagrad.StftOptions
---@param options? luagrad.StftOptions
---@return luagrad.Tensor
function ops.stft(x, n_fft, hop_length, win_length, window, options)
  options = read_stft(hop_length, win_length, window, options)
  dims.require(x, "x", 1)
  local hop, weights = framing(check.whole(n_fft, "n_fft", 1), options, engine.real(x))
  if options.center ~= false then
    local half = math.floor(n_fft / 2)
    x = pad_last(x, half, half, options.pad_mode or "reflect")
  end
  if x:size(-1) < n_fft then
    fail("a frame of %d does not fit a signal of %d", n_fft, x:size(-1))
  end
  local count = math.floor((x:size(-1) - n_fft) / hop) + 1
  local frames = engine.index_select(x, -1, frame_positions(count, n_fft, hop, x.device)) * weights
  if check.is_complex(frames) and options.onesided then
    fail("the spectrum of a complex signal or window cannot be onesided")
  end
  local transform = (check.is_complex(frames) or options.onesided == false) and "fft" or "rfft"
  local norm = options.normalized and "ortho" or nil
  local spectrum = lg.fft[transform](frames, { norm = norm }):transpose(-1, -2)
  return options.return_complex == false and engine.view_as_real(spectrum) or spectrum
end

--- The inverse of `stft`, given the same options, by weighted overlap-add (Griffin and Lim, 1984).
--- It is an error if the windows leave a sample of the result uncovered.
--- ```lua
--- local x, window = lg.randn(100), lg.hann_window(16)
--- print(x:stft(16, { window = window }):istft(16, { window = window, length = 100 }) - x)
--- ```
---@param spectrum luagrad.Tensor Complex, as {..., frequencies, frames}
---@param n_fft integer
---@param hop_length? integer|luagrad.IstftOptions
---@param win_length? integer|luagrad.IstftOptions
---@param window? luagrad.Tensor|luagrad.IstftOptions
---@param options? luagrad.IstftOptions
---@return luagrad.Tensor
function ops.istft(spectrum, n_fft, hop_length, win_length, window, options)
  options = read_istft(hop_length, win_length, window, options)
  local shape = dims.require(spectrum, "spectrum", 2)
  if not check.is_complex(spectrum) then
    fail("the spectrum must be complex, not %s", spectrum.dtype)
  end
  local hop, weights = framing(check.whole(n_fft, "n_fft", 1), options, engine.real(spectrum))
  local bins, count, half = shape[#shape - 1], shape[#shape], math.floor(n_fft / 2)
  local onesided = options.onesided or options.onesided == nil and bins ~= n_fft
  if bins ~= (onesided and half + 1 or n_fft) or count == 0 then
    fail("shape %s is not that of a spectrum with n_fft = %d", shape, n_fft)
  end
  if options.return_complex and onesided then fail("a onesided spectrum has a real signal") end
  if check.is_complex(weights) and not options.return_complex then
    fail("a complex window needs return_complex = true")
  end
  local transform = options.return_complex and lg.fft.ifft or lg.fft.irfft
  local frames =
    transform(spectrum:transpose(-1, -2), n_fft, -1, options.normalized and "ortho" or nil)

  local total, first = n_fft + hop * (count - 1), options.center == false and 0 or half
  local length = options.length or total - 2 * first
  local kept = math.min(length, total - first)
  local positions = frame_positions(count, n_fft, hop, spectrum.device):flatten()
  local function overlap(parts)
    local sizes = dims.splice(parts.shape, parts.ndim - 1, parts.ndim, { total })
    local sums = dims.constant(parts, sizes, 0):index_add(-1, positions, parts:flatten(-2, -1))
    return sums:narrow(-1, first + 1, kept)
  end
  local envelope = overlap((weights * weights):expand(count, n_fft))
  local is_uncovered = envelope:detach():abs():lt(1e-11)
  engine.check_none(
    is_uncovered,
    "istft",
    "the windows do not overlap enough to cover every sample"
  )
  local signal = overlap(frames * weights) / envelope
  return kept < length and pad_last(signal, 0, length - kept) or signal
end

---@class luagrad.WindowOptions: luagrad.MakeOptions
---@field periodic? boolean Unless false, the symmetric window of one more point, less its last

---@class luagrad.HammingOptions: luagrad.WindowOptions
---@field alpha? number 0.54 unless given
---@field beta? number 0.46 unless given

---@class luagrad.KaiserOptions: luagrad.WindowOptions
---@field beta? number 12 unless given

---@param ... string The names of a window's own options, which are numbers
---@return fun(...: any): table
local function window_reader(...)
  local kinds = {
    periodic = check.boolean,
    dtype = check.dtype,
    device = check.string,
    requires_grad = check.boolean,
  }
  for _, name in ipairs({ ... }) do
    kinds[name] = check.number
  end
  return keywords("periodic", kinds)
end
local read_window, read_hamming = window_reader(), window_reader("alpha", "beta")
local read_kaiser = window_reader("beta")

---@param length integer
---@param options luagrad.WindowOptions
---@param shape fun(t: luagrad.Tensor): luagrad.Tensor Of float64 from -1 to 1
---@return luagrad.Tensor
local function sample(length, options, shape)
  local dtype = options.dtype or "float32"
  if not check.FLOATS[dtype] then check.refuse(dtype, "dtype", "a float") end
  local steps = check.whole(length, "length", 0) - (options.periodic == false and 1 or 0)
  local i = engine.iota(length):to("float64")
  local values = length == 1 and i or shape((2 * (i - 1) - steps) / steps)
  return lg.tensor(
    values,
    { dtype = dtype, device = options.device, requires_grad = options.requires_grad }
  )
end

--- The Hann window: a raised cosine.
--- ```lua
--- print(lg.hann_window(4), lg.hann_window(5, { periodic = false }))
--- ```
---@param length integer
---@param periodic? boolean|luagrad.WindowOptions True unless given
---@param options? luagrad.WindowOptions
---@return luagrad.Tensor
function functions.hann_window(length, periodic, options)
  options = read_window(periodic, options)
  return sample(length, options, function(t) return 0.5 + 0.5 * (math.pi * t):cos() end)
end

--- The Hamming window: `alpha` plus `beta` times a cosine.
--- ```lua
--- print(lg.hamming_window(4))
--- ```
---@param length integer
---@param periodic? boolean|luagrad.HammingOptions True unless given
---@param options? luagrad.HammingOptions
---@return luagrad.Tensor
function functions.hamming_window(length, periodic, options)
  options = read_hamming(periodic, options)
  local alpha, beta = options.alpha or 0.54, options.beta or 0.46
  return sample(length, options, function(t) return alpha + beta * (math.pi * t):cos() end)
end

--- The Blackman window.
--- ```lua
--- print(lg.blackman_window(4))
--- ```
---@param length integer
---@param periodic? boolean|luagrad.WindowOptions True unless given
---@param options? luagrad.WindowOptions
---@return luagrad.Tensor
function functions.blackman_window(length, periodic, options)
  local function shape(t)
    local angle = math.pi * t
    return 0.42 + 0.5 * angle:cos() + 0.08 * (2 * angle):cos()
  end
  return sample(length, read_window(periodic, options), shape)
end

--- The Bartlett window: a triangle.
--- ```lua
--- print(lg.bartlett_window(4))
--- ```
---@param length integer
---@param periodic? boolean|luagrad.WindowOptions True unless given
---@param options? luagrad.WindowOptions
---@return luagrad.Tensor
function functions.bartlett_window(length, periodic, options)
  options = read_window(periodic, options)
  return sample(length, options, function(t) return 1 - t:abs() end)
end

--- The Kaiser window, which is narrower for a larger `beta`.
--- ```lua
--- print(lg.kaiser_window(4, { beta = 5 }))
--- ```
---@param length integer
---@param periodic? boolean|luagrad.KaiserOptions True unless given
---@param options? luagrad.KaiserOptions
---@return luagrad.Tensor
function functions.kaiser_window(length, periodic, options)
  options = read_kaiser(periodic, options)
  local beta = check.number(options.beta or 12, "beta", -700, 700)
  -- The Bessel function I0 of 2 * sqrt(q), by Horner's rule on its power series.
  local function bessel(q)
    local sum = 1
    for k = math.ceil(math.abs(beta)) + 20, 1, -1 do
      sum = 1 + sum * (q / (k * k))
    end
    return sum
  end
  local peak = beta * beta / 4
  return sample(length, options, function(t) return bessel(peak * (1 - t * t)) / bessel(peak) end)
end

define.ops(ops)
define.functions(functions)
