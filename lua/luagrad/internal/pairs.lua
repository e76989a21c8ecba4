-- The library's `pairs`. LuaJIT has a bytecode for loops over its own `next`, and when it gives up
-- compiling one, that loop can skip entries (its issues 827 and 1510). Any other iterator is safe.
local next = require("luagrad.internal.next")

---@generic K, V
---@param node table<K, V>
---@return fun(node: table<K, V>, key?: K): K, V
---@return table<K, V>
return function(node) return next, node end
