-- Loads the package's modules once in a Lua state. The FFI's types cannot be declared again, so
-- when a host clears package.loaded to reload its scripts, `require` must find the same modules.
local finally = require("luagrad.internal.finally")
local pairs = require("luagrad.internal.pairs")

-- `modules` has those that have been loaded, by name.
local loader = { modules = {} }

--- Whether this is what `require` leaves for an unfinished module, to refuse a second try.
---@param module any
---@return boolean
local function is_placeholder(module)
  return type(module) == "number" or type(module) == "userdata" and not getmetatable(module)
end

--- Puts the modules that have been loaded in package.preload.
function loader.remember()
  for name, module in pairs(package.loaded) do
    if type(name) == "string" and name:find("^luagrad%.") and not package.preload[name] then
      if is_placeholder(module) then
        package.loaded[name] = nil
      else
        loader.modules[name] = module
        package.preload[name] = function() return module end
      end
    end
  end
end
jit.off(loader.remember) -- See internal/pairs.lua.

--- `require`, for a module that is loaded at its first use.
---@param name string
---@return any
function loader.require(name)
  return package.preload[name] and require(name) or finally(loader.remember, require, name)
end

--- The `__index` of a table that `modules` add their own names to.
---@param modules table<string, string> The module of each name
---@param otherwise fun(self: table, name: any): any
---@return fun(self: table, name: any): any
function loader.on_missing(modules, otherwise)
  return function(self, name)
    if not modules[name] then return otherwise(self, name) end
    loader.require(modules[name])
    return rawget(self, name)
  end
end

return loader
