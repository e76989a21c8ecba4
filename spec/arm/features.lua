-- Run under qemu: each processor gets the instructions that it has, and no others.
local support = require("spec.graph.support")

local PROCESSORS = {
  ["cortex-a72"] = {},
  ["neoverse-n1"] = { sdot = true },
  [os.getenv("QEMU_CPU")] = { sdot = true, bfdot = true },
}

-- Each kind of product, with partial tiles. It prints every digit of the quantized ones.
local SCRIPT = [[
  lg.seed(1)
  for _, bits in ipairs({ 8, 4 }) do
    local weight = lg.nn.QuantizedWeight(lg.randn(19, 70), { bits = bits })
    for _, rows in ipairs({ 2, 5 }) do
      local x = lg.randn(rows, 70)
      local y = lg.linear(x, weight)
      assert(lg.allclose(y, lg.linear(x, weight:dequantize()), { atol = 2e-3 }))
      for _, value in ipairs(y:flatten():totable()) do io.write(("%a "):format(value)) end
    end
  end
  local a, b = lg.randint(-2, 2, { 17, 30 }), lg.randint(-2, 2, { 21, 30 })
  for _, dtype in ipairs({ "float16", "bfloat16", "float32", "float64" }) do
    assert(lg.equal(lg.linear(a:to(dtype), b:to(dtype)), a:matmul(b:t()):to(dtype)), dtype)
  end
  print("done")
]]

-- Which of the optional instructions are among the code that qemu has translated.
local function instructions_in(log)
  local found = {}
  for line in io.lines(log) do
    local word = tonumber(line:match("^0x%x+:%s+(%x+)") or "0", 16)
    -- The forms that take one lane of their last operand, whatever the registers.
    local form = bit.band(word, 0xffe0fc00)
    found.sdot = found.sdot or form == 0x4f80e000 or nil
    found.bfdot = found.bfdot or form == 0x4f40f000 or nil
  end
  return found
end

describe("Arm64", function()
  it("uses the instructions that each processor has, for the same results", function()
    local runs = {}
    for processor in pairs(PROCESSORS) do
      local log = os.tmpname()
      local settings = ("QEMU_CPU=%s QEMU_LOG=in_asm QEMU_LOG_FILENAME=%s"):format(processor, log)
      runs[processor] = { log = log, wait = support.start(SCRIPT, settings) }
    end
    local first
    for processor, run in pairs(runs) do
      local output, found = run.wait(), instructions_in(run.log)
      os.remove(run.log)
      first = first or output
      assert.matches("done\n$", output)
      assert.equal(first, output)
      assert.same(PROCESSORS[processor], found, processor)
    end
  end)

  it("multiplies and adds with one rounding", function()
    local lg = require("luagrad")
    local a, b = lg.zeros(12, 2), lg.zeros(2, 32)
    a:select(2, 1):fill_(-1)
    a:select(2, 2):fill_(1 + 2 ^ -13)
    b[1]:fill_(1)
    b[2]:fill_(1 - 2 ^ -13)
    assert(a:matmul(b):eq(-2 ^ -26):all():item())
  end)

  it("keeps the package from a LuaJIT that miscompiles it, and no other code", function()
    local output = support.start([[
      local ours, others = 0, 0
      jit.attach(function(event, _, f)
        local is_ours = event == "stop" and require("jit.util").funcinfo(f).source:find("luagrad/")
        ours, others = ours + (is_ours and 1 or 0), others + (event == "stop" and 1 or 0)
      end, "trace")
      for _ = 1, 300 do lg.ones(2):reshape(1, 2):sum() end
      for _ = 1, 300 do others = others + 0 end
      print(ours == 0, others > ours)
    ]])()
    assert.equal(("%s\ttrue\n"):format(jit.version:find("beta") ~= nil), output)
  end)

  it("fuses a compiled graph", function()
    local output = support.start([[
      local function f(x) return (x * 2 + 1):tanh() * x end
      local x = lg.randn(100)
      print(lg.equal(lg.compile(f)(x), f(x)))
    ]])()
    -- An unfused graph would add a warning.
    assert.equal("true\n", output)
  end)
end)
