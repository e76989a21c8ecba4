-- Sampling, boxes, patches and the pools and norms of images.
local plain = require "spec.ops.support.plain"

local sum, abs, floor, max, min = plain.sum, math.abs, math.floor, math.max, math.min

local function tent(distance) return max(1 - abs(distance), 0) end

local function keys(distance)
  local d = abs(distance)
  return d < 1 and (1.25 * d - 2.25) * d * d + 1 or d < 2 and -0.75 * (d - 1) * (d - 2) ^ 2 or 0
end

-- An image, which is a function of a row and a column from 1, at x and y in pixels from 0.
local function between(image, x, y, kernel)
  return sum(16, function(k)
    local i, j = floor(y) - 1 + floor((k - 1) / 4), floor(x) - 1 + (k - 1) % 4
    return kernel(y - i) * kernel(x - j) * image(i + 1, j + 1)
  end)
end

local function zeros(i, size) return i >= 1 and i <= size and i end
local function border(i, size) return min(max(i, 1), size) end
local function mirror(i, size) return min((i - 1) % (2 * size) + 1, 2 * size - (i - 1) % (2 * size)) end

local function extended(a, n, c, outside)
  return function(i, j)
    i, j = outside(i, a.shape[3]), outside(j, a.shape[4])
    return i and j and a(n, c, i, j) or 0
  end
end

local function sampled(kernel, outside, corners)
  local function pixel(at, size)
    return corners and (at + 1) * (size - 1) / 2 or ((at + 1) * size - 1) / 2
  end
  return function(a, grid)
    return plain.build(
      { a.shape[1], a.shape[2], grid.shape[2], grid.shape[3] },
      function(n, c, i, j)
        local x, y = pixel(grid(n, i, j, 1), a.shape[4]), pixel(grid(n, i, j, 2), a.shape[3])
        return between(extended(a, n, c, outside), x, y, kernel)
      end
    )
  end
end

-- One group of filters for each group of offsets, windows of 1 x 2, and a padding of 0 x 1.
local function deformed(a, offset, weight, bias, mask)
  return plain.build({ a.shape[1], 2, offset.shape[3], offset.shape[4] }, function(n, f, i, j)
    return bias(f)
      + sum(2, function(tap)
        local k = 2 * (f - 1) + tap
        local x, y = j + tap - 3 + offset(n, 2 * k, i, j), i - 1 + offset(n, 2 * k - 1, i, j)
        return weight(f, 1, 1, tap)
          * mask(n, k, i, j)
          * between(extended(a, n, f, zeros), x, y, tent)
      end)
  end)
end

-- Aligned, with 1 x 2 bins and a sample for each pixel.
local function aligned(a, boxes)
  return plain.build({ boxes.shape[1], a.shape[2], 1, 2 }, function(k, c, _, bin)
    local left, top = boxes(k, 2) / 4 - 0.5, boxes(k, 3) / 4 - 0.5
    local width, height = (boxes(k, 4) - boxes(k, 2)) / 8, (boxes(k, 5) - boxes(k, 3)) / 4
    local columns, rows = math.ceil(width), math.ceil(height)
    return sum(rows * columns, function(i)
      local x = left + width * (bin - 1 + ((i - 1) % columns + 0.5) / columns)
      local y = top + height * (floor((i - 1) / columns) + 0.5) / rows
      if min(x, y) < -1 or x > a.shape[4] or y > a.shape[3] then return 0 end
      return between(extended(a, boxes(k, 1), c, border), x, y, tent) / (rows * columns)
    end)
  end)
end

-- Windows of 2 x 2, with a stride of 1 x 2, a padding of 1 x 0 and a dilation of 1 x 2.
local function unfolded(a)
  local across = floor((a.shape[4] - 3) / 2) + 1
  return plain.build({ a.shape[1], 4 * a.shape[2], (a.shape[3] + 1) * across }, function(n, row, at)
    local i = floor((at - 1) / across) + floor((row - 1) / 2) % 2
    local j = (at - 1) % across * 2 + (row - 1) % 2 * 2 + 1
    return extended(a, n, floor((row - 1) / 4) + 1, zeros)(i, j)
  end)
end

local function damped(a)
  return plain.build(a.shape, function(n, c, i)
    local squares = sum(
      a.shape[2],
      function(k) return k >= c - 2 and k <= c + 1 and a(n, k, i) ^ 2 or 0 end
    )
    return a(n, c, i) / (2 + 0.5 * squares / 4) ^ 0.75
  end)
end

local GRID = { 4, 1, 3, 2, low = -1.4, high = 1.4 }
local BOXES =
  { values = { { 0, 0, 8, 8 }, { 0, 0, 8, 9 }, { 4, 0, 12, 8 }, { 1, 0, 8, 8 } }, dtype = "int64" }
local SCORES = { values = { 3, 4, 2, 1 }, dtype = "int64" }
local DYNAMIC = "its shape depends on values"
local SHAPED_BY_VALUES = { meta = DYNAMIC, vmap = DYNAMIC, compile = DYNAMIC }

-- stylua: ignore
return {
  { "a:grid_sample(b)", { 4, 2, 5, 6 }, GRID, ref = sampled(tent, zeros), slack = 4, batched = true },
  { "a:grid_sample(b, { padding_mode = 'border', align_corners = true })", { 4, 9, 5, 6 }, GRID,
    ref = sampled(tent, border, true), slack = 4 },
  { "a:grid_sample(b, { mode = 'bicubic', padding_mode = 'reflection' })", { 4, 1, 5, 6 }, GRID,
    ref = sampled(keys, mirror), slack = 4 },
  { "a:grid_sample(b, { mode = 'nearest' })", { 4, 1, 5, 6 }, GRID,
    ref = sampled(function(d) return abs(d) < 0.5 and 1 or 0 end, zeros) },
  { "a:grid_sample(b)", { values = { { { { { 1, 2 } }, { { 4, 8 } } } } } }, { values = { { { { { 0.25, 0.5, -0.25 } } } } } },
    want = { { { { { (0.75 * 1.75 + 0.25 * 7) * 0.75 } } } } } },
  { "a:affine_grid({ 1, 1, 1, 2 })", { values = { { { 1, 2, 3 }, { 4, 5, 6 } } } }, want = { { { { 2.5, 4 }, { 3.5, 8 } } } } },
  { "a:deform_conv2d(b, c, d, { padding = { 0, 1 }, mask = e })",
    { 1, 2, 3, 2 }, { 1, 8, 3, 3 }, { 2, 1, 1, 2 }, { 2 }, { 1, 4, 3, 3 }, ref = deformed, slack = 4 },

  { "a:roi_align(b, { 1, 2 }, { spatial_scale = 0.25, aligned = true })", { 2, 3, 4, 5 },
    { values = { { 2, 1, 3, 19, 12 }, { 1, -30, 5, 70, 41 } }, dtype = "int64" }, ref = aligned },
  { "a:roi_pool(b, { 1, 2 })", { 2, 3, 4, 5 }, { values = { { 2, 1, 0, 3, 2 }, { 1, 7, 0, 9, 2 } }, dtype = "int64" },
    like = "lg.stack({ a[{ 2, {}, { 1, 3 }, { 2, 4 } }]:max_pool2d({ 3, 2 }, { stride = 1 }),"
      .. " a:zeros_like()[{ 1, {}, { 1, 1 }, { 1, 2 } }] })" },
  { "a:box_iou(b)", { values = { { 0, 0, 2, 2 } } }, { values = { { 1, 0.5, 3, 4 }, { 5, 5, 6, 6 } } }, want = { { 1.5 / 9.5, 0 } } },
  { "lg.nms(a / 2, b, 0.5)", BOXES, SCORES, want = { 2, 3 }, skip = SHAPED_BY_VALUES },
  { "lg.batched_nms(a / 2, b, b:eq(1), 0.5, { as_mask = true })", BOXES, SCORES, want = { 0, 1, 1, 1 } },

  { "a:unfold(2, { stride = { 1, 2 }, padding = { 1, 0 }, dilation = { 1, 2 } })", { 4, 2, 3, 5 }, ref = unfolded, batched = true },
  { "a:unfold(1, 2, 3)", { 6, 3 }, like = "lg.stack({ a:narrow(1, 1, 2):t(), a:narrow(1, 4, 2):t() })",
    skip = { sizes = "the reference has fixed positions" } },
  { "a:fold({ 1, 3 }, { 1, 2 }, { padding = { 0, 1 } })", { values = { { 1, 2, 4, 8 }, { 16, 32, 64, 128 } } },
    want = { { { 18, 36, 72 } } } },
  { "a:pixel_shuffle(2)", { values = { { { 1, 2 } }, { { 3, 4 } }, { { 5, 6 } }, { { 7, 8 } } } },
    want = { { { 1, 3, 2, 4 }, { 5, 7, 6, 8 } } }, integers = "same" },
  { "a:pixel_unshuffle(2)", { 3, 1, 4, 6 }, like = "a:unfold(2, { stride = 2 }):unflatten(3, { 2, 3 })",
    integers = "same", skip = { sizes = "the reference refuses an empty image" } },

  { "a:adaptive_avg_pool1d(3)", { 2, 4, 5 }, like = "a:interpolate(3, { mode = 'area' })" },
  { "a:adaptive_avg_pool3d({ 1, 2, 1 })", { 3, 1, 2, 4, 2 }, like = "a:interpolate({ 1, 2, 1 }, { mode = 'area' })" },
  { "a:adaptive_max_pool1d(3)", { values = { { 5, 1, 2, 4, 3 } } }, want = { { 5, 4, 4 } } },
  { "select(2, a:adaptive_max_pool2d({ 1, 2 }, { return_indices = true }))", { values = { { { 5, 1, 2 }, { 4, 3, 6 } } } },
    want = { { { 1, 6 } } } },
  { "a:adaptive_max_pool3d(1)", { 2, 2, 3, 2 }, like = "a:max({ 2, 3, 4 }, { keepdim = true })" },
  { "a:max_unpool1d(b, 2, { output_size = { 5 } })", { values = { { 7, 9 } } }, { values = { { 2, 3 } }, dtype = "int64" },
    want = { { 0, 7, 9, 0, 0 } } },
  { "a:max_pool2d(2):max_unpool2d(select(2, a:max_pool2d(2, { return_indices = true })), 2)", { 3, 2, 4, 6 },
    like = "a * a:eq(a:max_pool2d(2):interpolate(nil, { scale_factor = 2 }))" },
  { "a:max_unpool3d(b, { 2, 1, 1 })", { values = { { { { 7 } } } } }, { values = { { { { 2 } } } }, dtype = "int64" },
    want = { { { { 0 } }, { { 7 } } } } },

  { "a:instance_norm(b, c)", { 2, 3, 5 }, { 3 }, { 3 }, like = "a:layer_norm() * b:unsqueeze(2) + c:unsqueeze(2)" },
  { "a:local_response_norm(4, { alpha = 0.5, k = 2 })", { 2, 5, 3 }, ref = damped, batched = true },
}
