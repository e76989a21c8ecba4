-- Required before luagrad, this forces a full collection before each call into the engine, so that
-- a handle which is not held for long enough is freed in time to matter.
assert(not package.loaded.luagrad, "luagrad is already loaded")
local C = require("luagrad.internal.native")

local function enter(context)
  collectgarbage()
  return C.lg_enter(context)
end

package.loaded["luagrad.internal.native"] = setmetatable({ lg_enter = enter }, { __index = C })
