-- For specs that need the device "cuda": a GPU, or the stand-in.
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")

ffi.cdef([[
extern long standin_waits, standin_graph_launches, standin_compiles, standin_convolutions;
]])

local support = { on_cuda = helper.device == "cuda" }
--- The stand-in's counters, or false on a GPU.
support.standin = os.getenv("STANDIN_HOME") ~= nil and ffi.load("libcuda.so.1")
--- A factor on the longest rows, since a card has many more processors than the stand-in.
support.scale = tonumber(os.getenv("LUAGRAD_TEST_SCALE") or "") or support.standin and 1 or 16

--- busted's `describe`, or else a `pending` that says why.
function support.describer(describe, pending)
  return support.on_cuda and describe
    or function(name) pending(name .. ": run by `make test-kernels` and `make test-gpu`") end
end

--- Seeded values in [low, high) on the CPU, [-1, 1) unless given.
function support.draw(shape, dtype, low, high)
  low, high = low or -1, high or 1
  return (lg.rand(shape, { dtype = "float64" }) * (high - low) + low):to(dtype or "float32")
end

local TOLERANCES = { float16 = 4e-3, bfloat16 = 3e-2, float32 = 2e-5, float64 = 1e-11 }

--- Asserts that `f` gives the same tensors, to rounding, from its arguments' copies on "cuda".
function support.agrees(f, ...)
  local want = { f(...) }
  local got = { f(unpack(lg.tree_map(function(x) return x:detach():to("cuda") end, { ... }))) }
  assert(#want > 0 and #got == #want, "the function gives no tensors")
  for i, expected in ipairs(want) do
    local actual = got[i]
    assert(actual.device == "cuda" and actual.dtype == expected.dtype, "wrong device or dtype")
    assert(actual.shape == expected.shape, "wrong shape")
    actual, expected = actual:detach():to("cpu"), expected:detach()
    if not lg.equal(actual, expected) then
      helper.holds(actual, expected, TOLERANCES[expected.dtype] or 0)
    end
  end
end

--- A function that gives the result of `f`, and then its gradient by each argument.
function support.with_gradients(f)
  return function(...)
    local inputs = lg.tree_map(function(x)
      x = x:detach()
      x.requires_grad = true
      return x
    end, { ... })
    local y = f(unpack(inputs))
    local seed = lg.linspace(0.5, 1, y:numel()):reshape(y.shape):to(y.dtype):to(y.device)
    return y, unpack(lg.gradients({ y }, inputs, { seeds = { seed } }))
  end
end

--- What a Lua program prints in a new process, with `settings` before its command.
function support.run(settings, program)
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  file:write('require("spec.helper") local lg = require("luagrad") ', program)
  file:close()
  local child = assert(io.popen(("%s luajit %s 2>&1"):format(settings, path)))
  local output = child:read("*a")
  child:close()
  os.remove(path)
  return output
end

return support
