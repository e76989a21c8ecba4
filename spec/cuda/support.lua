-- For specs that need the device "cuda": a GPU, or the stand-in.
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")

ffi.cdef([[
extern long standin_waits, standin_graph_launches, standin_compiles, standin_convolutions;
extern int standin_sticky_error;
extern size_t standin_peak_held;
const char *standin_read_ledger(void);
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

--- Likewise, for specs that need the stand-in.
function support.standin_describer(describe, pending)
  return support.standin and describe
    or function(name) pending(name .. ": needs the stand-in of `make test-kernels`") end
end

--- Runs `f` in a new process, with `settings` before its command, and raises its error. Of the
--- locals outside it, `f` may use `ffi`, `helper`, `lg` and `support`.
function support.apart(settings, f, ...)
  local arguments = {}
  for i, value in ipairs({ ... }) do
    arguments[i] = type(value) == "string" and ("%q"):format(value) or tostring(value)
  end
  local program = 'require("spec.cuda.support").call(%q, {%s}) io.write("passed")'
  local output = support.run(settings, program:format(string.dump(f), table.concat(arguments, ",")))
  if output ~= "passed" then error(output, 2) end
end

--- The new process's side of `apart`.
function support.call(bytecode, arguments)
  local f = assert(load(bytecode))
  local modules = { ffi = ffi, helper = helper, lg = lg, support = support }
  for i = 1, debug.getinfo(f, "u").nups do
    local name = debug.getupvalue(f, i)
    debug.setupvalue(f, i, modules[name] or error(name .. " is not known in the new process"))
  end
  setfenv(f, setmetatable({ assert = require("luassert") }, { __index = _G }))(unpack(arguments))
end

--- `apart`, on a card that only keeps books, so that `f` can work at real sizes.
function support.on_card(card, f, ...)
  local settings = "env -u LUAGRAD_CUDA_NO_CACHING STANDIN_BOOKKEEPING=1 STANDIN_CUDNN=1"
  support.apart(("%s STANDIN_CARD=%s"):format(settings, card), f, ...)
end

--- The calls that `f` makes on such a card, in order, each a table of `call` and its details.
--- `calls:with(field, value)` picks some, and `calls:total(field)` adds them up.
function support.calls(f)
  local Calls = {}
  Calls.__index = Calls
  function Calls:with(field, value)
    local picked = setmetatable({}, Calls)
    for _, call in ipairs(self) do
      if call[field] and (value == nil or call[field] == value) then picked[#picked + 1] = call end
    end
    return picked
  end
  function Calls:total(field)
    local total = 0
    for _, call in ipairs(self) do
      total = total + (call[field] or 0)
    end
    return total
  end
  support.standin.standin_read_ledger()
  f()
  local calls = setmetatable({}, Calls)
  for line in ffi.string(support.standin.standin_read_ledger()):gmatch("[^\n]+") do
    calls[#calls + 1] = assert(load("return " .. line))()
  end
  return calls
end

--- The most bytes that `f` takes on "cuda" beyond those in use before it.
function support.extra_bytes(f)
  lg.reset_peak_memory("cuda")
  local before = lg.memory("cuda").live
  f()
  return lg.memory("cuda").peak - before
end

return support
