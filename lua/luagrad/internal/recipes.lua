-- For each object that cannot be copied to a worker's Lua state, the public function that made it
-- and then its arguments, with which the worker makes its own.
---@type table<any, any[]>
local recipes = setmetatable({}, { __mode = "k" })
return recipes
