-- Stands for a tensor that is still in an open file, so that a model loads one tensor at a time.
local shape = require("luagrad.internal.shape")

local stored = {}

---@class luagrad.StoredTensor
---@field shape luagrad.Shape
---@field read fun(): luagrad.Tensor Each call may read the file again
local StoredTensor = {}

---@param sizes integer[]
---@param read fun(): luagrad.Tensor
---@return luagrad.StoredTensor
function stored.new(sizes, read)
  return setmetatable({ shape = shape.new({ unpack(sizes) }), read = read }, StoredTensor)
end

---@param value any
---@return boolean
function stored.is(value) return type(value) == "table" and getmetatable(value) == StoredTensor end

return stored
