local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.cuda.support")
local on_cuda = support.describer(describe, pending)
local on_standin = support.standin_describer(describe, pending)

local CUDA, WHOLE = { device = "cuda" }, { device = "cuda", dtype = "int64" }
local ASK = 'print(lg.cuda.is_available(), select(2, pcall(lg.ones, 2, { device = "cuda" })))'
local ADD = 'print((lg.ones(2, { device = "cuda" }) + 1):sum():item())'

local function says(output, ...)
  for _, text in ipairs({ ... }) do
    assert(output:find(text, 1, true), ("%q is not in: %s"):format(text, output))
  end
end

describe("without a GPU #once", function()
  it("asking for one says what is missing, and the CPU works", function()
    local output = support.run(
      "CUDA_VISIBLE_DEVICES=-1 STANDIN_GPUS=0",
      ASK .. " print(lg.ones(3):sum():item())"
    )
    says(output, "false", "\n3\n")
    assert(
      output:find("driver is missing") or output:find("finds no GPU") or output:find("toolkit"),
      output
    )
  end)
end)

on_cuda("a CUDA device", function()
  it("uploads more than its staging ring holds, from memory that changes at once", function()
    local host = lg.range(1, 3e6, 1, { dtype = "int32" })
    local expected, copy = host:clone(), host:to("cuda")
    host:zero_()
    assert.is_true(lg.equal(copy:to("cpu"), expected))
  end)

  it("reports a bad label or index by the next read, and goes on", function()
    local logits = lg.zeros({ 2, 3 }, CUDA)
    helper.raises(
      function() return lg.cross_entropy(logits, lg.tensor({ 1, 0 }, WHOLE)):item() end,
      "cross_entropy",
      "counting starts at 1"
    )
    helper.raises(function()
      logits:index_select(2, lg.tensor({ 1, 2 ^ 40 }, WHOLE))
      lg.cuda.synchronize()
    end, "index_select", "1099511627776")
    helper.raises(
      function() return (lg.tensor({ 7 }, WHOLE) % lg.tensor({ 0 }, WHOLE)):item() end,
      "zero"
    )
    helper.holds(logits:index_select(2, lg.tensor({ -3 }, WHOLE)) + 1, { 1, 1 })
  end)

  it("recovers from running out of memory", function()
    helper.raises(function() lg.zeros({ 2 ^ 40 }, CUDA) end, "memory", "cuda")
    helper.holds(lg.ones({ 3 }, CUDA):sum(), 3)
  end)

  it("names a GPU that is not there", function()
    helper.raises(
      function() lg.ones({ 1 }, { device = "cuda:99" }) end,
      "cuda:99",
      "numbered from 0"
    )
  end)

  it("serves several host threads, and records graphs #once", function()
    local child = assert(io.popen(os.getenv("CUDA_HOST_CHECK") or "build/cuda_host_check"))
    assert.equal("done\n", child:read("*a"))
    child:close()
  end)

  it("has a clock that waits for its work", function()
    local started = lg.cuda.clock()
    lg.ones({ 1000 }, CUDA)
    assert.is_true(lg.cuda.clock() > started)
  end)
end)

local with_whole_gpu = os.getenv("LUAGRAD_TEST_FILL_GPU") and describe
  or function(name) pending(name .. ": the last part of `make test-gpu`") end

with_whole_gpu("a #full card", function()
  it("is usable again once tensors are dropped", function()
    local held = {}
    helper.raises(function()
      while true do
        held[#held + 1] = lg.ones({ 2 ^ 28 }, CUDA)
      end
    end, "out of memory")
    while #held > 0 do
      table.remove(held)
    end
    local x = lg.ones({ 2 ^ 14 + 2 ^ 12, 2 ^ 14 }, CUDA)
    assert.equal(2 ^ 14, x:matmul(x[1])[-1]:item())
  end)

  it("works past 2^32 elements", function()
    local x = lg.ones({ 2 ^ 32 + 16 }, { device = "cuda", dtype = "uint8" })
    x[-2] = 5
    assert.equal(2 ^ 33 + 36, (x + 1):sum():item())
    assert.equal(2 ^ 32 + 15, x:argmax():item())
    helper.holds(x:reshape(-1, 16):sum(1)[-2], 2 ^ 28 + 5, 0)
  end)
end)

on_standin("the CUDA back end #once", function()
  it("waits only for a read", function()
    local x = lg.ones({ 8, 8 }, CUDA)
    x:matmul(x):sum():item()
    local before = support.standin.standin_waits
    local y = (x:matmul(x) + lg.tensor({ 1 }, CUDA)):sum()
    assert.equal(before, support.standin.standin_waits)
    assert.equal(576, y:item())
    assert.equal(before + 1, support.standin.standin_waits)
  end)

  it("keeps two GPUs apart", function()
    local first, second = lg.ones({ 2, 2 }, CUDA), lg.ones({ 2, 2 }, { device = "cuda:1" })
    helper.holds((first:matmul(first):to("cuda:1") + second:matmul(second)):sum(), 16)
    helper.raises(function() return first + second end, "cuda:1")
  end)

  it(
    "gives back cached memory when the card is full",
    function()
      says(
        support.run(
          "STANDIN_MEGABYTES=40",
          [[
      for size = 4, 7 do lg.zeros(size * 2 ^ 20, { dtype = "int32" }):to("cuda") end
      print("done")]]
        ),
        "done"
      )
    end
  )

  it("says which of NVIDIA's parts will not do", function()
    says(support.run("STANDIN_DRIVER_VERSION=11080", ASK), "false", "too old", "11.8")
    says(support.run("STANDIN_CAPABILITY=52", ASK), "false", "5.2")
    says(support.run("STANDIN_CAPABILITY=61 STANDIN_NVRTC_12=0", ASK), "false", "NVRTC", "6.1")
    says(support.run("STANDIN_NVRTC_BROKEN=1 LUAGRAD_CACHE=/dev/null/x", ASK), "false", "NVRTC")
  end)

  it(
    "takes CUDA 12's libraries for a card that 13 has dropped, and needs no pools",
    function() assert.equal("4\n", support.run("STANDIN_CAPABILITY=61 STANDIN_POOLS=0", ADD)) end
  )

  it(
    "runs on CUDA 12's driver, and on a card newer than NVRTC",
    function()
      assert.equal("4\n", support.run("STANDIN_DRIVER_VERSION=12020 STANDIN_CAPABILITY=130", ADD))
    end
  )

  it("compiles a kernel once, and again if its entry is damaged or cannot be kept", function()
    local folder = os.tmpname()
    os.remove(folder)
    finally(function() os.execute("rm -r " .. folder) end)
    local function compiles(cache)
      local output = support.run(
        "LUAGRAD_CACHE=" .. cache,
        ADD .. ' print(tonumber(require("spec.cuda.support").standin.standin_compiles))'
      )
      return tonumber((assert(output:match("^4\n(%d+)\n$"), output)))
    end
    local cold = compiles(folder)
    assert.is_true(cold > 1)
    assert.equal(0, compiles(folder))
    os.execute(("set -- %s/*/*; printf X 1<>$1"):format(folder))
    assert.equal(1, compiles(folder))
    assert.equal(0, compiles(folder))
    assert.equal(cold, compiles("/dev/null/cache"))
  end)
end)
