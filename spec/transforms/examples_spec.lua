-- The examples of derivatives, run as a user would.
local helper = require("spec.helper")
local lg = require("luagrad")
local run = require("spec.examples")

describe("the example", function()
  it(
    "newton reaches the minimum in a few steps",
    function() assert.matches("step %d  at %(1.000000, 1.000000%)[^\n]*\n$", run("newton.lua")) end
  )

  it("oscillator solves its equation", function()
    local output = run("oscillator.lua")
    assert.is_true((tonumber(output:match("largest error (%S+)")) or 1) < 1e-3, output)
  end)

  it("wave recovers its speed", function() assert.matches("found 0.9000", run("wave.lua")) end)

  it("per_example_gradients agrees with a backward pass for each example", function()
    lg.seed(1)
    local nn = lg.nn
    local model =
      nn.Sequential({ nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1) })
    local inputs, targets, expected, mean = lg.randn(8, 2), lg.randn(8, 1), {}, 0
    for i = 1, 8 do
      model:zero_grad()
      lg.mse_loss(model(inputs[i]), targets[i]):backward()
      expected[i] = lg.optim.clip_grad_norm(model:parameters(), 1):reshape(1)
      mean = mean + model[5].weight.grad[1] / 8
    end
    expected[9] = mean
    local output, printed = run("per_example_gradients.lua"), {}
    for number in output:gmatch("%-?%d+%.%d+") do
      printed[#printed + 1] = tonumber(number)
    end
    helper.holds(lg.cat(expected), printed, 1e-4)
  end)
end)
