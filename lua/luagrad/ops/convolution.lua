-- Convolutions. Shapes are in NCHW order, whatever the layout in memory.
local autocast = require("luagrad.internal.autocast")
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

---@class luagrad.Ops
local ops = {}

---@class luagrad.ConvOptions Each size is one number, or a list with one for each axis
---@field stride? integer|integer[] 1 unless given
---@field padding? integer|integer[]|"valid"|"same" Zeros on both sides; none unless given
---@field dilation? integer|integer[] The spacing of a filter's elements; 1 unless given
---@field groups? integer Each group of filters sees its own share of the channels

---@class luagrad.ConvTransposeOptions: luagrad.ConvOptions
---@field padding? integer|integer[] What is cut from both sides of the result
---@field output_padding? integer|integer[] What is added to the far side of the result

local OPTIONS = { stride = true, padding = true, dilation = true, groups = check.whole }
local TRANSPOSE_OPTIONS =
  { stride = true, padding = true, dilation = true, groups = check.whole, output_padding = true }

---@param rank integer
---@param x any
---@param weight any
---@param bias any
---@return luagrad.Tensor x
---@return luagrad.Tensor weight
---@return luagrad.Operand bias
local function operands(rank, x, weight, bias)
  axes.check_images(x, rank)
  if check.tensor(weight, "weight").ndim ~= rank + 2 then
    fail("the weight needs %d dimensions, not shape %s", rank + 2, weight.shape)
  end
  return x, weight, check.optional_tensor(bias, "bias", 0)
end

--- An even window needs one more zero after the image than before it.
---@param x luagrad.Tensor
---@param weight luagrad.Tensor
---@param stride integer[]
---@param dilation integer[]
---@return luagrad.Tensor x
---@return integer[] padding
local function pad_to_same(x, weight, stride, dilation)
  local rank, padding, widths, uneven = weight.ndim - 2, { 0, 0, 0 }, {}, false
  for dim = 1, x.ndim do
    widths[dim] = { 0, 0 }
  end
  for axis = 1, rank do
    if stride[axis] ~= 1 then fail('padding "same" needs a stride of 1') end
    local total = (weight:size(axis + 2) - 1) * check.whole(dilation[axis], "dilation", 1)
    padding[axis], widths[x.ndim - rank + axis][2] = math.floor(total / 2), total % 2
    uneven = uneven or total % 2 == 1
  end
  return uneven and x:pad(widths) or x, padding
end

---@param rank integer
---@param x any
---@param weight any
---@param bias any
---@param options any
---@return luagrad.Tensor
local function convolve(rank, x, weight, bias, options)
  options = check.options(options, OPTIONS)
  x, weight, bias = operands(rank, x, weight, bias)
  local stride = axes.three(options.stride, "stride", rank, 1)
  local dilation = axes.three(options.dilation, "dilation", rank, 1)
  local padding = options.padding
  if type(padding) ~= "string" then
    padding = axes.three(padding, "padding", rank, 0)
  elseif check.choice(padding, "padding", { "valid", "same" }) == "same" then
    x, padding = pad_to_same(x, weight, stride, dilation)
  else
    padding = { 0, 0, 0 }
  end
  return engine.conv(x, weight, bias, stride, padding, dilation, options.groups or 1)
end
convolve = autocast.lower_precision(convolve)

---@param rank integer
---@param x any
---@param weight any
---@param bias any
---@param options any
---@return luagrad.Tensor
local function convolve_transposed(rank, x, weight, bias, options)
  options = check.options(options, TRANSPOSE_OPTIONS)
  x, weight, bias = operands(rank, x, weight, bias)
  local stride = axes.three(options.stride, "stride", rank, 1)
  local padding = axes.three(options.padding, "padding", rank, 0)
  local dilation = axes.three(options.dilation, "dilation", rank, 1)
  local extra = axes.three(options.output_padding, "output_padding", rank, 0)
  return engine.conv_transpose(
    x,
    weight,
    bias,
    stride,
    padding,
    dilation,
    options.groups or 1,
    extra
  )
end
convolve_transposed = autocast.lower_precision(convolve_transposed)

--- Slides filters over batch x channels x length. The batch may be left out.
--- ```lua
--- print(lg.conv1d(lg.ones(1, 2, 4), lg.ones(3, 2, 3), nil, { padding = 1 }).shape)
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor Filters x (channels / groups) x length
---@param bias? luagrad.Tensor One for each filter
---@param options? luagrad.ConvOptions
---@return luagrad.Tensor
function ops.conv1d(x, weight, bias, options) return convolve(1, x, weight, bias, options) end

--- Slides filters over batch x channels x height x width. The batch may be left out.
--- ```lua
--- print(lg.conv2d(lg.ones(1, 2, 4, 4), lg.ones(3, 2, 3, 3), nil, { padding = 1 }).shape)
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor Filters x (channels / groups) x height x width
---@param bias? luagrad.Tensor One for each filter
---@param options? luagrad.ConvOptions
---@return luagrad.Tensor
function ops.conv2d(x, weight, bias, options) return convolve(2, x, weight, bias, options) end

--- Slides filters over batch x channels x depth x height x width. The batch may be left out.
--- ```lua
--- print(lg.conv3d(lg.ones(1, 2, 4, 4, 4), lg.ones(3, 2, 3, 3, 3), nil, { padding = 1 }).shape)
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor Filters x (channels / groups) x depth x height x width
---@param bias? luagrad.Tensor One for each filter
---@param options? luagrad.ConvOptions
---@return luagrad.Tensor
function ops.conv3d(x, weight, bias, options) return convolve(3, x, weight, bias, options) end

--- The transpose of `conv1d`: each position adds a copy of the filters to a larger result.
--- ```lua
--- print(lg.conv_transpose1d(lg.ones(1, 2, 4), lg.ones(2, 3, 2), nil, { stride = 2 }).shape)
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor Channels x (outputs / groups) x length
---@param bias? luagrad.Tensor One for each output channel
---@param options? luagrad.ConvTransposeOptions
---@return luagrad.Tensor
function ops.conv_transpose1d(x, weight, bias, options)
  return convolve_transposed(1, x, weight, bias, options)
end

--- The transpose of `conv2d`: each position adds a copy of the filters to a larger result.
--- ```lua
--- print(lg.conv_transpose2d(lg.ones(1, 2, 4, 4), lg.ones(2, 3, 2, 2), nil, { stride = 2 }).shape)
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor Channels x (outputs / groups) x height x width
---@param bias? luagrad.Tensor One for each output channel
---@param options? luagrad.ConvTransposeOptions
---@return luagrad.Tensor
function ops.conv_transpose2d(x, weight, bias, options)
  return convolve_transposed(2, x, weight, bias, options)
end

--- The transpose of `conv3d`: each position adds a copy of the filters to a larger result.
--- ```lua
--- print(lg.conv_transpose3d(lg.ones(1, 2, 4, 4, 4), lg.ones(2, 3, 2, 2, 2)).shape)
--- ```
---@param x luagrad.Tensor
---@param weight luagrad.Tensor Channels x (outputs / groups) x depth x height x width
---@param bias? luagrad.Tensor One for each output channel
---@param options? luagrad.ConvTransposeOptions
---@return luagrad.Tensor
function ops.conv_transpose3d(x, weight, bias, options)
  return convolve_transposed(3, x, weight, bias, options)
end

define.ops(ops)
