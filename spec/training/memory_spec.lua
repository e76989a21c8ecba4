local helper = require("spec.helper")
local lg = require("luagrad")
local steps = require("bench.steps")
local nn = lg.nn

for mode, wrap in pairs({ eager = function(f) return f end, compiled = lg.compile }) do
  it("memory is flat over 10,000 steps, " .. mode, function()
    local model = nn.Sequential({ nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3) })
    local optimizer = lg.optim.Adam(model:parameters())
    local x, y = lg.randn(16, 4), lg.randint(1, 3, { 16 })
    local step =
      wrap(steps.training(function() return lg.cross_entropy(model(x), y) end, optimizer))
    local function after(count)
      for i = 1, count do
        optimizer.lr = 1e-3 / i
        step()
      end
      collectgarbage()
      collectgarbage()
      return lg.memory().live, collectgarbage("count")
    end
    local first_loss = step():item()
    local bytes, lua_kilobytes = after(1000)
    assert.is_true(step():item() < first_loss, "the steps do nothing")
    local later_bytes, later_kilobytes = after(10000)
    assert.is_true(later_bytes <= bytes, later_bytes .. " bytes, from " .. bytes)
    -- One leaked table a step would be 500 kB. The JIT compiler's traces count here too.
    assert.is_true(
      later_kilobytes < lua_kilobytes + 400,
      later_kilobytes .. " kB, from " .. lua_kilobytes
    )
  end)
end

describe("attention at length 8,192", function()
  it("runs both passes in under 64 MiB", function()
    local before, inputs = helper.settled_bytes(), {}
    for i = 1, 3 do
      inputs[i] = lg.randn({ 1, 1, 8192, 64 }, { requires_grad = true })
    end
    local function loss(x) return lg.attention(x[1], x[2], x[3], { causal = true }):sum() end
    loss(inputs):backward()
    -- This gradient stays differentiable by the inputs.
    helper.holds(lg.grad(loss)(inputs)[3][{ 1, 1, 1 }], inputs[3].grad[{ 1, 1, 1 }])
    assert.is_true(lg.memory().peak - before < 64 * 2 ^ 20)
    -- Each query's weights sum to 1.
    helper.holds(inputs[3].grad:sum(3), lg.full({ 64 }, 8192), 1e-4)
  end)
end)

describe("3 x 3 convolution", function()
  it("keeps an infinity, and only where the window meets it", function()
    local x, weight = lg.ones({ 2, 16, 12, 12 }), lg.ones({ 16, 16, 3, 3 })
    x[{ 1, 1, 6, 6 }] = math.huge
    x, weight = x:to(helper.device), weight:to(helper.device)
    local y, pullback = lg.vjp(function(w) return lg.conv2d(x, w, nil, { padding = 1 }) end, weight)
    assert.equal(16 * 9, y:eq(math.huge):sum():item())
    assert.equal(16 * 9, pullback(lg.ones_like(y)):eq(math.huge):sum():item())
  end)
end)
