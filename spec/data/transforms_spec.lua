local helper = require("spec.helper")
local lg = require("luagrad")
local T, holds, raises = lg.data.transforms, helper.holds, helper.raises

--- The matrix that resizes a line, from the filter's definition.
local function resizer(from, to, response)
  local scale = from / to
  local centres = ((lg.range(1, to):to("float64") - 0.5) * scale):reshape(to, 1)
  local weights = response(((lg.range(1, from) - 0.5 - centres) / math.max(scale, 1)):abs())
  return weights / weights:sum(2, { keepdim = true })
end
local RESPONSES = {
  bilinear = function(d) return (1 - d):clamp(0, 1) end,
  bicubic = function(d)
    local far = lg.where(d:lt(2), -0.5 * d ^ 3 + 2.5 * d ^ 2 - 4 * d + 2, 0)
    return lg.where(d:lt(1), 1.5 * d ^ 3 - 2.5 * d ^ 2 + 1, far)
  end,
}

local function counted(...) return lg.range(1, lg.zeros(...):numel()):reshape(...):to("uint8") end

describe("image transforms", function()
  it("refuse a picture whose channels come last", function()
    helper.raises(function() lg.data.transforms.resize(4)(lg.ones(20, 20, 3)) end, "channels x")
  end)

  before_each(function() lg.seed(1) end)

  it("resize with antialiasing, for any sizes, channels and layout", function()
    for trial = 1, 40 do
      local h, w, height, width = unpack(lg.randint(1, trial % 2 == 0 and 6 or 40, { 4 }):totable())
      local image = lg.randint(0, 255, { h + 1, w + 1, trial % 6 + 1 }):to("uint8")
      image = image:narrow(1, 2, h):narrow(2, 1, w):permute({ 3, 1, 2 })
      image = trial % 5 == 0 and image:contiguous() or image
      for filter, response in pairs(RESPONSES) do
        local rows, columns = resizer(h, height, response), resizer(w, width, response)
        local expected = rows:matmul(image:to("float64")):matmul(columns:transpose(1, 2))
        local resize = T.resize({ height, width }, { filter = filter })
        holds(resize(image:to("float32")), expected, 1e-3)
        assert.equal("uint8", resize(image).dtype)
        assert.is_true((resize(image) - expected:clamp(0, 255)):abs():max():item() < 0.501)
      end
    end
    holds(T.resize({ 1, 3 }, { filter = "nearest" })(counted(1, 1, 7)), { 2, 4, 6 })
    assert.equal("{3, 6, 4}", tostring(T.resize(4)(lg.zeros(3, 13, 8)).shape))
  end)

  it("crop the middle or anywhere, with a black border where the picture ends", function()
    holds(T.center_crop({ 3, 2 })(counted(1, 1, 5)), { 0, 0, 3, 4, 0, 0 })
    local crop, seen = T.random_crop({ 3, 2 }, { padding = 1 }), {}
    for _ = 1, 50 do
      seen[table.concat(crop(counted(1, 1, 3))[1][2]:totable())] = true
    end
    assert.same({ ["01"] = true, ["12"] = true, ["23"] = true, ["30"] = true }, seen)
  end)

  it("take windows of the area and shape that are asked for", function()
    local image = counted(1, 10, 20)
    local crop, corners =
      T.random_resized_crop({ 5, 10 }, { scale = { 0.25, 0.25 }, ratio = { 2, 2 } }), {}
    for i = 1, 200 do
      local window = crop(image)
      corners[i] = window:min():item()
      holds(window, image:narrow(2, 1, 5):narrow(3, 1, 10) + (corners[i] - 1))
    end
    assert.same({ 1, 111 }, { math.min(unpack(corners)), math.max(unpack(corners)) })
    holds(T.random_resized_crop(1, { scale = { 1, 1 } })(counted(1, 1, 9)), { 5 })
  end)

  it("flip at the given rate, and pass a sample's other values on", function()
    local flip, flips = T.compose({ T.random_flip({ p = 0.25 }) }), 0
    for _ = 1, 400 do
      local image, label = flip(counted(1, 1, 2), "cat")
      flips = flips + image[1][1][1]:item() - 1
      assert.equal("cat", label)
    end
    assert.near(100, flips, 30)
    holds(T.random_flip({ p = 1, vertical = true })(counted(1, 2, 2)), { 3, 4, 1, 2 })
  end)

  it("change colours", function()
    local pixel = lg.tensor({ 200, 100, 50 }, { dtype = "uint8" }):reshape(3, 1, 1)
    local function changed(name, amount)
      return T.color_jitter({ [name] = { amount, amount } })(pixel)
    end
    holds(changed("brightness", 1.5), { 255, 150, 75 })
    holds(changed("contrast", 0.5), { 162, 112, 87 })
    holds(changed("saturation", 0), { 124, 124, 124 })
    holds(changed("hue", 1 / 3), { 50, 200, 100 })
    holds(changed("hue", -0.5), { 50, 150, 200 })
    local jitter, reds = T.color_jitter({ brightness = 0.1 }), {}
    for i = 1, 200 do
      reds[i] = jitter(pixel)[1]:item()
    end
    assert.near(180, math.min(unpack(reds)), 2)
    assert.near(220, math.max(unpack(reds)), 2)
  end)

  it("normalise pictures and batches", function()
    local batch = lg.tensor({ 51, 255 }, { dtype = "uint8", device = helper.device })
      :reshape(1, 2, 1, 1)
    holds(T.normalize({ 0.1, 0.5 }, { 0.5, 0.25 })(batch), { 0.2, 2 })
    holds(T.normalize()(batch[1]), { 0.2, 1 })
    raises(function() T.normalize({ 0, 0, 0 })(lg.zeros(1, 2, 2)) end, "3 channels", "{1, 2, 2}")
    raises(function() T.normalize(0, { 1, 1, 1 })(lg.zeros(1, 2, 2)) end, "3 channels")
    raises(function() T.normalize(127, 64) end, "from 0 to 1")
  end)

  it("mix samples and labels in the same share, which for mixup is Beta's", function()
    local x = lg.tensor({ 1, 0 }):reshape(2, 1, 1, 1):expand(2, 1, 5, 7)
    local labels, shares = lg.tensor({ 3, 1 }, { dtype = "int64" }), {}
    for i = 1, 400 do
      local mixed, targets = (i > 300 and T.cutmix or T.mixup)(3, { alpha = 2 })(x, labels)
      shares[i] = mixed[1]:mean():item()
      holds(targets, { 1 - shares[i], 0, shares[i], shares[i], 0, 1 - shares[i] })
    end
    assert.near(1 / 20, lg.tensor(shares):narrow(1, 1, 300):var():item(), 0.01)
    assert.is_true(math.min(unpack(shares, 301)) < 0.7)
  end)
end)
