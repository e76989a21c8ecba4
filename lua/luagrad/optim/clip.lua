-- Limits on gradients.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local parameters_of = require("luagrad.optim.parameters")

---@class luagrad.optim
local optim = {}

local HALVES = { float16 = true, bfloat16 = true }

---@param parameters any
---@return luagrad.Tensor[]
local function gradients_of(parameters)
  local gradients = {}
  for _, parameter in ipairs(parameters_of(parameters)) do
    gradients[#gradients + 1] = parameter.grad
  end
  return gradients
end

--- Scales the gradients down together, if need be, until the norm of them all is `max_norm`. It
--- reads no value, so it compiles.
--- ```lua
--- local model = nn.Linear(3, 2)
--- model(lg.randn(4, 3)):sum():backward()
--- print(lg.optim.clip_grad_norm(model:parameters(), 1))
--- ```
---@param parameters luagrad.Tree
---@param max_norm number
---@param options? { norm_type?: number } 2 unless given; it may be math.huge
---@return luagrad.Tensor norm From before the clipping
function optim.clip_grad_norm(parameters, max_norm, options)
  local p = check.options(options, { norm_type = true }).norm_type or 2
  local gradients, power = gradients_of(parameters), { p = check.number(p, "norm_type", 2 ^ -1022) }
  check.number(max_norm, "max_norm", 0)
  if #gradients == 0 then return lg.tensor(0) end
  return modes.no_grad(function()
    local parts, device = {}, gradients[1].device
    for i, gradient in ipairs(gradients) do
      local wide = HALVES[gradient.dtype] and gradient:to("float32") or gradient
      -- Squares are summed at once, to save a root for each tensor.
      local part = p == 2 and engine.sum_of_powers(wide, nil, false, true) or wide:norm(nil, power)
      parts[i] = part.device == device and part or part:to(device)
    end
    local stacked = lg.stack(parts, 1)
    local norm = p == 2 and stacked:sum():sqrt() or stacked:norm(nil, power)
    local factor = lg.minimum(max_norm / (norm + 1e-6), 1)
    for _, gradient in ipairs(gradients) do
      gradient:mul_(gradient.device == device and factor or factor:to(gradient.device))
    end
    return norm
  end)
end

--- Limits each element of the gradients to between -limit and limit.
--- ```lua
--- lg.optim.clip_grad_value(nn.Linear(3, 2):parameters(), 0.5)
--- ```
---@param parameters luagrad.Tree
---@param limit number
function optim.clip_grad_value(parameters, limit)
  check.number(limit, "limit", 0)
  for _, gradient in ipairs(gradients_of(parameters)) do
    modes.no_grad(function() gradient:copy_(gradient:clamp(-limit, limit)) end)
  end
end

return optim
