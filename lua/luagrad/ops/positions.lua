-- Ops that read, place or find elements by the positions in an integer tensor.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local selection = require("luagrad.internal.selection")

---@class luagrad.Ops
local ops = {}

local BINCOUNT = { minlength = check.whole, weights = check.tensor }

local coordinate = fused(
  "nonzero",
  "position stride size",
  "steps = floor((position - 1) / stride); steps - floor(steps / size) * size + 1"
)

--- Reads along `dim` at the positions in `index`. The result has the shape of `index`. Along
--- dimension 2 of a matrix,
--- `result[i][j]` is `x[i][index[i][j]]`.
--- ```lua
--- print(lg.eye(2):gather(2, lg.tensor({ { 1 }, { 1 } }, { dtype = "int64" })))
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param index luagrad.Tensor
---@return luagrad.Tensor
function ops.gather(x, dim, index) return engine.gather(x, dim, index) end

--- A copy of `x` with `source` put at the positions in `index`. Along dimension 2 of a matrix,
--- `result[i][index[i][j]]` is `source[i][j]`. Where a position repeats, the last value stays.
--- ```lua
--- print(lg.zeros(4):scatter(1, lg.tensor({ 2, 4 }, { dtype = "int64" }), 7))
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param index luagrad.Tensor
---@param source luagrad.Operand
---@return luagrad.Tensor
function ops.scatter(x, dim, index, source) return engine.scatter(x, dim, index, source) end

--- As `scatter`, but the values are added to those of `x`, and to each other.
--- ```lua
--- print(lg.zeros(3):scatter_add(1, lg.tensor({ 2, 2 }, { dtype = "int64" }), lg.tensor({ 3, 4 })))
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param index luagrad.Tensor
---@param source luagrad.Operand
---@return luagrad.Tensor
function ops.scatter_add(x, dim, index, source) return engine.scatter_add(x, dim, index, source) end

--- A copy of `x` with each slice of `source` along `dim` added at the position listed for it.
--- ```lua
--- print(lg.zeros(3, 2):index_add(1, lg.tensor({ 3, 3 }, { dtype = "int64" }), lg.eye(2)))
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param index luagrad.Tensor
---@param source luagrad.Tensor
---@return luagrad.Tensor
function ops.index_add(x, dim, index, source)
  dim = dims.one(x, dim)
  local shape = dims.require(x, "x", 1)
  shape[dim] = dims.require(index, "index", 1, 1)[1]
  if check.tensor(source, "source").shape ~= shape then
    fail("source must have shape %s, not %s", shape, source.shape)
  end
  return engine.scatter_add(x, dim, engine.expand(dims.append(index, #shape - dim), shape), source)
end

---@param labels luagrad.Tensor
---@param caller string
local function check_labels(labels, caller)
  local dtype = check.tensor(labels, "labels").dtype
  if check.FLOATS[dtype] or dtype == "bool" then fail("labels must be integers, not %s", dtype) end
  engine.check_none(labels:lt(1), caller, "a label is below 1: counting starts at 1")
end

---@param labels luagrad.Tensor
---@return integer
local function largest(labels) return labels:numel() > 0 and labels:max():item() or 0 end

--- Adds a last dimension, which is 1 at each label and 0 elsewhere, as int64.
--- ```lua
--- print(lg.tensor({ 3, 1 }, { dtype = "int64" }):one_hot(3))
--- ```
---@param labels luagrad.Tensor
---@param classes? integer The largest label unless given
---@return luagrad.Tensor
function ops.one_hot(labels, classes)
  check_labels(labels, "one_hot")
  local shape = labels.shape
  shape[#shape + 1] = type(classes) == "nil" and largest(labels)
    or check.whole(classes, "classes", 0)
  local zeros = engine.expand(engine.full({}, 0, "int64", labels.device), shape)
  return engine.scatter(zeros, -1, dims.append(labels, 1), 1)
end

--- Counts each label from 1 to the largest, or sums its `weights`. Integer and bool weights give
--- int64. The result's shape depends on the values, so it does not compile.
--- ```lua
--- print(lg.tensor({ 3, 1, 3 }, { dtype = "int64" }):bincount())
--- ```
---@param labels luagrad.Tensor
---@param options? { minlength?: integer, weights?: luagrad.Tensor }
---@return luagrad.Tensor
function ops.bincount(labels, options)
  options = check.options(options, BINCOUNT)
  check_labels(labels, "bincount")
  local shape = dims.require(labels, "labels", 1, 1)
  local weights = options.weights or engine.expand(engine.iota(1, labels.device), shape)
  if not check.FLOATS[weights.dtype] then weights = engine.cast(weights, "int64") end
  local length = math.max(largest(labels), options.minlength or 0)
  return ops.index_add(dims.constant(weights, { length }, 0), 1, labels, weights)
end

--- The positions of the elements that are not zero or false, one row each, in row-major order. The
--- result's shape depends on the values, so it does not compile.
--- ```lua
--- print(lg.eye(2):nonzero())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.nonzero(x)
  local flat, shape, columns = selection.trues(engine.cast(x, "bool")), x.shape, {}
  if #shape == 0 then return engine.full({ #flat, 0 }, 0, "int64", x.device) end
  if #shape == 1 then return dims.append(flat, 1) end
  flat = engine.cast(flat, "float64")
  for dim, size in ipairs(shape) do
    columns[dim] = coordinate(flat, dims.count(shape, dim + 1), size)
  end
  return engine.cast(lg.stack(columns), "int64"):t()
end

--- The list of elements where `mask` is true, after the two are broadcast. The result's shape
--- depends on the values, so it does not compile.
--- ```lua
--- local x = lg.tensor({ 3, -1, 5 })
--- print(x:masked_select(x:gt(0)))
--- ```
---@param x luagrad.Tensor
---@param mask luagrad.Tensor
---@return luagrad.Tensor
function ops.masked_select(x, mask)
  if check.tensor(mask, "mask").dtype ~= "bool" then
    fail("mask must be bool, not %s", mask.dtype)
  end
  local shape = selection.broadcast(check.tensor(x, "x").shape, mask.shape)
  return engine.expand(x, shape)[engine.expand(mask, shape)]
end

define.ops(ops)
