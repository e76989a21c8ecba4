-- OpenMP ends the process, and OpenBLAS spins, when the system refuses them memory.
local process = require("spec.robust.support.process")

describe("under a cap on memory #slow", function()
  for work in ("threads matrix batch large"):gmatch("%S+") do
    it(work .. " gives its result or an error, and works once there is room", function()
      local outcomes = {}
      for _, room in ipairs({ 4, 60, 150, 250, 420, 700 }) do
        outcomes[process.script("memory_cap", { work, tostring(room) })] = true
      end
      assert.same({ ["false\n"] = true, ["true\n"] = true }, outcomes)
    end)
  end

  it(
    "threads get the stacks that OpenMP is told to give them",
    function()
      assert.equal(
        "true\n",
        process.script("memory_cap", { "threads", "200" }, { OMP_STACKSIZE = "64M" })
      )
    end
  )
end)
