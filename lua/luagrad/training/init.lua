-- lg.train: the trainer, its extensions, and the parts that also serve a loop of your own.
local define = require("luagrad.internal.define")
local pairs = require("luagrad.internal.pairs")

---@class luagrad
---@field train luagrad.train

--- Runs that evaluate, log, save and resume by themselves.
---@class luagrad.train
local train = {}

for _, part in ipairs({
  "fit",
  "evaluate",
  "extensions",
  "best",
  "meters",
  "average",
  "tensorboard",
}) do
  local module = require("luagrad.training." .. part)
  for name, f in pairs(module.public or module) do
    train[name] = define.caller(name, f)
  end
end

return train
