-- The library's `next`. Some LuaJITs that call themselves a beta, as Debian 12's does, can compile
-- a call of their own into code that crashes (LuaJIT's issue 829). There it stays interpreted.
local builtin = next

---@generic K, V
---@param node table<K, V>
---@param key? K
---@return K?
---@return V?
local function next(node, key) return builtin(node, key) end
if jit.version:find("beta") then jit.off(next) end

return next
