-- lg.fft, stft and istft: their arguments and limits. The op table has the rest.
local helper = require("spec.helper")
local lg = require("luagrad")

local fft, raises, WIDE = lg.fft, helper.raises, { dtype = "float64" }

local function same(actual, expected, tolerance)
  assert.same(expected.shape, actual.shape)
  helper.holds((actual - expected):abs():max(), 0, tolerance or 1e-11)
end

describe("lg.fft", function()
  before_each(function() lg.seed(3) end)

  -- By the definition, this length would take minutes.
  it("finds the one frequency of a wave whose length is a large prime", function()
    local n, k = 200003, 77777
    local wave = lg.polar(1, (lg.range(0, n - 1) * k % n):to("float64") * (2 * math.pi / n))
    local expected = lg.zeros({ n }, WIDE)
    expected[k + 1] = 1
    same(fft.fft(wave, { norm = "forward" }), expected)
  end)

  it("takes its arguments by position or by name", function()
    local x = lg.randn({ 3, 4 }, WIDE)
    local expected = fft.fft(x:t():pad({ { 0, 0 }, { 0, 2 } })):t() / math.sqrt(5)
    same(fft.fft(x, 5, 1, "ortho"), expected)
    same(fft.fft(x, 5, { dim = -2, norm = "ortho" }), expected)
    same(fft.fftn(x, { s = { 5 }, dim = 1, norm = "ortho" }), expected)
    same(fft.rfft2(x, { 2, -1 }), fft.fft(fft.rfft(x[{ { 1, 2 } }]), nil, 1))
    same(fft.ifft(x, { norm = "forward" }), fft.fft(x):conj())
    raises(function() return fft.fft(x, 5, { n = 5 }) end, "n is given twice")
  end)

  it("gives the same for any number of threads, and for rows that it shares unevenly", function()
    local x, threads = lg.randn(3, 37, 256), lg.get_threads()
    lg.set_threads(1)
    local alone = fft.rfft(x)
    lg.set_threads(3)
    local shared = fft.rfft(x)
    lg.set_threads(threads)
    assert.is_true(alone:equal(shared))
    same(shared[3][37], fft.rfft(x[3][37]), 1e-4)
  end)

  it("ignores the parts of a spectrum that a real signal cannot have", function()
    for n = 3, 4 do
      local z = lg.randn({ 3 }, { dtype = "complex128" })
      assert(
        lg.gradcheck(function(spectrum) return fft.irfft(spectrum, n) end, { z }, { order = 2 })
      )
    end
    helper.holds(fft.irfft(lg.complex(lg.tensor({ 3, 1 }), 7)), { 2, 1 })
  end)

  it("calculates integers and half types in float32", function()
    for _, dtype in ipairs({ "int64", "bool", "bfloat16" }) do
      assert.equal("complex64", fft.fft(lg.ones(2, { dtype = dtype })).dtype)
    end
  end)

  it("says what is wrong with its input", function()
    local x = lg.ones(2, 3)
    raises(function() return fft.rfft(lg.complex(x, x)) end, "expected a real tensor")
    raises(function() return fft.fft(lg.ones(2, 0)) end, "at least 1 point")
    raises(function() return fft.irfft(lg.ones(1)) end, "at least 1 point")
    raises(function() return fft.fft2(lg.ones(3)) end, "fft2", "2 dimensions")
    raises(function() return fft.fftn(x, { 2 }, { 1, 2 }) end, "1 lengths for 2 dimensions")
    raises(function() return fft.fftn(x, nil, { 1, 1 }) end, "twice")
  end)
end)

describe("stft", function()
  it("is undone by istft, with each of their options", function()
    local x = lg.randn({ 2, 3, 41 }, WIDE)
    for _, options in ipairs({
      { window = lg.hann_window(12, WIDE) },
      { window = lg.hamming_window(7, WIDE), win_length = 7, hop_length = 2, normalized = true },
      { center = false, hop_length = 1, onesided = false },
    }) do
      local spectrum = x:stft(12, options)
      options.length = 41
      same(spectrum:istft(12, options), x)
    end
    local z = lg.complex(x, x:flip(1))
    same(z:stft(8):istft(8, { return_complex = true, length = 41 }), z)
  end)

  it("reflects the signal at its ends", function()
    local spectrum = lg.tensor({ 1, 2, 4, 8 }):stft(4, 4)
    helper.holds(spectrum[1]:real(), { 4 + 2 + 1 + 2, 4 + 8 + 4 + 2 })
  end)

  it("says what is wrong with its input", function()
    local x = lg.randn(40)
    raises(
      function() return x:stft(8, { window = lg.ones(5) }) end,
      "5 elements",
      "win_length is 8"
    )
    raises(function() return x:stft(64, { center = false }) end, "does not fit")
    raises(function() return x:stft(8):istft(16) end, "not that of a spectrum")
    local gapped = { hop_length = 8, window = lg.hann_window(8) }
    raises(function() return x:stft(8, gapped):istft(8, gapped) end, "do not overlap enough")
  end)
end)
