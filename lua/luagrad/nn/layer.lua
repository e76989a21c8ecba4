-- What the built-in layers share.
local axes = require("luagrad.internal.axes")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local module = require("luagrad.nn.module")
local pairs = require("luagrad.internal.pairs")
local shape = require("luagrad.internal.shape")
local signature = require("luagrad.nn.signature")
local tree = require("luagrad.internal.tree")

local DTYPES = {}
for _, dtype in ipairs(dtypes.list) do
  if check.INEXACT[dtype.name] then DTYPES[#DTYPES + 1] = dtype.name end
end

local layer = {
  -- The names of the constructors.
  names = {},
}

---@class luagrad.Placement
---@field dtype? luagrad.Dtype
---@field device? string

---@param name string
---@param forward fun(self: luagrad.Module, ...: any): ...
---@return luagrad.Module
function layer.class(name, forward)
  local class = module.class(name)
  class.forward, module.forgetful[forward] = forward, true
  return class
end

--- A class whose `forward` takes several ops, and so has temporaries to drop and errors of its own.
---@param name string
---@param forward fun(self: luagrad.Module, ...: any): ...
---@return luagrad.Module
function layer.composite(name, forward) return layer.class(name, define.op(name, forward)) end

---@param value any
---@return string
local function written(value)
  if type(value) ~= "table" then return check.describe(value) end
  local items = {}
  for i, item in ipairs(value) do
    items[i] = check.describe(item)
  end
  return shape.format(items)
end

--- An instance, which prints with the arguments that made it.
---@param class luagrad.Module
---@param options? table
---@param ... any
---@return luagrad.Module
function layer.new(class, options, ...)
  local self, words = module.new(class), {}
  for i, argument in ipairs({ ... }) do
    words[i] = written(argument)
  end
  for _, key in ipairs(tree.keys(options or {})) do
    if key ~= "dtype" and key ~= "device" then
      words[#words + 1] = key .. " = " .. written((options or {})[key])
    end
  end
  rawset(self, "_arguments", #words > 0 and "(" .. table.concat(words, ", ") .. ")" or nil)
  return self
end

--- Checks the options of a layer that holds tensors, which may also give their dtype and device.
---@param options any
---@param kinds table
---@return table
function layer.options(options, kinds)
  kinds.dtype, kinds.device = DTYPES, check.string
  return check.options(options, kinds)
end

--- A copy of the named options, to pass to an op.
---@param options table
---@param ... string
---@return table
function layer.pick(options, ...)
  local picked = {}
  for _, name in ipairs({ ... }) do
    picked[name] = tree.map(options[name], tostring)
  end
  return picked
end

--- A size: a whole number from 1.
---@param value any
---@param name string
---@return integer
function layer.size(value, name) return check.whole(value, name, 1) end

--- A check of one size for every axis, or of a list with one for each, that gives the list.
---@param rank integer
---@param least integer
---@return fun(value: any, name: string): integer[]
function layer.sizes(rank, least)
  return function(value, name) return axes.sizes(value, name, rank, least) end
end

--- A parameter that is filled with `value`.
---@param sizes integer[]
---@param value number
---@param options luagrad.Placement
---@return luagrad.Tensor
function layer.filled(sizes, value, options)
  local dtype = options.dtype or "float32"
  return lg.full(sizes, value, { dtype = dtype, device = options.device, requires_grad = true })
end

--- A parameter that is uniform between -bound and bound.
---@param sizes integer[]
---@param bound number
---@param options luagrad.Placement
---@return luagrad.Tensor
function layer.uniform(sizes, bound, options)
  return require("luagrad.nn.initialise").uniform_(layer.filled(sizes, 0, options), -bound, bound)
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function layer.buffer(x)
  x.requires_grad, members.marked[x] = false, true
  return x
end

--- Adds constructors to lg.nn.
---@param constructors table<string, function>
---@param signatures table<string, luagrad.Signature> By name, less any "1d", "2d" or "3d"
function layer.publish(constructors, signatures)
  local nn = require("luagrad.nn.namespace")
  for name, make in pairs(constructors) do
    nn[name] = define.caller(name, signature(make, signatures[name:gsub("%dd$", "")] or {}))
    layer.names[nn[name]] = name
  end
end

return layer
