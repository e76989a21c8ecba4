-- A tensor as text: aligned rows, then a line with its shape, dtype and device.
local check = require("luagrad.internal.check")
local elements = require("luagrad.internal.elements")
local engine = require("luagrad.internal.engine")
local modes = require("luagrad.internal.modes")

local MAX_SHOWN, EDGE, LINE_WIDTH = 1000, 3, 80

--- Keeps only the ends of each long dimension of a large tensor.
---@param x luagrad.Tensor
---@return luagrad.Tensor
---@return table<integer, integer> gaps For each shortened dimension, the position before its gap
local function shorten(x)
  local gaps = {}
  if x:numel() <= MAX_SHOWN then return x, gaps end
  local ndim, matrices = x.ndim, 1
  for dim, size in ipairs(x.shape) do
    -- Four matrices fill a screen, so after that only the first position of a dimension is kept.
    local is_leading = dim <= ndim - 2
    local edge = not is_leading and EDGE or ndim == 3 and 2 or 1
    if is_leading and matrices > 2 and size > 1 then
      x, gaps[dim] = x:narrow(dim, 1, 1), 1
    elseif size > 2 * edge then
      x, gaps[dim] = engine.cat({ x:narrow(dim, 1, edge), x:narrow(dim, -edge, edge) }, dim), edge
    end
    matrices = matrices * x:size(dim)
  end
  return x, gaps
end

--- One format for all the elements, so that their points line up.
---@param values any
---@param count integer
---@return string
local function float_format(values, count)
  local least, most, whole = math.huge, 0, true
  for i = 0, count - 1 do
    local size = math.abs(values[i])
    if size > 0 and size < math.huge then
      least, most, whole = math.min(least, size), math.max(most, size), whole and size % 1 == 0
    end
  end
  if most >= 1e8 or least < 1e-3 and most < 0.1 or least < 5e-5 then return "%.4e" end
  return whole and "%.0f" or "%.4f"
end

---@param x luagrad.Tensor
---@return string[]
local function texts_of(x)
  local texts = {}
  if check.COMPLEX[x.dtype] then
    local parts = texts_of(engine.view_as_real(x))
    for i = 1, x:numel() do
      texts[i] = parts[2 * i - 1] .. parts[2 * i]:gsub("^[^-]", "+%0") .. "i"
    end
    return texts
  end
  local count, is_float = x:numel(), check.FLOATS[x.dtype]
  local values = elements.read(x, not is_float and x.dtype or nil)
  local format = is_float and float_format(values, count)
  for i = 1, count do
    texts[i] = format and format:format(values[i - 1]) or tostring(values[i - 1]):gsub("LL$", "")
  end
  return texts
end

--- The elements as strings of one width.
---@param x luagrad.Tensor
---@return string[]
local function cells_of(x)
  local cells, width = texts_of(x), 0
  for _, cell in ipairs(cells) do
    width = math.max(width, #cell)
  end
  for i, cell in ipairs(cells) do
    cells[i] = (" "):rep(width - #cell) .. cell
  end
  return cells
end

--- Adds one row to `lines`, folded if it is too wide. In a matrix, the rest is indented.
---@param lines string[]
---@param cells string[]
---@param indents boolean
local function add_row(lines, cells, indents)
  local line = cells[1]
  for i = 2, #cells do
    if #line + 2 + #cells[i] > LINE_WIDTH then
      lines[#lines + 1], line = line, (" "):rep(indents and #cells[1] + 2 or 0) .. cells[i]
    else
      line = line .. "  " .. cells[i]
    end
  end
  lines[#lines + 1] = line
end

---@param x luagrad.Tensor
---@return string[]
local function lines_of(x)
  local full = x.shape
  local shown, gaps = shorten(x:detach())
  local sizes, cells, lines, position, place = shown.shape, cells_of(shown), {}, 0, {}
  if #sizes == 0 then return cells end
  local function add(dim)
    if dim == #sizes then
      local row = { unpack(cells, position + 1, position + sizes[dim]) }
      if gaps[dim] then table.insert(row, gaps[dim] + 1, "...") end
      position = position + sizes[dim]
      return add_row(lines, row, dim > 1)
    end
    if dim == #sizes - 1 and dim > 1 then
      lines[#lines + 1] = ("[%s]"):format(table.concat(place, ", ", 1, dim - 1))
    end
    for i = 1, sizes[dim] do
      place[dim] = gaps[dim] and i > gaps[dim] and full[dim] - sizes[dim] + i or i
      add(dim + 1)
      if i == gaps[dim] then lines[#lines + 1] = "..." end
    end
  end
  add(1)
  return lines
end

local format = {}

--- The shape, the dtype, the device and the op that made it.
---@param x any
---@return string
function format.label(x)
  if x._pointer == nil then return "[dropped tensor]" end
  local made_by = engine.made_by(x)
  local notes = made_by and ", from " .. made_by or x.requires_grad and ", requires_grad" or ""
  if not engine.has_values(x) then notes = notes .. ", no values yet" end
  return ("[%s %s on %s%s]"):format(x.dtype, x.shape, x.device, notes)
end

---@param x any
---@return string
function format.tensor(x)
  local label = format.label(x)
  if x._pointer == nil or not engine.has_values(x) or x:numel() == 0 then return label end
  return table.concat(modes.no_grad(lines_of, x), "\n") .. (x.ndim == 0 and " " or "\n") .. label
end

return format
