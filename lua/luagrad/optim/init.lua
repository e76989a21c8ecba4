-- lg.optim: optimizers, schedules, clipping and loss scaling.
local define = require("luagrad.internal.define")
local hints = require("luagrad.internal.hints")
local pairs = require("luagrad.internal.pairs")

---@class luagrad
---@field optim luagrad.optim

--- Ways to update parameters from their gradients.
---@class luagrad.optim
---@field schedule luagrad.optim.schedule
local optim = {}

for _, part in ipairs({ "rules", "lbfgs", "clip", "scaler" }) do
  for name, f in pairs(require("luagrad.optim." .. part)) do
    optim[name] = define.op(name, f)
  end
end
optim.schedule = require("luagrad.optim.schedule")

return setmetatable(optim, { __index = hints.on_missing("optim") })
