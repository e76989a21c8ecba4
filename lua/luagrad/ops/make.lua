-- Making tensors, random ones included.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local elements = require("luagrad.internal.elements")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local fused = require("luagrad.internal.fused")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local seeding = require("luagrad.internal.seeding")

---@class luagrad.Functions
local functions = {}
---@class luagrad.Ops
local ops = {}

---@class luagrad.MakeOptions
---@field dtype? luagrad.Dtype
---@field device? string
---@field requires_grad? boolean

local OPTIONS = { dtype = check.dtype, device = check.string, requires_grad = check.boolean }
local RNG_STATE_VERSION = 1

---@param x luagrad.Tensor
---@param options luagrad.MakeOptions
---@return luagrad.Tensor
local function leaf(x, options)
  if options.requires_grad then engine.set_requires_grad(x, true) end
  if options.requires_grad == false then handle.frozen[x] = true end
  return x
end

---@param sizes integer[]
---@param dtype luagrad.Dtype
---@param device? string
---@return luagrad.Tensor
local function zeros(sizes, dtype, device) return engine.full(sizes, 0, dtype, device) end

---@param sizes integer[]
---@param dtype luagrad.Dtype
---@param device? string
---@return luagrad.Tensor
local function ones(sizes, dtype, device) return engine.full(sizes, 1, dtype, device) end

---@param make fun(sizes: integer[], dtype: string, device?: string): luagrad.Tensor
---@param ... any The shape and the options
---@return luagrad.Tensor
local function shaped(make, ...)
  local sizes, options = check.sizes("shape", ...)
  options = check.options(options, OPTIONS)
  return leaf(make(sizes, options.dtype or "float32", options.device), options)
end

---@param make fun(sizes: integer[], dtype: string, device?: string): luagrad.Tensor
---@param x luagrad.Tensor
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
local function like(make, x, options)
  options = check.options(options, OPTIONS)
  local sizes = check.tensor(x, "x").shape
  local made = make(sizes, options.dtype or x.dtype, options.device or x.device)
  -- Where `x` is mapped, so is the result, and each example can be written on its own.
  if modes.current().under_vmap and not engine.has_values(x) then
    made = lg.where(x:isnan():to(made.device), made, made)
  end
  return leaf(made, options)
end

--- A tensor that holds a copy of a number, a boolean, a nested list of them, or another tensor.
--- Numbers become float32, or complex64 if one is complex, and booleans bool, unless `dtype` says
--- otherwise.
--- ```lua
--- print(lg.tensor({ { 1, 2 }, { 3, 4 } }, { dtype = "float64", requires_grad = true }))
--- ```
---@param values any
---@param options? luagrad.MakeOptions `dtype`, `device` and `requires_grad`
---@return luagrad.Tensor
function functions.tensor(values, options)
  options = check.options(options, OPTIONS)
  if lg.is_tensor(values) then
    ---@cast values luagrad.Tensor
    local converted = values:detach():to(options.device or values.device, options.dtype)
    return leaf(converted:clone(), options)
  end
  return leaf(elements.from_nested(values, options.dtype, options.device), options)
end

--- A tensor of zeros. The shape is a list, or the sizes one by one; options may follow, as for
--- `lg.tensor`.
--- ```lua
--- print(lg.zeros({ 2, 3 }, { dtype = "int64" }), lg.zeros(2, 3))
--- ```
---@param ... integer|table
---@return luagrad.Tensor
function functions.zeros(...) return shaped(zeros, ...) end

--- A tensor of ones. It takes what `lg.zeros` does.
--- ```lua
--- print(lg.ones(2, 3))
--- ```
---@param ... integer|table
---@return luagrad.Tensor
function functions.ones(...) return shaped(ones, ...) end

--- Uniform random numbers from 0 up to, but not including, 1. It takes what `lg.zeros` does.
--- ```lua
--- print(lg.rand(2, 3))
--- ```
---@param ... integer|table
---@return luagrad.Tensor
function functions.rand(...) return shaped(engine.rand, ...) end

--- Normal random numbers with mean 0 and variance 1. It takes what `lg.zeros` does.
--- ```lua
--- print(lg.randn({ 2, 3 }, { requires_grad = true }))
--- ```
---@param ... integer|table
---@return luagrad.Tensor
function functions.randn(...) return shaped(engine.randn, ...) end

--- A tensor that holds `value` throughout: float32 for a number and bool for a boolean.
--- ```lua
--- print(lg.full({ 2, 2 }, 0.5))
--- ```
---@param shape luagrad.Shape
---@param value number|boolean
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function functions.full(shape, value, options)
  options = check.options(options, OPTIONS)
  local dtype = options.dtype
    or type(value) == "boolean" and "bool"
    or check.is_complex_number(value) and "complex64"
    or "float32"
  elements.check_fits(value, dtype)
  return leaf(engine.full(check.sizes("shape", shape), value, dtype, options.device), options)
end

--- Zeros with the shape of `x`, and its dtype and device unless the options say otherwise.
--- ```lua
--- print(lg.zeros_like(lg.rand(2, 3)))
--- ```
---@param x luagrad.Tensor
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function ops.zeros_like(x, options) return like(zeros, x, options) end

--- Ones with the shape, dtype and device of `x`.
--- ```lua
--- print(lg.ones_like(lg.rand(2, 3)))
--- ```
---@param x luagrad.Tensor
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function ops.ones_like(x, options) return like(ones, x, options) end

--- `value` throughout, with the shape, dtype and device of `x`.
--- ```lua
--- print(lg.full_like(lg.rand(2, 3), 7))
--- ```
---@param x luagrad.Tensor
---@param value number|boolean
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function ops.full_like(x, value, options)
  local function full(sizes, dtype, device)
    return lg.full(sizes, value, { dtype = dtype, device = device })
  end
  return like(full, x, options)
end

--- Uniform random numbers with the shape, dtype and device of `x`.
--- ```lua
--- print(lg.rand_like(lg.zeros(2, 3)))
--- ```
---@param x luagrad.Tensor
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function ops.rand_like(x, options) return like(engine.rand, x, options) end

--- Normal random numbers with the shape, dtype and device of `x`.
--- ```lua
--- print(lg.randn_like(lg.zeros(2, 3)))
--- ```
---@param x luagrad.Tensor
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function ops.randn_like(x, options) return like(engine.randn, x, options) end

--- Random whole numbers from `low` to `high`, both included, as int64.
--- ```lua
--- print(lg.randint(1, 6, { 10 }))
--- ```
---@param low integer
---@param high integer
---@param ... integer|table The shape and the options, as for `lg.zeros`
---@return luagrad.Tensor
function functions.randint(low, high, ...)
  local sizes, options = check.sizes("shape", ...)
  options = check.options(options, OPTIONS)
  local draws, dtype = engine.randint(low, high, sizes, options.device), options.dtype or "int64"
  elements.check_fits(low, dtype)
  elements.check_fits(high, dtype)
  return leaf(engine.cast(draws, dtype), options)
end

--- The numbers 1 to `n` in random order, as int64.
--- ```lua
--- print(lg.randperm(5))
--- ```
---@param n integer
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function functions.randperm(n, options)
  options = check.options(options, OPTIONS)
  local dtype = options.dtype or "int64"
  elements.check_fits(check.whole(n, "n", 0), dtype)
  local keys = engine.rand({ n }, "float64", options.device)
  return leaf(engine.cast(engine.argsort(keys, 1, false, n), dtype), options)
end

---@param value any
---@param name string
---@return number
local function finite(value, name)
  if math.abs(check.number(value, name)) < math.huge then return value end
  return check.refuse(value, name, "finite") --[[@as number]]
end

-- In these, `first` is a vector of one element, whose dtype they calculate in.
local stepped = fused("range", "i first step", "(i - 1) * step + first")
-- Each half counts from its own end, so both ends are exact.
local spaced = fused(
  "linspace",
  "i first last step steps",
  "where(i - 1 < steps / 2, first + (i - 1) * step, last - (steps - i) * step)"
)

--- The values that `for i = first, last, step` visits: int64 if all three are whole, else float32.
--- ```lua
--- print(lg.range(1, 5), lg.range(1, 0, -0.25))
--- ```
---@param first number
---@param last number
---@param step? number|luagrad.MakeOptions 1 unless given
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function functions.range(first, last, step, options)
  step, options = check.before_options(step, options, OPTIONS)
  step = type(step) == "nil" and 1 or finite(step, "step")
  if step == 0 then fail("step must not be 0") end
  local count = math.max(0, math.floor((finite(last, "last") - finite(first, "first")) / step) + 1)
  if count > 2 ^ 53 then fail("%g elements are too many", count) end
  local whole = first % 1 == 0 and last % 1 == 0 and step % 1 == 0
  local dtype = options.dtype or whole and "int64" or "float32"
  if count > 0 then
    elements.check_fits(first, dtype)
    elements.check_fits(first + (count - 1) * step, dtype)
  end
  local exact = whole and not check.FLOATS[dtype] and "int64" or "float64"
  local start = engine.full({ 1 }, first, exact, options.device)
  return leaf(engine.cast(stepped(engine.iota(count, options.device), start, step), dtype), options)
end

--- `steps` evenly spaced numbers from `first` to `last`, both included.
--- ```lua
--- print(lg.linspace(0, 1, 5))
--- ```
---@param first number
---@param last number
---@param steps integer
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function functions.linspace(first, last, steps, options)
  options = check.options(options, OPTIONS)
  local i = engine.iota(check.whole(steps, "steps", 0), options.device)
  local step = (finite(last, "last") - finite(first, "first")) / math.max(steps - 1, 1)
  local values = spaced(i, engine.full({ 1 }, first, "float64", options.device), last, step, steps)
  return leaf(engine.cast(values, options.dtype or "float32"), options)
end

--- A matrix with ones on its diagonal and zeros elsewhere.
--- ```lua
--- print(lg.eye(3))
--- ```
---@param rows integer
---@param columns? integer|luagrad.MakeOptions As many as the rows unless given
---@param options? luagrad.MakeOptions
---@return luagrad.Tensor
function functions.eye(rows, columns, options)
  columns, options = check.before_options(columns, options, OPTIONS)
  local row = engine.iota(check.whole(rows, "rows", 0), options.device)
  local column = type(columns) == "nil" and row
    or engine.iota(check.whole(columns, "columns", 0), options.device)
  return leaf(engine.cast(row:unsqueeze(2):eq(column), options.dtype or "float32"), options)
end

--- Restarts this Lua state's random numbers, which are otherwise seeded by the system. A seed gives
--- the same ones on every device and for any number of threads.
--- ```lua
--- lg.seed(42)
--- ```
---@param seed integer
function functions.seed(seed) seeding.restart(check.whole(seed, "seed")) end

--- The state of the random number generator, as a small tensor that can be saved.
--- ```lua
--- local state = lg.get_rng_state()
--- ```
---@return luagrad.Tensor
function functions.get_rng_state()
  if modes.current().trace then fail("cannot read the random state under compile or trace") end
  local words = ffi.new("uint64_t[3]", RNG_STATE_VERSION)
  engine.random_state(words + 1, words + 2)
  return engine.from_host(words, { 3 }, "int64")
end

--- Goes back to a state from `lg.get_rng_state`.
--- ```lua
--- lg.set_rng_state(lg.get_rng_state())
--- ```
---@param state luagrad.Tensor
function functions.set_rng_state(state)
  local fits = check.tensor(state, "state").dtype == "int64" and state:numel() == 3
  local words = fits and elements.read(state, "int64")
  if not words or words[0] ~= RNG_STATE_VERSION then
    return fail("this tensor is not a state from lg.get_rng_state")
  end
  engine.set_random_state(words[1], words[2])
end

define.functions(functions)
define.ops(ops)
