-- Each fast kernel against the same sum written in core ops, at sizes that cross its tiles and
-- vectors. LUAGRAD_TEST_ROUNDS=500 tries more of them.
local helper = require("spec.helper")
local lg = require("luagrad")
local tensors = require("spec.ops.support.tensors")

local map = tensors.map
local ROUNDS = tonumber(os.getenv("LUAGRAD_TEST_ROUNDS")) or helper.device == "cpu" and 12 or 2

local draw
local function one_of(...) return (select(draw(select("#", ...)), ...)) end
local function random(...) return lg.randn({ ... }):to("float64") end
local function channels_last(x) return x:movedim(2, -1):contiguous():movedim(-1, 2) end

local function evaluate(f, inputs, device, dtype)
  local results, pullback = lg.vjp(
    function(list) return { f(unpack(list)) } end,
    map(inputs, function(x) return x:to(dtype):to(device) end)
  )
  lg.seed(1)
  local seeds = map(results, function(y) return lg.rand(y.shape):to(dtype):to(device) - 0.5 end)
  for _, gradient in ipairs(pullback(seeds)) do
    results[#results + 1] = gradient
  end
  return results
end

-- `make` gives the op, its reference, and their inputs.
local function agrees(name, make)
  it(name, function()
    for round = 1, ROUNDS do
      draw = tensors.generator(round)
      lg.seed(round)
      local fast, reference, inputs = make()
      local expected = evaluate(reference, inputs, "cpu", "float64")
      for dtype, tolerance in pairs({ float32 = 2e-5, float64 = 1e-11 }) do
        for i, actual in ipairs(evaluate(fast, inputs, helper.device, dtype)) do
          local what = ("round %d, %s %s, result %d"):format(round, dtype, inputs[1].shape, i)
          tensors.expect_shape(what, actual, expected[i])
          local off = (actual:to("cpu") - expected[i]):abs():max() / (1 + expected[i]:abs():max())
          assert(off:item() <= tolerance, ("%s is off by %g"):format(what, off:item()))
        end
      end
    end
  end)
end

local function window()
  local size = one_of({ 1, 1 }, { 2, 2 }, { 3, 3 }, { 3, 3 }, { draw(5), draw(5) })
  local options, image = { stride = {}, padding = {}, dilation = {} }, {}
  local plainly = draw(2) == 1
  for axis, taps in ipairs(size) do
    options.stride[axis] = plainly and 1 or draw(3)
    options.dilation[axis] = plainly and 1 or draw(2)
    options.padding[axis] = draw(math.floor(taps / 2) + 1) - 1
    image[axis] = (taps - 1) * options.dilation[axis] + draw(20)
  end
  return size, options, image
end

-- What each tap sees of batch x channels x height x width, in a new first dimension.
local function taps_of(x, size, o, border)
  local padded = x:pad(
    { { 0, 0 }, { 0, 0 }, { o.padding[1], o.padding[1] }, { o.padding[2], o.padding[2] } },
    { value = border }
  )
  local function range(axis, tap)
    local reach = o.dilation and o.dilation[axis] or 1
    return { 1 + (tap - 1) * reach, -1 - (size[axis] - tap) * reach, step = o.stride[axis] }
  end
  local seen = {}
  for i = 1, size[1] do
    for j = 1, size[2] do
      seen[#seen + 1] = padded[{ {}, {}, range(1, i), range(2, j) }]
    end
  end
  return lg.stack(seen)
end

local function standardised(x, dims)
  x = x - x:mean(dims, { keepdim = true })
  return x / (x:square():mean(dims, { keepdim = true }) + 1e-5):sqrt()
end

local function convolution(size, o, image, members, filters)
  local function reference(x, weight, bias)
    local taps = taps_of(x, size, o, 0):unflatten(3, { o.groups, members })
    local y =
      lg.einsum("tngcyx,gfct->ngfyx", taps, weight:flatten(3):unflatten(1, { o.groups, -1 }))
    return y:flatten(2, 3) + bias:reshape(-1, 1, 1)
  end
  local x = random(draw(5), o.groups * members, unpack(image))
  return function(a, b, c) return lg.conv2d(a, b, c, o) end,
    reference,
    { x, random(filters, members, unpack(size)), random(filters) }
end

describe("values and gradients of", function()
  agrees("convolution", function()
    local size, o, image = window()
    o.groups = one_of(1, 1, 1, 2, 19)
    local most = o.groups > 2 and 2 or 70 / o.groups
    return convolution(size, o, image, draw(most), o.groups * draw(most))
  end)

  agrees("3 x 3 convolution of many channels", function()
    local o =
      { groups = one_of(1, 1, 2), stride = { 1, 1 }, padding = { draw(3) - 1, draw(3) - 1 } }
    local image = one_of(
      { 7 + draw(8), 7 + draw(8) },
      { 22 + draw(4), 22 + draw(4) },
      { 4, 130 + draw(4) }
    )
    return convolution({ 3, 3 }, o, image, 15 + draw(one_of(4, 60)), o.groups * (15 + draw(60)))
  end)

  agrees("depthwise convolution", function()
    local size, o, image = window()
    o.groups = one_of(1 + draw(8), 16, 32 + draw(40))
    return convolution(size, o, image, 1, o.groups)
  end)

  agrees("1 x 1 convolution", function()
    local stride = one_of(1, 1, 2)
    local o = { groups = one_of(1, 1, 3), stride = { stride, stride }, padding = { 0, 0 } }
    local image, most =
      unpack(one_of({ { draw(30), draw(30) }, 40 }, { { draw(4), draw(4) }, 500 }))
    return convolution({ 1, 1 }, o, image, draw(most), o.groups * draw(most))
  end)

  agrees("pooling", function()
    local size, o, image = window()
    if draw(3) == 1 then
      o.stride, o.padding, o.dilation = size, { 0, 0 }, nil
    end
    local undilated = { stride = o.stride, padding = o.padding }
    local function fast(x)
      local last = channels_last(x)
      return x:max_pool2d(size, o),
        x:avg_pool2d(size, undilated),
        last:max_pool2d(size, o),
        last:avg_pool2d(size, undilated)
    end
    local function reference(x)
      local most, mean =
        taps_of(x, size, o, -math.huge):max(1), taps_of(x, size, undilated, 0):mean(1)
      return most, mean, most, mean
    end
    return fast, reference, { random(draw(4), draw(one_of(20, 20, 80)), unpack(image)) }
  end)

  agrees("the norms", function()
    local groups, members, length = draw(5), draw(4) + 1, one_of(3, 7, 8, 33, 200, 4100) + draw(3)
    local function fast(x, weight, bias, gain)
      return lg.batch_norm(x, weight, bias, { training = true }),
        lg.group_norm(x, groups, weight, bias),
        lg.layer_norm(x, gain, gain * 2),
        lg.rms_norm(x, gain, { eps = 1e-5 })
    end
    local function reference(x, weight, bias, gain)
      weight, bias = weight:unsqueeze(2), bias:unsqueeze(2)
      return standardised(x, { 1, 3 }) * weight + bias,
        standardised(x:reshape(#x, groups, -1), 3):reshape(x.shape) * weight + bias,
        (standardised(x, 3) + 2) * gain,
        x / (x:square():mean(3, { keepdim = true }) + 1e-5):sqrt() * gain
    end
    local channels = groups * members
    local x = random(draw(length > 100 and 3 or 40), channels, length)
    return fast, reference, { x, random(channels), random(channels), random(length) }
  end)

  agrees("the norms of channels-last images", function()
    local groups, members = draw(9), one_of(1, 4, 1 + draw(20))
    local function fast(x, weight, bias)
      x = channels_last(x)
      return lg.batch_norm(x, weight, bias, { training = true }),
        lg.group_norm(x, groups, weight, bias)
    end
    local function reference(x, weight, bias)
      weight, bias = weight:unsqueeze(2), bias:unsqueeze(2)
      return standardised(x, { 1, 3 }) * weight + bias,
        standardised(x:reshape(#x, groups, -1), 3):reshape(x.shape) * weight + bias
    end
    local channels, length = groups * members, one_of(3, 33, 200, 1500) + draw(3)
    local x = random(draw(length > 100 and 3 or 20), channels, length) + 3 * random(channels, 1)
    return fast, reference, { x, random(channels), random(channels) }
  end)

  agrees("attention", function()
    local batch, heads, width = draw(2), draw(3), one_of(draw(40), 64)
    local queries, keys =
      one_of(draw(4), draw(70), 128, 256 + draw(50)), one_of(draw(70), 128 + draw(99))
    local causal, kept = draw(2) == 1, lg.ones({ queries, keys }, { dtype = "bool" })
    local mask = one_of(false, lg.rand(batch, 1, 1, keys):lt(0.7), lg.rand(queries, keys):lt(0.1))
    if causal then kept = kept:tril(keys - queries) end
    if mask then kept = kept:logical_and(mask) end
    local function fast(q, k, v)
      return lg.attention(q, k, v, { causal = causal, mask = mask and mask:to(q.device) or nil })
    end
    local function reference(q, k, v)
      local weights = (q:matmul(k:transpose(3, 4)) / math.sqrt(width)):exp() * kept
      return (weights / lg.maximum(weights:sum(4, { keepdim = true }), 1e-100)):matmul(v)
    end
    local q = random(batch, queries, heads, width):transpose(2, 3)
    local v = random(batch, heads, keys, one_of(width, draw(40)))
    return fast, reference, { q, random(batch, one_of(1, heads), keys, width), v }
  end)

  agrees("the LSTM", function()
    local steps, batch, width =
      draw(5), one_of(1, draw(20), 48 + draw(9)), one_of(draw(20), 60 + draw(80))
    local reverse = draw(2) == 1
    local function reference(x, h, c, weight_ih, weight_hh, bias)
      local every = {}
      for turn = 1, steps do
        local t = reverse and steps + 1 - turn or turn
        local gates = (lg.linear(x[t], weight_ih, bias) + lg.linear(h, weight_hh)):split(width, 2)
        c = gates[2]:sigmoid() * c + gates[1]:sigmoid() * gates[3]:tanh()
        h = gates[4]:sigmoid() * c:tanh()
        every[t] = h
      end
      return lg.stack(every), h, c
    end
    local function fast(x, h, c, weight_ih, weight_hh, bias)
      return lg.lstm(x, h, c, weight_ih, weight_hh, bias, { reverse = reverse })
    end
    local x, h, c = random(steps, batch, 3), random(batch, width), random(batch, width)
    return fast,
      reference,
      { x, h, c, random(4 * width, 3), random(4 * width, width) / 8, random(4 * width) }
  end)
end)
