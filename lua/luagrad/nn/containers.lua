-- Modules that users put together.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local errors = require("luagrad.internal.errors")
local handle = require("luagrad.internal.handle")
local layer = require("luagrad.nn.layer")
local members = require("luagrad.nn.members")
local module = require("luagrad.nn.module")

---@class luagrad.nn
local nn = {}

--- Makes a class of modules. Calling the class runs your `init(self, ...)`, and calling a module
--- runs your `forward(self, ...)`. The float tensors that `init` stores, in plain tables too,
--- become parameters and require gradients, unless they are marked `nn.buffer`.
--- ```lua
--- local Scale = nn.module("Scale")
--- function Scale:init(size) self.gain = lg.ones(size) end
--- function Scale:forward(x) return x * self.gain end
--- print(Scale(3)(lg.range(1, 3)))
--- ```
---@param name string
---@return luagrad.Module|any class
function nn.module(name)
  local class = module.class(check.string(name, "the name"))
  getmetatable(class).__call = define.caller(name, function(_, ...)
    local self = module.new(class)
    if class.init then
      class.init(self, ...)
    elseif select("#", ...) > 0 then
      errors.fail("takes no arguments, as it has no init method")
    end
    module.adopt(self)
    return self
  end)
  return class
end

--- Marks a tensor as a module's state that is saved and moved with it, but not trained. With
--- `persistent = false` it stays out of the state dict.
--- ```lua
--- local Counter = nn.module("Counter")
--- function Counter:init() self.total = nn.buffer(lg.zeros(1)) end
--- ```
---@param x luagrad.Tensor
---@param options? { persistent?: boolean }
---@return luagrad.Tensor x
function nn.buffer(x, options) return module.mark_buffer(x, options) end

local Sequential, forgetful = module.class("Sequential"), module.forgetful

---@param member any
---@return boolean
local function forgets(member)
  if type(member) ~= "table" or rawget(member, "_hooks") then return false end
  if member.forward ~= Sequential.forward then return forgetful[member.forward] end
  for i = 1, #member do
    if not forgets(member[i]) then return false end
  end
  return true
end

---@param x any
---@param ... any
---@return any ...
function Sequential:forward(x, ...)
  local count = #self
  if count == 0 then return x, ... end
  if count == 1 then return self[1](x, ...) end
  -- A value that only built-in layers have seen is freed without waiting for the collector.
  local value = self[1](x, ...)
  local unseen = forgets(self[1]) and not rawequal(value, x)
  for i = 2, count do
    local member = self[i]
    local result, second = member(value)
    if not forgets(member) then
      unseen = false
    elseif not rawequal(result, value) then
      if unseen then handle.drop(value) end
      unseen = true
    end
    if i == count and type(second) ~= "nil" then return result, second end
    value = result
  end
  return value
end

--- Calls modules or functions in turn, each on the first result of the one before. `model[i]` is
--- a member, and `#model` their number.
--- ```lua
--- local model = nn.Sequential { nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2) }
--- print(model(lg.randn(5, 4)).shape, model[1].weight.shape)
--- ```
---@param layers (luagrad.Module|function)[]
---@param ... luagrad.Module|function The members may also be given one by one
---@return luagrad.Module
function nn.Sequential(layers, ...)
  if members.is_module(layers) or type(layers) == "function" or select("#", ...) > 0 then
    layers = { layers, ... }
  end
  local self = module.new(Sequential)
  for i, member in ipairs(check.list(layers or {}, "the layers", check.callable)) do
    local class = type(member) == "table" and rawget(member, "_class_name") or layer.names[member]
    if class then errors.fail("layer %d is the class %s; call it to make a module", i, class) end
    self[i] = member
  end
  return self
end

local Identity = layer.class("Identity", function(_, x) return x end)

--- Returns its input. It stands in for a layer that is left out.
--- ```lua
--- print(nn.Identity()(lg.ones(2)))
--- ```
---@return luagrad.Module
function nn.Identity() return layer.new(Identity) end

layer.publish(nn, { module = { "name" }, buffer = { "x" } })
