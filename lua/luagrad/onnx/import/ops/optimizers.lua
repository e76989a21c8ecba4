-- The optimizers' steps of ONNX's training domain, as pure functions.
local fail = require("luagrad.internal.errors").fail
local op = require("luagrad.onnx.import.op")

--- The inputs are all the weights, then all the gradients, then each kind of state. The outputs are
--- in the same order, without the gradients.
---@param name string
---@param attributes string
---@param states integer
---@param step fun(a: table, ...: luagrad.Tensor): ... Of the rate, a weight, its gradient and state
local function optimizer(name, attributes, states, step)
  op(
    "ai.onnx.preview.training." .. name,
    "rate step:number tensors* | norm_coefficient=0 " .. attributes,
    function(a, rate, ...)
      local tensors, results = { ... }, {}
      local count = #tensors / (states + 2)
      if count % 1 ~= 0 then fail("each weight needs a gradient and %d states", states) end
      for i = 1, count do
        local x = tensors[i]
        local g = tensors[count + i] + x * a.norm_coefficient
        local stepped = { step(a, rate, x, g, tensors[2 * count + i], tensors[3 * count + i]) }
        for j, y in ipairs(stepped) do
          results[(j - 1) * count + i] = y
        end
      end
      return unpack(results, 1, (states + 1) * count)
    end
  )
end

optimizer("Adagrad", "decay_factor=0 epsilon=1e-6", 1, function(a, rate, x, g, squares)
  squares = squares + g:square()
  return x - rate / (1 + a.step * a.decay_factor) * g / (squares:sqrt() + a.epsilon), squares
end)

optimizer("Momentum", "alpha! beta! mode=standard/nesterov", 1, function(a, rate, x, g, velocity)
  velocity = velocity * a.alpha + g * (a.step > 0 and a.beta or 1)
  return x - rate * (a.mode == "nesterov" and g + velocity * a.alpha or velocity), velocity
end)

optimizer(
  "Adam",
  "alpha=0.9 beta=0.999 epsilon=1e-6 norm_coefficient_post=0",
  2,
  function(a, rate, x, g, mean, squares)
    mean, squares = mean * a.alpha + g * (1 - a.alpha), squares * a.beta + g:square() * (1 - a.beta)
    if a.step > 0 then rate = rate * (math.sqrt(1 - a.beta ^ a.step) / (1 - a.alpha ^ a.step)) end
    return (x - rate * mean / (squares:sqrt() + a.epsilon)) * (1 - a.norm_coefficient_post),
      mean,
      squares
  end
)
