-- The engine's elementwise functions by name, each looked up at its first use.
local engine = require("luagrad.internal.engine")

---@type table<string, any>
local formulas = setmetatable({}, {
  __index = function(found, name)
    found[name] = engine["function"](name)
    return found[name]
  end,
})
return formulas
