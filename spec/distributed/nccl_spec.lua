-- The same jobs with CUDA tensors. They need two GPUs, which the stand-in has.
local helper = require("spec.helper")
local job = require("spec.distributed.job")
local lg = require("luagrad")

local obstacle = job.obstacle
  or helper.device == "cpu" and "skipped on the CPU; make test-kernels runs it"
  or not pcall(lg.cuda.synchronize, "cuda:1") and "skipped, since there is one GPU"

describe("a job on two GPUs #once", function()
  for _, name in ipairs({ "collectives", "training" }) do
    if obstacle then
      pending(name .. ": " .. obstacle)
    else
      it("passes the checks of " .. name, function() job.passes(2, name .. ".lua") end)
    end
  end

  if obstacle or not os.getenv("STANDIN_HOME") then return end
  local SUM = [[-e 'local lg = require("luagrad") local d = lg.distributed
    d.all_reduce(lg.ones(2):to(d.local_device())) os.execute("sleep 20")']]

  it("ends when NCCL loses a connection", function()
    local output = job.run(2, SUM, "STANDIN_NCCL_FAULT=2")
    assert.matches("rank 2 of 2, on %S+, ends the job: NCCL failed", output)
  end)

  local QUICK_SUM = [[-e 'local lg = require("luagrad") local d = lg.distributed d.init()
    local x = lg.ones(2):to(d.local_device()) + 1 d.barrier() d.init({ timeout = %g })
    x = d.all_reduce(x) %s']]

  it("closes NCCL while the driver is still there", function()
    local output, status = job.run(2, QUICK_SUM:format(60, ""), "STANDIN_NCCL_TELLS=1")
    assert.same({ ("NCCL was closed\n"):rep(2), 0 }, { output, status })
  end)

  it("ends after the timeout if NCCL hangs at its start, at a read, or at the exit", function()
    for _, case in ipairs({
      { 1, "", "NCCL has not connected" },
      { 2, "x:totable()", "a transfer has taken longer" },
      { 2, "", "a transfer has taken longer" },
    }) do
      local output = job.run(2, QUICK_SUM:format(1, case[2]), "STANDIN_NCCL_HANG=" .. case[1])
      assert.matches("ends the job: " .. case[3], output)
    end
  end)

  it(
    "refuses more ranks than GPUs",
    function() assert.matches("rank 3 has no GPU of its own", (job.run(3, SUM))) end
  )
end)
