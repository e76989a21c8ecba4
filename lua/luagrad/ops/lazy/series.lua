-- Ops along a series of values: differences, running extremes and interpolation.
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

local read_diff = keywords(
  "n dim prepend append",
  { n = check.whole, dim = check.whole, prepend = check.operand, append = check.operand }
)

--- Each element minus the one before it, `n` times over, after `prepend` and `append` are joined to
--- the ends. For bool it is whether they differ. `n` is 1 and `dim` the last unless given. All four
--- may come in order or as options.
--- ```lua
--- print(lg.tensor({ 1, 4, 9 }):diff(), lg.tensor({ 1, 4, 9 }):diff({ n = 2, prepend = 0 }))
--- ```
---@param x luagrad.Tensor
---@param n? integer|table
---@param dim? integer|table
---@param prepend? luagrad.Operand|table
---@param append? luagrad.Operand|table
---@return luagrad.Tensor
function ops.diff(x, n, dim, prepend, append)
  local given, shape = read_diff(n, dim, prepend, append), dims.require(x, "x", 1)
  n, dim = check.whole(given.n or 1, "n", 0), dims.one(x, given.dim, -1)
  if n == 0 then return engine.clone(x) end
  local parts = { x }
  shape[dim] = 1
  for _, side in ipairs({ "prepend", "append" }) do
    local part = given[side]
    if type(part) ~= "nil" then
      if not lg.is_tensor(part) or part.ndim == 0 then
        part = lg.where(dims.constant(x, shape, 1):ne(0), part, dims.constant(x, shape, 0))
      end
      table.insert(parts, side == "prepend" and 1 or #parts + 1, part)
    end
  end
  if #parts > 1 then x = engine.cat(parts, dim) end
  local subtract = x.dtype == "bool" and lg.ne or lg.sub
  return fold(x, math.min(n, x:size(dim) + 1), function(y)
    local size = y:size(dim)
    local length = math.max(size - 1, 0)
    return subtract(y:narrow(dim, size - length + 1, length), y:narrow(dim, 1, length))
  end)
end

--- The largest value so far along `dim`, and its position: at a tie, the latest. From a NaN on, it
--- is NaN.
--- ```lua
--- print(lg.tensor({ 1, 3, 2, 5 }):cummax(1))
--- ```
---@param x luagrad.Tensor
---@param dim? integer Without it, `x` is flattened first
---@return luagrad.Tensor values
---@return luagrad.Tensor positions
function ops.cummax(x, dim)
  if type(dim) == "nil" then x = check.tensor(x, "x"):flatten() end
  return engine.running_extreme(x, type(dim) == "nil" and 1 or dim, true)
end

--- The smallest value so far along `dim`, and its position, as for `cummax`.
--- ```lua
--- print(lg.tensor({ 4, 2, 3, 1 }):cummin(1))
--- ```
---@param x luagrad.Tensor
---@param dim? integer Without it, `x` is flattened first
---@return luagrad.Tensor values
---@return luagrad.Tensor positions
function ops.cummin(x, dim)
  if type(dim) == "nil" then x = check.tensor(x, "x"):flatten() end
  return engine.running_extreme(x, type(dim) == "nil" and 1 or dim, false)
end

local read_interp = keywords("left right", { left = check.operand, right = check.operand })
-- Outside the points, and at the last, the two ends of a segment are the same point.
local along_segment = fused(
  "interp",
  "x x0 x1 y0 y1",
  "flat = x0 == x1; w = where(flat * (x == x), 0, x - x0) / where(flat, 1, x1 - x0);"
    .. "where(isinf(y0) * ((w == 0) + (y0 == y1)), y0, y0 + times(w, y1 - y0))"
)

--- The line through the points with coordinates `xp` and `fp`, at `x`, as NumPy's `interp` gives
--- it. `xp` must ascend. Beyond its ends the result is `left` and `right`, which are the first and
--- last of `fp` unless given, in order or as options.
--- ```lua
--- print(lg.interp(lg.tensor({ 0, 1.5, 9 }), lg.tensor({ 1, 2 }), lg.tensor({ 10, 20 })))
--- ```
---@param x luagrad.Tensor|number
---@param xp luagrad.Tensor
---@param fp luagrad.Tensor
---@param left? luagrad.Operand|table
---@param right? luagrad.Operand|table
---@return luagrad.Tensor
function ops.interp(x, xp, fp, left, right)
  local given, count = read_interp(left, right), dims.require(xp, "xp", 1, 1)[1]
  if check.tensor(fp, "fp").shape ~= xp.shape or count == 0 then
    fail("xp and fp must have one length, of 1 or more, not shapes %s and %s", xp.shape, fp.shape)
  end
  local dtype = floats.common(check.operand(x, "x"), xp, fp)
  if not lg.is_tensor(x) then x = engine.full({}, x, dtype, xp.device) end
  ---@cast x luagrad.Tensor
  engine.check_none(
    xp:narrow(1, 1, count - 1):le(xp:narrow(1, math.min(2, count), count - 1)):logical_not(),
    "interp",
    "xp must ascend"
  )
  local after = xp:searchsorted(x, { right = true }):flatten()
  local first, last = (after - 1):maximum(1), after:minimum(count)
  local function at(values, positions)
    return engine.reshape(engine.gather(values, 1, positions), x.shape)
  end
  local y = along_segment(x, at(xp, first), at(xp, last), at(fp, first), at(fp, last))
  if type(given.left) ~= "nil" then y = lg.where(x:lt(xp[1]), given.left, y) end
  if type(given.right) ~= "nil" then y = lg.where(x:gt(xp[-1]), given.right, y) end
  return engine.cast(y, dtype)
end

define.ops(ops)
