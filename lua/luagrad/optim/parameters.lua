-- Reads what users give as parameters.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

--- Options that lie beside tensors would pass unseen, as a tree's other values do.
---@param node table
---@param options table<string, any> By name
local function refuse_misplaced(node, options)
  if type(node.params or node[1]) == "nil" then return end
  for key, value in pairs(node) do
    if (key == "lr" or options[key]) and key ~= "params" and #tree.leaves(value) == 0 then
      fail(
        "%s is among the parameters; options go after them, or in a list of groups: "
          .. "{ { params = ..., weight_decay = 0 }, ... }",
        key
      )
    end
  end
end

--- A module stands for its parameters, without its buffers.
---@param value any
---@param copies table<table, table> Of the tables met so far
---@param depth integer
---@param options? table<string, any>
---@return luagrad.Tree
local function expand(value, copies, depth, options)
  if members.is_module(value) then return value:parameters() end
  if type(value) ~= "table" then return value end
  if copies[value] then return copies[value] end
  tree.check_depth(depth)
  copies[value] = {}
  for key, item in pairs(value) do
    copies[value][key] = expand(item, copies, depth + 1, options)
  end
  if options then refuse_misplaced(copies[value], options) end
  return copies[value]
end

--- The tree's keys that lead to a parameter, less positions in lists, and its name in its module.
---@param parameter luagrad.Tensor
---@param path any[]
---@return string
local function name_of(parameter, path)
  local words = {}
  for _, key in ipairs(path) do
    if type(key) == "string" then words[#words + 1] = key end
  end
  local own = members.names[parameter]
  if own ~= words[#words] then words[#words + 1] = own end
  return table.concat(words, ".")
end

--- The distinct tensors of a tree or a module, which must be float leaves.
---@param value any
---@param options? table<string, any> The optimizer's, by name
---@return luagrad.Tensor[] parameters
---@return string[] names
return function(value, options)
  if type(value) ~= "table" and not handle.is_tensor(value) then
    check.refuse(value, "the parameters", "a list of tensors, such as model:parameters()")
  end
  local parameters, names = {}, {}
  tree.map(expand(value, {}, 1, options), function(x, path)
    parameters[#parameters + 1], names[#names + 1] = x, name_of(x, path)
  end)
  for i, parameter in ipairs(parameters) do
    if not check.INEXACT[parameter.dtype] then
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
  return parameters, names
end
