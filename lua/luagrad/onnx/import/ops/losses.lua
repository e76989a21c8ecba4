-- Losses.
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

local SIGNATURE = "x labels weight? | ignore_index reduction=mean/sum/none"

---@param a table
---@param x luagrad.Tensor
---@param labels luagrad.Tensor
---@param weight? luagrad.Tensor
---@return luagrad.Tensor
local function nll(a, x, labels, weight)
  local options = {
    reduction = a.reduction,
    weight = weight,
    ignore_index = a.ignore_index and a.ignore_index + 1,
  }
  return lg.nll_loss(x, labels:to("int64") + 1, options):to(x.dtype)
end

op("NegativeLogLikelihoodLoss", SIGNATURE, nll)
op("SoftmaxCrossEntropyLoss", SIGNATURE, function(a, x, ...)
  local logs = x:log_softmax(2)
  return nll(a, logs, ...), logs
end)
