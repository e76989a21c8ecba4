-- Summaries of a sample: quantiles, histograms and covariances.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fold = require("luagrad.internal.fold")
local fused = require("luagrad.internal.fused")
local keywords = require("luagrad.internal.keywords")
local lg = require("luagrad.internal.api")

---@class luagrad.Ops
local ops = {}

local ROUNDINGS = { lower = "floor", higher = "ceil", nearest = "round" }
local read_quantile = keywords("dim keepdim", {
  dim = check.whole,
  keepdim = check.boolean,
  interpolation = { "linear", "lower", "higher", "midpoint", "nearest" },
})
local is_no_fraction = fused("quantile", "q", "(q >= 0) * (q <= 1) == 0")
-- Equal neighbours may be infinite.
local between = fused(
  "quantile",
  "a b w top",
  "y = where(isfinite(b - a), a + w * (b - a), (1 - w) * a + w * b);"
    .. "where(top ~= top, top, where(a == b, a, y))",
  "1 - w, w, b - a, 0"
)

--- The values below which the fractions `q` of `x` lie. A list or vector of fractions gives the
--- result a first dimension. Between two values, `interpolation` is "linear" unless given, or
--- "lower", "higher", "midpoint" or "nearest". It is NaN if any value is.
--- ```lua
--- print(lg.tensor({ 4, 1, 3, 2 }):quantile({ 0.25, 0.5 }))
--- ```
---@param x luagrad.Tensor
---@param q number|number[]|luagrad.Tensor
---@param dim? integer|table Without it, over all elements
---@param options? boolean|{ keepdim?: boolean, interpolation?: string }
---@return luagrad.Tensor
function ops.quantile(x, q, dim, options)
  options = read_quantile(dim, options)
  local wide, mode, kept = floats.widen(x), options.interpolation or "linear", {}
  dim = options.dim and dims.one(x, options.dim)
  for each, size in ipairs(x.shape) do
    local is_reduced = each == (dim or each)
    if options.keepdim or not is_reduced then kept[#kept + 1] = is_reduced and 1 or size end
  end
  wide = dim and x.ndim > 0 and wide:movedim(dim, -1) or wide:flatten()
  local size = wide:size(-1)
  if size == 0 then fail("there are no values in shape %s", x.shape) end
  if not lg.is_tensor(q) then
    for _, each in ipairs(type(q) == "table" and check.list(q, "q") or { q }) do
      check.fraction(each, "q")
    end
    q = lg.tensor(q, { dtype = "float64", device = x.device })
  end
  ---@cast q luagrad.Tensor
  local leading = dims.require(q, "q", 0, 1)
  engine.check_none(is_no_fraction(q), "quantile", "q must be from 0 to 1")
  -- Rounded in the dtype of x, 0.29 of 100 steps is 29 of them, and not a little less.
  local rank = engine.cast(q:flatten(), "float64") * (size - 1)
  if mode ~= "linear" and size < 2 ^ 24 then rank = engine.cast(rank, wide.dtype) end
  if ROUNDINGS[mode] then rank = lg[ROUNDINGS[mode]](rank) end
  local order = engine.argsort(wide, -1, false, size)
  local shape = dims.splice(wide.shape, wide.ndim, wide.ndim, { #rank })
  local function value_at(whole)
    local ranks = engine.expand(engine.cast(whole, "int64") + 1, shape)
    return engine.gather(wide, -1, engine.gather(order, -1, ranks))
  end
  local below = rank:floor()
  local weight = mode == "midpoint" and 0.5 or engine.cast(rank - below, wide.dtype)
  local top = engine.gather(wide:detach(), -1, order:narrow(-1, -1, 1))
  local values = between(value_at(below), value_at(rank:ceil()), weight, top)
  return engine.cast(engine.reshape(values:movedim(-1, 1), dims.join(leading, kept)), x.dtype)
end

local read_histogram = keywords("bins", {
  bins = true,
  range = function(range, name)
    local is_pair = #check.list(range, name, check.number) == 2
    if not (is_pair and range[1] <= range[2] and range[2] - range[1] < math.huge) then
      fail("range must be { low, high }, finite and in order")
    end
  end,
  weight = check.tensor,
  density = check.boolean,
})
local MIN_CHUNK, MAX_CHUNKS = 2 ^ 16, 64

-- The edge after i bins. Each half counts from its own end, so both ends are exact.
local EDGE = "where(2 * #i < n, low + #i * step, high - (n - #i) * step)"
local edge_after = fused("histogram", "i low high step n", (EDGE:gsub("#i", "i")))
-- Division finds the bin to within one, and the edges themselves decide. n + 1 is for the rest.
local bin_of = fused(
  "histogram",
  "x low high step n",
  "i = clamp(floor((x - low) / step), 0, n - 1); j = i + 1;"
    .. ("k = j - (x < %s) + (x >= %s);"):format(EDGE:gsub("#i", "i"), (EDGE:gsub("#i", "j")))
    .. "where((x >= low) * (x <= high), where(k < n, k, n), n + 1)"
)
local bin_among =
  fused("histogram", "after inside n", "where(inside * (after > 1), minimum(after - 1, n), n + 1)")

--- Equal bins: their edges, and the function that finds the bins of some values.
---@param x luagrad.Tensor
---@param count integer
---@param range? number[]
---@return luagrad.Tensor
---@return fun(values: luagrad.Tensor): luagrad.Tensor
local function equal_bins(x, count, range)
  local low, high
  if range or #x == 0 then
    low, high =
      dims.constant(x, {}, range and range[1] or 0), dims.constant(x, {}, range and range[2] or 1)
  else
    low, high = x:min(), x:max()
    local faults = low:isfinite():logical_and(high:isfinite()):logical_not()
    engine.check_none(faults, "histogram", "a value is NaN or infinite, so give a range")
  end
  local margin = engine.cast(low:eq(high), x.dtype) / 2
  low, high = low - margin, high + margin
  local step = high / count - low / count
  local edges = edge_after(engine.iota(count + 1, x.device) - 1, low, high, step, count)
  low, high, step = low:detach(), high:detach(), step:detach()
  return edges,
    function(values) return engine.cast(bin_of(values, low, high, step, count), "int64") end
end

---@param edges luagrad.Tensor
---@return luagrad.Tensor
---@return fun(values: luagrad.Tensor): luagrad.Tensor
local function given_bins(edges)
  if dims.require(edges, "bins", 1, 1)[1] < 2 then fail("bins must hold at least 2 edges") end
  engine.check_none(edges:diff():ge(0):logical_not(), "histogram", "the edges are not in order")
  return edges,
    function(values)
      return bin_among(
        edges:searchsorted(values, { right = true }),
        values:le(edges[-1]),
        #edges - 1
      )
    end
end

--- How many elements fall in each bin, or the sum of their `weight`, and the edges of the bins.
--- `bins` is their number, 100 unless given, or their edges. A bin includes its lower edge, and the
--- last one both. `range` is that of the values unless given. With `density` the histogram's
--- integral is 1.
--- ```lua
--- print(lg.tensor({ 1, 2, 1 }):histogram(4, { range = { 0, 4 } }))
--- ```
---@param x luagrad.Tensor
---@param bins? integer|table|luagrad.Tensor
---@param options? { range?: number[], weight?: luagrad.Tensor, density?: boolean }
---@return luagrad.Tensor counts
---@return luagrad.Tensor edges
function ops.histogram(x, bins, options)
  options = read_histogram(bins, options)
  local values, weight = floats.widen(x):flatten(), options.weight
  if weight and weight.shape ~= x.shape then
    fail("weight must have shape %s, not %s", x.shape, weight.shape)
  end
  bins = type(options.bins) == "nil" and 100 or options.bins
  if type(bins) == "table" then
    bins = lg.tensor(bins, { dtype = values.dtype, device = x.device })
  end
  local edges, find
  if not lg.is_tensor(bins) then
    edges, find = equal_bins(values, check.whole(bins, "bins", 1, 2 ^ 24 - 1), options.range)
  elseif options.range then
    fail("give edges or a range, not both")
  else
    edges, find = given_bins(engine.cast(bins, values.dtype))
  end
  -- In chunks, since the bins of all the elements would take several times their memory.
  local chunk = math.max(MIN_CHUNK, #edges, math.ceil(#values / MAX_CHUNKS))
  local parts = values:detach():split(chunk)
  local weights = weight and weight:flatten():split(chunk)
  local totals = fold(engine.full({ #edges }, 0, "float64", x.device), #parts, function(sums, i)
    local amounts = weights and engine.cast(weights[i], "float64") or 1
    return engine.scatter_add(sums, 1, find(parts[i]), amounts)
  end):narrow(1, 1, #edges - 1)
  if options.density then totals = totals / totals:sum() / edges:diff() end
  return engine.cast(totals, x.dtype), engine.cast(edges, x.dtype)
end

local COV = { correction = check.number, fweights = check.tensor, aweights = check.tensor }

---@param weights luagrad.Tensor
---@param name string
---@param x luagrad.Tensor
---@return luagrad.Tensor
local function check_weights(weights, name, x)
  if weights.ndim ~= 1 or #weights ~= x:size(2) then
    fail("%s must have shape {%d}, not %s", name, x:size(2), weights.shape)
  end
  engine.check_none(weights:lt(0), "cov", "a weight is negative")
  return engine.cast(weights, x.dtype)
end

--- The covariance matrix of variables that are the rows of `x`. For one variable it has shape `{}`.
--- `correction` is 1 unless given. `fweights` says how often each column was observed, and
--- `aweights` how much it counts.
--- ```lua
--- print(lg.tensor({ { 0, 1, 2 }, { 2, 1, 0 } }):cov())
--- ```
---@param x luagrad.Tensor
---@param options? { correction?: number, fweights?: luagrad.Tensor, aweights?: luagrad.Tensor }
---@return luagrad.Tensor
function ops.cov(x, options)
  options = check.options(options, COV)
  if check.tensor(x, "x").ndim > 2 then fail("x must be a vector or a matrix, not %s", x.shape) end
  local dtype, correction = floats.common(x), options.correction or 1
  x = floats.widen(engine.cast(x.ndim < 2 and engine.reshape(x, { 1, x:numel() }) or x, dtype))
  local often = options.fweights and check_weights(options.fweights, "fweights", x)
  local worth = options.aweights and check_weights(options.aweights, "aweights", x)
  local weights = often and worth and often * worth or often or worth
  local centred, weighted, count
  if weights then
    local total = weights:sum()
    centred = x - engine.sum(x * weights, 2, true) / total
    weighted = centred * weights
    count = (total - correction * (worth and (weights * worth):sum() / total or 1)):relu()
  else
    centred = x - engine.mean(x, 2, true)
    weighted, count = centred, math.max(x:size(2) - correction, 0)
  end
  return engine.cast(engine.matmul(weighted, centred:t()) / count, dtype):squeeze()
end

--- The matrix of correlation coefficients of the rows of `x`.
--- ```lua
--- print(lg.tensor({ { 0, 1, 2 }, { 4, 1, 0 } }):corrcoef())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.corrcoef(x)
  local dtype = floats.common(check.tensor(x, "x"))
  local covariance = floats.widen(engine.cast(x, dtype)):cov()
  if covariance.ndim == 0 then return engine.cast(covariance / covariance, dtype) end
  local scale = covariance:diagonal():rsqrt()
  return engine.cast((covariance * scale * dims.append(scale, 1)):clamp(-1, 1), dtype)
end

define.ops(ops)
