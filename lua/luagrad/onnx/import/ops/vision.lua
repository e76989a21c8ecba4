-- Sampling images at given points, and boxes.
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

local MODES = { linear = "bilinear", cubic = "bicubic" }

op(
  "GridSample",
  [[x grid | align_corners=0 mode=linear/bilinear/nearest/cubic/bicubic
    padding_mode=zeros/border/reflection]],
  function(a, x, grid)
    local options = { mode = MODES[a.mode] or a.mode, padding_mode = a.padding_mode }
    options.align_corners = a.align_corners ~= 0
    return x:grid_sample(grid:to(x.dtype), options)
  end
)

op("AffineGrid", "theta size:list | align_corners=0", function(a, theta)
  local options = { align_corners = a.align_corners ~= 0 }
  return lg.affine_grid(theta, a.size, options)
end)

op(
  "RoiAlign",
  [[x boxes images | coordinate_transformation_mode=half_pixel/output_half_pixel mode=avg/
    output_height=1 output_width=1 sampling_ratio=0 spatial_scale=1]],
  function(a, x, boxes, images)
    boxes = lg.cat({ (images + 1):to(boxes.dtype):unsqueeze(2), boxes }, 2)
    return lg.roi_align(x, boxes, { a.output_height, a.output_width }, {
      spatial_scale = a.spatial_scale,
      sampling_ratio = a.sampling_ratio,
      aligned = a.opset >= 16 and a.coordinate_transformation_mode == "half_pixel",
    })
  end
)

op("MaxRoiPool", "x boxes | pooled_shape:list! spatial_scale=1", function(a, x, boxes)
  boxes = lg.cat({ boxes:narrow(2, 1, 1) + 1, boxes:narrow(2, 2, 4) }, 2)
  return lg.roi_pool(x, boxes, a.pooled_shape, { spatial_scale = a.spatial_scale })
end)

op(
  "NonMaxSuppression",
  "boxes scores most:number? overlap:number? least:number? | center_point_box=0",
  function(a, boxes, scores)
    local first, second = unpack(boxes:chunk(2, 3))
    if a.center_point_box ~= 0 then
      first, second = first - second / 2, first + second / 2
    end
    boxes = lg.cat({ first:minimum(second), first:maximum(second) }, 3)
    local rows = { lg.zeros({ 0, 3 }, { dtype = "int64", device = boxes.device }) }
    for image = 1, scores:numel() > 0 and #scores or 0 do
      for class = 1, scores:size(2) do
        local own = scores[image][class]
        local at = own:gt(a.least or -math.huge):nonzero():flatten()
        at = at[lg.nms(boxes[image][at], own[at], a.overlap or 0)]
        at = at:narrow(1, 1, math.min(#at, math.max(a.most or 0, 0)))
        rows[#rows + 1] = lg.stack({ lg.full_like(at, image), lg.full_like(at, class), at }, 2) - 1
      end
    end
    return lg.cat(rows)
  end
)
