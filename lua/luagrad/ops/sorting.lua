-- Sorting, searching what is sorted, and drawing by weight.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fold = require("luagrad.internal.fold")
local fused = require("luagrad.internal.fused")
local shapes = require("luagrad.internal.shape")

---@class luagrad.Ops
local ops = {}

local SORT = { descending = check.boolean, stable = check.boolean }
local TOPK = { largest = check.boolean, sorted = check.boolean }
local KEEPDIM = { keepdim = check.boolean }
local SEARCH = { right = check.boolean, side = { "left", "right" } }
local MULTINOMIAL = { replacement = check.boolean }

local nan_or = fused("median", "x other", "where(x != x, x, other)")
local retreat = fused("searchsorted", "probe stopped back on", "probe - stopped * back + on")
local arrival = fused("multinomial", "weight uniform", "log(0 - log(uniform)) - log(weight)")

--- Reads `dim, options`, where the dimension may be left out to mean the last.
---@param x luagrad.Tensor
---@param dim any
---@param options any
---@param kinds table
---@return integer dim
---@return table options
local function dim_and_options(x, dim, options, kinds)
  dim, options = check.before_options(dim, options, kinds)
  return dims.one(x, dim, -1), options
end

--- The positions that put `x` in order. Equal values keep their order, and NaN is the largest.
--- ```lua
--- print(lg.tensor({ 30, 10, 20 }):argsort())
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table The last unless given
---@param options? { descending?: boolean, stable?: boolean }
---@return luagrad.Tensor
function ops.argsort(x, dim, options)
  dim, options = dim_and_options(x, dim, options, SORT)
  return engine.argsort(x, dim, options.descending, x.shape[dim] or 1)
end

--- The values in order, and the positions that they came from, as `argsort` gives them.
--- ```lua
--- print(lg.tensor({ 30, 10, 20 }):sort(1, { descending = true }))
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table The last unless given
---@param options? { descending?: boolean, stable?: boolean }
---@return luagrad.Tensor values
---@return luagrad.Tensor positions
function ops.sort(x, dim, options)
  dim, options = dim_and_options(x, dim, options, SORT)
  local positions = ops.argsort(x, dim, options)
  return engine.gather(x, dim, positions), positions
end

--- The `k` largest values in order, or the smallest if `largest` is false, and their positions.
--- ```lua
--- print(lg.tensor({ 30, 10, 20 }):topk(2))
--- ```
---@param x luagrad.Tensor
---@param k integer
---@param dim? integer|table The last unless given
---@param options? { largest?: boolean, sorted?: boolean }
---@return luagrad.Tensor values
---@return luagrad.Tensor positions
function ops.topk(x, k, dim, options)
  dim, options = dim_and_options(x, dim, options, TOPK)
  if check.whole(k, "k", 0) > (x.shape[dim] or 1) then
    fail("cannot take %d values along dimension %d of shape %s", k, dim, x.shape)
  end
  local positions = engine.argsort(x, dim, options.largest ~= false, k)
  return engine.gather(x, dim, positions), positions
end

--- The middle value, or the lower of two. It is NaN if any is.
--- ```lua
--- print(lg.tensor({ 30, 10, 40, 20 }):median())
--- ```
---@param x luagrad.Tensor
---@param dim? integer Without it, `x` is flattened first
---@param options? { keepdim?: boolean }
---@return luagrad.Tensor
function ops.median(x, dim, options)
  local keepdim = check.options(options, KEEPDIM).keepdim
  if check.tensor(x, "x").ndim == 0 or type(dim) == "nil" then
    x, keepdim = x:flatten(), false
  end
  dim = dims.one(x, dim, 1)
  local largest = engine.max(x, dim, true)
  local position = engine.position_of_rank(x, dim, math.ceil(x.shape[dim] / 2))
  local middle = nan_or(largest, engine.gather(x, dim, position))
  return keepdim and middle or middle:select(dim, 1)
end

--- For each value, the first position along the last dimension of `sorted` whose element is at
--- least that value, or with `right` is greater. It is one past the end if there is none. `sorted`
--- is one list for all the values, or has their sizes before the last dimension.
--- ```lua
--- print(lg.tensor({ 10, 20, 30 }):searchsorted(lg.tensor({ 20, 35 })))
--- ```
---@param sorted luagrad.Tensor
---@param values luagrad.Tensor|number
---@param options? { right?: boolean, side?: "left"|"right" }
---@return luagrad.Tensor
function ops.searchsorted(sorted, values, options)
  local shape = dims.require(sorted, "sorted", 1)
  options = check.options(options, SEARCH)
  if options.right and options.side == "left" then fail('right is true, but side is "left"') end
  local stops = (options.right or options.side == "right") and sorted.gt or sorted.ge
  local size = table.remove(shape)
  if type(values) == "number" then return size + 1 - stops(sorted, values):sum(-1) end
  local wanted = check.tensor(values, "values").shape
  if #shape == 0 then values = values:flatten() end
  if not shapes.equal(shape, { unpack(values.shape, 1, values.ndim - 1) }) then
    fail("cannot search shape %s for values of shape %s", sorted.shape, wanted)
  end
  sorted = sorted:detach()
  if size == 0 then return engine.full(wanted, 1, "int64", sorted.device) end
  if values:size(-1) == 1 then
    return engine.reshape(size + 1 - stops(sorted, values):sum(-1), wanted)
  end
  -- All the values are bisected together. The answer is among the `span` after `probe - half`.
  local span = size + 1
  local half = math.floor(span / 2)
  local middle = dims.constant(engine.iota(0, sorted.device), values.shape, half)
  local _, rounds = math.frexp(size)
  local found = fold(middle, rounds, function(probe)
    local stopped, back = stops(engine.gather(sorted, -1, probe), values), half
    span = span - half
    half = math.floor(span / 2)
    return retreat(probe, stopped, back, math.max(half, 1))
  end)
  return engine.reshape(found, wanted)
end

--- Draws `count` positions from each row of weights, which need not add up to 1. No position is
--- drawn twice unless `replacement` is true.
--- ```lua
--- print(lg.tensor({ 0.1, 0.2, 0.7 }):multinomial(5, { replacement = true }))
--- ```
---@param weights luagrad.Tensor
---@param count integer
---@param options? { replacement?: boolean }
---@return luagrad.Tensor
function ops.multinomial(weights, count, options)
  local replaces = check.options(options, MULTINOMIAL).replacement
  local shape, device = dims.require(weights, "weights", 1), weights.device
  if not check.FLOATS[weights.dtype] then
    fail("needs floating-point weights, not %s", weights.dtype)
  end
  if check.whole(count, "count", 1) > shape[#shape] and not replaces or shape[#shape] == 0 then
    fail("cannot draw %d of %d positions without replacement", count, shape[#shape])
  end
  weights = weights:detach()
  local is_searched = replaces or count == 1
  local running = fold(weights, 1, function()
    local wide = engine.cast(weights, "float64")
    return is_searched and engine.cumsum(wide, -1) or engine.sum(wide, -1, true)
  end)
  local total = running:narrow(-1, -1, 1)
  local faults =
    weights:min(-1, { keepdim = true }):lt(0):logical_or(total:isfinite():logical_not())
  engine.check_none(faults, "multinomial", "a weight is negative, infinite or NaN")
  engine.check_none(total:eq(0), "multinomial", "all the weights of a row are 0")
  if is_searched then
    shape[#shape] = count
    local draws = fold(
      total,
      1,
      function() return engine.rand(shape, "float64", device) * total end
    )
    return running:searchsorted(draws, { right = true })
  end
  local too_few = weights:count_nonzero(-1):lt(count)
  engine.check_none(
    too_few,
    "multinomial",
    "too few weights are above 0 to draw without replacement"
  )
  -- An exponential race: each position draws a time at its weight's rate, and the earliest win.
  return engine.argsort(arrival(weights, engine.rand(shape, "float64", device)), -1, false, count)
end

define.ops(ops)
