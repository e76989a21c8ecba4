-- The library's `pairs`. LuaJIT has a bytecode for loops over its own `next`, and when it gives up
-- compiling one, that loop can skip entries (its issues 827 and 1510). Any other iterator is safe.
local next = next

---@param node table
---@param key any
---@return any key
---@return any value
local function step(node, key) return next(node, key) end

---@generic K, V
---@param node table<K, V>
---@return fun(node: table<K, V>, key?: K): K, V
---@return table<K, V>
return function(node) return step, node end
