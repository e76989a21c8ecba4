-- lg.data: reading data sets, and taking batches from them.
local hints = require("luagrad.internal.hints")
local pairs = require("luagrad.internal.pairs")

---@class luagrad
---@field data luagrad.data

--- Data sets, and the batches that they give.
---@class luagrad.data
---@field transforms luagrad.data.transforms
local data = {}

-- Each file gives some of the functions.
for part in ("batches csv folder hdf5 idx image json shards splits tokens wav"):gmatch("%S+") do
  for name, f in pairs(require("luagrad.data." .. part)) do
    data[name] = f
  end
end
data.transforms = require("luagrad.data.transforms")

return setmetatable(data, { __index = hints.on_missing("data") })
