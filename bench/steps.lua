-- The two kinds of step that cases share.
local lg = require "luagrad"

local steps = {}

--- A step that gives `f`'s value and its gradient by each input.
---@param f function
---@return fun(seed: luagrad.Tensor, ...: luagrad.Tensor): ...
function steps.with_gradients(f)
  return function(seed, ...)
    local value = f(...)
    local gradients = lg.gradients({ value }, { ... }, { seeds = { seed } })
    return value:detach(), unpack(gradients)
  end
end

---@param loss_of fun(...): luagrad.Tensor
---@param optimizer luagrad.Optimizer
---@return fun(...): luagrad.Tensor
function steps.training(loss_of, optimizer)
  return function(...)
    optimizer:zero_grad()
    local loss = loss_of(...)
    loss:backward()
    optimizer:step()
    return loss
  end
end

return steps
