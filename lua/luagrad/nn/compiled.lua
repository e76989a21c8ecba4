-- What lg.compile makes of a module: a call is compiled, and all else goes to the module itself.
local members = require("luagrad.nn.members")

local INNER = members.INNER

--- A method must get the module as `self`, and one that returns it must not lose the compilation.
---@param self table
---@param key any
---@return any
local function index(self, key)
  local module = rawget(self, INNER)
  local value = module[key]
  if type(value) ~= "function" or rawget(module, key) then return value end
  local function outwards(...)
    if rawequal((...), module) then return self, select(2, ...) end
    return ...
  end
  return function(first, ...)
    if rawequal(first, self) then first = module end
    return outwards(value(first, ...))
  end
end

---@param module luagrad.Module
---@param compiled function
---@return luagrad.Module
return function(module, compiled)
  module = members.uncompiled(module)
  return setmetatable({ [INNER] = module }, {
    _class_name = module._class_name,
    __index = index,
    __newindex = function(self, key, value) self[INNER][key] = value end,
    __len = function(self) return #self[INNER] end,
    __tostring = function(self) return tostring(self[INNER]) end,
    __call = function(self, ...)
      -- A copy by lg.tree_map has another module inside.
      local inner = rawget(self, INNER)
      return (rawequal(inner, module) and compiled or inner)(...)
    end,
  })
end
