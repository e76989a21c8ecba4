-- What the losses share.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

local loss = { REDUCTIONS = { "mean", "sum", "none" } }

--- A column less a row would silently become a matrix, so losses never broadcast.
---@param input any
---@param target any
function loss.check_shapes(input, target)
  if check.tensor(input, "input").shape == check.tensor(target, "target").shape then return end
  fail(
    "the input has shape %s and the target %s; losses never broadcast",
    input.shape,
    target.shape
  )
end

---@param losses luagrad.Tensor
---@param reduction? string The mean unless given
---@return luagrad.Tensor
function loss.reduce(losses, reduction)
  if reduction == "none" then return losses end
  return reduction == "sum" and engine.sum(losses) or engine.mean(losses)
end

return loss
