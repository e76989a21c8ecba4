-- Operators that rearrange elements.
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

local dim, dims, join, part, product = op.dim, op.dims, op.join, op.part, op.product
local INT64 = { dtype = "int64" }

--- A position that may count from the end, held between `low` and `high`.
---@param position number
---@param size integer
---@param low integer
---@param high integer
---@return integer
local function clamped(position, size, low, high)
  return math.min(math.max(position < 0 and position + size or position, low), high)
end

op("Shape", "x:shape | start=0 end", function(a)
  local rank = #a.x
  local first, last = clamped(a.start, rank, 0, rank) + 1, clamped(a["end"] or rank, rank, 0, rank)
  return lg.tensor(part(a.x, first, last), INT64)
end)
op("Size", "x:shape", function(a) return lg.tensor(product(a.x), INT64) end)

op("Reshape", "x shape:list | allowzero=0", function(a, x)
  local sizes = {}
  for i, size in ipairs(a.shape) do
    sizes[i] = size == 0 and a.allowzero == 0 and x:size(i) or size
  end
  return x:reshape(sizes)
end)

op("Flatten", "x | axis=1", function(a, x)
  local first = a.axis == x.ndim and x.ndim + 1 or dim(a.axis, x.ndim)
  return x:reshape(product(x.shape, 1, first - 1), product(x.shape, first))
end)

op("Squeeze", "x axes:list? | axes:list", function(a, x)
  if not (a.axes and a.axes[1]) then return x:squeeze() end
  local removed = dims(a.axes, x.ndim)
  for _, d in ipairs(removed) do
    if x:size(d) ~= 1 then fail("axis %d of shape %s does not have size 1", d - 1, x.shape) end
  end
  return x:squeeze(removed)
end)

op("Unsqueeze", "x axes:list | axes:list", function(a, x)
  local sizes, added = part(x.shape, 1), dims(a.axes, x.ndim + #a.axes)
  table.sort(added)
  for _, d in ipairs(added) do
    table.insert(sizes, d, 1)
  end
  return x:reshape(sizes)
end)

op("Transpose", "x | perm:list", function(a, x)
  local order = dims(a.perm, x.ndim)
  if not a.perm then table.sort(order, function(i, j) return i > j end) end
  return x:permute(order)
end)

op("Expand", "x shape:list", function(a, x)
  local sizes = join(op.repeated(1, x.ndim - #a.shape), op.sizes(a.shape))
  for back = 1, x.ndim do
    if sizes[#sizes + 1 - back] == 1 then sizes[#sizes + 1 - back] = x:size(-back) end
  end
  return x:expand(sizes)
end)

op(
  "Tile",
  "x repeats:list",
  function(a, x) return x:tile(op.sized(a.repeats, x.ndim, "repeats")) end
)

op(
  "Concat",
  "first rest* | axis!",
  function(a, first, ...) return lg.cat({ first, ... }, dim(a.axis, first.ndim)) end
)

op("Split", "x split:list? | axis=0 split:list num_outputs", function(a, x)
  local d, sizes, count = dim(a.axis, x.ndim), a.split, a.node_outputs
  if not sizes then
    if (a.num_outputs or count) ~= count then fail("num_outputs is not its count of outputs") end
    local length, most = x:size(d), math.ceil(x:size(d) / count)
    sizes = {}
    for i = 1, count do
      sizes[i] = math.max(math.min(most, length - (i - 1) * most), 0)
    end
  end
  return unpack(x:split(op.sized(sizes, count, "split"), d))
end)

op(
  "Slice",
  "x starts:list ends:list axes:list? steps:list? | starts:list ends:list axes:list",
  function(a, x)
    local count = #a.starts
    local ends, steps = op.sized(a.ends, count, "ends"), op.sized(a.steps, count, "steps", 1)
    local sliced = a.axes and dims(op.sized(a.axes, count, "axes"), x.ndim) or dims(nil, count)
    for i, d in ipairs(sliced) do
      local size, step = x:size(d), steps[i]
      if step == 0 then fail("a step cannot be 0") end
      local low = step > 0 and 0 or -1
      local first, limit =
        clamped(a.starts[i], size, 0, size + low), clamped(ends[i], size, low, size + low)
      local length = math.max(math.ceil((limit - first) / step), 0)
      x = op.slice(x, d, first, length, step)
    end
    return x
  end
)

local PAD_MODES =
  { constant = "constant", reflect = "reflect", edge = "replicate", wrap = "circular" }

--- Reflects or wraps as often as it takes, which `lg.pad` does only once.
---@param x luagrad.Tensor
---@param d integer
---@param width integer[]
---@param mode string
---@return luagrad.Tensor
local function pad_far(x, d, width, mode)
  local size = x:size(d)
  local period = mode == "wrap" and size or math.max(2 * size - 2, 1)
  local at = (op.iota(size + width[1] + width[2], x.device) - width[1]) % period
  return x:index_select(d, (mode == "wrap" and at or at:minimum(period - at)) + 1)
end

op(
  "Pad",
  "x pads:list value:scalar? axes:list? | mode=constant/reflect/edge/wrap pads:list value",
  function(a, x, value)
    local padded, widths = dims(a.axes, x.ndim), op.repeated({ 0, 0 }, x.ndim)
    local pads = op.sized(a.pads, 2 * #padded, "pads")
    for i, d in ipairs(padded) do
      local before, after = pads[i], pads[#padded + i]
      widths[d] = { math.max(before, 0), math.max(after, 0) }
      -- What is cut off takes no part, and a cut may go on into the other side's padding.
      local first, last, size = widths[d][1] - before, widths[d][2] - after, x:size(d)
      if first + last > 0 then
        x = op.slice(x, d, first, math.max(size - first - last, 0), 1)
        local excess = math.max(first + last - size, 0)
        widths[d] =
          { widths[d][1] - (last > 0 and excess or 0), widths[d][2] - (last > 0 and 0 or excess) }
      end
      local is_far = math.max(before, after) >= x:size(d) and x:size(d) > 0
      if is_far and (a.mode == "reflect" or a.mode == "wrap") then
        x, widths[d] = pad_far(x, d, widths[d], a.mode), { 0, 0 }
      end
    end
    value = a.mode == "constant" and (value or a.value) or nil
    if not lg.is_tensor(value) then
      return x:pad(widths, { mode = PAD_MODES[a.mode], value = value })
    end
    return lg.where(
      lg.ones_like(x, { dtype = "bool" }):pad(widths),
      x:pad(widths),
      value:reshape({})
    )
  end
)

op("CenterCropPad", "x shape:list | axes:list", function(a, x)
  local changed, widths = dims(a.axes, x.ndim), op.repeated({ 0, 0 }, x.ndim)
  for i, size in ipairs(op.sized(a.shape, #changed, "shape")) do
    local extra = size - x:size(changed[i])
    local before = math.modf(extra / 2)
    widths[changed[i]] = { before, extra - before }
  end
  return x:pad(widths)
end)

op(
  "Trilu",
  "x k:number? | upper=1",
  function(a, x) return (a.upper ~= 0 and lg.triu or lg.tril)(x, a.k) end
)

op("DepthToSpace", "x | blocksize! mode=DCR/CRD", function(a, x)
  local size, n, c, h, w = a.blocksize, unpack(op.sized(x.shape, 4, "the shape"))
  c = c / size ^ 2
  x = a.mode == "DCR" and x:reshape(n, size, size, c, h, w):permute(1, 4, 5, 2, 6, 3)
    or x:reshape(n, c, size, size, h, w):permute(1, 2, 5, 3, 6, 4)
  return x:reshape(n, c, h * size, w * size)
end)

op("SpaceToDepth", "x | blocksize! mode=DCR/CRD", function(a, x)
  local size, n, c, h, w = a.blocksize, unpack(op.sized(x.shape, 4, "the shape"))
  x = x:reshape(n, c, h / size, size, w / size, size)
  x = x:permute(a.mode == "DCR" and { 1, 4, 6, 2, 3, 5 } or { 1, 2, 4, 6, 3, 5 })
  return x:reshape(n, c * size ^ 2, h / size, w / size)
end)
