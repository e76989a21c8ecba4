-- Convolution and pooling.
local FLOATS = require("luagrad.internal.check").FLOATS
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")
local shape = require("luagrad.internal.shape")

local join, part, sized = op.join, op.part, op.sized
local windows = {}

local WINDOW =
  [[ auto_pad=NOTSET/VALID/SAME_UPPER/SAME_LOWER kernel_shape:list pads:list strides:list
    dilations:list]]
windows.CONVOLUTION = WINDOW .. " group=1"

--- A window's geometry, as lists with an entry for each axis of the image.
---@class luagrad.onnx.Window
---@field rank integer
---@field sizes integer[] The image's
---@field kernel integer[]
---@field stride integer[]
---@field dilation integer[]
---@field span integer[] From a window's first element to its last
---@field before integer[]
---@field after integer[]

---@param w luagrad.onnx.Window
---@param i integer
---@param total integer
---@param is_upper boolean Whether an odd one goes at the end
local function share(w, i, total, is_upper)
  w.before[i] = is_upper and math.floor(total / 2) or math.ceil(total / 2)
  w.after[i] = total - w.before[i]
end

---@param a table
---@param sizes integer[]
---@param kernel? integer[]
---@return luagrad.onnx.Window
local function window(a, sizes, kernel)
  local rank = #sizes
  local pads = sized((a.auto_pad or "NOTSET") == "NOTSET" and a.pads or nil, 2 * rank, "pads", 0)
  local w =
    { rank = rank, sizes = sizes, kernel = sized(kernel, rank, "the kernel's shape"), span = {} }
  w.stride, w.dilation =
    sized(a.strides, rank, "strides", 1), sized(a.dilations, rank, "dilations", 1)
  w.before, w.after = part(op.sizes(pads), 1, rank), part(pads, rank + 1)
  for i = 1, rank do
    if math.min(w.kernel[i], w.stride[i], w.dilation[i]) < 1 then
      fail("a window's sizes, strides and dilations must be at least 1")
    end
    w.span[i] = (w.kernel[i] - 1) * w.dilation[i] + 1
    if (a.auto_pad or ""):find("SAME") then
      local total = (math.ceil(sizes[i] / w.stride[i]) - 1) * w.stride[i] + w.span[i] - sizes[i]
      share(w, i, math.max(total, 0), a.auto_pad == "SAME_UPPER")
    end
  end
  return w
end

--- Our op for windows of this many dimensions.
---@param name string
---@param w luagrad.onnx.Window
---@return function
local function of_rank(name, w)
  if w.rank < 1 or w.rank > 3 then
    fail("luagrad has windows of 1 to 3 dimensions, not %d", w.rank)
  end
  return lg[("%s%dd"):format(name, w.rank)]
end

--- Pads the image's axes, or with a `sign` of -1 crops them.
---@param x luagrad.Tensor
---@param before integer[]
---@param after integer[]
---@param value? number
---@param sign? integer
---@return luagrad.Tensor
local function pad(x, before, after, value, sign)
  local widths = op.repeated({ 0, 0 }, x.ndim - #before)
  for i = 1, #before do
    widths[#widths + 1] = { before[i] * (sign or 1), after[i] * (sign or 1) }
  end
  return x:pad(widths, { value = value })
end

---@param a table
---@param x luagrad.Tensor
---@param weight luagrad.Tensor
---@param bias? luagrad.Tensor
---@return luagrad.Tensor
function windows.convolve(a, x, weight, bias)
  local w = window(a, part(x.shape, 3), part(weight.shape, 3))
  local options = { stride = w.stride, dilation = w.dilation, groups = a.group }
  if shape.equal(w.before, w.after) then
    options.padding = w.before
  else
    x = pad(x, w.before, w.after)
  end
  return of_rank("conv", w)(x, weight, bias, options)
end
op("Conv", "x w bias? |" .. windows.CONVOLUTION, windows.convolve)

op(
  "ConvTranspose",
  "x w bias? | output_padding:list output_shape:list" .. windows.CONVOLUTION,
  function(a, x, weight, bias)
    local w = window(a, part(x.shape, 3), part(weight.shape, 3))
    local extra, is_plain = sized(a.output_padding, w.rank, "output_padding", 0), true
    local wanted = a.output_shape
      and a.output_shape[1]
      and sized(
        part(a.output_shape, math.max(#a.output_shape - w.rank, 0) + 1),
        w.rank,
        "output_shape"
      )
    for i = 1, w.rank do
      local size = wanted and wanted[i] or a.auto_pad:find("SAME") and w.sizes[i] * w.stride[i]
      if size then
        local total = w.stride[i] * (w.sizes[i] - 1) + extra[i] + w.span[i] - size
        share(w, i, math.max(total, 0), a.auto_pad == "SAME_UPPER")
        w.after[i] = total - w.before[i]
      end
      is_plain = is_plain and w.before[i] == w.after[i] and extra[i] < w.stride[i]
    end
    local convolve = of_rank("conv_transpose", w)
    local options = { stride = w.stride, dilation = w.dilation, groups = a.group }
    if is_plain then
      options.padding, options.output_padding = w.before, extra
      return convolve(x, weight, bias, options)
    end
    for i = 1, w.rank do
      w.after[i] = w.after[i] - extra[i]
    end
    local y = pad(convolve(x, weight, nil, options), w.before, w.after, 0, -1)
    return bias and y + op.spread(bias, w.rank) or y
  end
)

op(
  "CausalConvWithState",
  "x w bias? past? | activation=none/silu/swish dilation=1",
  function(a, x, weight, bias, past)
    local history, length = (weight:size(3) - 1) * a.dilation, x:size(3)
    local whole = past and lg.cat({ past, x }, 3) or pad(x, { history }, { 0 })
    local y = length == 0 and x
      or whole:conv1d(weight, bias, { dilation = a.dilation, groups = x:size(2) })
    return a.activation == "none" and y or y:silu(), op.slice(whole, 3, length, history, 1)
  end
)

-- ---- Pooling

---@class luagrad.onnx.Pool: luagrad.onnx.Window
---@field counts integer[] The result's sizes
---@field reach integer[] How far the last window goes past the image
---@field is_dilated boolean
---@field options? table For our pooling ops, if they can pad it themselves

---@param a table
---@param x luagrad.Tensor
---@return luagrad.onnx.Pool
local function pool(a, x)
  local w = window(a, part(x.shape, 3), a.kernel_shape) --[[@as luagrad.onnx.Pool]]
  local is_plain, rounds_up = true, a.ceil_mode ~= 0 and a.auto_pad == "NOTSET"
  w.counts, w.reach, w.is_dilated = {}, {}, op.product(w.dilation) > 1
  for i, size in ipairs(w.sizes) do
    local steps = (size + w.before[i] + w.after[i] - w.span[i]) / w.stride[i]
    steps = rounds_up and math.ceil(steps) or math.floor(steps)
    if rounds_up and steps * w.stride[i] >= size + w.before[i] then steps = steps - 1 end
    if steps < 0 then fail("the window is larger than the image, of shape %s", x.shape) end
    w.counts[i], w.reach[i] = steps + 1, steps * w.stride[i] + w.span[i] - size - w.before[i]
    is_plain = is_plain and w.before[i] == w.after[i] and 2 * w.before[i] <= w.kernel[i]
  end
  w.options = is_plain and { stride = w.stride, padding = w.before, ceil_mode = rounds_up } or nil
  return w
end

--- The elements of each window of a padded image, along a new first dimension.
---@param padded luagrad.Tensor
---@param w luagrad.onnx.Pool
---@return luagrad.Tensor
local function taps(padded, w)
  local stacked = padded:unsqueeze(1)
  for i = w.rank, 1, -1 do
    local views = {}
    for tap = 1, w.kernel[i] do
      views[tap] = op.slice(
        stacked,
        stacked.ndim - w.rank + i,
        (tap - 1) * w.dilation[i],
        w.counts[i],
        w.stride[i]
      )
    end
    stacked = lg.cat(views)
  end
  return stacked
end

---@param padded luagrad.Tensor
---@param w luagrad.onnx.Pool
---@return luagrad.Tensor
local function means(padded, w)
  if w.is_dilated then return taps(padded, w):mean(1) end
  return of_rank("avg_pool", w)(padded, w.kernel, { stride = w.stride })
end

op("AveragePool", "x | ceil_mode=0 count_include_pad=0" .. WINDOW, function(a, x)
  local w, counts_padding = pool(a, x), a.count_include_pad ~= 0
  if w.options and not w.is_dilated then
    w.options.count_include_pad = counts_padding
    return of_rank("avg_pool", w)(x, w.kernel, w.options)
  end
  local ones, overhang =
    lg.ones(join({ 1, 1 }, w.sizes), { dtype = x.dtype, device = x.device }), {}
  for i = 1, w.rank do
    overhang[i] = w.reach[i] - w.after[i]
  end
  local counted =
    pad(pad(ones, w.before, w.after, counts_padding and 1 or 0), op.repeated(0, w.rank), overhang)
  return means(pad(x, w.before, w.reach), w) / means(counted, w)
end)

op("LpPool", "x | ceil_mode=0 p=2" .. WINDOW, function(a, x)
  local w = pool(a, x)
  return (means(pad(x:abs() ^ a.p, w.before, w.reach), w) * op.product(w.kernel)) ^ (1 / a.p)
end)

op("MaxPool", "x | ceil_mode=0 storage_order=0" .. WINDOW, function(a, x)
  local w, floats = pool(a, x), FLOATS[x.dtype] and x or x:to("float32")
  local options = w.options or { stride = w.stride }
  local padded = (a.outputs > 1 or not w.options) and pad(floats, w.before, w.reach, -math.huge)
  options.dilation = w.dilation
  local y = of_rank("max_pool", w)(w.options and floats or padded, w.kernel, options):to(x.dtype)
  if a.outputs == 1 then return y end
  local places, order = op.iota(x:numel(), x.device), op.dims(nil, x.ndim)
  if a.storage_order ~= 0 then
    table.sort(order, function(i, j) return i < 3 and i < j or j >= 3 and i > j end)
  end
  places = places:reshape(x:permute(order).shape):permute(order)
  local best = taps(padded --[[@as luagrad.Tensor]], w):argmax(1, { keepdim = true })
  return y, taps(pad(places, w.before, w.reach, -1), w):gather(1, best)[1]
end)

op(
  "MaxUnpool",
  "x indices shape:list? | kernel_shape:list! pads:list strides:list",
  function(a, x, index)
    local w, sizes = window(a, part(x.shape, 3), a.kernel_shape), part(x.shape, 1, 2)
    for i, size in ipairs(w.sizes) do
      sizes[i + 2] = (size - 1) * w.stride[i] + w.kernel[i] - w.before[i] - w.after[i]
    end
    sizes = a.shape or sizes
    local y = lg.zeros({ op.product(sizes) }, { dtype = x.dtype, device = x.device })
    return y:scatter(1, op.positions(index):flatten(), x:flatten()):reshape(sizes)
  end
)

---@param name string
---@param attributes string
---@param reduce function
local function global(name, attributes, reduce)
  op("Global" .. name .. "Pool", "x |" .. attributes, function(a, x)
    if x.ndim < 3 then return x end
    return reduce(x, part(op.dims(nil, x.ndim), 3), { keepdim = true, p = a.p })
  end)
end

global("Average", "", lg.mean)
global("Max", "", lg.max)
global("Lp", "p=2", lg.norm)

op("Col2Im", "x image:list block:list | dilations:list pads:list strides:list", function(a, x)
  local w, padded = window(a, a.image, a.block), {}
  for i, size in ipairs(w.sizes) do
    padded[i] = size + w.before[i] + w.after[i]
  end
  return pad(
    x:fold(padded, w.kernel, { stride = w.stride, dilation = w.dilation }),
    w.before,
    w.after,
    0,
    -1
  )
end)

op(
  "DeformConv",
  "x w offset bias? mask? | offset_group=1" .. windows.CONVOLUTION,
  function(a, x, weight, offset, bias, mask)
    local w = window(a, part(x.shape, 3), part(weight.shape, 3))
    local options = { stride = w.stride, dilation = w.dilation, mask = mask }
    return lg.deform_conv2d(pad(x, w.before, w.after), offset, weight, bias, options)
  end
)

return windows
