-- lg.nn itself, apart from init.lua so that each family of layers can fill it.

--- Layers, and the means to build models from them.
---@class luagrad.nn
local nn = {}
return nn
