-- Limits on gradients.
local check = require("luagrad.internal.check")
local elements_of = require("luagrad.sparse.gradient").elements
local engine = require("luagrad.internal.engine")
local floats = require("luagrad.internal.floats")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local parameters_of = require("luagrad.optim.parameters")

---@class luagrad.optim
local optim = {}

local rescale

---@param parameters any
---@return luagrad.Tensor[]
---@return luagrad.Dtype # That of their norm
local function gradients_of(parameters)
  local gradients, dtype = {}, "float32"
  for _, parameter in ipairs(parameters_of(parameters)) do
    gradients[#gradients + 1] = elements_of(parameter)
    local is_wide = parameter.dtype == "float64" or parameter.dtype == "complex128"
    if is_wide and engine.has_grad(parameter) then dtype = "float64" end
  end
  return gradients, dtype
end

--- Scales the gradients down together, if need be, until the norm of them all is `max_norm`. It
--- never waits for a GPU, and it compiles.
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
  local gradients, dtype = gradients_of(parameters)
  local power = { p = check.number(p, "norm_type", 2 ^ -1022) }
  check.number(max_norm, "max_norm", 0)
  if #gradients == 0 then return lg.tensor(0) end
  local device = gradients[1].device
  -- The squares of narrower floats fit in float64, which saves a root for each tensor.
  local sums_squares = p == 2 and dtype == "float32"
  rescale = rescale or engine.formula_parse("clip_grad_norm", "x a b", "x * a * b")
  return modes.no_grad(function()
    local parts = {}
    for i, gradient in ipairs(gradients) do
      if check.is_complex(gradient) then gradient = gradient:abs() end
      local part = sums_squares and engine.sum_of_powers(gradient, nil, false, true)
        or gradient:to("float64"):norm(nil, power)
      parts[i] = part.device == device and part or part:to(device)
    end
    local stacked = lg.stack(parts, 1)
    local norm = sums_squares and stacked:sum():sqrt() or stacked:norm(nil, power)
    -- PyTorch's 1e-6 would swamp a tiny limit.
    local padded = norm + (max_norm < 1e-3 and 0 or 1e-6)
    local factor = lg.where(padded:le(max_norm), 1, max_norm / padded)
    -- The scale is applied as two factors, since it may be too small for float32 when the products
    -- are not.
    local first = factor:maximum(2 ^ -100)
    local a, b = first:to(dtype), (factor / first):to(dtype)
    local needs_both = device ~= "cpu" or not engine.has_values(b) or b:item() ~= 1
    for _, gradient in ipairs(gradients) do
      local at = gradient.device
      if needs_both or at ~= device then
        engine.map_into(rescale, { gradient }, { gradient, a:to(at), b:to(at) })
      else
        gradient:mul_(a)
      end
    end
    return norm:to(dtype)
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
  for _, gradient in ipairs((gradients_of(parameters))) do
    gradient = floats.as_reals(gradient)
    modes.no_grad(function() gradient:copy_(gradient:clamp(-limit, limit)) end)
  end
end

return optim
