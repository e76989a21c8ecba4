-- Indices that hold integer or bool tensors, with PyTorch's rules. The tensors broadcast together.
-- Their shape takes the place of the dimensions that they index if those are adjacent, and
-- otherwise comes first. As with numbers, the dimensions that single positions index do not count.
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local formulas = require("luagrad.internal.formulas")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local shapes = require("luagrad.internal.shape")

local selection = {}

--- A view of the indexed tensor, and the tensors that index its dimensions from `first` to `last`.
---@class luagrad.Selection
---@field view luagrad.Tensor
---@field tensors luagrad.Tensor[]
---@field first integer
---@field last integer

--- The shape that two broadcast to.
---@param a integer[]
---@param b integer[]
---@return integer[]
function selection.broadcast(a, b)
  local ndim, shape = math.max(#a, #b), {}
  for dim = 1, ndim do
    local size, other = a[dim - ndim + #a] or 1, b[dim - ndim + #b] or 1
    if size ~= other and size ~= 1 and other ~= 1 then
      fail("shapes %s and %s do not broadcast", shapes.format(a), shapes.format(b))
    end
    shape[dim] = size == 1 and other or size
  end
  return shape
end

--- The row-major positions at which a bool tensor is true.
---@param mask luagrad.Tensor
---@return luagrad.Tensor
function selection.trues(mask)
  mask = mask:flatten()
  return engine.trues(mask, mask:sum():item())
end

--- The number of dimensions that a tensor indexes.
---@param index luagrad.Tensor
---@return integer
local function span(index) return index.dtype == "bool" and index.ndim or 1 end

--- Applies the numbers and ranges of an index, and brings together the dimensions that remain to be
--- indexed.
---@param x luagrad.Tensor
---@param entries table
---@return luagrad.Selection
local function prepare(x, entries)
  local shape, plain, tensors, indexed, dim = x.shape, {}, {}, {}, 0
  local place -- for the tensors' shape, among the dimensions that remain
  for _, entry in ipairs(check.list(entries, "an index")) do
    if lg.is_tensor(entry) then
      if check.INEXACT[check.tensor(entry, "an index").dtype] then
        fail("an index must hold integers or bools, not %s", entry.dtype)
      end
      local covered = { unpack(shape, #plain + 1, #plain + span(entry)) }
      if entry.dtype == "bool" and not shapes.equal(entry.shape, covered) then
        fail(
          "a mask of shape %s does not fit shape %s at dimension %d",
          entry.shape,
          shape,
          #plain + 1
        )
      end
      tensors[#tensors + 1] = entry
      if entry.ndim > 0 or entry.dtype == "bool" then
        local here = dim - #indexed + 1
        place = (place or here) == here and here or 1
      end
      for _ = 1, span(entry) do
        dim = dim + 1
        plain[#plain + 1], indexed[#indexed + 1] = {}, dim
      end
    else
      plain[#plain + 1], dim = entry, type(entry) == "table" and dim + 1 or dim
    end
  end
  local view, first = x[plain], place or indexed[1]
  if #indexed > 0 and (indexed[1] ~= first or indexed[#indexed] - first >= #indexed) then
    local together = {}
    for i = 1, #indexed do
      together[i] = first + i - 1
    end
    view = view:movedim(indexed, together)
  end
  return { view = view, tensors = tensors, first = first, last = first + #indexed - 1 }
end

-- A GPU reports a bad position late, so a bad one also becomes 0, where nothing is written.
local advance = fused(
  "index",
  "before size index zero",
  "where((before == 0) + (index == 0) + (index > size) + (index < -size) > 0, 0, "
    .. "(before - 1) * size + where(index < 0, index + size + 1, index) + zero)"
)

--- Zeros in the shape of `index`. Looking them up checks each position against `size`.
---@param index luagrad.Tensor
---@param size integer
---@return luagrad.Tensor
local function checked_zeros(index, size)
  return engine.index_select(dims.constant(index, { size }, 0), 1, index)
end

--- The row-major positions within the indexed dimensions, and the shape of what they pick.
---@param selected luagrad.Selection
---@return luagrad.Tensor positions
---@return integer[] shape
local function locate(selected)
  local shape, dim, positions = selected.view.shape, selected.first, nil
  for _, index in ipairs(selected.tensors) do
    local size = dims.count(shape, dim, dim + span(index) - 1)
    dim = dim + span(index)
    if index.dtype == "bool" then index = selection.trues(index) end
    if #selected.tensors > 1 then
      index = engine.cast(index, "int64")
      index = advance(positions or 1, size, index, checked_zeros(index, size))
    end
    positions = index
  end
  ---@cast positions luagrad.Tensor
  return positions:flatten(), dims.splice(shape, selected.first, selected.last, positions.shape)
end

--- The dimensions of `view` that are indexed, after giving it one if there are none.
---@param selected luagrad.Selection
---@return luagrad.Tensor view
---@return integer first
---@return integer last
local function indexed_part(selected)
  local view, first, last = selected.view, selected.first, selected.last
  if last < first then return engine.unsqueeze(view, first), first, first end
  return view, first, last
end

--- A copy of what the entries pick.
---@param x luagrad.Tensor
---@param entries table
---@return luagrad.Tensor
function selection.read(x, entries)
  local selected = prepare(x, entries)
  local positions, shape = locate(selected)
  local view, first, last = indexed_part(selected)
  return engine.reshape(engine.select_joined(view, first, last, positions), shape)
end

--- Writes `value`, broadcast, to what the entries pick. Where a position repeats, the last stays.
---@param x luagrad.Tensor
---@param entries table
---@param value any
function selection.write(x, entries, value)
  local selected = prepare(x, entries)
  local view, mask, first = selected.view, selected.tensors[1], selected.first
  if lg.is_tensor(value) then
    value = engine.transfer(engine.cast(value, x.dtype), x.device)
  elseif type(value) == "table" then
    value = lg.tensor(value, { dtype = x.dtype, device = x.device })
  else
    value = dims.constant(x, {}, value)
  end
  local trailing = view.ndim - selected.last
  if #selected.tensors == 1 and mask.dtype == "bool" and value.ndim <= trailing then
    -- Every true gets the same value, so their number need not be read.
    value = engine.expand(value, view.shape)
    return engine.map_into(formulas.where, { view }, { dims.append(mask, trailing), value, view })
  end
  local positions, shape = locate(selected)
  local flat = dims.splice(view.shape, first, selected.last, positions.shape)
  local index = engine.expand(dims.append(positions, trailing), flat)
  local source = engine.reshape(engine.expand(value, shape), flat)
  local target, _, last = indexed_part(selected)
  engine.scatter_into(target, first, last, index, source)
end

return selection
