-- Ops that give a copy of a tensor with something put or added in.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fold = require("luagrad.internal.fold")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local selection = require("luagrad.internal.selection")
local shapes = require("luagrad.internal.shape")

---@class luagrad.Ops
local ops = {}

local TOO_FEW = "source has fewer elements than the mask has trues"

--- A copy of `x` in which the places where `mask` is true take the elements of `source` in turn,
--- in row-major order. `x` and `mask` broadcast.
--- ```lua
--- print(lg.zeros(2, 2):masked_scatter(lg.tensor({ false, true }), lg.tensor({ 7, 8, 9 })))
--- ```
---@param x luagrad.Tensor
---@param mask luagrad.Tensor
---@param source luagrad.Tensor
---@return luagrad.Tensor
function ops.masked_scatter(x, mask, source)
  if check.tensor(mask, "mask").dtype ~= "bool" then
    fail("mask must be bool, not %s", mask.dtype)
  end
  local shape = selection.broadcast(check.tensor(x, "x").shape, mask.shape)
  x, mask = engine.expand(x, shape):flatten(), engine.expand(mask, shape):flatten()
  source = engine.cast(check.tensor(source, "source"), x.dtype):flatten()
  -- Listing the trues is the quicker, but a graph cannot count them, and a GPU would wait.
  if mask.device == "cpu" and engine.has_values(mask) then
    local places = selection.trues(mask)
    if #places > #source then fail(TOO_FEW) end
    return engine.reshape(engine.scatter(x, 1, places, source:narrow(1, 1, #places)), shape)
  end
  engine.check_none(mask:sum():gt(#source), "masked_scatter", TOO_FEW)
  if #source == 0 then return engine.reshape(engine.clone(x), shape) end
  local taken = fold(
    source,
    1,
    function() return engine.gather(source, 1, engine.cumsum(mask, 1):clamp(1, #source)) end
  )
  return engine.reshape(lg.where(mask, taken, x), shape)
end

local SCALES = { alpha = check.number, beta = check.number }
local scaled_sum = fused("add", "x beta y alpha", "beta * x + alpha * y")

---@param ndim integer
---@param x luagrad.Tensor
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param options any
---@return luagrad.Tensor
local function add_product(ndim, x, a, b, options)
  options = check.options(options, SCALES)
  local of_a, of_b = dims.require(a, "a", ndim, ndim), dims.require(b, "b", ndim, ndim)
  if ndim == 3 and of_a[1] ~= of_b[1] then
    fail("the batches of shapes %s and %s differ", of_a, of_b)
  end
  local product, alpha, beta = engine.matmul(a, b), options.alpha or 1, options.beta or 1
  if
    not shapes.equal(selection.broadcast(check.tensor(x, "x").shape, product.shape), product.shape)
  then
    fail("x of shape %s does not broadcast to the product's %s", x.shape, product.shape)
  end
  if beta == 0 then return alpha == 1 and product or product * alpha end
  return scaled_sum(x, beta, product, alpha)
end

--- `beta * x + alpha * a:matmul(b)`, for matrices. Both factors are 1 unless given. With a `beta`
--- of 0, even a NaN in `x` is left out.
--- ```lua
--- print(lg.ones(2):addmm(lg.eye(2), lg.eye(2), { alpha = 3 }))
--- ```
---@param x luagrad.Tensor
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param options? { alpha?: number, beta?: number }
---@return luagrad.Tensor
function ops.addmm(x, a, b, options) return add_product(2, x, a, b, options) end
ops.addmm = autocast.lower_precision(ops.addmm)

--- `addmm` for batches of matrices.
--- ```lua
--- print(lg.zeros(1):baddbmm(lg.ones(5, 2, 3), lg.ones(5, 3, 4), { beta = 0, alpha = 0.5 }).shape)
--- ```
---@param x luagrad.Tensor
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@param options? { alpha?: number, beta?: number }
---@return luagrad.Tensor
function ops.baddbmm(x, a, b, options) return add_product(3, x, a, b, options) end
ops.baddbmm = autocast.lower_precision(ops.baddbmm)

define.ops(ops)
