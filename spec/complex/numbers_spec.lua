-- Complex tensors. The op table takes a few ops through every mode; this has what is their own.
local ffi = require("ffi")
local helper = require("spec.helper")
local lg = require("luagrad")

local raises, WIDE = helper.raises, { dtype = "complex128" }

local function number(re, im) return ffi.new("complex", re, im) end
local I = number(0, 1)

local function same(actual, expected, tolerance)
  if not lg.is_tensor(expected) then expected = lg.tensor(expected, WIDE) end
  assert.same(expected.shape, actual.shape)
  local function parts(z) return z:detach():to("complex128"):view_as_real() end
  helper.holds(parts(actual), parts(expected), tolerance or 1e-12)
end

describe("complex tensors", function()
  before_each(function() lg.seed(5) end)

  it("are made from the FFI's numbers, read as them and printed", function()
    local z = lg.tensor({ { 1, number(2, -0.5) }, { I, 0 / 0 } })
    assert.same({ "complex64", 2, -0.5 }, { z.dtype, z[1][2]:item().re, z:totable()[1][2].im })
    assert.matches("^1%.0000%+0%.0000i  2%.0000%-0%.5000i\n.*%[complex64 {2, 2}", tostring(z))
    assert.equal(1, z:data()[2].im)
    same(lg.full({ 2 }, I) * I + lg.eye(2, WIDE), { { 0, -1 }, { -1, 0 } })
    raises(function() return lg.tensor({ I }, { dtype = "float32" }) end, "does not fit in float32")
  end)

  it("promote as in PyTorch", function()
    local function of(dtype, ...) return lg.ones({ ... }, { dtype = dtype }) end
    for expected, results in pairs({
      complex64 = {
        of("int64", 1) * I,
        of("float32", 1) * of("complex128"),
        of("complex64", 1) / 3,
      },
      complex128 = { of("float64", 1) * I, of("float64", 1) + of("complex64", 1) },
      float32 = { of("complex64", 1):abs(), of("complex64", 2):var(), of("complex64", 2):norm() },
      bool = { of("complex64", 1):eq(1), of("complex64", 1):to("bool") },
    }) do
      for _, y in ipairs(results) do
        assert.equal(expected, y.dtype)
      end
    end
  end)

  it("share memory with their parts, from any offset, eager or compiled", function()
    local function f(x)
      local z = x[{ { 2, 7 } }]:reshape(3, 2):view_as_complex()
      z[{ { 2, 3 } }]:mul_(I)
      z:imag()[1] = 9
      return z[{ { -1, 1, step = -1 } }], z:clone():real() * 2
    end
    for _, g in ipairs({ f, lg.compile(f) }) do
      for _ = 1, 2 do
        local x = lg.range(0, 8, { dtype = "float64" })[{ { 2, -1 } }]
        local z, doubled = g(x)
        same(z, { number(-7, 6), number(-5, 4), number(2, 9) })
        helper.holds(doubled, { 4, -10, -14 })
        helper.holds(x, { 1, 2, 9, -5, 4, -7, 6, 8 })
      end
    end
  end)

  it("are written at positions, and never lose a part in silence", function()
    local z, x = lg.zeros(3, WIDE), lg.ones(3)
    z[lg.tensor({ 3, 1 }, { dtype = "int64" })] = lg.tensor({ I, 2 }, WIDE)
    same(z:add_(x), { 3, 1, number(1, 1) })
    raises(function() return z:to("float64") end, "float64 cannot hold a complex number")
    raises(function() return x:copy_(z) end, "float32 cannot hold a complex number")
    raises(function() return x:mul_(I) end, "complex64 cannot be written into float32")
    helper.holds(x, { 1, 1, 1 })
  end)

  it("have writes that are differentiated, in every mode", function()
    local function f(z, x)
      local u, pairs = z:t() * 1, lg.zeros({ 2, 2 }, { dtype = "float64" })
      local row, imag, joined = u[1], u:imag(), pairs:view_as_complex()
      u[{ {}, 2 }] = x * I
      row:mul_(u[2])
      u:real():add_(x)
      joined:copy_(row)
      joined[lg.tensor({ 2 }, { dtype = "int64" })] = z[{ 1, { 1, 1 } }]
      return u * imag * joined + pairs
    end
    local z, x = lg.randn({ 2, 2 }, WIDE), lg.randn({ 2 }, { dtype = "float64" })
    assert(lg.gradcheck(f, { z, x }, { order = 2 }))
    local function of_z(at) return f(at, x) end
    local step = lg.randn_like(z) * 1e-6
    same(select(2, lg.jvp(of_z, z, step)) * 2e6, (f(z + step, x) - f(z - step, x)) * 1e6, 1e-7)
    same(lg.vmap(of_z)(lg.stack({ step, z }, 1))[2], f(z, x))
  end)

  it("draws have PyTorch's variance", function()
    local z = lg.randn(20000, { dtype = "complex64" })
    helper.holds(lg.stack({ z:real():var(), z:imag():var(), z:var() }), { 0.5, 0.5, 1 }, 0.03)
  end)

  -- Each is checked against exp, or by its inverse, in all four quadrants.
  local IDENTITIES = {
    sin = function(z) return ((I * z):exp() - (-z * I):exp()) / 2 / I end,
    cos = function(z) return ((I * z):exp() + (-z * I):exp()) / 2 end,
    sinh = function(z) return (z:exp() - (-z):exp()) / 2 end,
    cosh = function(z) return (z:exp() + (-z):exp()) / 2 end,
    tan = function(z) return z:sin() / z:cos() end,
    tanh = function(z) return z:sinh() / z:cosh() end,
    sigmoid = function(z) return 1 / (1 + (-z):exp()) end,
    expm1 = function(z) return z:exp() - 1 end,
    exp2 = function(z) return 2 ^ z end,
    log = function(z) return lg.complex(z:abs():log(), z:angle()) end,
    log2 = function(z) return z:log() / math.log(2) end,
    log10 = function(z) return z:log() / math.log(10) end,
    log1p = function(z) return (1 + z):log() end,
    sqrt = function(z) return z ^ 0.5 end,
    rsqrt = function(z) return z:sqrt():reciprocal() end,
    square = function(z) return z * z end,
    asinh = function(z) return (z + (z * z + 1):sqrt()):log() end,
    acosh = function(z) return (z + (z + 1):sqrt() * (z - 1):sqrt()):log() end,
    atanh = function(z) return ((1 + z):log() - (1 - z):log()) / 2 end,
    asin = function(z) return (z * I):asinh() / I end,
    acos = function(z) return math.pi / 2 - z:asin() end,
    atan = function(z) return (z * I):atanh() / I end,
  }
  for name, identity in pairs(IDENTITIES) do
    it("have " .. name .. ", with its derivatives", function()
      local z = lg.randn(40, WIDE) * 1.5
      same(z[name](z), identity(z))
      assert(lg.gradcheck(lg[name], { z[{ { 1, 2 } }] }, { order = 3 }))
    end)
  end

  it("take the side of a branch cut from the sign of zero, and keep their range", function()
    local sides = lg.tensor({ number(-4, 0), number(-4, -1 / math.huge) }, WIDE)
    same(sides:sqrt(), { number(0, 2), number(0, -2) })
    helper.holds(sides:log():imag(), { math.pi, -math.pi })
    local huge = lg.tensor({ number(3e30, 4e30) })
    same(huge / huge, { 1 }, 1e-6)
    same(huge:tanh() + (-huge):sigmoid() + huge:abs() / 5e30, { 2 }, 1e-6)
    helper.holds(lg.tensor(number(1, 1e-4)):log():real() * 2e8, 1)
    same(lg.zeros(3, WIDE) ^ lg.tensor({ 0, 2, number(1, 1) }, WIDE), { 1, 0, 0 })
  end)

  it("have PyTorch's gradients, and real ones for real inputs", function()
    local z = lg.tensor(number(3, 4), { dtype = "complex128", requires_grad = true })
    local x = lg.tensor(-2, { dtype = "float64", requires_grad = true })
    local loss = z:abs() + (z * z):real() + (x * z):imag()
    loss:backward()
    same(z.grad, number(0.6 + 6, 0.8 - 8 - 2))
    assert.same({ "float64", 4 }, { x.grad.dtype, x.grad:item() })
    -- The base is on the cut of the logarithm.
    assert(lg.gradcheck(lg.pow, { x, z / 3 }, { order = 2 }))
    raises(function() (z * z):backward() end, "a complex output needs a complex seed")
    raises(function() lg.jacobian(lg.exp)(z:reshape(1)) end, "not defined for complex")
  end)

  it("collect the gradients of many small slices, and pass them to hooks", function()
    local z, loss = lg.zeros({ 1024 }, { dtype = "complex128", requires_grad = true }), 0
    z:register_hook(function(gradient) return gradient * 2 end)
    for i = 1, 40 do
      loss = loss + z[i]:real() * i + z:imag()[i]
    end
    loss:backward()
    same(z.grad[{ { 40, 41 } }], { number(80, 2), 0 })
  end)

  it("have products and scans that are exact at zeros", function()
    for size = 0, 7 do
      local a, b = lg.randn({ size }, WIDE), lg.randn({ size }, WIDE)
      if size > 3 then a[3] = 0 end
      local products, forth, back =
        a:cumprod(1), a:linear_scan(b), a:linear_scan(b, { reverse = true })
      local product, y, x = lg.ones({}, WIDE), 0, 0
      for i = 1, size do
        local j = size + 1 - i
        product, y, x = product * a[i], a[i] * y + b[i], a[j] * x + b[j]
        same(lg.stack({ products[i], forth[i], back[j] }), lg.stack({ product, y, x }))
      end
      same(a:prod(), product)
      if size == 5 then
        local function f(p, q) return p:prod(), p:cumprod(1), p:linear_scan(q) end
        assert(lg.gradcheck(f, { a, b }, { order = 2 }))
      end
    end
  end)

  it("have variances, norms and nearness by absolute values", function()
    local z = lg.tensor({ I, number(0, -1), number(3, 4) }, WIDE)
    helper.holds(
      lg.stack({ z:var(), z:std() ^ 2, z:norm() ^ 2, z:norm({ p = 1 }) }),
      { 28 / 3, 28 / 3, 27, 7 }
    )
    assert.is_true(z:allclose(z + I * lg.tensor(1e-9)) and z:equal(z:to("complex64")))
    assert.is_false(z:allclose(z:conj()) or z:equal(z:real()))
  end)

  it("go through formulas, loops, branches and checkpoints", function()
    local f =
      lg.elementwise({ inputs = { "z", "x" }, value = "where(abs(z) < 9, z * exp(x * z), 0)" })
    local function run(z, x)
      local last = lg.scan(function(carry, step) return f(carry, step) * I + 0.5 end, z, x)
      return lg.checkpoint(function() return lg.cond(x[1]:gt(9), lg.exp, lg.sin, last) end)()
    end
    local z, x = lg.randn(2, WIDE) / 2, lg.tensor({ 0.5, -0.25 }, { dtype = "float64" })
    local first = z * (z / 2):exp() * I + 0.5
    same(run(z, x), (first * (-first / 4):exp() * I + 0.5):sin())
    assert(lg.gradcheck(run, { z, x }))
  end)

  it("keep a compiled function's complex numbers apart", function()
    local f, graphs = require("spec.graph.support").counted(function(z, by) return z * by end)
    for _, by in ipairs({ I, number(0, 1), number(0, 2) }) do
      same(f(lg.ones(1, WIDE), by), { by })
    end
    assert.equal(2, graphs())
  end)

  it("are refused by every op that is not listed as taking them", function()
    local listed = require("luagrad.internal.complex_ops").names
    local methods = require("luagrad.internal.handle").methods
    local z = lg.randn({ 2, 2 }, WIDE)
    helper.load_everything()
    for name in pairs(listed) do
      assert(lg[name], name)
    end
    local refusals = 0
    for name, f in pairs(lg) do
      if not listed[name] and name ~= "backward" and methods[name] == f then
        local ok, problem = pcall(f, z)
        assert(not ok and problem:find(name .. ":.* complex"), name)
        refusals = refusals + 1
      end
    end
    assert.is_true(refusals > 100)
    raises(function() return lg.plot(z[1]) end, "complex")
    for name, f in pairs(lg.linalg) do
      assert.is_false((pcall(f, z)) or (pcall(f, z, z)), name)
    end
    local floor = lg.elementwise({ inputs = { "z" }, value = "z + floor(z)" })
    raises(function() return floor(z) end, "floor is not defined for complex")
  end)

  it("are saved and lent", function()
    for _, dtype in ipairs({ "complex64", "complex128" }) do
      local z = lg.randn({ 2, 3 }, { dtype = dtype }):t()
      local copies, base = { lg.from_dlpack(z:to_dlpack()) }, os.tmpname()
      for _, extension in ipairs({ ".npy", ".npz", ".safetensors" }) do
        lg.save(base .. extension, extension == ".npy" and z or { z = z })
        local loaded = lg.load(base .. extension)
        copies[#copies + 1] = extension == ".npy" and loaded or loaded.z
        os.remove(base .. extension)
      end
      os.remove(base)
      for _, copy in ipairs(copies) do
        assert.is_true(copy.dtype == dtype and copy:equal(z))
      end
    end
    local z, pair = lg.full({}, I, WIDE), lg.ones(2, { dtype = "float64" })
    local mixed = lg.decode(lg.encode({ z, pair, z }))
    assert.is_true(mixed[1]:equal(z) and mixed[2]:equal(pair) and mixed[3].dtype == "complex128")
  end)

  for _, name in ipairs({ "SGD", "Adam", "RMSprop", "LAMB", "LBFGS" }) do
    it("are trained by " .. name .. " as pairs of real numbers", function()
      local start, target = lg.randn({ 2, 2 }, WIDE), lg.randn({ 2, 2 }, WIDE)
      local function train(p, as_complex)
        p.requires_grad = true
        local optimizer = lg.optim[name]({ p }, { lr = 0.1 })
        for _ = 1, 3 do
          optimizer:step(function()
            optimizer:zero_grad()
            local loss = (as_complex(p) * I - target):norm() ^ 2
            loss:backward()
            lg.optim.clip_grad_norm({ p }, 2)
            return loss
          end)
          optimizer:load_state_dict(optimizer:state_dict())
        end
        return as_complex(p)
      end
      local trained = train(start:clone(), lg.clone)
      same(trained, train(start:view_as_real():clone(), lg.view_as_complex), 1e-9)
      assert.is_false(trained:allclose(start))
    end)
  end

  it("are a module's parameters", function()
    local layer = lg.nn.Linear(50, 2, { dtype = "complex64" })
    assert.equal(2, #layer:parameters())
    assert.is_true(layer.weight:imag():min():item() < 0)
    local before = layer.weight:clone()
    layer:to("float64"):load_state_dict(layer:state_dict())
    assert.is_true(layer.weight.dtype == "complex128" and layer.weight:equal(before))
  end)
end)
