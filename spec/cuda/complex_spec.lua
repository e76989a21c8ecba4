-- Complex maps and cuFFT against the CPU. Each formula is a build, so there are few.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.cuda.support")
local fft = lg.fft
local on_cuda = support.describer(describe, pending)

-- Each result comes to the CPU as it lies.
local function agrees(f, x)
  local expected = { f(x) }
  for i, y in ipairs({ f(x:to("cuda")) }) do
    assert.same({ "cuda", expected[i].dtype }, { y.device, y.dtype })
    helper.holds((y:to("cpu") - expected[i]):abs():max(), 0, 2e-5)
  end
end

on_cuda("CUDA's complex numbers #once", function()
  before_each(function() lg.seed(11) end)

  it("go through a formula and its gradient", function()
    agrees(function(z)
      local y, pull = lg.vjp(lg.tanh, z)
      return y, pull(z)
    end, lg.randn(5, { dtype = "complex64" }) / 2)
  end)

  it("are transformed in both precisions, from memory that cuFFT cannot take as it is", function()
    agrees(function(x)
      local z = x:reshape(2, 3, 2):view_as_complex()
      local odd = x[{ { 2, 7 } }]
      return fft.ifft(z), fft.rfft(odd), fft.irfft(z), fft.irfft(z, 5), fft.fft2(z), z
    end, lg.randn(12))
    agrees(function(x)
      local z = fft.rfft(x)
      return fft.fft(z), fft.irfft(z, { norm = "forward" })
    end, lg.randn({ 2, 4 }, { dtype = "float64" }))
  end)

  it("keep the plans that a CUDA graph uses, and forget others", function()
    local function twice(z) return fft.fft(fft.fft(z)) end
    local z = lg.randn(3, { dtype = "complex64" })
    local f = lg.compile(function(x) return twice(twice(twice(x))) end)
    local on_gpu, launches =
      z:to("cuda"), support.standin and support.standin.standin_graph_launches
    for round = 1, 4 do
      helper.holds((f(on_gpu):to("cpu") / 27 - twice(z) / 3):abs():max(), 0)
      for rows = 2, round == 3 and 300 or 0 do
        fft.fft(lg.zeros({ rows, 1 }, { dtype = "complex64" }):to("cuda"))
      end
    end
    assert.is_true(not launches or support.standin.standin_graph_launches > launches)
  end)
end)
