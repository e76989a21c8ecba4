-- Indices that hold integer or bool tensors, with PyTorch's rules. The tensors broadcast together.
-- Their shape takes the place of the dimensions that they index if those are adjacent, and
-- otherwise comes first. As with numbers, the dimensions that single positions index do not count.
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local formulas = require("luagrad.internal.formulas")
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
      if check.FLOATS[check.tensor(entry, "an index").dtype] then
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

--- The view with its indexed dimensions joined into one, the positions along that, and the shape of
--- what they pick.
---@param selected luagrad.Selection
---@return luagrad.Tensor joined
---@return luagrad.Tensor positions
---@return integer[] shape
local function join(selected)
  local shape, first, last = selected.view.shape, selected.first, selected.last
  local dim, positions = first, nil
  for _, index in ipairs(selected.tensors) do
    local size = dims.count(shape, dim, dim + span(index) - 1)
    dim = dim + span(index)
    if index.dtype == "bool" then index = selection.trues(index) end
    if #selected.tensors > 1 then
      -- Looking each position up checks it against its own dimension, and resolves negative ones.
      local offsets = (engine.iota(size, index.device) - 1) * dims.count(shape, dim, last)
      index = engine.reshape(offsets:index_select(1, index:flatten()), index.shape)
        + (positions or 1)
    end
    positions = index
  end
  ---@cast positions luagrad.Tensor
  local joined = dims.reshape(selected.view, first, last, { dims.count(shape, first, last) })
  return joined, positions:flatten(), dims.splice(shape, first, last, positions.shape)
end

--- A copy of what the entries pick.
---@param x luagrad.Tensor
---@param entries table
---@return luagrad.Tensor
function selection.read(x, entries)
  local selected = prepare(x, entries)
  local joined, positions, shape = join(selected)
  return engine.reshape(joined:index_select(selected.first, positions), shape)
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
  local joined, positions, shape = join(selected)
  local flat = dims.splice(joined.shape, first, first, positions.shape)
  local index = engine.expand(dims.append(positions, trailing), flat)
  local source = engine.reshape(engine.expand(value, shape), flat)
  -- Looking the positions up checks them before anything changes.
  dims.constant(positions, { joined:size(first) }, 0):index_select(1, positions)
  local shares_memory = first == selected.last or engine.is_contiguous(view)
  if shares_memory then return engine.scatter_into(joined, first, index, source) end
  view:copy_(engine.reshape(engine.scatter(joined, first, index, source), view.shape))
end

return selection
