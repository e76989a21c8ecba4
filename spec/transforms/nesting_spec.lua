local helper = require("spec.helper")
local lg = require("luagrad")
local holds, raises = helper.holds, helper.raises

local function doubles(values) return lg.tensor(values, { dtype = "float64" }) end

describe("jvp", function()
  it("pushes trees forward, with no tape", function()
    local argument, tangents = { a = doubles(2), b = doubles(5) }, { a = doubles(1), b = 10 }
    local output, tangent, note = lg.jvp(
      function(p, c) return { p.a * p.b, constant = doubles(c) }, "note" end,
      argument,
      tangents,
      7
    )
    holds(output[1], 10)
    holds(tangent[1], 25)
    holds(tangent.constant, 0)
    assert.same({ "note", false }, { note, tangent[1].requires_grad })
  end)

  it("returns a tangent that is not the caller's memory", function()
    for _, f in ipairs({ function(x) return x + 1 end, lg.flatten }) do
      local direction = lg.ones(2)
      select(2, lg.jvp(f, lg.zeros(2), direction)):zero_()
      holds(direction, { 1, 1 })
    end
  end)

  it("keeps nested tangents apart", function()
    local function slope(f, x) return (select(2, lg.jvp(f, x, 1))) end
    holds(
      slope(function(x)
        return x * slope(function(y) return x + y end, 1)
      end, 1),
      1
    )
  end)

  it("explains what it cannot do", function()
    local x = lg.ones(2)
    raises(function() lg.jvp(lg.exp, { w = x }, { w = lg.ones(3) }) end, "jvp", "{3}", "{2}")
    raises(function()
      lg.jvp(function(y) x:copy_(y) end, x, x)
    end, "copy_", "tangent")
    local w = lg.tensor(1, { requires_grad = true })
    raises(function()
      lg.jvp(function(y) y:mul(w):sum():backward() end, x, x)
    end, "backward")
  end)
end)

describe("vmap", function()
  local x = lg.range(1, 6):reshape(2, 3):to("float32")

  it("maps the dimensions that it is told to", function()
    holds(lg.vmap(lg.sum)(x), { 6, 15 })
    holds(lg.vmap(lg.sum, { in_dims = -1 })(x), { 5, 7, 9 })
    local scaled = lg.vmap(lg.mul, { in_dims = { 1, false }, out_dim = 2 })(x, x[1])
    assert.same({ { 1, 4 }, { 4, 10 }, { 9, 18 } }, scaled:totable())
  end)

  it("takes trees, and repeats a result that is not mapped", function()
    local tree, constant, word = lg.vmap(function(p, k) return { p.x:max() * k }, x[1], "w" end)(
      { x = x },
      2
    )
    holds(tree[1], { 6, 12 })
    assert.same({ { 2, 3 }, "w" }, { constant.shape, word })
  end)

  it("maps what is made like a mapped tensor, so that examples can be written", function()
    local function swap(example)
      local y = lg.zeros_like(example)
      y[1], y[2] = example[2], example[1]
      return y
    end
    holds(lg.vmap(swap)(lg.tensor({ { 1, 2 }, { 3, 4 } })), { { 2, 1 }, { 4, 3 } })
  end)

  it("draws different random numbers in each example", function()
    local draws = lg.vmap(function() return lg.rand(4) end)(x)
    assert.is_false(lg.equal(draws[1], draws[2]))
  end)

  it("explains what it cannot do", function()
    raises(function() lg.vmap(lg.add)(x, x:t()) end, "vmap", "{3, 2}")
    raises(function() lg.vmap(lg.exp)(x:sum()) end, "vmap", "{}")
    raises(function() lg.vmap(lg.add, { in_dims = { 1 } })(x, x) end, "in_dims")
    raises(function() lg.vmap(lg.exp, { in_dims = 0 }) end, "counting starts at 1")
    raises(function() lg.vmap(lg.totable)(x) end, "totable", "vmap")
    raises(function()
      lg.vmap(function(example) x[1]:copy_(example) end)(x)
    end, "copy_", "vmap")
    local escaped
    lg.vmap(function(example) escaped = example end)(x)
    raises(function() escaped:exp() end, "vmap")
  end)
end)

describe("grad by an argument that is not used", function()
  it("is zero inside vmap and jvp, under an outer grad", function()
    local function unused(x)
      return lg.grad(function() return x * x end)(1) + x
    end
    local function mapped(x) return lg.vmap(unused)(x):sum() end
    holds(lg.grad(mapped)(doubles({ 2, 3 })), { 1, 1 })
    holds(lg.grad(function(x) return (select(2, lg.jvp(unused, x, x))) end)(2), 1)
  end)
end)

describe("jacobian and hessian", function()
  for _, mode in ipairs({ "reverse", "forward" }) do
    it("put the output's shape before the input's, in " .. mode .. " mode", function()
      local matrix = doubles({ { 1, 2, 3 }, { 4, 5, 6 } })
      local function f(p) return { y = matrix:matmul(p.x) * p.k } end
      local blocks = lg.jacobian(f, { mode = mode })({ x = doubles({ 1, 0, 0 }), k = doubles(2) })
      assert.same((matrix * 2):totable(), blocks.y.x:totable())
      assert.same({ 1, 4 }, blocks.y.k:totable())
    end)

    it("pass further results through, in " .. mode .. " mode", function()
      local function f(x) return x * x, "note", x + 1 end
      local jacobian, note, shifted = lg.jacobian(f, { mode = mode })(doubles({ 1, 2 }))
      assert.same({ { 2, 0 }, { 0, 4 } }, jacobian:totable())
      assert.same({ "note", { 2, 3 } }, { note, shifted:totable() })
    end)
  end

  it("are finite for a power of 0", function()
    holds(
      lg.hessian(function(v) return v[1] ^ v[2] end)(lg.tensor({ 0, 2 })),
      { { 2, 0 }, { 0, 0 } }
    )
  end)

  it("are exact at the zeros of a product", function()
    local found = lg.hessian(lg.prod)(doubles({ 3, 0, 5 }))
    assert.same({ { 0, 5, 0 }, { 5, 0, 3 }, { 0, 3, 0 } }, found:totable())
    assert.is_false(found.requires_grad)
  end)
end)

describe("transforms in any order", function()
  local point = doubles({ 0.3, -0.7 })
  local function plain(x) return x:tanh() * x:sum() end
  local tanh =
    lg.custom_op({ forward = lg.tanh, backward = function(g, y) return g * (1 - y * y) end })
  local times =
    lg.custom_op({ forward = lg.mul, backward = function(g, _, a, b) return g * b, g * a end })
  local function custom(x) return times(tanh(x), x:sum()) end

  -- Each turns a function on vectors of two into another, and comes with the same by simpler means.
  local function differences(f, x, direction)
    local step = direction * 1e-3
    return (8 * (f(x + step) - f(x - step)) - (f(x + 2 * step) - f(x - 2 * step))) / 12e-3
  end
  local axes, direction, scales =
    lg.eye(2, { dtype = "float64" }), doubles({ 1, 0.5 }), doubles({ { 1 }, { 0.5 } })
  local TRANSFORMS = {
    grad = {
      function(f, x)
        return lg.grad(function(y) return (f(y) * direction):sum() end)(x)
      end,
      function(f, x)
        local function along(i) return axes[i] * (differences(f, x, axes[i]) * direction):sum() end
        return along(1) + along(2)
      end,
    },
    jvp = {
      function(f, x) return (select(2, lg.jvp(f, x, direction))) end,
      function(f, x) return differences(f, x, direction) end,
    },
    vmap = {
      function(f, x) return lg.vmap(f)(x * scales):sum(1) end,
      function(f, x) return f(x) + f(x * 0.5) end,
    },
    checkpoint = { function(f, x) return lg.checkpoint(f)(x) end, function(f, x) return f(x) end },
  }

  local function nest(names, side, f)
    for i = #names, 1, -1 do
      local inner = f
      f = function(x) return TRANSFORMS[names[i]][side](inner, x) end
    end
    return f
  end

  local NAMES = { "checkpoint", "grad", "jvp", "vmap" }
  for _, outer in ipairs(NAMES) do
    for _, middle in ipairs(NAMES) do
      for _, inner in ipairs(NAMES) do
        local names = { outer, middle, inner }
        it(table.concat(names, " of "), function()
          local expected = nest(names, 2, plain)(point)
          holds(nest(names, 1, plain)(point), expected)
          holds(nest(names, 1, custom)(point), expected)
        end)
      end
    end
  end
end)
