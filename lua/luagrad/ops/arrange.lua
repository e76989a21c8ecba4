-- Ops that move, repeat or pad one tensor's elements.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fold = require("luagrad.internal.fold")
local lg = require("luagrad.internal.api")

---@class luagrad.Ops
local ops = {}

local PAD = { value = check.operand, mode = { "constant", "reflect", "replicate", "circular" } }

--- Joins the dimensions from `first` to `last` into one. It is a view where the strides allow.
--- ```lua
--- print(lg.zeros(2, 3, 4):flatten(2).shape)
--- ```
---@param x luagrad.Tensor
---@param first? integer 1 unless given
---@param last? integer -1 unless given
---@return luagrad.Tensor
function ops.flatten(x, first, last)
  first, last = dims.one(x, first, 1), dims.one(x, last, -1)
  if first > last then fail("dimension %d comes after dimension %d", first, last) end
  return dims.reshape(x, first, last, { dims.count(x.shape, first, last) })
end

--- Splits one dimension into several. One size may be -1, for what is left.
--- ```lua
--- print(lg.zeros(2, 12):unflatten(2, { 3, -1 }).shape)
--- ```
---@param x luagrad.Tensor
---@param dim integer
---@param sizes integer[]
---@return luagrad.Tensor
function ops.unflatten(x, dim, sizes)
  dim = dims.one(x, dim)
  local line = dims.constant(x, { dims.require(x, "x", 1)[dim] }, 0)
  return dims.reshape(x, dim, dim, engine.reshape(line, check.list(sizes, "sizes")).shape)
end

--- A view without the dimensions of size 1, or without those among `dim`.
--- ```lua
--- print(lg.zeros(1, 3, 1):squeeze().shape, lg.zeros(1, 3, 1):squeeze(-1).shape)
--- ```
---@param x luagrad.Tensor
---@param dim? integer|integer[]
---@return luagrad.Tensor
function ops.squeeze(x, dim)
  local listed, kept = {}, {}
  for _, each in ipairs(dims.list(x, dim)) do
    listed[each] = true
  end
  for each, size in ipairs(x.shape) do
    if size ~= 1 or not listed[each] then kept[#kept + 1] = size end
  end
  return engine.reshape(x, kept)
end

--- A view with dimensions moved to new places. The others keep their order.
--- ```lua
--- print(lg.zeros(3, 8, 9):movedim(1, -1).shape)
--- ```
---@param x luagrad.Tensor
---@param source integer|integer[]
---@param destination integer|integer[]
---@return luagrad.Tensor
function ops.movedim(x, source, destination)
  if not (source and destination) then fail("needs a source and a destination") end
  source, destination = dims.list(x, source), dims.list(x, destination)
  if #source ~= #destination then
    fail("cannot move %d dimensions to %d places", #source, #destination)
  end
  local order, moved, free = {}, {}, 1
  for i, dim in ipairs(source) do
    order[destination[i]], moved[dim] = dim, true
  end
  for dim = 1, x.ndim do
    while order[free] do
      free = free + 1
    end
    if not moved[dim] then order[free] = dim end
  end
  return engine.permute(x, order)
end

--- A copy in reverse order along each dimension listed. For a view, index with `step = -1`.
--- ```lua
--- print(lg.tensor({ 1, 2, 3 }):flip(1))
--- ```
---@param x luagrad.Tensor
---@param dim? integer|integer[] All dimensions if nil
---@return luagrad.Tensor
function ops.flip(x, dim)
  for _, each in ipairs(dims.list(x, dim)) do
    x = dims.reverse(x, each)
  end
  return engine.clone(x)
end

--- Shifts each element by `shift` places. Those that leave one end come back at the other.
--- ```lua
--- print(lg.tensor({ 1, 2, 3, 4 }):roll(1))
--- ```
---@param x luagrad.Tensor
---@param shift integer|integer[] One for each dimension listed
---@param dim? integer|integer[] Without it, elements move in row-major order
---@return luagrad.Tensor
function ops.roll(x, shift, dim)
  local shape = check.tensor(x, "x").shape
  if type(dim) == "nil" or #shape == 0 then
    return engine.reshape(x:flatten():roll(shift, dim or 1), shape)
  end
  local shifts = check.list(type(shift) == "table" and shift or { shift }, "shift", check.whole)
  local listed = type(dim) == "table" and dim or { dim }
  if #shifts ~= #listed or #shifts == 0 then
    fail("needs one shift a dimension, not %d for %d", #shifts, #listed)
  end
  return fold(x, #listed, function(y, i)
    local size = shape[check.dim(listed[i], #shape)]
    local wrapped = size > 0 and shifts[i] % size or 0
    local parts = engine.split(y, listed[i], { size - wrapped, wrapped })
    return engine.cat({ parts[2], parts[1] }, listed[i])
  end)
end

--- Repeats the whole of `x`, a number of times along each dimension. The list lines up with the
--- last dimensions, and may be longer than the shape.
--- ```lua
--- print(lg.tensor({ 1, 2 }):tile({ 2, 3 }))
--- ```
---@param x luagrad.Tensor
---@param ... integer|integer[] The counts, as a list or one by one
---@return luagrad.Tensor
function ops.tile(x, ...)
  local counts, options = check.sizes("counts", ...)
  check.options(options, {})
  local shape, spaced, repeated, result = check.tensor(x, "x").shape, {}, {}, {}
  for from_end = math.max(#shape, #counts) - 1, 0, -1 do
    local size = shape[#shape - from_end] or 1
    local count = check.whole(counts[#counts - from_end] or 1, "a count", 0)
    if count ~= 1 then
      spaced[#spaced + 1], repeated[#repeated + 1] = 1, count
    end
    spaced[#spaced + 1], repeated[#repeated + 1] = size, size
    result[#result + 1] = size * count
  end
  return engine.reshape(engine.clone(engine.expand(engine.reshape(x, spaced), repeated)), result)
end

--- Repeats each position along `dim`, before going on to the next. If `counts` is a tensor, its
--- values are read.
--- ```lua
--- print(lg.tensor({ 1, 2 }):repeat_interleave(3), lg.tensor({ 1, 2 }):repeat_interleave({ 2, 1 }))
--- ```
---@param x luagrad.Tensor
---@param counts integer|integer[]|luagrad.Tensor One count, or one for each position
---@param dim? integer Without it, `x` is flattened first
---@return luagrad.Tensor
function ops.repeat_interleave(x, counts, dim)
  if check.tensor(x, "x").ndim == 0 or type(dim) == "nil" then x = x:flatten() end
  dim = dims.one(x, dim, 1)
  local shape = x.shape
  local size = shape[dim]
  if lg.is_tensor(counts) then
    ---@cast counts luagrad.Tensor
    counts = counts:numel() == 1 and counts:item() or counts:totable()
  end
  if type(counts) ~= "table" then
    local count = check.whole(counts, "counts", 0)
    local wider = dims.splice(shape, dim, dim, { size, count })
    local repeated = engine.clone(engine.expand(engine.unsqueeze(x, dim + 1), wider))
    return dims.reshape(repeated, dim, dim + 1, { size * count })
  end
  if #check.list(counts, "counts") ~= size then
    fail("%d counts do not fit dimension %d of shape %s", #counts, dim, shape)
  end
  local total = 0
  for _, count in ipairs(counts) do
    total = total + check.whole(count, "a count", 0)
  end
  local ends = lg.tensor(counts, { dtype = "int64", device = x.device }):cumsum(1)
  return engine.index_select(x, dim, ends:searchsorted(engine.iota(total, x.device)))
end

--- What `pad` puts at one end of a dimension: the last if `after`.
---@param x luagrad.Tensor
---@param dim integer
---@param length integer
---@param after boolean
---@param options table
---@return luagrad.Tensor
local function margin(x, dim, length, after, options)
  local mode, size = options.mode or "constant", x.shape[dim]
  local shape = dims.splice(x.shape, dim, dim, { length })
  if mode == "constant" then return dims.constant(x, shape, options.value or 0) end
  if size < (mode == "replicate" and 1 or mode == "reflect" and length + 1 or length) then
    fail("dimension %d of shape %s is too short for %s padding of %d", dim, x.shape, mode, length)
  end
  if mode == "replicate" then return engine.expand(x:narrow(dim, after and -1 or 1, 1), shape) end
  if mode == "circular" then return x:narrow(dim, after and 1 or -length, length) end
  return dims.reverse(x:narrow(dim, after and -length - 1 or 2, length), dim)
end

--- Adds positions at the ends of each dimension, or removes them for a negative count. They hold
--- `value`, which is 0 unless given, or come from `x` in the modes other than "constant".
--- ```lua
--- print(lg.ones(2, 2):pad({ { 0, 0 }, { 1, 2 } }, { value = 9 }))
--- ```
---@param x luagrad.Tensor
---@param widths integer[][] `{ before, after }` for each dimension, from the first
---@param options? { value?: number|boolean, mode?: "constant"|"reflect"|"replicate"|"circular" }
---@return luagrad.Tensor
function ops.pad(x, widths, options)
  options = check.options(options, PAD)
  local shape, copied = check.tensor(x, "x").shape, false
  if #check.list(widths, "widths", check.table) ~= #shape then
    fail("needs one { before, after } a dimension of shape %s, not %d", shape, #widths)
  end
  x = fold(x, #shape, function(y, dim)
    local pair = widths[dim]
    if #check.list(pair, "a pair of widths", check.whole) ~= 2 then
      fail("the widths of dimension %d must be { before, after }", dim)
    end
    local before, after = pair[1], pair[2]
    local kept = shape[dim] + math.min(before, 0) + math.min(after, 0)
    if kept < 0 then fail("cannot remove so much from dimension %d of shape %s", dim, shape) end
    local parts = { y:narrow(dim, 1 - math.min(before, 0), kept) }
    -- As in PyTorch, "circular" wraps the cropped tensor, but "reflect" mirrors the uncropped one.
    local source = options.mode == "circular" and parts[1] or y
    if before > 0 then table.insert(parts, 1, margin(source, dim, before, false, options)) end
    if after > 0 then table.insert(parts, margin(source, dim, after, true, options)) end
    copied = copied or #parts > 1
    return #parts > 1 and engine.cat(parts, dim) or parts[1]
  end)
  return copied and x or engine.clone(x)
end

define.ops(ops)
