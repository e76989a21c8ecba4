-- Elementwise functions that are made of scalar ops.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local floats = require("luagrad.internal.floats")
local formulas = require("luagrad.internal.formulas")
local fused = require("luagrad.internal.fused")
local keywords = require("luagrad.internal.keywords")
local lg = require("luagrad.internal.api")

---@class luagrad.Ops
local ops = {}

--- Each bit flipped. For bool it is `logical_not`.
--- ```lua
--- print(lg.range(0, 2):bitwise_not())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.bitwise_not(x)
  return engine.map2(formulas.bitwise_xor, x, check.tensor(x, "x").dtype == "bool" or -1)
end

local lerp = fused(
  "lerp",
  "a b w",
  "where(abs(w) < 0.5, a + w * (b - a), b - (1 - w) * (b - a))",
  "1 - w, w, b - a"
)

--- `first + weight * (last - first)`, exact at the weights 0 and 1.
--- ```lua
--- print(lg.lerp(lg.tensor({ 0, 10 }), 20, 0.25))
--- ```
---@param first luagrad.Operand
---@param last luagrad.Operand
---@param weight luagrad.Operand
---@return luagrad.Tensor
function ops.lerp(first, last, weight)
  return lerp(
    check.operand(first, "first"),
    check.operand(last, "last"),
    check.operand(weight, "weight")
  )
end

local read_replacements = keywords(
  "nan posinf neginf",
  { nan = check.number, posinf = check.number, neginf = check.number }
)
local replace = fused(
  "nan_to_num",
  "x for_nan high low",
  "where(x ~= x, for_nan, where(x == inf, high, where(x == -inf, low, x)))"
)

--- A copy with NaN and the infinities replaced: unless given, by 0 and the dtype's largest and
--- lowest finite values. The three may also be given as options.
--- ```lua
--- print(lg.tensor({ 0 / 0, 1 / 0, 3 }):nan_to_num({ posinf = 100 }))
--- ```
---@param x luagrad.Tensor
---@param nan? number|{ nan?: number, posinf?: number, neginf?: number }
---@param posinf? number
---@param neginf? number
---@return luagrad.Tensor
function ops.nan_to_num(x, nan, posinf, neginf)
  local given = read_replacements(nan, posinf, neginf)
  if not check.FLOATS[check.tensor(x, "x").dtype] then return engine.clone(x) end
  local largest = dtypes.traits[x.dtype].largest
  return replace(x, given.nan or 0, given.posinf or largest, given.neginf or -largest)
end

--- It runs in float64, which its derivatives need.
---@param a luagrad.Operand
---@param x luagrad.Operand
---@param upper 0|1
---@return luagrad.Tensor
local function incomplete_gamma(a, x, upper)
  local dtype = floats.common(check.operand(a, "a"), check.operand(x, "x"))
  local function wide(y) return lg.is_tensor(y) and engine.cast(y, "float64") or y end
  return engine.cast(engine.map3(formulas.incomplete_gamma, wide(a), wide(x), upper), dtype)
end

--- The regularised lower incomplete gamma function: the chance that a gamma variate of shape `a` is
--- below `x`.
--- ```lua
--- print(lg.gammainc(2, lg.tensor({ 1, 4 })))
--- ```
---@param a luagrad.Operand
---@param x luagrad.Operand
---@return luagrad.Tensor
function ops.gammainc(a, x) return incomplete_gamma(a, x, 0) end

--- `1 - gammainc(a, x)`, accurate for large `x`.
--- ```lua
--- print(lg.gammaincc(2, lg.tensor({ 1, 40 })))
--- ```
---@param a luagrad.Operand
---@param x luagrad.Operand
---@return luagrad.Tensor
function ops.gammaincc(a, x) return incomplete_gamma(a, x, 1) end

define.ops(ops)
