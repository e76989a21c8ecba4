-- Ops on bounding boxes, with torchvision's names and meanings. A box is x1, y1, x2, y2.
local autocast = require("luagrad.internal.autocast")
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")

---@class luagrad.Ops
local ops = {}

---@param boxes any
---@param name string
---@param columns integer
---@return luagrad.Tensor
local function check_boxes(boxes, name, columns)
  if check.tensor(boxes, name).ndim ~= 2 or boxes:size(2) ~= columns then
    fail("%s must be count x %d, not %s", name, columns, boxes.shape)
  end
  return boxes
end

local is_no_image =
  fused("roi", "n count", "logical_not((n >= 1) * (n <= count) * (n == floor(n)))")
local is_too_far = fused("roi", "x scale", "logical_not(abs(x * scale) <= 16777216)")

--- The images as NHWC, and the boxes as one matrix, in the dtype that the kernels take.
---@param name string
---@param x any
---@param boxes any
---@param scale number
---@return luagrad.Tensor images
---@return luagrad.Tensor boxes
local function regions(name, x, boxes, scale)
  local count = dims.require(x, "x", 4, 4)[1]
  local images = floats.widen(x, "x"):movedim(2, -1)
  if type(boxes) == "table" then
    if #check.list(boxes, "boxes") ~= count then
      fail("there are %d images, but a list of %d tensors of boxes", count, #boxes)
    end
    local parts = { dims.constant(images, { 0, 5 }, 0) }
    for i, own in ipairs(boxes) do
      own = check_boxes(own, "each entry of boxes", 4):to(images.dtype)
      parts[i] = lg.cat({ dims.constant(own, { #own, 1 }, i), own }, 2)
    end
    boxes = lg.cat(parts)
  end
  boxes = check_boxes(boxes, "boxes", 5):detach():to(images.dtype)
  engine.check_none(
    is_no_image(boxes:select(2, 1), count),
    name,
    "a box must start with the number of its image: counting starts at 1"
  )
  engine.check_none(
    is_too_far(boxes:narrow(2, 2, 4), scale),
    name,
    "a box has a coordinate that is NaN, or past 2^24 pixels"
  )
  return images, boxes
end

local ALIGN_OPTIONS =
  { spatial_scale = check.amount, sampling_ratio = check.whole, aligned = check.boolean }

---@class luagrad.RoiAlignOptions
---@field spatial_scale? number Pixels of `x` for each unit of the boxes; 1 unless given
---@field sampling_ratio? integer Samples along each side of a bin; one a pixel unless it is
--- positive
---@field aligned? boolean The first pixel's centre is at 0.5, and not at 0

--- Cuts each box into a grid of bins, and averages bilinear samples in each. The result is boxes x
--- channels x `output_size`. The boxes get no gradient.
--- ```lua
--- print(lg.roi_align(lg.rand(2, 3, 8, 8), lg.tensor({ { 2, 0.5, 1, 6, 7 } }), 2).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x height x width
---@param boxes luagrad.Tensor|luagrad.Tensor[] Rows of the image's number from 1, x1, y1, x2 and
--- y2; or for each image, rows of the last four
---@param output_size integer|integer[]
---@param options? luagrad.RoiAlignOptions
---@return luagrad.Tensor
function ops.roi_align(x, boxes, output_size, options)
  options = check.options(options, ALIGN_OPTIONS)
  local bins, scale = axes.sizes(output_size, "output_size", 2, 1), options.spatial_scale or 1
  local images, rows = regions("roi_align", x, boxes, scale)
  local y =
    engine.roi_align(images, rows, bins, scale, options.sampling_ratio or 0, options.aligned)
  return y:to(x.dtype):movedim(-1, 2)
end

local POOL_OPTIONS = { spatial_scale = check.amount }

--- As `roi_align`, but it rounds boxes and bins to whole pixels, and takes the largest in each bin.
--- A bin outside the image gives 0.
--- ```lua
--- print(lg.roi_pool(lg.rand(2, 3, 8, 8), lg.tensor({ { 2, 0, 1, 6, 7 } }), 2).shape)
--- ```
---@param x luagrad.Tensor Batch x channels x height x width
---@param boxes luagrad.Tensor|luagrad.Tensor[] As for `roi_align`
---@param output_size integer|integer[]
---@param options? { spatial_scale?: number }
---@return luagrad.Tensor
function ops.roi_pool(x, boxes, output_size, options)
  local scale = check.options(options, POOL_OPTIONS).spatial_scale or 1
  local bins = axes.sizes(output_size, "output_size", 2, 1)
  local images, rows = regions("roi_pool", x, boxes, scale)
  images = images:contiguous()
  local positions, filled = engine.roi_argmax(images, rows, bins, scale)
  local maxima = images:flatten(1, 3):gather(1, positions:flatten(1, 3)):reshape(positions.shape)
  return lg.where(filled, maxima, 0):to(x.dtype):movedim(-1, 2)
end

local overlap = fused(
  "box_iou",
  "low high other_low other_high",
  "relu(minimum(high, other_high) - maximum(low, other_low))"
)
local share_of_union = fused("box_iou", "w h a b", "shared = w * h; shared / (a + b - shared)")

--- The intersection over union of each of `boxes` with each of `others`, as a matrix.
--- ```lua
--- print(lg.box_iou(lg.tensor({ { 0, 0, 2, 2 } }), lg.tensor({ { 1, 0, 3, 2 }, { 5, 5, 6, 6 } })))
--- ```
---@param boxes luagrad.Tensor Rows of x1, y1, x2 and y2
---@param others luagrad.Tensor
---@return luagrad.Tensor
function ops.box_iou(boxes, others)
  local a = floats.widen(check_boxes(boxes, "boxes", 4), "boxes"):unsqueeze(2):unbind(3)
  local b = floats.widen(check_boxes(others, "others", 4), "others"):t():contiguous():unbind(1)
  local width, height = overlap(a[1], a[3], b[1], b[3]), overlap(a[2], a[4], b[2], b[4])
  local function area(box) return (box[3] - box[1]) * (box[4] - box[2]) end
  return share_of_union(width, height, area(a), area(b)):to(boxes.dtype)
end
ops.box_iou = autocast.float32(ops.box_iou)

local NMS_OPTIONS = { as_mask = check.boolean }

--- `nms`, in which only boxes of one class suppress each other.
--- ```lua
--- local boxes, classes = lg.tensor({ { 0, 0, 4, 4 }, { 0, 0, 4, 5 } }), lg.range(1, 2):to("int64")
--- print(lg.batched_nms(boxes, lg.tensor({ 0.6, 0.9 }), classes, 0.5))
--- ```
---@param boxes luagrad.Tensor Rows of x1, y1, x2 and y2
---@param scores luagrad.Tensor
---@param classes luagrad.Tensor Integers
---@param iou_threshold number
---@param options? { as_mask?: boolean }
---@return luagrad.Tensor
function ops.batched_nms(boxes, scores, classes, iou_threshold, options)
  options = check.options(options, NMS_OPTIONS)
  local count = #floats.check(check_boxes(boxes, "boxes", 4), "boxes")
  if dims.require(scores, "scores", 1, 1)[1] ~= count then
    fail("there are %d boxes, but %d scores", count, #scores)
  end
  if dims.require(classes, "classes", 1, 1)[1] ~= count or check.FLOATS[classes.dtype] then
    fail("classes must be %d integers, not %s of shape %s", count, classes.dtype, classes.shape)
  end
  local order = scores:argsort(1, { descending = true })
  local kept = engine.nms(
    boxes:index_select(1, order),
    classes:index_select(1, order),
    check.not_negative(iou_threshold, "iou_threshold")
  )
  return options.as_mask and kept:scatter(1, order, kept) or order:masked_select(kept)
end

--- Non-maximum suppression. It visits the boxes from the highest score, and drops each whose
--- intersection over union with one that it kept is above the threshold. It gives the positions of
--- those kept, in that order. That shape depends on the values, so it does not compile; with
--- `as_mask` it gives a bool for each box, and does.
--- ```lua
--- print(lg.nms(lg.tensor({ { 0, 0, 4, 4 }, { 0, 0, 4, 5 } }), lg.tensor({ 0.6, 0.9 }), 0.5))
--- ```
---@param boxes luagrad.Tensor Rows of x1, y1, x2 and y2
---@param scores luagrad.Tensor
---@param iou_threshold number
---@param options? { as_mask?: boolean }
---@return luagrad.Tensor
function ops.nms(boxes, scores, iou_threshold, options)
  local classes = engine.iota(1, check.tensor(boxes, "boxes").device)
  classes = classes:expand({ #check_boxes(boxes, "boxes", 4) })
  return ops.batched_nms(boxes, scores, classes, iou_threshold, options)
end

define.ops(ops)
