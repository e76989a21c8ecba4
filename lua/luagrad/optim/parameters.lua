-- Reads what users give as parameters.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

--- A module stands for its parameters, without its buffers.
---@param value any
---@param copies table<table, table> Of the tables met so far
---@param depth integer
---@return luagrad.Tree
local function expand(value, copies, depth)
  if members.is_module(value) then return value:parameters() end
  if type(value) ~= "table" then return value end
  if copies[value] then return copies[value] end
  tree.check_depth(depth)
  copies[value] = {}
  for key, item in pairs(value) do
    copies[value][key] = expand(item, copies, depth + 1)
  end
  return copies[value]
end

--- The distinct tensors of a tree or a module, which must be float leaves.
---@param value any
---@return luagrad.Tensor[]
return function(value)
  if type(value) ~= "table" and not handle.is_tensor(value) then
    check.refuse(value, "the parameters", "a list of tensors, such as model:parameters()")
  end
  local parameters = tree.leaves(expand(value, {}, 1))
  for i, parameter in ipairs(parameters) do
    if not check.FLOATS[parameter.dtype] then
      fail("parameter %d is %s, not a float", i, parameter.dtype)
    end
    local op = engine.made_by(parameter)
    if op then
      fail(
        "parameter %d is the result of %s, so it never gets a gradient; "
          .. "detach it, then set requires_grad",
        i,
        op
      )
    end
  end
  return parameters
end
