-- Reductions and scans that are made of simpler ones.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fused = require("luagrad.internal.fused")
local widen = require("luagrad.internal.floats").widen

---@class luagrad.Ops
local ops = {}

local KEEPDIM = { keepdim = check.boolean }
local VARIANCE = { keepdim = check.boolean, correction = check.number }
local NORM = { keepdim = check.boolean, p = check.number }

-- The inner `where` keeps an infinite slope at 0 from turning the gradient, which is 0, into NaN.
local safe_sqrt = fused("sqrt", "x", "zero = x == 0; where(zero, 0, sqrt(where(zero, 1, x)))")
local safe_power = fused("pow", "x p", "zero = x == 0; where(zero, 0, abs(where(zero, 1, x)) ^ p)")
local scaled_power = fused("norm", "x size p", "abs(x / size) ^ p")
local size_or_one = fused("norm", "size", "where(isfinite(size) * (size > 0), size, 1)")
local scaled_gap = fused("var", "x first unit", "x * unit - first * unit")
local choose_unit =
  fused("norm", "size high down low up", "where(size > high, down, where(size < low, up, 1))")
local is_out_of_range = fused("norm", "squares least", "1 - (squares >= least) * (squares < inf)")
local finite_or_zero = fused("logsumexp", "x", "where(x - x == 0, x, 0)")
local shifted_exp = fused("logsumexp", "x shift", "exp(x - shift)")
local shifted_log = fused(
  "logsumexp",
  "x shift lowest",
  "zero = x == 0; where(zero, lowest, log(where(zero, 1, x)) + shift)"
)

-- Squares are summed in float64, so float32 needs a smaller unit only for differences and their
-- sums. Each list is: above this size, this unit; below this size, this unit.
local FLOAT32_UNITS = { 2 ^ 90, 2 ^ -40, 0, 1 }
local ROOT_UNITS = { 2 ^ 480, 2 ^ -560, 2 ^ -400, 2 ^ 600 }
local SQUARE_UNITS = { 2 ^ 470, 2 ^ -40, 0, 1 }

--- Each set's sum of squares, kept in range by a unit that is a power of two, which rounds nothing.
---@param x luagrad.Tensor
---@param dim? integer|table
---@param keepdim? boolean
---@param units number[]
---@param terms fun(unit?: luagrad.Tensor): luagrad.Tensor What is squared, times the unit if given
---@return luagrad.Tensor squares As float64
---@return luagrad.Operand unit
local function sum_of_squares(x, dim, keepdim, units, terms)
  -- Reading a result is free only on the CPU.
  if x.device == "cpu" and engine.has_values(x) then
    local squares = engine.sum_of_powers(terms(), dim, keepdim, true)
    if is_out_of_range(squares:detach(), units[3] ^ 2):sum():item() == 0 then return squares, 1 end
  end
  local unit = choose_unit(engine.sum_of_powers(x:detach(), dim, true, false), unpack(units))
  local squares = engine.sum_of_powers(terms(engine.cast(unit, x.dtype)), dim, keepdim, true)
  return squares, engine.reshape(unit, squares.shape)
end

---@param x luagrad.Tensor
---@param dim? integer|table
---@param options? table
---@param float64_units number[]
---@return luagrad.Tensor variance Of `x * unit`, as float64
---@return luagrad.Operand unit
local function variance(x, dim, options, float64_units)
  if check.is_complex(x) then
    local real, real_unit = variance(engine.real(x), dim, options, float64_units)
    local imag, imag_unit = variance(engine.imag(x), dim, options, float64_units)
    return real / real_unit / real_unit + imag / imag_unit / imag_unit, 1
  end
  dim, options = check.before_options(dim, options, VARIANCE)
  local wide, shape, count = widen(x), x.shape, 1
  -- Measuring from the first value makes equal values give exactly 0.
  local first = wide:detach()
  for _, reduced in ipairs(dims.list(x, dim)) do
    first, count = first:narrow(reduced, 1, math.min(shape[reduced], 1)), count * shape[reduced]
  end
  local units = wide.dtype == "float64" and float64_units or FLOAT32_UNITS
  local squares, unit = sum_of_squares(wide, dim, options.keepdim, units, function(unit)
    local shifted = unit and scaled_gap(wide, first, unit) or wide - first
    return shifted - engine.mean(shifted, dim, true)
  end)
  return squares / math.max(count - (options.correction or 1), 0), unit
end

--- The variance: the sum of squared distances from the mean, divided by `count - correction`.
--- `correction` is 1 unless given.
--- ```lua
--- print(lg.tensor({ { 1, 3 }, { 2, 8 } }):var(2))
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table All dimensions if nil
---@param options? { correction?: number, keepdim?: boolean }
---@return luagrad.Tensor
function ops.var(x, dim, options)
  local scaled, unit = variance(x, dim, options, SQUARE_UNITS)
  return engine.cast(scaled / unit / unit, engine.real(x).dtype)
end

--- The standard deviation, which is the square root of `var`. Where it is 0, so is its gradient.
--- ```lua
--- print(lg.tensor({ 1, 3 }):std(1, { correction = 0 }))
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table All dimensions if nil
---@param options? { correction?: number, keepdim?: boolean }
---@return luagrad.Tensor
function ops.std(x, dim, options)
  local scaled, unit = variance(x, dim, options, ROOT_UNITS)
  return engine.cast(safe_sqrt(scaled) / unit, engine.real(x).dtype)
end

---@param x luagrad.Tensor
---@param dim? integer|table
---@param keepdim? boolean
---@return luagrad.Tensor
local function euclidean_norm(x, dim, keepdim)
  if x.dtype ~= "float64" then return safe_sqrt(engine.sum_of_powers(x, dim, keepdim, true)) end
  local squares, unit = sum_of_squares(
    x,
    dim,
    keepdim,
    ROOT_UNITS,
    function(unit) return unit and x * unit or x end
  )
  return safe_sqrt(squares) / unit
end

---@param x luagrad.Tensor
---@param p number
---@param dim? integer|table
---@param keepdim? boolean
---@return luagrad.Tensor
local function norm(x, p, dim, keepdim)
  if p == 2 then return euclidean_norm(x, dim, keepdim) end
  if p == 1 then return engine.sum_of_powers(x, dim, keepdim, false) end
  if p == 0 then return engine.sum(x:sign():abs(), dim, keepdim) end
  if p == math.huge then return engine.max(x:abs(), dim, keepdim) end
  if p == -math.huge then return engine.min(x:abs(), dim, keepdim) end
  -- Under a power below 1, even a ratio too small for float32 counts.
  if p < 1 then x = engine.cast(x, "float64") end
  -- With the largest term made 1, the sum stays in range.
  local extreme = x:numel() == 0 and engine.sum or p > 0 and engine.max or engine.min
  local size = size_or_one(extreme(x:detach():abs(), dim, true))
  local terms = p > 0 and p < 1 and safe_power(x / size, p) or scaled_power(x, size, p)
  local total = engine.sum(terms, dim, keepdim)
  return safe_power(total, 1 / p) * engine.reshape(size, total.shape)
end

--- The vector norm `sum(abs(x) ^ p) ^ (1 / p)`, with `p` 2 unless given. `math.huge` gives the
--- largest magnitude, and 0 counts what is not zero. Where the norm is 0, so is its gradient.
--- ```lua
--- print(lg.tensor({ 3, -4 }):norm(), lg.tensor({ 3, -4 }):norm(1, { p = 1 }))
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table All dimensions if nil
---@param options? { p?: number, keepdim?: boolean }
---@return luagrad.Tensor
function ops.norm(x, dim, options)
  dim, options = check.before_options(dim, options, NORM)
  if check.is_complex(x) then
    if (options.p or 2) ~= 2 or x.ndim == 0 then return x:abs():norm(dim, options) end
    -- Unlike abs, the parts are smooth where an element is 0.
    local listed = dims.join(dims.list(x, dim), { -1 })
    local y = engine.view_as_real(x):norm(listed, { keepdim = options.keepdim })
    return options.keepdim and y:squeeze(-1) or y
  end
  return engine.cast(norm(widen(x), options.p or 2, dim, options.keepdim), x.dtype)
end

--- `log(sum(exp(x)))`, without overflow. If all are -inf, it is -inf with a gradient of 0.
--- ```lua
--- print(lg.tensor({ 1000, 1000 }):logsumexp())
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table All dimensions if nil
---@param options? { keepdim?: boolean }
---@return luagrad.Tensor
function ops.logsumexp(x, dim, options)
  dim, options = check.before_options(dim, options, KEEPDIM)
  if not check.FLOATS[check.tensor(x, "x").dtype] then x = engine.cast(x, "float32") end
  local wide = widen(x)
  local largest = x:numel() > 0 and engine.max or engine.sum
  local shift = finite_or_zero(largest(wide:detach(), dim, true))
  local total = engine.sum(shifted_exp(wide, shift), dim, options.keepdim)
  return engine.cast(shifted_log(total, engine.reshape(shift, total.shape), -math.huge), x.dtype)
end

--- `log(cumsum(exp(x)))`, without overflow.
--- ```lua
--- print(lg.tensor({ 1000, 1000, 0 }):logcumsumexp(1))
--- ```
---@param x luagrad.Tensor
---@param dim? integer Without it, `x` is flattened first
---@return luagrad.Tensor
function ops.logcumsumexp(x, dim)
  if type(dim) == "nil" then return engine.logcumsumexp(check.tensor(x, "x"):flatten(), 1) end
  return engine.logcumsumexp(x, dim)
end

--- The arguments of one of the engine's reductions, with `x` as bool.
---@param x luagrad.Tensor
---@param dim any
---@param options any
---@return luagrad.Tensor x
---@return any dim
---@return boolean? keepdim
local function truths(x, dim, options)
  dim, options = check.before_options(dim, options, KEEPDIM)
  return engine.cast(x, "bool"), dim, options.keepdim
end

--- The number of elements that are not zero or false, as int64.
--- ```lua
--- print(lg.tensor({ 3, 0, 5 }):count_nonzero())
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table All dimensions if nil
---@param options? { keepdim?: boolean }
---@return luagrad.Tensor
function ops.count_nonzero(x, dim, options) return engine.sum(truths(x, dim, options)) end

--- Whether any element is true or not zero. It is false for an empty tensor.
--- ```lua
--- print(lg.tensor({ 3, -1 }):lt(0):any())
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table All dimensions if nil
---@param options? { keepdim?: boolean }
---@return luagrad.Tensor
function ops.any(x, dim, options)
  local reduce = engine.numel(x) > 0 and engine.max or engine.sum
  return engine.cast(reduce(truths(x, dim, options)), "bool")
end

--- Whether every element is true or not zero. It is true for an empty tensor.
--- ```lua
--- print(lg.tensor({ 3, -1 }):gt(0):all())
--- ```
---@param x luagrad.Tensor
---@param dim? integer|table All dimensions if nil
---@param options? { keepdim?: boolean }
---@return luagrad.Tensor
function ops.all(x, dim, options)
  local reduce = engine.numel(x) > 0 and engine.min or engine.prod
  return engine.cast(reduce(truths(x, dim, options)), "bool")
end

define.ops(ops)
