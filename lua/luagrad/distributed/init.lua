-- lg.distributed: one script in many processes. docs/distributed.md is the manual.
local C = require("luagrad.internal.native")
local add_reducer = require("luagrad.distributed.reducers")
local check = require("luagrad.internal.check")
local collectives = require("luagrad.distributed.collectives")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local replicate = require("luagrad.distributed.replicas")
local statistics = require("luagrad.distributed.statistics")
local world = require("luagrad.distributed.world")

local BUCKET_BYTES = 25 * 2 ^ 20

---@class luagrad
---@field distributed luagrad.distributed

--- Training in several processes, which `mpirun` starts.
---@class luagrad.distributed
local distributed = {}

--- Joins the job that `mpirun` or `srun` started; without one, this process is the only rank. It
--- divides the machine's threads among the ranks, and from then on `lg.data.batches` gives each
--- rank its share.
--- ```lua
--- lg.distributed.init()
--- ```
---@param options? { timeout?: number } Seconds to wait for another rank: 1800 unless given
function distributed.init(options)
  world.join(check.options(options, { timeout = check.number }).timeout)
end

--- This process's number, from 1.
--- ```lua
--- if lg.distributed.rank() == 1 then print("said once") end
--- ```
---@return integer
function distributed.rank()
  world.join()
  return world.rank
end

--- The number of ranks.
--- ```lua
--- print(lg.distributed.size())
--- ```
---@return integer
function distributed.size()
  world.join()
  return world.size
end

---@param name string
---@return boolean
local function exists(name) return C.lg_find_device(name) ~= nil end

--- This rank's own GPU, or "cpu" on a machine with none.
--- ```lua
--- print(lg.zeros({ 2 }, { device = lg.distributed.local_device() }))
--- ```
---@return string
function distributed.local_device()
  world.join()
  local index = engine.world_local_rank() - 1
  if index > 0 and exists("cuda:" .. index) then return "cuda:" .. index end
  if index > 0 and exists("cuda:1") then
    fail("rank %d has no GPU of its own: this machine has more ranks than GPUs", world.rank)
  end
  -- Slurm may show each rank only its own.
  return exists("cuda") and "cuda" or "cpu"
end

---@param value number
---@return number
local function mean_over_ranks(value)
  return collectives.all_reduce(lg.tensor(value, { dtype = "float64" })):item() / world.size
end

--- Copies rank 1's optimizer to every rank, with its parameters and their model's buffers, and
--- returns it. From then on, each backward pass that reaches the parameters leaves their gradients,
--- and batch norm's running statistics, averaged over the ranks.
--- ```lua
--- local optimizer = lg.distributed.data_parallel(lg.optim.Adam(nn.Linear(3, 2):parameters()))
--- ```
---@generic T: luagrad.Optimizer
---@param optimizer T
---@param options? { bucket_bytes?: integer } The size at which a message is sent: 25 MiB
---@return T
function distributed.data_parallel(optimizer, options)
  if type(optimizer) ~= "table" or not (optimizer.step and optimizer.parameters) then
    check.refuse(optimizer, "optimizer", "an optimizer, such as lg.optim.SGD(model:parameters())")
  end
  local bytes = check.options(options, { bucket_bytes = true }).bucket_bytes or BUCKET_BYTES
  check.whole(bytes, "bucket_bytes", 1)
  if modes.current().trace then fail("call it before compile or trace, not inside") end
  if distributed.size() == 1 then return optimizer end
  local parameters, models = replicate(optimizer)
  add_reducer(parameters, bytes, statistics.find(models))
  if rawget(optimizer, "_names") then rawset(optimizer, "_shared_loss", mean_over_ranks) end
  rawset(optimizer, "add_group", nil)
  local add_group = optimizer.add_group
  if not add_group then return optimizer end
  rawset(optimizer, "add_group", function(self, group)
    add_group(self, group)
    distributed.data_parallel(self, { bucket_bytes = bytes })
  end)
  return optimizer
end

for name, collective in pairs(collectives) do
  distributed[name] = collective
end
define.submodule(distributed)

--- Calls `f(...)`, whose backward passes add to this rank's gradients and send nothing. The next
--- pass outside it averages all that has accumulated.
--- ```lua
--- local x = lg.tensor(2, { requires_grad = true })
--- lg.distributed.no_sync(function() (x * x):backward() end)
--- ```
---@param f luagrad.Callable
---@param ... any
---@return any ...
function distributed.no_sync(f, ...)
  return modes.run(function(_, frame) frame.no_sync = true end, check.callable(f, "f"), ...)
end
distributed.no_sync = define.caller("no_sync", distributed.no_sync)

return distributed
