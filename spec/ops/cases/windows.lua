-- Convolution, pooling and resizing.
local plain = require "spec.ops.support.plain"

local build, visit = plain.build, plain.visit

local function per_axis(value, axis, default)
  return type(value) == "table" and value[axis] or value or default
end

-- The image position that a tap of the window at `at` reads, and whether the image has it.
local function tapped(o, at, tap, image)
  local position, inside = {}, true
  for axis = 1, #at do
    position[axis] = (at[axis] - 1) * per_axis(o.stride, axis, 1)
      + (tap[axis] - 1) * per_axis(o.dilation, axis, 1)
      - per_axis(o.padding, axis, 0)
      + 1
    inside = inside and position[axis] >= 1 and position[axis] <= image[axis]
  end
  return position, inside
end

local function span(o, taps, axis) return (taps[axis] - 1) * per_axis(o.dilation, axis, 1) + 1 end

local function grid_of(o, image, taps)
  local grid = {}
  for axis, size in ipairs(image) do
    local padding, stride = per_axis(o.padding, axis, 0), per_axis(o.stride, axis, 1)
    local round = o.ceil_mode and math.ceil or math.floor
    grid[axis] = round((size + 2 * padding - span(o, taps, axis)) / stride) + 1
    if o.ceil_mode and (grid[axis] - 1) * stride >= size + padding then
      grid[axis] = grid[axis] - 1
    end
    if o.same then grid[axis] = size end
  end
  return grid
end

local function spatial(array) return { unpack(array.shape, 3) } end

local function convolution(o)
  return function(x, weight, bias)
    local image, taps, members = spatial(x), spatial(weight), weight.shape[2]
    local filters = weight.shape[1]
    return build(
      { x.shape[1], filters, unpack(grid_of(o, image, taps)) },
      function(row, filter, ...)
        local at, total = { ... }, bias and bias(filter) or 0
        local before = math.floor((filter - 1) / (filters / (o.groups or 1))) * members
        visit({ members, unpack(taps) }, function(member, ...)
          local position, inside = tapped(o, at, { ... }, image)
          if inside then
            total = total + x(row, before + member, unpack(position)) * weight(filter, member, ...)
          end
        end)
        return total
      end
    )
  end
end

local function same_length(x, weight)
  return convolution({ padding = math.floor((weight.shape[3] - 1) / 2), same = true })(x, weight)
end

local function transposed(o)
  return function(x, weight, bias)
    local grid, taps, image, members = spatial(x), spatial(weight), {}, weight.shape[2]
    local groups, sums = o.groups or 1, {}
    for axis, size in ipairs(grid) do
      image[axis] = (size - 1) * per_axis(o.stride, axis, 1)
        + span(o, taps, axis)
        + per_axis(o.output_padding, axis, 0)
        - 2 * per_axis(o.padding, axis, 0)
    end
    visit(x.shape, function(row, channel, ...)
      local at, value = { ... }, x(row, channel, ...)
      local before = math.floor((channel - 1) / (x.shape[2] / groups)) * members
      visit({ members, unpack(taps) }, function(member, ...)
        local key =
          table.concat({ row, before + member, unpack((tapped(o, at, { ... }, image))) }, " ")
        sums[key] = (sums[key] or 0) + value * weight(channel, member, ...)
      end)
    end)
    return build(
      { x.shape[1], members * groups, unpack(image) },
      function(...)
        return (sums[table.concat({ ... }, " ")] or 0) + (bias and bias((select(2, ...))) or 0)
      end
    )
  end
end

-- `f` gets the values in a window, and how many of its taps lie in the image or its padding.
local function pool(f, taps, o)
  o = setmetatable(o or {}, { __index = { stride = taps } })
  return function(x)
    local image, padded = spatial(x), {}
    for axis, size in ipairs(image) do
      padded[axis] = size + 2 * per_axis(o.padding, axis, 0)
    end
    return build(
      { x.shape[1], x.shape[2], unpack(grid_of(o, image, taps)) },
      function(row, channel, ...)
        local at, values, count = { ... }, {}, 0
        visit(taps, function(...)
          local position, inside = tapped(o, at, { ... }, image)
          if inside then values[#values + 1] = x(row, channel, unpack(position)) end
          if select(2, tapped({ stride = o.stride }, at, { ... }, padded)) then
            count = count + 1
          end
        end)
        return f(values, count)
      end
    )
  end
end

local function largest(values) return math.max(unpack(values)) end
local function mean(values) return plain.total(values) / #values end
local function mean_with_padding(values, count) return plain.total(values) / count end

-- `sample(line, i, length)` is element i of a line that is resized to `length`.
local function resize(sample, sizes)
  return function(x)
    for axis, length in ipairs(sizes) do
      x = plain.along(axis + 2, function(line)
        return build({ length }, function(i) return sample(line, i, length) end).data
      end, length)(x)
    end
    return x
  end
end

local function nearest(line, i, length) return line[math.floor((i - 1) * #line / length) + 1] end

local function between(line, at)
  at = math.min(math.max(at, 1), #line)
  return line[math.floor(at)] * (1 - at % 1) + line[math.ceil(at)] * (at % 1)
end
local function linear(line, i, length) return between(line, (i - 0.5) * #line / length + 0.5) end
local function cornered(line, i, length)
  return between(line, 1 + (i - 1) * (#line - 1) / (length - 1))
end

local function area(line, i, length)
  return mean({
    unpack(line, math.floor((i - 1) * #line / length) + 1, math.ceil(i * #line / length)),
  })
end

-- stylua: ignore
return {
  batched = true,
  { "lg.conv1d(a, b, c, { stride = 2, padding = 1, groups = 2 })", { 3, 4, 7 }, { 6, 2, 5 }, { 6 },
    ref = convolution { stride = 2, padding = 1, groups = 2 } },
  { "lg.conv1d(a, b, nil, { padding = 'same' })", { 2, 3, 6 }, { 5, 3, 4 }, ref = same_length },
  { "lg.conv2d(a, b, c, { padding = 1 })", { 5, 2, 4, 4 }, { 3, 2, 3, 3 }, { 3 }, ref = convolution { padding = 1 } },
  { "lg.conv2d(a, b, nil, { stride = { 2, 1 }, dilation = { 1, 2 }, groups = 4 })", { 3, 4, 5, 6 }, { 4, 1, 2, 2 },
    ref = convolution { stride = { 2, 1 }, dilation = { 1, 2 }, groups = 4 } },
  { "lg.conv2d(a, b)", { 2, 4, 4 }, { 3, 2, 1, 1 }, like = "lg.conv2d(a:unsqueeze(1), b)[1]", batched = false },
  { "lg.conv3d(a, b, c, { padding = { 1, 0, 0 } })", { 5, 2, 3, 3, 4 }, { 3, 2, 2, 2, 3 }, { 3 },
    ref = convolution { padding = { 1, 0, 0 } } },
  { "lg.conv_transpose1d(a, b, c, { dilation = 3, output_padding = 2 })", { 2, 3, 4 }, { 3, 5, 3 }, { 5 },
    ref = transposed { dilation = 3, output_padding = 2 } },
  { "lg.conv_transpose2d(a, b, c, { stride = 2, padding = 1, output_padding = 1, groups = 2 })",
    { 5, 4, 2, 3 }, { 4, 1, 3, 3 }, { 2 }, ref = transposed { stride = 2, padding = 1, output_padding = 1, groups = 2 } },
  { "lg.conv_transpose3d(a, b, nil, { stride = { 1, 2, 1 } })", { 4, 3, 2, 2, 2 }, { 3, 1, 2, 2, 2 },
    ref = transposed { stride = { 1, 2, 1 } } },

  { "a:max_pool1d(2, { dilation = 2, stride = 1 })", { 2, 3, 7 }, ref = pool(largest, { 2 }, { dilation = 2, stride = 1 }) },
  { "a:max_pool2d(2)", { 2, 3, 5, 4 }, ref = pool(largest, { 2, 2 }) },
  { "a:max_pool2d(3, { stride = 2, padding = 1, ceil_mode = true })", { 2, 3, 5, 4 },
    ref = pool(largest, { 3, 3 }, { stride = 2, padding = 1, ceil_mode = true }) },
  { "a:max_pool3d({ 1, 2, 3 })", { 5, 1, 2, 4, 3 }, ref = pool(largest, { 1, 2, 3 }) },
  { "a:avg_pool1d(3, { stride = 2, padding = 1, count_include_pad = false })", { 2, 3, 7 },
    ref = pool(mean, { 3 }, { stride = 2, padding = 1 }) },
  { "a:avg_pool2d(2)", { 2, 3, 5, 4 }, ref = pool(mean, { 2, 2 }) },
  { "a:avg_pool2d(3, { stride = 2, padding = 1, ceil_mode = true })", { 2, 3, 5, 4 },
    ref = pool(mean_with_padding, { 3, 3 }, { stride = 2, padding = 1, ceil_mode = true }) },
  { "a:avg_pool3d(2, { stride = 1 })", { 4, 1, 2, 3, 3 }, ref = pool(mean, { 2, 2, 2 }, { stride = 1 }) },

  { "a:adaptive_avg_pool2d(1)", { 2, 3, 5, 4 }, ref = resize(area, { 1, 1 }) },
  { "a:adaptive_avg_pool2d(2)", { 2, 3, 6, 4 }, ref = resize(area, { 2, 2 }) },
  { "a:adaptive_avg_pool2d({ 3, 5 })", { 2, 1, 5, 4 }, ref = resize(area, { 3, 5 }) },
  { "a:interpolate({ 7, 3 })", { 2, 1, 3, 4 }, ref = resize(nearest, { 7, 3 }) },
  { "a:interpolate({ 5, 3 }, { mode = 'bilinear' })", { 2, 1, 3, 4 }, ref = resize(linear, { 5, 3 }) },
  { "a:interpolate(6, { mode = 'linear', align_corners = true })", { 2, 3, 4 }, ref = resize(cornered, { 6 }) },
  { "a:interpolate(nil, { mode = 'bicubic', scale_factor = { 1, 2 } })", { values = { { { { 0, 256 } } } } },
    want = { { { { -27, 58, 198, 283 } } } } },
}
