-- A compiled convolution takes in what follows it, and keeps its weight packed until that changes.
local ffi = require("ffi")
local lg = require("luagrad")
local nn = lg.nn

local function with_statistics(norm)
  lg.no_grad(function()
    for _, x in ipairs({ norm.weight, norm.bias, norm.running_mean, norm.running_var }) do
      x:copy_(lg.rand(x.shape) + 0.5)
    end
  end)
  return norm:eval()
end

local function kernels_of(graph) return select(2, tostring(graph):gsub("fused_convolution", "")) end

-- One for each method, with channels that end inside a vector.
local LAYERS = {
  ["3 x 3"] = function() return nn.Conv2d(19, 19, 3, { padding = 1 }) end,
  ["5 x 5"] = function() return nn.Conv2d(19, 19, 5, { padding = 2, bias = false }) end,
  ["1 x 1"] = function() return nn.Conv2d(19, 19, 1) end,
  depthwise = function() return nn.Conv2d(19, 19, 3, { padding = 1, groups = 19 }) end,
  transposed = function() return nn.ConvTranspose2d(19, 19, 4, { stride = 2, padding = 1 }) end,
}

local function images(side) return lg.randn(2, side, side + 2, 19):movedim(4, 2) end

describe("a compiled convolution", function()
  before_each(function() lg.seed(1) end)

  for name, make in pairs(LAYERS) do
    it(
      "that is " .. name .. " gives eager's bits, with its norm, residual and activation",
      function()
        for _, dtype in ipairs({ "float32", "float64" }) do
          local layer, norm = make():to(dtype), with_statistics(nn.BatchNorm2d(19)):to(dtype)
          local x = images(11):to(dtype)
          local other = lg.no_grad(layer, x):sin()
          local function f(a, b) return (b + norm(layer(a))):clamp(-1, 2), layer(a * 2):relu() end
          lg.no_grad(function()
            local graph = lg.trace(f, x, other)
            assert.equal(2, kernels_of(graph))
            assert.equal(4, graph:stats().kernels)
            for _, corner in ipairs({ 1, 0 / 0, math.huge }) do
              x[{ 1, 1, 1, 1 }] = corner
              for i, y in ipairs({ graph(x, other) }) do
                local expected = select(i, f(x, other))
                assert.is_true(lg.allclose(y, expected, { rtol = 0, atol = 0, equal_nan = true }))
              end
            end
          end)
        end
      end
    )

    it("that is " .. name .. " sees every write to its weight", function()
      local layer, x, small = make(), images(11), images(3)
      local compiled, weight = lg.compile(function(a) return layer(a) end), layer.weight
      local optimizer, pointer = lg.optim.SGD(layer:parameters(), { lr = 0.01 }), nil
      local writes = {
        function() end,
        function() end, -- the second call is the first to keep the weight
        function() lg.no_grad(lg.mul_, weight, 2) end,
        function() weight:detach()[2][1] = 1 end,
        function() layer:load_state_dict(make():state_dict()) end,
        function()
          layer(x):mean():backward()
          optimizer:step()
        end,
        lg.compile(function() lg.no_grad(lg.add_, weight, 1) end),
        function() pointer = weight:data() end,
        function() ffi.fill(pointer, 4) end,
      }
      for _, write in ipairs(writes) do
        write()
        for _, input in ipairs({ x, small }) do
          assert.is_true(lg.equal(lg.no_grad(compiled, input), lg.no_grad(layer, input)))
        end
      end
    end)
  end

  it("sees a write to memory that it has borrowed, or that it makes itself", function()
    local memory, x = ffi.new("float[?]", 8 * 19), images(3)
    local borrowed, own = lg.from_pointer(memory, { 8, 19, 1, 1 }), lg.ones(8, 19, 1, 1)
    local compiled = lg.compile(function(a)
      local before = lg.conv2d(a, own)
      own:mul_(2)
      return lg.conv2d(a, borrowed), before:relu(), lg.conv2d(a, own)
    end)
    for call = 1, 3 do
      memory[0] = call
      local first, before, after = compiled(x)
      assert.is_true(lg.equal(first, lg.conv2d(x, borrowed)))
      assert.is_true(lg.equal(before, lg.conv2d(x, own / 2):relu()))
      assert.is_true(lg.equal(after, lg.conv2d(x, own)))
    end
  end)

  it("leaves apart a result that is used twice, and steps in another order", function()
    local weight, x = lg.randn(19, 19, 1, 1), images(4)
    local function f(a)
      local y = lg.conv2d(a, weight)
      return y:relu() + y, lg.conv2d(a:cos(), weight):relu() + a, lg.conv2d(a:sin(), weight) + a[1]
    end
    for i, y in ipairs({ lg.compile(f)(x) }) do
      assert.is_true(lg.equal(y, (select(i, f(x)))))
    end
  end)
end)

describe("a compiled matrix product", function()
  local function count(graph) return select(2, tostring(graph):gsub("fused_product", "")) end

  it("gives eager's bits with its bias, residual and activation, and follows its weight", function()
    lg.seed(1)
    local threads = lg.get_threads()
    finally(function() lg.set_threads(threads) end)
    -- One for each method, with columns that end inside a vector and sums of several passes.
    for i, sizes in ipairs({
      { 1, 70, 2051 },
      { 3, 300, 701 },
      { 26, 600, 203 },
      { 130, 9, 37 },
      { 300, 260, 150 },
    }) do
      lg.set_threads(i % 3 + 1)
      local rows, depth, columns = unpack(sizes)
      local dtype = { dtype = i == 3 and "float64" or "float32" }
      local weight, bias = lg.randn({ columns, depth }, dtype), lg.randn({ columns }, dtype)
      local flipped = weight:t():contiguous()
      local x, other = lg.randn({ 1, rows, depth }, dtype), lg.randn({ 1, rows, columns }, dtype)
      local function f(a, b)
        return (b + lg.linear(a, weight, bias)):relu(),
          (a:matmul(flipped) + bias + b):clamp(-1, 2),
          a:matmul(weight:t()) + bias
      end
      local graph = lg.trace(f, x, other)
      assert.same({ 3, 3 }, { count(graph), graph:stats().kernels })
      for call = 1, 4 do
        if call == 4 then weight:mul_(2) end
        for j, y in ipairs({ graph(x, other) }) do
          assert.is_true(lg.equal(y, (select(j, f(x, other)))))
        end
      end
    end
  end)

  it("tells a square weight from its transpose, and a row's bias from a column's", function()
    local weight, x, bias = lg.randn(200, 200), lg.randn(200, 200), lg.randn(200)
    local function f(a)
      local regrouped = a:sin():matmul(weight):reshape(400, 100) + bias:narrow(1, 1, 100)
      return a:matmul(weight),
        a:matmul(weight:t()),
        a:cos():matmul(weight) + bias:unsqueeze(2),
        regrouped
    end
    local compiled = lg.compile(f)
    for _ = 1, 3 do
      for j, y in ipairs({ compiled(x) }) do
        assert.is_true(lg.equal(y, (select(j, f(x)))))
      end
    end
  end)
end)

describe("a compiled norm of channels-last images", function()
  local ACTIVATIONS = { relu = lg.relu, clamp = function(x) return x:clamp(-0.5, 1) end }
  local NORMS = {
    batch_norm = function(x, w, b) return lg.batch_norm(x, w, b, { training = true }) end,
    group_norm = function(x, w, b) return lg.group_norm(x, 1, w, b) end,
  }

  local function expect_fused(count, f)
    lg.seed(1)
    local weight, bias = lg.randn(19), lg.randn(19)
    -- One channel of results lies right on the bound.
    weight[3], bias[3] = 0, 0
    local inputs = { images(9), weight, bias, images(9) }
    local graph = lg.trace(f, unpack(inputs))
    assert.equal(count, (select(2, tostring(graph):gsub("clamped_normalize", ""))))
    local expected = { f(unpack(lg.tree_map(lg.clone, inputs))) }
    for i, y in ipairs({ graph(unpack(inputs)) }) do
      assert.is_true(lg.equal(y, expected[i]))
    end
  end

  for norm_name, norm in pairs(NORMS) do
    for name, activation in pairs(ACTIVATIONS) do
      local function layer(x, w, b) return activation(norm(x, w, b)) end

      it(
        "takes " .. name .. " into " .. norm_name .. ", with eager's bits in both passes",
        function()
          expect_fused(2, function(x, w, b, seed)
            local y, pullback = lg.vjp(function(list) return layer(unpack(list)) end, { x, w, b })
            return y, unpack(pullback(seed))
          end)
        end
      )
    end
  end

  it("keeps a result that has another use, or whose bias changes before the gradient", function()
    expect_fused(0, function(x, w, b)
      local y = NORMS.batch_norm(x, w, b)
      return y:relu(), y
    end)
    expect_fused(0, function(x, w, b, seed)
      local _, pullback = lg.vjp(
        function(a) return ACTIVATIONS.clamp(NORMS.batch_norm(a, w, b)) end,
        x
      )
      b:add_(1)
      return pullback(seed)
    end)
  end)
end)
