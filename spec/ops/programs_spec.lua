-- Random programs under random nestings of transforms. Each transform is checked against the
-- function that it wraps, by finite differences or a loop, and is then wrapped by the next.
local Trial = require "spec.ops.support.trial"
local lg = require "luagrad"
local program = require "spec.ops.support.program"
local tensors = require "spec.ops.support.tensors"

local map = tensors.map

local FIRST, LAST = (os.getenv "LUAGRAD_TEST_SEEDS" or "1-400"):match "^(%d+)%-(%d+)$"
local MAX_NESTING, TOLERANCE = 3, 1e-5
local NEAR_A_KINK = {}

local function sin(x) return x:sin() end
local function cos(x) return x:cos() end

local function slopes_of(f, inputs, directions)
  local slopes = tensors.finite_difference(f, inputs, directions, 1e-6)
  local coarse = map(
    tensors.finite_difference(f, inputs, directions, 3e-6),
    function(array) return tensors.from_plain(array) end
  )
  if not pcall(tensors.expect_all, "slope", coarse, slopes, TOLERANCE / 10) then
    error(NEAR_A_KINK)
  end
  return slopes
end

-- `f` by the inputs that `chosen` lists. It closes over the rest, which outer levels may follow.
local function partially(f, inputs, chosen)
  local function of_chosen(given)
    local all = { unpack(inputs) }
    for k, i in ipairs(chosen) do
      all[i] = given[k]
    end
    return f(all)
  end
  return of_chosen, map(chosen, function(i) return inputs[i] end)
end

local function inner_product(xs, ys)
  local total = 0
  for i, x in ipairs(xs) do
    total = total + (x * ys[i]):sum()
  end
  return total
end

-- Each takes f, its inputs, the positions of some of them and a generator. It checks, and returns,
-- another function of the same inputs.
local transforms = {}

function transforms.grad(f, inputs, chosen, draw)
  local weights = Trial.directions(f(inputs), draw(1e6))
  local function loss(given) return inner_product(map(f(given), sin), weights) end
  local function gradient(given)
    local g, variables = partially(loss, given, chosen)
    return lg.grad(g)(variables)
  end
  local g, variables = partially(loss, inputs, chosen)
  local directions = Trial.directions(variables, draw(1e6))
  local slopes = slopes_of(function(given) return { g(given) } end, variables, directions)
  tensors.expect("the slope", inner_product(gradient(inputs), directions), slopes[1], TOLERANCE)
  return gradient
end

function transforms.jvp(f, inputs, chosen)
  local function tangent(given)
    local g, variables = partially(f, given, chosen)
    return (select(2, lg.jvp(g, variables, map(variables, cos))))
  end
  local g, variables = partially(f, inputs, chosen)
  tensors.expect_all(
    "tangent",
    tangent(inputs),
    slopes_of(g, variables, map(variables, cos)),
    TOLERANCE
  )
  return tangent
end

function transforms.vmap(f, inputs, chosen, draw)
  local in_dims = map(chosen, function(i) return draw(inputs[i].ndim + 1) end)
  local scales, out_dim = { unpack({ 1, 0.875, -0.75 }, 1, draw(3)) }, draw(2) == 1 and 1 or -1
  local function mapped(given)
    local g, variables = partially(f, given, chosen)
    local batches = map(variables, function(x, k)
      local examples = map(scales, function(scale) return x * scale end)
      return lg.stack(examples, in_dims[k])
    end)
    return lg.vmap(function(...) return g { ... } end, { in_dims = in_dims, out_dim = out_dim })(
      unpack(batches)
    )
  end
  local g, variables = partially(f, inputs, chosen)
  local results = mapped(inputs)
  for r, scale in ipairs(scales) do
    local example = map(variables, function(x) return x * scale end)
    local actual = map(results, function(result) return result:select(out_dim, r) end)
    tensors.expect_all("example " .. r .. " of result", actual, g(example), 1e-9)
  end
  return mapped
end

local function transparent(wrap)
  return function(f, inputs, chosen)
    local function wrapped(given)
      local g, variables = partially(f, given, chosen)
      return wrap(g)(variables)
    end
    tensors.expect_all("result", wrapped(inputs), f(inputs), 1e-9)
    return wrapped
  end
end

transforms.checkpoint = transparent(lg.checkpoint)

local NAMES = { "grad", "grad", "grad", "jvp", "jvp", "vmap", "vmap", "checkpoint" }

-- Returns false if the program is too near a kink or a jump to be judged.
local function check_program(seed)
  local draw = tensors.generator(seed * 7919)
  local f, inputs, source = program.random(draw)
  local nesting = "f"
  for _ = 1, MAX_NESTING do
    local name, first, chosen = NAMES[draw(#NAMES)], draw(#inputs), {}
    for i = 1, #inputs do
      if i == first or draw(2) == 1 then chosen[#chosen + 1] = i end
    end
    nesting = ("%s(%s, by %s)"):format(name, nesting, table.concat(chosen, " and "))
    local ok, result = pcall(transforms[name], f, inputs, chosen, draw)
    if result == NEAR_A_KINK then return false end
    if not ok then error(("seed %d, %s: %s\n%s"):format(seed, nesting, result, source), 0) end
    f = result
  end
  return true
end

describe("random programs", function()
  it("agree with finite differences and loops under nested transforms", function()
    local judged, failures = 0, {}
    for seed = tonumber(FIRST), tonumber(LAST) do
      local ok, result = pcall(check_program, seed)
      if not ok then failures[#failures + 1] = tostring(result) end
      judged = judged + (result == true and 1 or 0)
    end
    assert(
      #failures == 0,
      ("%d failed\n%s"):format(#failures, table.concat(failures, "\n\n", 1, math.min(#failures, 8)))
    )
    assert(judged >= 0.95 * (LAST - FIRST + 1), judged .. " were judged")
  end)
end)
