-- lg.data: reading data sets, and taking batches from them.
local hints = require("luagrad.internal.hints")
local pairs = require("luagrad.internal.pairs")

---@class luagrad
---@field data luagrad.data

--- Data sets, held in tensors.
---@class luagrad.data
local data = {}

-- Each file gives some of the functions.
for _, part in ipairs({ "batches", "csv", "idx", "image", "json" }) do
  for name, f in pairs(require("luagrad.data." .. part)) do
    data[name] = f
  end
end

return setmetatable(data, { __index = hints.on_missing("data") })
