-- Complex numbers and Fourier transforms. Each complex value enters as two real inputs, and leaves
-- as its parts. spec/complex has the values of the elementary functions.
local plain = require "spec.ops.support.plain"

local ON_DEVICE_TOO = { integers = "complex results are never integers" }
local M, V, SIGNALS = { 3, 4 }, { 4 }, { 2, 6 }

-- A case whose expression, in z = a + ib and w = c + id, may be complex.
local function case(expression, options)
  local text = (" " .. expression):gsub("%f[%w_]z%f[^%w_]", "lg.complex(a, b)")
  text = text:gsub("%f[%w_]w%f[^%w_]", "lg.complex(c, d)")
  table.insert(options, 1, ("(%s):view_as_real():to(a.dtype)"):format(text:sub(2)))
  options.like = options.parts and ("lg.stack({ %s }, -1)"):format(options.parts) or options.like
  return options
end

-- The transform along the last dimension by its definition, of a + ib or of a alone.
local function dft(sign, count)
  return function(a, b)
    local rows, n = unpack(a.shape)
    return plain.build({ rows, count and count(n) or n, 2 }, function(row, k, part)
      local total = plain.sum(n, function(j)
        local x, y = a.data[(row - 1) * n + j], b and b.data[(row - 1) * n + j] or 0
        local angle = sign * 2 * math.pi * (j - 1) * (k - 1) / n - (part - 1) * math.pi / 2
        return x * math.cos(angle) - y * math.sin(angle)
      end)
      return sign > 0 and total / n or total
    end)
  end
end

local function window(name, expression)
  return {
    ("a * lg.%s_window(4, { dtype = a.dtype, device = a.device })"):format(name),
    { values = { 1, 2, 3, 4 } },
    want = expression,
    tolerance = 1e-9,
  }
end

return {
  skip = {
    integers = ON_DEVICE_TOO.integers,
    device = "each formula is a build on the stand-in, so spec/cuda/complex_spec.lua takes a few",
  },

  case("z * w", { M, M, V, V, parts = "a * c - b * d, a * d + b * c" }),
  case("z:conj() / c", { M, M, { 4, low = 0.5 }, parts = "a / c, -b / c" }),
  case("z:exp()", { M, M, parts = "a:exp() * b:cos(), a:exp() * b:sin()" }),
  case("lg.polar(z:abs(), z:angle())", { M, M, parts = "a, b", slack = 4 }),
  case("lg.complex(z:imag(), z:real())", { M, M, parts = "b, a" }),
  case("z:is_complex() and z:view_as_real():view_as_complex()", { M, M, parts = "a, b" }),
  case("z:flip(2):cumsum(2):mean(1)", {
    M,
    M,
    parts = "a:flip(2):cumsum(2):mean(1), b:flip(2):cumsum(2):mean(1)",
  }),
  case("z:vdot(w)", { V, V, V, V, parts = "a:dot(c) + b:dot(d), a:dot(d) - b:dot(c)", slack = 2 }),

  case("lg.fft.fft(z)", { SIGNALS, SIGNALS, ref = dft(-1), batched = true, skip = ON_DEVICE_TOO }),
  case(
    "lg.fft.ifft(z)",
    { { 2, 5 }, { 2, 5 }, ref = dft(1), batched = true, skip = ON_DEVICE_TOO }
  ),
  case("lg.fft.rfft(a)", {
    SIGNALS,
    ref = dft(-1, function(n) return math.floor(n / 2) + 1 end),
    batched = true,
    skip = ON_DEVICE_TOO,
  }),
  {
    "lg.fft.irfft(lg.fft.rfft(a, 5, 1), 5, 1):to(a.dtype)",
    { 5, 2 },
    like = "a:pad({ { 0, 5 - #a }, { 0, 0 } })",
  },
  case(
    "lg.fft.ifftn(lg.fft.fft2(z)) + lg.fft.ifft2(lg.fft.fftn(z))",
    { M, M, parts = "2 * a, 2 * b" }
  ),
  {
    "(lg.fft.irfftn(lg.fft.rfft2(a), a.shape) + lg.fft.irfft2(lg.fft.rfftn(a), a.shape)):to(a.dtype)",
    M,
    like = "2 * a",
  },
  {
    "lg.fft.ifftshift(lg.fft.fftshift(a) * lg.fft.fftfreq(5, { dtype = a.dtype, device = a.device }))",
    { values = { 1, 2, 3, 4, 5 } },
    want = { 0.4, -0.8, -0.6, 0, 1 },
  },
  {
    "a * lg.fft.rfftfreq(4, 0.5, { dtype = a.dtype, device = a.device })",
    { values = { 1, 2, 3 } },
    want = { 0, 1, 3 },
  },
  case("a:stft(4, 2, { window = b, center = false })", {
    { values = { 1, 2, 3, 4, 5, 6 } },
    { values = { 1, 0.5, 1, 2 } },
    want = { { { 13, 0 }, { 22, 0 } }, { { -2, 7 }, { -2, 10 } }, { { -5, 0 }, { -6, 0 } } },
  }),
  { "a:stft(4):istft(4):to(a.dtype)", SIGNALS, like = "a * 1" },

  window("hann", { 0, 1, 3, 2 }),
  window("hamming", { 0.08, 1.08, 3, 2.16 }),
  window("blackman", { 0, 0.68, 3, 1.36 }),
  window("bartlett", { 0, 1, 3, 2 }),
  window("kaiser", { 5.277344132e-05, 0.4313454895, 3, 0.862690979 }),
}
