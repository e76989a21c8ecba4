-- Operators that read, write or find elements by position.
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

local dim, join, part, positions = op.dim, op.join, op.part, op.positions

op("Gather", "x indices:scalar | axis=0", function(a, x, index)
  local d, sizes = dim(a.axis, x.ndim), x.shape
  if type(index) == "number" then return x:select(d, dim(index, sizes[d])) end
  local picked = x:index_select(d, positions(index):flatten())
  return picked:reshape(join(part(sizes, 1, d - 1), index.shape, part(sizes, d + 1)))
end)

op(
  "GatherElements",
  "x indices | axis=0",
  function(a, x, index) return x:gather(dim(a.axis, x.ndim), positions(index)) end
)

--- `x` as rows, and the row that each list of coordinates at the end of `index` names.
---@param x luagrad.Tensor
---@param index luagrad.Tensor
---@param batch_dims integer
---@return luagrad.Tensor rows
---@return luagrad.Tensor positions
---@return integer[] shape Of what is picked
local function as_rows(x, index, batch_dims)
  local sizes, depth = x.shape, batch_dims + index:size(-1)
  if depth > #sizes or batch_dims >= index.ndim or batch_dims < 0 then
    fail("indices of shape %s do not fit shape %s", index.shape, sizes)
  end
  local places = part(index.shape, 1, index.ndim - 1)
  local row = lg.zeros(places, { dtype = "int64", device = x.device })
  for d = 1, depth do
    local at
    if d <= batch_dims then
      at = op.iota(sizes[d], x.device, #places - d)
    else
      at = index:select(-1, d - batch_dims):to("int64")
      engine.check_none(
        at:ge(sizes[d]):logical_or(at:lt(-sizes[d])),
        "onnx",
        "an index is out of range"
      )
      at = lg.where(at:lt(0), at + sizes[d], at)
    end
    row = row * sizes[d] + at
  end
  local rows = x:reshape(op.product(sizes, 1, depth), op.product(sizes, depth + 1))
  return rows, row:flatten() + 1, join(places, part(sizes, depth + 1))
end

op("GatherND", "x indices | batch_dims=0", function(a, x, index)
  local rows, at, sizes = as_rows(x, index, a.batch_dims)
  return rows:index_select(1, at):reshape(sizes)
end)

local COMBINE = { mul = lg.mul, max = lg.maximum, min = lg.minimum }

--- Combines the updates that share a position, in log(n) steps: they are sorted by position, each
--- takes in those before it in its run, and the last of a run is the one that scatter keeps.
---@param x luagrad.Tensor
---@param d integer
---@param at luagrad.Tensor
---@param updates luagrad.Tensor
---@param reduction string
---@return luagrad.Tensor
local function scatter(x, d, at, updates, reduction)
  if reduction == "none" then return x:scatter(d, at, updates) end
  if reduction == "add" then return x:scatter_add(d, at, updates) end
  if reduction == "mean" then
    local wide = dtypes.traits[x.dtype].accumulation
    local sums = x:to(wide):scatter_add(d, at, updates:to(wide))
    local counts = lg.ones_like(sums):scatter_add(d, at, lg.ones_like(at, { dtype = wide }))
    return (wide == "int64" and sums:floor_divide(counts) or sums / counts):to(x.dtype)
  end
  local combine, count = COMBINE[reduction], at:size(d)
  local order
  at, order = lg.where(at:lt(0), at + x:size(d) + 1, at):sort(d)
  updates = updates:gather(d, order)
  for power = 0, math.log(math.max(count - 1, 0.5), 2) do
    local shift = 2 ^ power
    local follows = at:eq(at:roll(shift, d))
      :logical_and(op.iota(count, x.device, x.ndim - d):ge(shift))
    updates = lg.where(follows, combine(updates, updates:roll(shift, d)), updates)
  end
  return x:scatter(d, at, combine(x:gather(d, at), updates))
end

local REDUCTION = " reduction=none/add/mul/max/min/mean"

local function scatter_elements(a, x, index, updates)
  return scatter(x, dim(a.axis, x.ndim), positions(index), updates, a.reduction)
end
op("ScatterElements", "x indices updates | axis=0" .. REDUCTION, scatter_elements)
op("Scatter", "x indices updates | axis=0" .. REDUCTION, scatter_elements)

op("ScatterND", "x indices updates |" .. REDUCTION, function(a, x, index, updates)
  local rows, at = as_rows(x, index, 0)
  updates = updates:reshape(#at, rows:size(2))
  return scatter(rows, 1, at:unsqueeze(2):expand(updates.shape), updates, a.reduction):reshape(
    x.shape
  )
end)

op(
  "TensorScatter",
  "cache update starts? | axis=-2 mode=linear/circular",
  function(a, cache, update, starts)
    local d = dim(a.axis, cache.ndim)
    local at = op.iota(update:size(d), cache.device, cache.ndim - d)
    if starts then at = at + op.spread(starts, cache.ndim - 1) end
    if a.mode == "circular" then at = at % cache:size(d) end
    return cache:scatter(d, positions(at):expand(update.shape), update)
  end
)

op("ReverseSequence", "x lengths | batch_axis=1 time_axis=0", function(a, x, lengths)
  local time, batch = unpack(op.dims({ a.time_axis, a.batch_axis }, x.ndim))
  local at = op.iota(x:size(time), x.device, x.ndim - time)
  lengths = op.spread(lengths, x.ndim - batch)
  return x:gather(time, lg.where(at:lt(lengths), lengths - at, at + 1):expand(x.shape))
end)

op("OneHot", "indices depth:number values | axis=-1", function(a, index, values)
  local d, depth = dim(a.axis, index.ndim + 1), math.floor(a.depth)
  index = index:to("int64"):unsqueeze(d)
  index = lg.where(index:lt(0), index + depth, index)
  return lg.where(index:eq(op.iota(depth, index.device, index.ndim - d)), values[2], values[1])
end)

op("NonZero", "x", function(_, x) return x:nonzero():t() - 1 end)

op("Compress", "x condition | axis", function(a, x, condition)
  local at = condition:nonzero():flatten()
  return a.axis and x:index_select(dim(a.axis, x.ndim), at) or x:flatten():index_select(1, at)
end)

op("TopK", "x k:number | axis=-1 largest=1 sorted=1 k", function(a, x)
  local values, at = x:topk(a.k, dim(a.axis, x.ndim), { largest = a.largest ~= 0 })
  return values, at - 1
end)

op("Unique", "x | axis sorted=1", function(a, x)
  local d = a.axis and dim(a.axis, x.ndim) or 1
  x = a.axis and x or x:flatten()
  local _, inverse, counts = x:detach()
    :unique({ dim = d, return_inverse = true, return_counts = true })
  -- Of the positions that scatter writes to one place, the last stays.
  local backwards = op.iota(#inverse, x.device):flip(1)
  local firsts = lg.zeros_like(counts):scatter(1, inverse:flip(1), backwards)
  if a.sorted == 0 then
    local order = firsts:argsort()
    firsts, inverse, counts = firsts[order], order:argsort()[inverse], counts[order]
  end
  return x:index_select(d, firsts + 1), firsts, inverse - 1, counts
end)
