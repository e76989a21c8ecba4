-- lg.nn itself, apart from init.lua so that each family of layers can fill it.
local hints = require("luagrad.internal.hints")

--- Layers, and the means to build models from them.
---@class luagrad.nn
local nn = {}
return setmetatable(nn, { __index = hints.on_missing("nn") })
