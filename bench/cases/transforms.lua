-- Two pairs to compare with each other too: vmap against a loop for time, and a checkpointed
-- network against a plain one for memory.
local data = require("bench.data")
local lg = require("luagrad")

local EXAMPLES, LAYERS, BLOCK = 32, 64, 8

local function example_loss(p, x, y)
  local hidden = lg.linear(lg.linear(x, p[1], p[2]):tanh(), p[3], p[4]):tanh()
  return lg.mse_loss(lg.linear(hidden, p[5], p[6]), y)
end

local function examples()
  local parameters = {}
  for i, shape in ipairs({ { 16, 2 }, { 16 }, { 16, 16 }, { 16 }, { 1, 16 }, { 1 } }) do
    parameters[i] = data.uniform("p" .. i, shape, -0.5, 0.5)
  end
  local x, y = data.uniform("x", { EXAMPLES, 2 }, -1, 1), data.uniform("y", { EXAMPLES, 1 }, -1, 1)
  return parameters, x, y
end

local function per_example()
  local gradients = lg.vmap(lg.grad(example_loss), { in_dims = { false, 1, 1 } })
  return function(...) return unpack(gradients(...)) end, examples()
end

local function per_example_loop()
  local gradient = lg.grad(example_loss)
  return function(parameters, x, y)
    local rows = { {}, {}, {}, {}, {}, {} }
    for i = 1, EXAMPLES do
      for k, found in ipairs(gradient(parameters, x[i], y[i])) do
        rows[k][i] = found
      end
    end
    for k = 1, #rows do
      rows[k] = lg.stack(rows[k], 1)
    end
    return unpack(rows)
  end,
    examples()
end

local function deep(wrap)
  local weights = {}
  for i = 1, LAYERS do
    weights[i] = data.variable("w" .. i, { 128, 128 }, -0.16, 0.16)
  end
  local block = wrap(function(x, first)
    for i = first, first + BLOCK - 1 do
      x = lg.linear(x, weights[i]):tanh()
    end
    return x
  end)
  return function(x)
    for first = 1, LAYERS, BLOCK do
      x = block(x, first)
    end
    return lg.gradients({ (x * x):sum() }, weights, { retain_graph = false })[1]
  end,
    data.uniform("x", { 4096, 128 }, -1, 1)
end

return {
  { name = "per_example", make = per_example, target = { eager = 1 } },
  { name = "per_example_loop", make = per_example_loop },
  {
    name = "deep",
    make = function()
      return deep(function(f) return f end)
    end,
  },
  { name = "deep_checkpoint", make = function() return deep(lg.checkpoint) end },
}
