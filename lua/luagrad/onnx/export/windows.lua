-- The rules for convolution, pooling and their gradients.
local dtypes = require("luagrad.internal.dtypes")
local sizes = require("luagrad.onnx.export.sizes")

---@type table<string, luagrad.export.Rule>
local rules = {}

--- A list with `f(axis)` for each of the window's axes, after any other values.
---@param op luagrad.export.Op
---@param f fun(axis: table): any
---@param ... any
---@return any[]
local function each_axis(op, f, ...)
  local options, list = op.options, { ... }
  local from, to, rank = op.inputs[1].shape, op.outputs[1].shape, #op.options.kernel
  for i = 1, rank do
    list[#list + 1] = f({
      from = from[#from - rank + i],
      to = to[#to - rank + i],
      taps = options.kernel[i],
      stride = options.stride[i],
      padding = options.padding[i],
      span = (options.kernel[i] - 1) * options.dilation[i] + 1,
    })
  end
  return list
end

---@param axis table
---@return integer
local function padding(axis) return axis.padding end

--- ONNX lists the padding before each axis, and then that after each.
---@param op luagrad.export.Op
---@param before fun(axis: table): any
---@param after fun(axis: table): any
---@return any[]
local function pads(op, before, after)
  local starts = each_axis(op, before)
  return each_axis(op, after, unpack(starts))
end

---@param op luagrad.export.Op
---@return table
local function attributes_of(op)
  local options = op.options
  local attributes =
    { strides = options.stride, dilations = options.dilation, group = options.groups }
  attributes.pads = pads(op, padding, padding)
  return attributes
end

function rules.convolution(b, op, x, weight, bias)
  return b:node("Conv", { x, weight, bias }, attributes_of(op))
end

--- The numbers of the last axes, from 0, in a tensor of batch x channels x axes.
---@param op luagrad.export.Op
---@return integer[]
local function spatial_axes(op)
  local axes = {}
  for i = 1, #op.options.kernel do
    axes[i] = i + 1
  end
  return axes
end

-- The image may go on past the last window, by an amount that varies with its size.
function rules.convolution_transpose(b, op, x, weight, bias)
  local function rest(axis)
    return axis.to + axis.padding - (axis.from - 1) * axis.stride - axis.span
  end
  local attributes, is_plain = attributes_of(op), true
  attributes.output_padding = each_axis(op, function(axis)
    local extra = rest(axis) + axis.padding
    is_plain = is_plain
      and not sizes.varies(extra)
      and extra >= 0
      and sizes.at_most(extra + 1, axis.stride)
    return extra
  end)
  if is_plain then return b:node("ConvTranspose", { x, weight, bias }, attributes) end
  attributes.pads, attributes.output_padding = nil, nil
  local y, axes = b:node("ConvTranspose", { x, weight }, attributes), b:ints(spatial_axes(op))
  local added = pads(
    op,
    function() return 0 end,
    function(axis) return axis.padding + axis.stride end
  )
  local stops = each_axis(op, function(axis) return axis.padding + axis.to end)
  y = b:node("Pad", { y, b:ints(added), "", axes })
  y = b:node("Slice", { y, b:ints(op.options.padding), b:ints(stops), axes })
  if not bias then return y end
  return b:node("Add", { y, b:reshape(bias, each_axis(op, function() return 1 end, -1)) })
end

-- A convolution of x by y, with the batch in the place of the channels.
function rules.convolution_weight(b, op, x, y)
  local options, shape, axes = op.options, op.inputs[1].shape, spatial_axes(op)
  local swap, groups, members =
    { perm = { 1, 0, unpack(axes) } }, options.groups, op.outputs[1].shape[2]
  x = b:reshape(x, { shape[1], groups, members, sizes.product(shape, 3) })
  x = b:node("Transpose", { x }, { perm = { 2, 1, 0, 3 } })
  x = b:reshape(x, { members, groups * shape[1], unpack(shape, 3) })
  local attributes = attributes_of(op)
  attributes.strides, attributes.dilations = options.dilation, options.stride
  local all = b:node("Conv", { x, b:node("Transpose", { y }, swap) }, attributes)
  local zeros = each_axis(op, function() return 0 end)
  all = b:node("Slice", { all, b:ints(zeros), b:ints(options.kernel), b:ints(axes) })
  return b:node("Transpose", { all }, swap)
end

--- Calls `f` on `x` as batch x channels x axes, and gives its results the op's shape.
---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@param x string
---@param f fun(images: string): string, string?
---@param has_one_channel? boolean
---@return string ...
local function on_images(b, op, x, f, has_one_channel)
  local shape = op.inputs[1].shape
  local leading = #shape - #op.options.kernel
  if leading == 2 and not has_one_channel then return f(x) end
  local results =
    { f(b:reshape(x, { sizes.product(shape, 1, leading), 1, unpack(shape, leading + 1) })) }
  for i, y in ipairs(results) do
    results[i] = b:reshape(y, op.outputs[1].shape)
  end
  return unpack(results)
end

--- The attributes of a pool. More padding at the end stands for ceil_mode, since ONNX's own has
--- kept a last window that starts in the padding, up to opset 21.
---@param op luagrad.export.Op
---@return table
local function pool_attributes(op)
  local attributes = { kernel_shape = op.options.kernel, strides = op.options.stride }
  attributes.pads = pads(op, padding, function(axis)
    if sizes.at_most(axis.from + 2 * axis.padding + 1, axis.to * axis.stride + axis.span) then
      local overhang = (axis.to - 1) * axis.stride + axis.span - axis.from - axis.padding
      if sizes.at_most(overhang, axis.padding) then return axis.padding end
      if not sizes.varies(overhang) and not sizes.varies(axis.from) then return overhang end
    end
    return sizes.map(math.min, axis.padding + axis.stride - 1, axis.span - 1)
  end)
  return attributes
end

--- Whether `count` windows lie end to end along all of `size`.
---@param axis table
---@param count luagrad.export.Size
---@param size luagrad.export.Size
---@return boolean
local function tile(axis, count, size)
  local abut = axis.stride == axis.taps or count == 1
  return abut and count * axis.taps == size and axis.span == axis.taps and axis.padding == 0
end

--- ONNX's pools have windows of a fixed size. Those that vary can be reduced instead, if they tile
--- the image: this gives the images as batch x channels x grid x the elements of a window.
---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@param images string
---@return string?
local function in_tiles(b, op, images)
  local tiles, split, order = sizes.varies(sizes.product(op.options.kernel)), { 0, 0 }, { 0, 1 }
  local grid = each_axis(op, function(axis)
    tiles = tiles and tile(axis, axis.to, axis.from)
    order[#order + 1], split[#split + 1], split[#split + 2] = #split, axis.to, axis.taps
    return axis.to
  end, 0, 0)
  if not tiles then return nil end
  for i = 3, #order do
    order[#order + 1] = order[i] + 1
  end
  grid[#grid + 1] = sizes.product(op.options.kernel)
  local x = b:node("Transpose", { b:node("Reshape", { images, b:ints(split) }) }, { perm = order })
  return b:node("Reshape", { x, b:ints(grid) })
end

function rules.max_pool(b, op, x)
  local shape = op.inputs[1].shape
  local volume = sizes.product(shape, #shape - #op.options.kernel + 1)
  return on_images(b, op, x, function(images)
    local one, tiles = b:constant(1, "int64"), in_tiles(b, op, images)
    if tiles then
      local image, last = { unpack(shape, #shape - #op.options.kernel + 1) }, { axis = -1 }
      local all = b:node("Range", { one, b:number(volume + 1, "int64"), one })
      all = b:node("Expand", { b:reshape(all, image), b:node("Shape", { images }) })
      local best = b:node("ArgMax", { tiles }, last)
      local function pick(from)
        return b:node("Squeeze", { b:node("GatherElements", { from, best }, last), b:ints({ -1 }) })
      end
      return pick(tiles), pick(in_tiles(b, op, all))
    end
    local attributes, rank = pool_attributes(op), #op.options.kernel
    attributes.dilations = op.options.dilation
    -- ONNX Runtime wants less padding than taps, even when they are dilated.
    for i, taps in ipairs(op.options.kernel) do
      if not sizes.at_most(attributes.pads[rank + i], taps - 1) then attributes.ceil_mode = true end
    end
    if attributes.ceil_mode then attributes.pads = pads(op, padding, padding) end
    -- The node that also gives indices is slower, and is dropped unless they are read.
    local _, indices = b:node("MaxPool", { images }, attributes, 2)
    indices = b:node("Add", { b:node("Mod", { indices, b:number(volume, "int64") }), one })
    return b:node("MaxPool", { images }, attributes), indices
  end)
end

---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@param x string
---@param factor luagrad.export.Size
---@return string
local function scaled(b, op, x, factor)
  if sizes.at_most(sizes.map(math.abs, factor - 1, 0), 1e-15) then return x end
  return b:node("Mul", { x, b:number(factor, dtypes.traits[op.outputs[1].dtype].compute) })
end

function rules.sum_pool(b, op, x)
  local means = on_images(b, op, x, function(images)
    local tiles = in_tiles(b, op, images)
    if tiles then return b:node("ReduceMean", { tiles, b:ints({ -1 }) }, { keepdims = 0 }) end
    local attributes = pool_attributes(op)
    attributes.count_include_pad = true
    return b:node("AveragePool", { images }, attributes)
  end)
  return scaled(b, op, means, sizes.product(op.options.kernel) * op.options.scale)
end

function rules.sum_unpool(b, op, x)
  local tiles, single, whole = sizes.varies(sizes.product(op.options.kernel)), { 0, 0 }, { 1, 1 }
  each_axis(op, function(axis)
    tiles = tiles and tile(axis, axis.from, axis.to)
    single[#single + 1], single[#single + 2] = axis.from, 1
    whole[#whole + 1], whole[#whole + 2] = 1, axis.taps
  end)
  local function spread(images)
    if tiles then
      local repeated = b:expand(b:node("Reshape", { images, b:ints(single) }), whole)
      return b:node(
        "Reshape",
        { repeated, b:ints(each_axis(op, function(axis) return axis.to end, 0, 0)) }
      )
    end
    local dtype = dtypes.traits[op.outputs[1].dtype].compute
    local ones = b:full({ shape = { 1, 1, unpack(op.options.kernel) }, dtype = dtype }, 1)
    return rules.convolution_transpose(b, op, images, ones)
  end
  return scaled(b, op, on_images(b, op, x, spread, true), op.options.scale)
end

-- Images and the results are channels-last, and a box starts with its image's number.
function rules.roi_align(b, op, images, boxes)
  local options, shape, dtype = op.options, op.outputs[1].shape, op.outputs[1].dtype
  if #shape ~= 4 then b:refuse("cannot be exported under vmap") end
  local numbers = b:node("Gather", { boxes, b:constant(0, "int64") }, { axis = 1 })
  numbers = b:node("Sub", { b:cast(numbers, dtype, "int64"), b:constant(1, "int64") })
  local corners = b:node("Gather", { boxes, b:ints({ 1, 2, 3, 4 }) }, { axis = 1 })
  images = b:node("Transpose", { images }, { perm = { 0, 3, 1, 2 } })
  local y = b:node("RoiAlign", { images, corners, numbers }, {
    coordinate_transformation_mode = options.aligned and "half_pixel" or "output_half_pixel",
    output_height = shape[2],
    output_width = shape[3],
    sampling_ratio = options.sampling_ratio,
    spatial_scale = options.scale,
  })
  return b:node("Transpose", { y }, { perm = { 0, 2, 3, 1 } })
end

return rules
