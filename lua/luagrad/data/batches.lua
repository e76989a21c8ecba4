-- Loops over a data set.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local scope = require("luagrad.internal.scope")
local seeding = require("luagrad.internal.seeding")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

---@class luagrad.data
local data = {}

local OPTIONS = {
  size = check.whole,
  shuffle = check.boolean,
  seed = check.whole,
  start = check.whole,
  drop_last = check.boolean,
  samples = check.whole,
  shard = check.boolean,
}

--- With a seed, the global generator is left as it was.
---@type fun(count: integer, seed?: integer): luagrad.Tensor
local permutation = define.op("batches", function(count, seed)
  if not seed then return scope.keep(lg.randperm(count)) end
  local bits = ffi.new("int64_t", seed)
  local function seeded(context) engine.context_set_generator(context, bits, 0) end
  return scope.keep(modes.run(seeded, lg.randperm, count))
end)

---@param source luagrad.Tree
---@return integer
local function count_rows(source)
  local tensors = tree.leaves(source)
  if #tensors == 0 then check.refuse(source, "the data", "tensors, or a function of a position") end
  for _, x in ipairs(tensors) do
    if x.ndim == 0 then fail("a tensor with no dimensions has no rows") end
    if x:size(1) ~= tensors[1]:size(1) then
      fail("the tensors differ in their number of rows: %s and %s", tensors[1].shape, x.shape)
    end
  end
  return tensors[1]:size(1)
end

---@type fun(source: any, order: luagrad.Tensor|false, first: integer, length: integer): any
local take_rows = define.op("batches", function(source, order, first, length)
  local positions = order and order:narrow(1, first, length)
  return tree.map(
    source,
    function(x)
      return positions and x:index_select(1, positions:to(x.device)) or x:narrow(1, first, length)
    end
  )
end)

--- What a pass knows of one field of its samples: the dtype of its numbers, or its own fields.
---@alias luagrad.SampleForm { dtype?: luagrad.Dtype, parts: table<any, luagrad.SampleForm> }

---@param values number[]
---@param form luagrad.SampleForm
---@return luagrad.Tensor
local function collate_numbers(values, form)
  for _, value in ipairs(values) do
    if value % 1 ~= 0 or math.abs(value) > 2 ^ 53 then form.dtype = "float32" end
  end
  return lg.tensor(values, { dtype = form.dtype or "int64" })
end

---@param one any
---@param another any
local function check_alike(one, another)
  if type(one) == type(another) then return end
  local problem = "the samples differ: one holds %s where another holds %s"
  fail(problem, check.describe(one), check.describe(another))
end

--- Collates one field of the samples: tensors and numbers into a tensor, the rest into a list.
---@param values any[]
---@param form luagrad.SampleForm
---@return any
local function collate(values, form)
  local first = values[1]
  if handle.is_tensor(first) then return lg.stack(values, 1) end
  if type(first) == "number" then return collate_numbers(values, form) end
  if type(first) == "boolean" then return lg.tensor(values) end
  if type(first) ~= "table" then return values end
  local joined = {}
  for _, value in ipairs(values) do
    for key in pairs(value) do
      joined[key] = true
    end
  end
  for key in pairs(joined) do
    local column = {}
    for i, value in ipairs(values) do
      check_alike(first[key], value[key])
      column[i] = value[key]
    end
    form.parts[key] = form.parts[key] or { parts = {} }
    joined[key] = collate(column, form.parts[key])
  end
  return joined
end
local collate_samples = define.op("batches", collate)

---@param source fun(position: integer): ...
---@param order luagrad.Tensor|false
---@param first integer
---@param length integer
---@param form luagrad.SampleForm
---@return table
local function take_samples(source, order, first, length, form)
  local samples, positions = {}, order and order:narrow(1, first, length):totable()
  for i = 1, length do
    local position = positions and positions[i] or first + i - 1
    samples[i] = { source(position) }
    if type(samples[i][1]) == "nil" then
      fail("the function gave nothing for position %d", position)
    end
  end
  return collate_samples(samples, form)
end

---@class luagrad.BatchOptions
---@field size? integer Samples in a batch: 1 unless given
---@field shuffle? boolean
---@field seed? integer Fixes the shuffled order, which otherwise follows `lg.seed`
---@field start? integer The first batch to give, to resume a pass. A shuffle needs its seed
---@field drop_last? boolean Leaves out a last batch that is short
---@field samples? integer The number of samples, if `source` is a function
---@field shard? boolean False gives whole batches even after `lg.distributed.init`

--- One pass over a data set, for a `for` loop. `source` is a list of tensors with a row for each
--- sample, and each iteration gives a batch of each tensor. Unshuffled batches are views. A single
--- tensor gives one batch, and a table of named tensors gives a table of batches.
---
--- `source` may also be a function that returns the sample at a position, from 1 to `samples`. Its
--- tensors are stacked. Its numbers become int64 until one is not whole, and float32 from that
--- batch on; return a tensor to choose the dtype.
---
--- The result's `count` is the number of batches that it will give. After `lg.distributed.init`,
--- each rank gets its share of every batch; `weight` is the size of the latest share divided by the
--- mean size over the ranks.
--- ```lua
--- local inputs, labels = lg.randn(10, 3), lg.randint(1, 4, { 10 })
--- for x, y in lg.data.batches({ inputs, labels }, { size = 4, shuffle = true }) do
---   print(#x, #y)
--- end
--- ```
---@param source luagrad.Tree|fun(position: integer): ...
---@param options? luagrad.BatchOptions
---@return { count: integer, weight: number }|fun(): luagrad.Tensor, luagrad.Tensor, ...
function data.batches(source, options)
  options = check.options(options, OPTIONS)
  local size, start = check.whole(options.size or 1, "size", 1), options.start or 1
  if start < 1 then fail("there is no batch %d to start at: counting starts at 1", start) end
  if start > 1 and options.shuffle and not (options.seed or seeding.is_just_seeded()) then
    fail("a shuffled pass needs a seed to resume, or its order is new; give seed = the epoch")
  end
  local rows, spread = options.samples, true
  if type(source) == "function" then
    check.whole(rows, "samples, the number that the function has,", 0)
  else
    if rows then fail("samples is only for a function; tensors have their own length") end
    rows = count_rows(source)
    spread = type(source) == "table" and #source == #tree.keys(source)
    source = scope.keep(tree.map(source, handle.copy))
  end
  local last = (options.drop_last and math.floor or math.ceil)(rows / size)
  local order, batch =
    options.shuffle and rows > 0 and permutation(rows, options.seed) or false, start - 1

  local is_shared = options.shard ~= false and world.size > 1
  if is_shared and order and not options.seed then
    order = scope.keep(lg.distributed.broadcast(order))
  end

  local batches, form = { count = math.max(last - start + 1, 0), weight = 1 }, { parts = {} }
  local next_batch = define.caller("batches", function()
    if batch >= last then return nil end
    local first, length = batch * size + 1, math.min(size, rows - batch * size)
    if is_shared then
      first, length, batches.weight = world.share(first, length)
    end
    local taken = type(source) == "function" and take_samples(source, order, first, length, form)
      or take_rows(source, order, first, length)
    batch = batch + 1
    if spread then return unpack(taken) end
    return taken
  end)
  return setmetatable(batches, { __call = next_batch })
end

data.batches = define.caller("batches", data.batches)
return data
