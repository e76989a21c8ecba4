-- The kernels for sampling, boxes and CTC, at sizes that take several blocks or rounds.
local lg = require("luagrad")
local support = require("spec.cuda.support")

local agrees, draw, with_gradients = support.agrees, support.draw, support.with_gradients

support.describer(describe, pending)("on cuda", function()
  before_each(function() lg.seed(1) end)

  it("samples at points and in boxes", function()
    local x = draw({ 2, 5, 6, 7 })
    agrees(with_gradients(lg.grid_sample), x, draw({ 2, 9, 8, 2 }, nil, -1.2, 1.2))
    local corners = draw({ 6, 2 }, nil, -1, 4)
    local boxes = { lg.cat({ corners, corners + 4 }, 2), lg.tensor({ { 0, 0, 50, 3 } }) }
    for _, op in ipairs({ lg.roi_align, lg.roi_pool }) do
      agrees(function(images, list)
        return with_gradients(function(y) return op(y, list, 3) end)(images)
      end, x, boxes)
    end
  end)

  it("suppresses more boxes than a block has threads", function()
    local corners = draw({ 1100, 2 }, nil, 0, 4)
    agrees(
      function(boxes, scores) return lg.nms(boxes, scores, 0.3) end,
      lg.cat({ corners, corners + 3 }, 2),
      draw({ 1100 })
    )
  end)

  it("aligns more states than a block has threads", function()
    local targets = { {}, {} }
    for i = 1, 130 do
      targets[1][i], targets[2][i] = 2 + i % 3, 2
    end
    local function loss(x) return lg.ctc_loss(x, targets, { 134, 20 }, { 130, 5 }) end
    agrees(with_gradients(loss), draw({ 134, 2, 4 }))
  end)
end)
