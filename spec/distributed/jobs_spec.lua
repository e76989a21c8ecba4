local helper = require("spec.helper")
local job = require("spec.distributed.job")
local lg = require("luagrad")

local function with_mpi(name, test)
  if job.obstacle then return pending(name .. ": " .. job.obstacle) end
  it(name, test)
end

describe("without mpirun", function()
  for _, name in ipairs({ "collectives", "batches" }) do
    it(name .. " work in a world of one", function() job.passes(0, name .. ".lua") end)
  end

  it("data_parallel changes nothing", function()
    local w = lg.tensor({ 1, 2 }, { requires_grad = true })
    local optimizer = lg.distributed.data_parallel(lg.optim.SGD({ w }, { lr = 1 }))
    lg.distributed.no_sync(lg.backward, w:sum())
    optimizer:step()
    helper.holds(w, { 0, 1 })
    helper.raises(function() lg.distributed.data_parallel(lg.nn.Linear(1, 1)) end, "an optimizer")
  end)
end)

describe("a job", function()
  local folder = assert(io.popen("mktemp -d")):read("*l")
  teardown(function() os.execute("rm -r " .. folder) end)
  local INIT = [[-e 'require("luagrad").distributed.init()']]

  for ranks = 2, 3 do
    local of = ("of %d ranks "):format(ranks)
    with_mpi(of .. "runs the collectives", function() job.passes(ranks, "collectives.lua") end)
    with_mpi(of .. "trains as one process does", function() job.passes(ranks, "training.lua") end)
    with_mpi(of .. "shares batches and threads", function() job.passes(ranks, "batches.lua") end)
  end

  with_mpi(
    "follows unusual and changing parameters",
    function() job.passes(2, "parameters.lua") end
  )

  with_mpi("shares MPI with its host program only where any thread may call it", function()
    local HOST = [[-e 'local ffi, level = require("ffi"), %d
      ffi.cdef("int MPI_Init_thread(void *, void *, int, int *); int MPI_Query_thread(int *);")
      local d = require("luagrad").distributed
      local mpi = ffi.load(package.searchpath("luagrad.libluagrad_mpi", package.cpath), true)
      local given = ffi.new("int[1]")
      if level > 0 then mpi.MPI_Init_thread(nil, nil, level, given) end
      d.init() mpi.MPI_Query_thread(given) print("joined at level " .. given[0])']]
    local SERIALIZED, MULTIPLE = 2, 3
    assert.matches("MPI_THREAD_MULTIPLE", (job.run(1, HOST:format(SERIALIZED))))
    assert.matches("joined at level 3", (job.run(1, HOST:format(MULTIPLE))))
    assert.matches("joined at level 3", (job.run(1, HOST:format(0))))
  end)

  with_mpi("keeps the ranks' models alike", function() job.passes(3, "replicas.lua") end)

  with_mpi("runs the Fashion-MNIST example to the same accuracy", function()
    -- Any bytes will do for pictures, each of which is labelled by its first.
    lg.seed(1)
    local pictures, labels = {}, {}
    for i, row in ipairs(lg.randint(0, 255, { 200, 784 }):totable()) do
      pictures[i], labels[i] = string.char(unpack(row)), string.char(row[1] % 10)
    end
    for name, bytes in pairs({
      ["images-idx3"] = "\3\0\0\0\200\0\0\0\28\0\0\0\28" .. table.concat(pictures),
      ["labels-idx1"] = "\1\0\0\0\200" .. table.concat(labels),
    }) do
      for _, part in ipairs({ "train", "t10k" }) do
        local file = assert(io.open(("%s/%s-%s-ubyte"):format(folder, part, name), "wb"))
        file:write("\0\0\8", bytes)
        file:close()
      end
    end
    local function accuracies(ranks)
      local output, found = job.run(ranks, "examples/fashion_mnist.lua --data " .. folder), {}
      for accuracy in output:gmatch("test accuracy ([%d.]+)") do
        found[#found + 1] = tonumber(accuracy)
      end
      assert(#found == 5 and select(2, output:gsub("loss", "")) == 5, output)
      return found
    end
    helper.holds(lg.tensor(accuracies(2)), accuracies(0))
  end)

  it("is refused by a build without MPI", function()
    local library = package.searchpath("luagrad.libluagrad", package.cpath)
    os.execute(("mkdir %s/luagrad && cp %s %s/luagrad"):format(folder, library, folder))
    for _, name in ipairs({ "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS" }) do
      local output, status = job.run(0, INIT, ("%s=2 LUA_CPATH=%s/?.so"):format(name, folder))
      assert.matches("built without MPI", output)
      assert.equal(1, status)
    end
  end)

  with_mpi(
    "is refused if MPI does not join what the launcher started",
    function()
      assert.matches("2 processes were started, but MPI joins 1", (job.run(0, INIT, "PMI_SIZE=2")))
    end
  )

  with_mpi("ends if a rank never joins", function()
    -- The first to make the folder stays away.
    local script = [[-e 'if os.execute("mkdir %s/first") == 0 then os.execute("sleep 60") end
      require("luagrad").distributed.init({ timeout = 1 })']]
    assert.matches("a rank did not come to init", (job.run(2, script:format(folder))))
  end)

  local function train(ranks, name, fault)
    local path = ("%s/%s.safetensors"):format(folder, name)
    local script = ("spec/distributed/ranks/fault.lua %s %s"):format(path, fault or "")
    local output, status = job.run(ranks, script)
    assert(status ~= 124 and (status ~= 0) == (fault ~= nil), output)
    return output, lg.load(path)
  end

  for fault, message in pairs({
    error = "the data is bad.*luagrad: rank 2 of 3, on %S+, ends the job",
    exit = "fault.lua:%d+: backward: the ranks disagree.* rank 2 is at the end of its script",
    stall = "fault.lua:%d+: backward: rank 2 did not come to the gradients' average",
  }) do
    with_mpi(
      "ends, naming the rank, after its " .. fault,
      function() assert.matches(message, (train(3, fault, fault))) end
    )
  end

  with_mpi("ends when a rank is killed, and resumes at another size", function()
    -- This message is the launcher's. Open MPI's counts ranks from 0, and MPICH's gives a PID.
    local is_open_mpi = job.shell("mpirun --version"):find("Open MPI")
    assert.matches(is_open_mpi and "rank 1 .* signal 9" or "signal 9", (train(2, "killed", "kill")))
    local output, resumed = train(3, "killed")
    assert.matches("resumed after 5", output)
    local _, whole = train(0, "whole")
    assert.equal(12, resumed.done)
    helper.holds(resumed.model.weight, whole.model.weight)
  end)
end)
