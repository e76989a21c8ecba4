-- The model that each host runs: it tells whether a point lies inside the unit circle.
local lg = require("luagrad")
local nn = lg.nn

local circle = {}

---@return luagrad.Module
local function new_model()
  local layers = { nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1) }
  return nn.Sequential(layers)
end

---@param model luagrad.Module
---@param points luagrad.Tensor
---@return luagrad.Tensor
local function probability(model, points) return model((points / 2):tanh()):sigmoid() end

---@param pause? fun() Called after each step
---@return table weights
function circle.train(pause)
  local model = new_model()
  local optimizer = lg.optim.Adam(model:parameters(), { lr = 0.03 })
  local step = lg.compile(function()
    local points = lg.randn(64, 2)
    local is_inside = points:square():sum(2, { keepdim = true }):lt(1):to("float32")
    optimizer:zero_grad()
    lg.mse_loss(probability(model, points), is_inside):backward()
    optimizer:step()
  end)
  for _ = 1, 300 do
    step()
    if pause then pause() end
  end
  return model:state_dict()
end

---@param weights table
---@return fun(x: number, y: number): number probability
function circle.predictor(weights)
  local model = new_model()
  model:load_state_dict(weights)
  local forward = lg.compile(function(point) return probability(model, point) end)
  local function predict(x, y) return lg.no_grad(forward, lg.tensor({ { x, y } })):item() end
  predict(0, 0) -- Warms up: the first call traces the function and finds its kernels.
  return predict
end

return circle
