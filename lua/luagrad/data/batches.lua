-- Loops over a data set.
local Dataset = require("luagrad.data.dataset")
local check = require("luagrad.internal.check")
local collate = require("luagrad.data.collate")
local define = require("luagrad.internal.define")
local draws = require("luagrad.data.draws")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local finally = require("luagrad.internal.finally")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local loader = require("luagrad.internal.loader")
local order = require("luagrad.data.order")
local samples = require("luagrad.data.samples")
local scope = require("luagrad.internal.scope")
local seeding = require("luagrad.internal.seeding")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

local fail = errors.fail

---@class luagrad.data
local data = {}

local MAX_WORKERS = 256

---@param value any
---@param name string
local function check_positive(value, name) check.whole(value, name, 1, 2 ^ 52) end

local OPTIONS = {
  size = check_positive,
  shuffle = check.boolean,
  seed = check.whole,
  start = check.whole,
  drop_last = check.boolean,
  samples = check.whole,
  shard = check.boolean,
  workers = function(value, name) check.whole(value, name, 0, MAX_WORKERS) end,
  weights = true,
  draws = check_positive,
  lengths = true,
  pad = function(value, name) return type(value) == "table" or check.number(value, name) end,
  pad_multiple = check_positive,
  collate = check.callable,
  transform = check.callable,
}

---@param source any
---@param dataset luagrad.Dataset
---@param options luagrad.BatchOptions
---@return luagrad.Order
local function choose_order(source, dataset, options)
  local count, size, weights = dataset.count, options.size or 1, options.weights
  local chosen = { count = count }
  if rawequal(weights, "balanced") then
    if not dataset.labels then fail("balanced weights need a data set with labels") end
    weights = order.balance(dataset.labels)
  end
  if type(weights) ~= "nil" then
    chosen = order.weighted(order.vector(weights, "weights", count), options.draws or count)
  elseif options.shuffle then
    chosen = order.shuffled(count, rawequal(source, dataset) and not options.lengths)
  end
  if options.drop_last then chosen.count = chosen.count - chosen.count % size end
  if type(options.lengths) == "nil" then return chosen end
  return order.by_length(chosen, order.vector(options.lengths, "lengths", count), size)
end

---@type fun(source: any, dataset: luagrad.Dataset, options: luagrad.BatchOptions): luagrad.Order
local make_order = define.op(
  "batches",
  function(source, dataset, options)
    return scope.keep(draws.seeded(options.seed, choose_order, source, dataset, options))
  end
)

---@param source any
---@param options luagrad.BatchOptions
---@return luagrad.Job
local function make_job(source, options)
  local is_random, is_resumed = options.shuffle or options.weights, (options.start or 1) > 1
  local follows_seed = not is_resumed or seeding.is_just_seeded()
  if is_random and not (options.seed or follows_seed) then
    fail("a shuffled pass needs a seed to resume, or its order is new; give seed = the epoch")
  end
  if type(source) == "function" then
    check.whole(options.samples, "samples, the number that the function has,", 0, 2 ^ 52)
  elseif options.samples then
    fail("samples is only for a function; tensors and data sets have their own length")
  end
  local dataset = options.samples and Dataset._of_function(options.samples, source)
    or Dataset._of(source)
  local pad, size = options.pad, options.size or 1
  local job = {
    key = options.seed or draws.present_key(),
    dataset = dataset,
    order = make_order(source, dataset, options),
    size = size,
    ranks = options.shard ~= false and world.size > 1 and world.place() or nil,
    world = world.has_joined and world.place() or nil,
    -- Names are those of the one table that a sample then is.
    pad = type(pad) == "table" and type(tree.keys(pad)[1]) == "string" and { pad } or pad,
    pad_multiple = options.pad_multiple or 1,
    keeps_samples = options.collate ~= nil,
  }
  job.last = math.ceil(job.order.count / size)
  if options.seed then return job end
  if is_random and job.ranks then
    job.order = scope.keep(tree.map(job.order, function(x) return lg.distributed.broadcast(x) end))
  end
  -- The next pass needs another key. One that is resumed had taken its draw already.
  local may_draw = options.transform or options.samples or rawequal(source, dataset)
  if may_draw and follows_seed and not is_random then engine.rand({ 1 }, "float32") end
  return job
end

---@type fun(source: any, positions: luagrad.Tensor?, first: integer, length: integer): any
local take_rows = define.op("batches", function(source, positions, first, length)
  positions = positions and positions:narrow(1, first, length)
  return tree.map(
    source,
    function(x)
      return positions and x:index_select(1, positions:to(x.device)) or x:narrow(1, first, length)
    end
  )
end)

--- Raises what a sample raised, at the line of the loop.
---@param job luagrad.Job
---@param prepared luagrad.Prepared
local function raise(job, prepared)
  local problem, where = prepared.problem, errors.blame()
  if type(problem) ~= "string" and prepared.position then error(problem, 0) end
  if problem:sub(1, #where) == where then problem = problem:sub(#where + 1) end
  problem = problem:gsub("^batches: ", "")
  if not prepared.position then fail("%s", problem) end
  fail("%s: %s", samples.describe(job.dataset, prepared.position, problem), problem)
end

--- Gives a function from a batch's number to its values, and one that ends the workers.
---@param job luagrad.Job
---@param options luagrad.BatchOptions
---@return fun(batch: integer): ...
---@return fun()
local function sample_reader(job, options)
  local count, join, form = options.workers or 0, options.collate, { parts = {} }
  local workers = count > 0 and loader.require("luagrad.data.workers")
  local threads, upcoming -- The batch that the threads will give next

  local function close()
    local running = threads
    threads, upcoming = nil, nil
    if running then workers.close(running) end
  end
  local function close_unless_healthy()
    if not upcoming then close() end
  end
  local function take(batch)
    if batch ~= upcoming or workers.are_lost(threads) then close() end
    upcoming = nil
    threads = threads or workers.start(job, batch, count)
    local prepared = workers.take(threads)
    upcoming = batch < job.last and (prepared.column or prepared.list) and batch + 1 or nil
    return prepared
  end

  return function(batch)
    local prepared = workers and finally(close_unless_healthy, take, batch)
      or samples.prepare(job, batch) --[[@as luagrad.Prepared]]
    if join and prepared.list then return join(prepared.list) end
    if not prepared.column then raise(job, prepared) end
    return unpack(collate.finish(prepared.column, form))
  end,
    close
end

---@param job luagrad.Job
---@param source luagrad.Tree
---@return fun(batch: integer): ...
---@return fun()
local function row_reader(job, _, source)
  local is_spread, tensors = Dataset._is_spread(source), scope.keep(tree.map(source, handle.copy))
  return function(batch)
    local first, length = samples.slots(job, batch)
    local taken = take_rows(tensors, job.order.positions, first, length)
    if is_spread then return unpack(taken) end
    return taken
  end, function() end
end

---@alias luagrad.Pass { count: integer, size: integer, weight: number, close: fun() }

---@class luagrad.BatchOptions
---@field size? integer Samples in a batch: 1 unless given
---@field shuffle? boolean
---@field seed? integer Fixes the order and the samples' draws, which otherwise follow `lg.seed`
---@field start? integer The first batch to give, to resume a pass. What is random needs its seed
---@field drop_last? boolean Leaves out a last batch that is short
---@field samples? integer The number of samples, if `source` is a function
---@field shard? boolean False gives whole batches even after `lg.distributed.init`
---@field workers? integer Threads that prepare batches ahead: none unless given. Tensors need none
---@field weights? luagrad.Tensor|number[]|"balanced" Draws with replacement, in these proportions
---@field draws? integer How many samples `weights` draws: as many as there are, unless given
---@field lengths? luagrad.Tensor|number[] The length of each sample, to batch like with like
---@field pad? number|table Fills tensors up to the batch's largest. A table has one for each value
---@field pad_multiple? integer Pads the samples' first dimension to a multiple of this
---@field collate? fun(samples: table[]): ... Makes the batch from a list of each sample's values
---@field transform? fun(...): ... Is given each batch, and returns what the loop gets

--- One pass over a data set, for a `for` loop. `source` is a list of tensors with a row for each
--- sample, and each iteration gives a batch of each tensor. Unshuffled batches are views. A single
--- tensor gives one batch, and a table of named tensors gives a table of batches.
---
--- `source` may also be a data set, or a function that returns the sample at a position, from 1 to
--- `samples`. Its tensors are stacked. Its numbers become int64 until one is not whole, and float32
--- from that batch on; return a tensor to choose the dtype. Each worker runs a copy of the function
--- and of the variables that it uses. The batches are the same with any number of workers.
---
--- The result's `count` is the number of batches that it will give, and `size` that of the samples
--- in the latest. After `lg.distributed.init`, each rank gets its share of every batch; `weight` is
--- the size of the latest share divided by the mean size over the ranks. Workers end with the pass,
--- at an error, or when the pass is collected; its `close()` ends them at once.
--- ```lua
--- local inputs, labels = lg.randn(10, 3), lg.randint(1, 4, { 10 })
--- for x, y in lg.data.batches({ inputs, labels }, { size = 4, shuffle = true }) do
---   print(#x, #y)
--- end
--- ```
---@param source any Tensors, a data set, or a function of a position
---@param options? luagrad.BatchOptions
---@return luagrad.Pass|fun(): luagrad.Tensor, luagrad.Tensor, ...
function data.batches(source, options)
  options = check.options(options, OPTIONS)
  local batch, transform = options.start or 1, options.transform
  local has_rows = Dataset._has_rows(source)
  if batch < 1 then fail("there is no batch %d to start at: counting starts at 1", batch) end
  if options.draws and not options.weights then fail("draws needs weights") end
  if options.pad_multiple and not options.pad then fail("pad_multiple needs pad") end
  if options.pad and options.collate then fail("pad does nothing beside your own collate") end
  if has_rows and (options.pad or options.collate) then
    fail("pad and collate are for a data set or a function; the rows of tensors are already joined")
  end
  local job = make_job(source, options)
  local read, close = (has_rows and row_reader or sample_reader)(job, options, source)

  -- The slots of samples are positive, so a batch's own draws take the negative.
  local function finish(number)
    draws.restart(job.key, -samples.slots(job, number))
    if transform then return transform(read(number)) end
    return read(number)
  end
  local runs_users_code = transform or options.collate
  local batches = { count = math.max(job.last - batch + 1, 0), size = 0, weight = 1, close = close }
  local function advance(...)
    batch, batches.size, batches.weight = batch + 1, select(2, samples.slots(job, batch))
    return ...
  end
  local next_batch = define.caller("batches", function()
    if batch > job.last then return nil end
    if runs_users_code then return advance(draws.apart(finish, batch)) end
    return advance(read(batch))
  end)
  return setmetatable(batches, { __call = next_batch })
end

data.batches = define.caller("batches", data.batches)
return data
