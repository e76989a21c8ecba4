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
    is_plain = is_plain and not sizes.varies(extra) and extra >= 0 and extra < axis.stride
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

--- Whether the one window is the whole image, whose size may then vary.
---@param op luagrad.export.Op
---@return boolean
local function is_global(op)
  local is_whole = true
  each_axis(
    op,
    function(axis)
      is_whole = is_whole
        and axis.taps == axis.from
        and axis.span == axis.taps
        and axis.padding == 0
    end
  )
  return is_whole
end

function rules.max_pool(b, op, x)
  local shape = op.inputs[1].shape
  local volume = sizes.product(shape, #shape - #op.options.kernel + 1)
  return on_images(b, op, x, function(images)
    local y, indices
    if is_global(op) then
      local rows = b:node("Reshape", { images, b:ints({ 0, 0, -1 }) })
      local like = b:ints(each_axis(op, function() return 1 end, 0, 0))
      y = b:node("GlobalMaxPool", { images })
      indices = b:node("Reshape", { b:node("ArgMax", { rows }, { axis = 2 }), like })
    else
      local attributes, rank = pool_attributes(op), #op.options.kernel
      attributes.dilations = op.options.dilation
      -- ONNX Runtime wants less padding than taps, even when they are dilated.
      for i, taps in ipairs(op.options.kernel) do
        if not sizes.at_most(attributes.pads[rank + i], taps - 1) then
          attributes.ceil_mode = true
        end
      end
      if attributes.ceil_mode then attributes.pads = pads(op, padding, padding) end
      -- The node that also gives indices is slower, and is dropped unless they are read.
      y = b:node("MaxPool", { images }, attributes)
      indices = select(2, b:node("MaxPool", { images }, attributes, 2))
      indices = b:node("Mod", { indices, b:number(volume, "int64") })
    end
    return y, b:node("Add", { indices, b:constant(1, "int64") })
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
    if is_global(op) then return b:node("ReduceMean", { images, b:ints(spatial_axes(op)) }) end
    local attributes = pool_attributes(op)
    attributes.count_include_pad = true
    return b:node("AveragePool", { images }, attributes)
  end)
  return scaled(b, op, means, sizes.product(op.options.kernel) * op.options.scale)
end

function rules.sum_unpool(b, op, x)
  local dtype = dtypes.traits[op.outputs[1].dtype].compute
  local ones = b:full({ shape = { 1, 1, unpack(op.options.kernel) }, dtype = dtype }, 1)
  local function spread(images)
    if sizes.product(each_axis(op, function(axis) return axis.from end)) ~= 1 then
      return rules.convolution_transpose(b, op, images, ones)
    end
    local stops = each_axis(op, function(axis) return axis.to + axis.padding - axis.taps end)
    local margins = each_axis(op, function(axis) return -axis.padding end)
    for _, stop in ipairs(stops) do
      margins[#margins + 1] = stop
    end
    local window = b:node("Mul", { images, ones })
    return b:node("Pad", { window, b:ints(margins), "", b:ints(spatial_axes(op)) })
  end
  return scaled(b, op, on_images(b, op, x, spread, true), op.options.scale)
end

return rules
