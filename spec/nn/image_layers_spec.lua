local helper = require("spec.helper")
local lg = require("luagrad")

local holds, nn = helper.holds, lg.nn

describe("an image layer", function()
  it("passes its arguments to its op, in PyTorch's order", function()
    local x, window = lg.randn(2, 4, 4, 4), { padding = 1, stride = 2 }
    holds(nn.Unfold(2, 1, 1, 2)(x), x:unfold(2, window))
    holds(nn.Fold(4, 2, window)(x:unfold(2, window)), x)
    holds(nn.PixelUnshuffle(2)(nn.PixelShuffle(2)(x)), x)
    holds(nn.LocalResponseNorm(3, 0.5)(x), x:local_response_norm(3, { alpha = 0.5 }))
    holds(nn.AdaptiveMaxPool2d(2)(x), x:max_pool2d(2))
    local y, indices = nn.MaxPool2d(3, { return_indices = true })(x)
    holds(nn.MaxUnpool2d(3)(y, indices, x.shape):sum({ 3, 4 }), y)
    local deform = nn.DeformConv2d(4, 2, 3, { padding = 1, groups = 2 })
    local plain = x:conv2d(deform.weight, deform.bias, { padding = 1, groups = 2 })
    holds(deform(x, lg.zeros(2, 18, 4, 4)), plain)
  end)

  it("keeps instance norm's running statistics only if asked", function()
    assert.same({}, nn.InstanceNorm1d(1):state_dict())
    local norm = nn.InstanceNorm1d(1, { track_running_stats = true, momentum = 1, eps = 0 })
    holds(norm(lg.tensor({ { { 0, 2 } }, { { 1, 7 } } })), { -1, 1, -1, 1 })
    holds(norm:eval()(lg.tensor({ { 2.5, 12.5 } })), { 0, math.sqrt(10) })
  end)
end)

describe("sampling", function()
  it("reads nothing outside the image, and gives NaN only for a point that is NaN", function()
    local x, far = lg.tensor({ { { { math.huge, 2 } } } }), math.huge
    local grid = lg.tensor({ { { { 1, 0 }, { far, 0 }, { 1, -1e30 }, { 0 / 0, 0 } } } })
    holds(x:grid_sample(grid), { 1, 0, 0, 0 / 0 })
    holds(x:grid_sample(grid, { padding_mode = "border" }), { 2, 2, 2, 0 / 0 })
  end)

  it("takes only the time of the image for a huge box, and refuses one with no image", function()
    local x = lg.ones(1, 1, 2, 2)
    holds(x:roi_align(lg.tensor({ { 1, -1e6, 0, 1e6, 1 } }), 1) * 2e6, 3)
    holds(x:roi_pool(lg.tensor({ { 1, -1e7, -1e7, 1e7, 1e7 } }), 1), 1)
    for _, op in ipairs({ lg.roi_align, lg.roi_pool }) do
      assert.error_matches(function() op(x, lg.tensor({ { 0, 0, 0, 1, 1 } }), 1) end, "starts at 1")
      assert.error_matches(function() op(x, lg.tensor({ { 1, 0, 0, 0 / 0, 1 } }), 1) end, "is NaN")
    end
  end)

  it("adds the same gradients whichever threads share the channels", function()
    local x, grid = lg.randn(1, 40, 6, 6), lg.rand(1, 30, 30, 2) * 2 - 1
    local slope = lg.grad(function(images) return images:grid_sample(grid):square():sum() end)
    local threads = lg.get_threads()
    finally(function() lg.set_threads(threads) end)
    lg.set_threads(3)
    holds(slope(x):narrow(2, 33, 8), slope(x:narrow(2, 33, 8)))
  end)
end)
