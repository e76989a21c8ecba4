-- The gradient of each example's loss, from one batched pass, and a use for them: clipping each
-- before they are averaged, as differentially private training does.
local lg = require("luagrad")
local nn = lg.nn

lg.seed(1)
local model =
  nn.Sequential({ nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1) })
local inputs, targets = lg.randn(8, 2), lg.randn(8, 1)

-- A model is a tree of tensors, so its gradient is one too. The model is not mapped; the rest are.
local function loss(m, input, target) return lg.mse_loss(m(input), target) end
local per_example = lg.vmap(lg.grad(loss), { in_dims = { false, 1, 1 } })
local gradients = lg.no_grad(per_example, model, inputs, targets)
print("first layer's gradients:", gradients[1].weight.shape)

local squares = 0
lg.tree_map(function(g) squares = squares + (g * g):reshape(#g, -1):sum(2) end, gradients)
local norms = lg.sqrt(squares)
print("each example's norm:\n" .. norms)

local scales = lg.minimum(1 / norms, 1)
local clipped = lg.tree_map(function(g) return lg.vmap(lg.mul)(g, scales):mean(1) end, gradients)
print("last layer's clipped mean:\n" .. clipped[5].weight)
