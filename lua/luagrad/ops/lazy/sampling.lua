-- Reading images between their pixels.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local lg = require("luagrad.internal.api")
local windows = require("luagrad.internal.windows")

---@class luagrad.Ops
local ops = {}

-- As in kernels/sampling.h.
local MODES = { nearest = 0, bilinear = 1, bicubic = 2 }
local PADDINGS = { zeros = 0, border = 1, reflection = 2 }
local IN_PIXELS, TO_EDGES, TO_CORNERS = 0, 1, 2

local SAMPLE_OPTIONS = {
  mode = { "bilinear", "nearest", "bicubic" },
  padding_mode = { "zeros", "border", "reflection" },
  align_corners = check.boolean,
}

---@class luagrad.GridSampleOptions
---@field mode? "bilinear"|"nearest"|"bicubic" Bilinear unless given. For volumes it is trilinear
---@field padding_mode? "zeros"|"border"|"reflection" What lies outside; zeros unless given
---@field align_corners? boolean -1 and 1 are the centres of the outermost pixels, not their edges

--- Reads each image at the points of its grid. A point is x, y and perhaps z, from -1 at the left
--- or top to 1 at the right or bottom. The result is batch x channels x the grid's sizes.
--- ```lua
--- print(lg.grid_sample(lg.rand(1, 3, 8, 8), lg.rand(1, 4, 5, 2) * 2 - 1).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x height x width, or with a depth before the height
---@param grid luagrad.Tensor Batch x rows x columns x 2, or batch x layers x rows x columns x 3
---@param options? luagrad.GridSampleOptions
---@return luagrad.Tensor
function ops.grid_sample(x, grid, options)
  options = check.options(options, SAMPLE_OPTIONS)
  local shape, sizes = dims.require(x, "x", 4, 5), check.tensor(grid, "grid").shape
  local rank = #shape - 2
  if #sizes ~= #shape or sizes[1] ~= shape[1] or sizes[#sizes] ~= rank then
    fail("images %s need a grid of %d x %d sizes x %d, not %s", shape, shape[1], rank, rank, sizes)
  end
  local images = floats.widen(x, "x"):movedim(2, -1)
  local values = engine.sample(
    images,
    floats.widen(grid, "grid", x):flatten(2, -2),
    MODES[options.mode or "bilinear"],
    PADDINGS[options.padding_mode or "zeros"],
    options.align_corners and TO_CORNERS or TO_EDGES
  )
  sizes[#sizes] = shape[2]
  return values:to(x.dtype):reshape(sizes):movedim(-1, 2)
end
ops.grid_sample = autocast.float32(ops.grid_sample)

local GRID_OPTIONS = { align_corners = check.boolean }

--- The grid with which `grid_sample` applies an affine map. `theta` takes each point of the result
--- to the point of the input that it shows.
--- ```lua
--- local mirror, x = lg.tensor({ { { -1, 0, 0 }, { 0, 1, 0 } } }), lg.rand(1, 1, 2, 2)
--- print(x, x:grid_sample(lg.affine_grid(mirror, x.shape)))
--- ```
---@param theta luagrad.Tensor Batch x 2 x 3, or batch x 3 x 4 for volumes
---@param size integer[] The shape of the images to make, with their batch and channels
---@param options? { align_corners?: boolean } Give the same to `grid_sample`
---@return luagrad.Tensor
function ops.affine_grid(theta, size, options)
  local corners = check.options(options, GRID_OPTIONS).align_corners
  local shape, rank = dims.require(theta, "theta", 3, 3), #check.list(size, "size", check.whole) - 2
  if rank ~= 2 and rank ~= 3 then fail("size must have 4 or 5 entries, not %d", #size) end
  if shape[1] ~= size[1] or shape[2] ~= rank or shape[3] ~= rank + 1 then
    fail("theta must be {%d, %d, %d}, not %s", size[1], rank, rank + 1, shape)
  end
  local wide, sizes, columns = floats.widen(theta, "theta"), { unpack(size, 3) }, {}
  for axis = 1, rank do
    local count = check.whole(sizes[rank + 1 - axis], "each size", 1)
    local centred = engine.iota(count, theta.device):to(wide.dtype) * 2 - (count + 1)
    local line = centred / (corners and math.max(count - 1, 1) or count)
    columns[axis] = dims.append(line, axis - 1)
  end
  columns[rank + 1] = dims.constant(wide, {}, 1)
  for i, column in ipairs(columns) do
    columns[i] = column:expand(sizes)
  end
  -- Not lg.matmul, which autocast would round to a fraction of the image.
  local grid = engine.matmul(lg.stack(columns):flatten(2):t(), wide:transpose(2, 3))
  return grid:to(theta.dtype):unflatten(2, sizes)
end
ops.affine_grid = autocast.float32(ops.affine_grid)

local DEFORM_OPTIONS = { stride = true, padding = true, dilation = true, mask = check.tensor }

---@class luagrad.DeformConvOptions: luagrad.WindowOptions
---@field mask? luagrad.Tensor A factor on each tap: as `offset`, with half of its channels

--- The pixel coordinates, x and y, that each tap of each window would read with no offset.
---@param window luagrad.Window
---@param like luagrad.Tensor
---@return luagrad.Tensor # Windows x taps x 2
local function regular_points(window, like)
  local shape, both = dims.join(window.grid, window.taps), {}
  for axis = 1, 2 do
    local along = windows.positions(window, axis, like.device):t() - window.padding[axis]
    local sizes = { 1, 1, 1, 1 }
    sizes[axis], sizes[axis + 2] = window.grid[axis], window.taps[axis]
    both[3 - axis] = along:to(like.dtype):reshape(sizes):expand(shape)
  end
  return lg.stack(both, -1):flatten(3, 4):flatten(1, 2)
end

--- Deformable convolution (Dai et al., 2017), as in torchvision: each tap of each window reads the
--- image at an offset of its own. The shapes give the groups of filters and of offsets.
--- ```lua
--- local x, weight = lg.rand(1, 2, 5, 5), lg.rand(4, 2, 3, 3)
--- print(lg.deform_conv2d(x, lg.randn(1, 18, 3, 3), weight).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x height x width
---@param offset luagrad.Tensor Batch x (groups * taps * 2) x the result's sizes: y and x, in pixels
---@param weight luagrad.Tensor As for `conv2d`
---@param bias? luagrad.Tensor
---@param options? luagrad.DeformConvOptions
---@return luagrad.Tensor
function ops.deform_conv2d(x, offset, weight, bias, options)
  options = check.options(options, DEFORM_OPTIONS)
  local batch, channels, height, width = unpack(dims.require(x, "x", 4, 4))
  local filters, depth = unpack(dims.require(weight, "weight", 4, 4))
  local window = windows.slide({ height, width }, { unpack(weight.shape, 3) }, options)
  local taps, rows, columns = dims.count(window.taps), unpack(window.grid)
  local shape, groups, places =
    dims.require(offset, "offset", 4, 4), channels / depth, rows * columns
  if groups % 1 ~= 0 or filters % groups ~= 0 then
    fail("a weight of shape %s does not suit %d channels", weight.shape, channels)
  end
  local sets = shape[2] / (2 * taps)
  local fits = shape[1] == batch and shape[3] == rows and shape[4] == columns
  if not fits or sets % 1 ~= 0 or channels % sets ~= 0 then
    fail("offset must be {%d, groups * %d, %d, %d}, not %s", batch, 2 * taps, rows, columns, shape)
  end
  if type(bias) ~= "nil" and dims.require(bias, "bias", 1, 1)[1] ~= filters then
    fail("the bias must be {%d}, not %s", filters, bias.shape)
  end

  local images = floats.widen(x, "x"):reshape(batch * sets, channels / sets, height, width)
  local moves = floats.widen(offset, "offset", x):reshape(batch * sets, taps, 2, places)
  local points = regular_points(window, images) + dims.reverse(moves, 3):permute(1, 4, 2, 3)
  local values = engine
    .sample(images:movedim(2, -1), points:flatten(2, 3), MODES.bilinear, PADDINGS.zeros, IN_PIXELS)
    :reshape(batch, sets, places, taps, channels / sets)
  if options.mask then
    shape[2] = sets * taps
    if options.mask.shape ~= shape then
      fail("mask must be %s, not %s", shape, options.mask.shape)
    end
    local mask = floats.widen(options.mask, "mask", x)
    values = values * mask:reshape(batch, sets, taps, places, 1):transpose(3, 4)
  end
  values = values:to(x.dtype):movedim(2, 4):reshape(batch * places, taps, groups, depth)
  local matrices = weight:reshape(groups, filters / groups, depth, taps):transpose(3, 4):flatten(3)
  local y = values:movedim(3, 1):flatten(3):matmul(matrices:transpose(2, 3))
  y = y:movedim(1, 2):reshape(batch, rows, columns, filters)
  return (bias and y + bias:to(y.dtype) or y):movedim(-1, 2)
end

define.ops(ops)
