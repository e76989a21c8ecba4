-- What attention hides must not matter. Each case runs on clean inputs, and again with junk in the
-- hidden places.
local helper = require("spec.helper")
local lg = require("luagrad")
local map = require("spec.ops.support.tensors").map
local nn, holds = lg.nn, helper.holds

local ON_CPU = helper.device == "cpu"
local JUNK = { 0 / 0, math.huge, -math.huge, 3e38 }

local function random(...) return lg.randn({ ... }, { device = helper.device }) end
local function steps(count) return lg.range(1, count, { device = helper.device }) end

-- `x` with junk in the rows that `hidden` marks.
local function spoil(x, hidden)
  local junk = lg.tensor(JUNK, { device = helper.device })[lg.randint(1, #JUNK, x.shape)
    :to(x.device)]
  return lg.where(hidden, junk:to(x.dtype), x)
end

local function joined(list)
  return lg.cat(map(list, function(x) return x:detach():flatten():to("float64") end), 1)
end

local function gradient_of(f)
  return lg.grad(function(inputs) return f(inputs):sin():sum() end)
end

local function first_order(f, inputs) return { f(inputs), unpack(gradient_of(f)(inputs)) } end

local MODES = {
  eager = first_order,
  compiled = function(f, inputs)
    return lg.compile(function(list) return first_order(f, list) end)(inputs)
  end,
  jvp = function(f, inputs) return { lg.jvp(f, inputs, lg.tree_map(lg.ones_like, inputs)) } end,
  ["second order"] = function(f, inputs)
    return gradient_of(function(list) return gradient_of(f)(list)[1] end)(inputs)
  end,
}

local function same(mode, f, clean, dirty, tolerance)
  local expected = joined(mode(f, clean))
  assert.is_true(expected:isfinite():all():item())
  holds(joined(mode(f, dirty)), expected, tolerance or 1e-4)
end

describe("attention ignores what is hidden", function()
  before_each(function() lg.seed(1) end)

  for _, kind in ipairs({ "bool", "float" }) do
    local function as_mask(kept) return kind == "bool" and kept or lg.where(kept, 0, -math.huge) end

    for name, mode in pairs(MODES) do
      it(("by a %s mask: %s"):format(kind, name), function()
        for _, queries in ipairs({ 2, ON_CPU and 70 or 6 }) do
          local keys = ON_CPU and 70 or 37
          local q, k, v = random(2, queries, 5), random(2, keys, 5), random(2, keys, 3)
          local hidden, blind = (steps(keys) % 3):eq(0), steps(queries):eq(2):unsqueeze(2)
          local mask = as_mask(hidden:logical_or(blind):logical_not())
          local function f(x) return lg.attention(x[1], x[2], x[3], { mask = mask }) end
          hidden = hidden:unsqueeze(2)
          same(mode, f, { q, k, v }, { spoil(q, blind), spoil(k, hidden), spoil(v, hidden) })
        end
      end)
    end

    it(("from the earlier queries alone, by a %s mask or by causal"):format(kind), function()
      for _, length in ipairs({ 4, ON_CPU and 270 or 40 }) do
        local clean = { random(length, 4), random(length, 4), random(length, 4) }
        local late = steps(length):gt(length - 2):unsqueeze(2)
        local dirty = map(clean, function(x) return spoil(x, late) end)
        local mask = as_mask(steps(length):le(steps(length):unsqueeze(2)))
        local options = kind == "bool" and { causal = true } or { mask = mask }
        local function early(x)
          return lg.attention(x[1], x[2], x[3], options):narrow(1, 1, length - 2)
        end
        same(first_order, early, clean, dirty)
        for part = 2, 3 do
          local seen = { unpack(clean) }
          seen[part] = lg.where(late, 0 / 0, seen[part])
          local function whole(x) return lg.attention(x[1], x[2], x[3], options) end
          local results = first_order(whole, seen)
          assert.is_true(lg.equal(results[1]:isnan(), late:expand(length, 4)))
          assert.is_true(lg.equal(results[2]:isnan(), late:expand(length, 4)))
        end
      end
    end)

    it(("in a module's padding, by a %s mask"):format(kind), function()
      local attend = nn.MultiheadAttention(4, 2, { device = helper.device })
      local x = random(3, 2, 4)
      local padded = steps(3):unsqueeze(2):gt(steps(2) + 1)
      local mask = kind == "bool" and padded:t() or as_mask(padded:t():logical_not())
      padded = padded:unsqueeze(3)
      for _, need_weights in ipairs({ false, true }) do
        local function run(input)
          attend:zero_grad()
          local y = attend(input, { key_padding_mask = mask, need_weights = need_weights })
          y = lg.where(padded, 0, y)
          y:sin():sum():backward()
          return joined({ y, attend.in_proj_weight.grad, attend.out_proj.weight.grad })
        end
        holds(run(lg.where(padded, 0 / 0, x)), run(x))
      end
    end)
  end

  for _, dtype in ipairs({ "float16", "bfloat16", "float64" }) do
    it("in " .. dtype, function()
      local kept = steps(9):le(6)
      local clean = map({ 7, 9, 9 }, function(length) return random(length, 8):to(dtype) end)
      local hidden = kept:logical_not():unsqueeze(2)
      local function f(x) return lg.attention(x[1], x[2], x[3], { mask = kept }) end
      local dirty = { clean[1], spoil(clean[2], hidden), spoil(clean[3], hidden) }
      same(first_order, f, clean, dirty, dtype == "float64" and 1e-12 or 2e-2)
    end)
  end

  it("when a module gives its weights", function()
    local attend = nn.MultiheadAttention(4, 2, { device = helper.device })
    local x, options = random(3, 4), { is_causal = true, need_weights = true }
    local y, weights = attend(spoil(x, steps(3):eq(3):unsqueeze(2)), options)
    local expected, expected_weights = attend(x, options)
    holds(y[{ { 1, 2 } }], expected[{ { 1, 2 } }])
    holds(weights[{ { 1, 2 } }], expected_weights[{ { 1, 2 } }])
  end)
end)
