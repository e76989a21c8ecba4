local check = require("luagrad.internal.check")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local tree = require("luagrad.internal.tree")

--- Gives the constructor of a layer that holds no tensor, and calls `lg[op](x, size, options)`.
---@param name string
---@param op string
---@param kinds? table
---@return fun(size: any, options?: table): luagrad.Module
return function(name, op, kinds)
  local class = layer.class(name, function(self, x) return lg[op](x, self.size, self.options) end)
  return function(size, options)
    local self = layer.new(class, check.options(options, kinds or {}), size)
    self.size, self.options = tree.map(size, tostring), tree.map(options, tostring)
    return self
  end
end
