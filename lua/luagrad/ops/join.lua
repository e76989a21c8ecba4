-- Joining a list of tensors into one, and cutting one into a list.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

---@class luagrad.Ops
local ops = {}
---@class luagrad.Functions
local functions = {}

---@param tensors any
---@return luagrad.Tensor[]
local function check_tensors(tensors)
  if #check.list(tensors, "tensors", check.tensor) == 0 then
    fail("the list of tensors is empty")
  end
  return tensors
end

--- Joins tensors end to end. Their other sizes must agree.
--- ```lua
--- print(lg.cat({ lg.zeros(2, 1), lg.ones(2, 3) }, 2))
--- ```
---@param tensors luagrad.Tensor[]
---@param dim? integer 1 unless given
---@return luagrad.Tensor
function functions.cat(tensors, dim)
  return engine.cat(check_tensors(tensors), type(dim) == "nil" and 1 or dim)
end

--- Joins tensors of one shape along a new dimension.
--- ```lua
--- print(lg.stack({ lg.zeros(3), lg.ones(3) }))
--- ```
---@param tensors luagrad.Tensor[]
---@param dim? integer 1 unless given
---@return luagrad.Tensor
function functions.stack(tensors, dim)
  local shape, parts = check_tensors(tensors)[1].shape, {}
  dim = check.dim(type(dim) == "nil" and 1 or dim, #shape + 1)
  for i, x in ipairs(tensors) do
    if x.shape ~= shape then
      fail("tensor %d has shape %s, but the first has shape %s", i, x.shape, shape)
    end
    parts[i] = engine.unsqueeze(x, dim)
  end
  return engine.cat(parts, dim)
end

--- Coordinate grids from vectors, as views. The first vector varies along the first dimension. With
--- `indexing = "xy"` the first two change places, so that the first vector varies along a row.
--- ```lua
--- print(unpack(lg.meshgrid({ lg.range(1, 2), lg.range(1, 3) })))
--- ```
---@param tensors luagrad.Tensor[]
---@param options? { indexing?: "ij"|"xy" }
---@return luagrad.Tensor[]
function functions.meshgrid(tensors, options)
  local swaps = check.options(options, { indexing = { "ij", "xy" } }).indexing == "xy"
  local shape, grids = {}, {}
  for i, x in ipairs(check_tensors(tensors)) do
    shape[i] = dims.require(x, "each tensor", 1, 1)[1]
  end
  for i, x in ipairs(tensors) do
    grids[i] = engine.expand(dims.append(x, #tensors - i), shape)
    if swaps and #tensors > 1 then grids[i] = grids[i]:transpose(1, 2) end
  end
  return grids
end

local MAX_PARTS = 2 ^ 24

---@param n integer
---@return integer
local function check_parts(n) return check.whole(n, "the number of parts", 0, MAX_PARTS) end

--- Splits `x` into views of the listed sizes. Given one size, the last view may be smaller.
--- ```lua
--- print(unpack(lg.range(1, 5):split(2)))
--- ```
---@param x luagrad.Tensor
---@param sizes integer|integer[]
---@param dim? integer 1 unless given
---@return luagrad.Tensor[]
function ops.split(x, sizes, dim)
  dim = dims.one(x, dim, 1)
  local total = dims.require(x, "x", 1)[dim]
  if type(sizes) == "table" then return engine.split(x, dim, sizes) end
  local size, list = check.whole(sizes, "size", 1), { 0 }
  for i = 1, check_parts(math.ceil(total / size)) do
    list[i] = math.min(size, total - (i - 1) * size)
  end
  return engine.split(x, dim, list)
end

--- Cuts `x` into a list of at most `count` views. All but the last have the same size.
--- ```lua
--- local q, k, v = unpack(lg.zeros(2, 12):chunk(3, 2))
--- ```
---@param x luagrad.Tensor
---@param count integer
---@param dim? integer 1 unless given
---@return luagrad.Tensor[]
function ops.chunk(x, count, dim)
  dim = dims.one(x, dim, 1)
  local size = math.ceil(dims.require(x, "x", 1)[dim] / check.whole(count, "count", 1))
  if size > 0 then return ops.split(x, size, dim) end
  local zeros = {}
  for i = 1, check_parts(count) do
    zeros[i] = 0
  end
  return engine.split(x, dim, zeros)
end

--- A view for each position along `dim`, with that dimension removed. It undoes `stack`.
--- ```lua
--- print(unpack(lg.eye(2):unbind()))
--- ```
---@param x luagrad.Tensor
---@param dim? integer 1 unless given
---@return luagrad.Tensor[]
function ops.unbind(x, dim)
  dim = dims.one(x, dim, 1)
  return engine.unbind(x, dim, check_parts(dims.require(x, "x", 1)[dim]))
end

define.ops(ops)
define.functions(functions)
