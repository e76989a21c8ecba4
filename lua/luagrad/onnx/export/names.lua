-- Names the tensors that a traced function read from outside.
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")

--- A module's tensors have their names in its state dict, after its variable's if there are several
--- modules. Any other has the name of its variable.
---@param reads luagrad.Node[] In the order of reading, so a module comes before its parts
---@return fun(x: luagrad.Tensor): string?
return function(reads)
  local names, is_part, roots = {}, {}, {}
  for _, read in ipairs(reads) do
    if members.is_module(read.value) and not is_part[read.value] then
      is_part[read.value], is_part[members.uncompiled(read.value)] = true, true
      local tensors, modules = members.find(read.value)
      for _, member in ipairs(modules) do
        is_part[member.value] = true
      end
      roots[#roots + 1] = tensors[1] and { name = read.name, tensors = tensors }
    end
  end
  local function name(x, text) names[handle.key(x)] = names[handle.key(x)] or text end
  for _, root in ipairs(roots) do
    for _, member in ipairs(root.tensors) do
      name(member.value, (roots[2] and root.name .. "." or "") .. member.name)
    end
  end
  for _, read in ipairs(reads) do
    if handle.is_tensor(read.value) then name(read.value, read.name) end
  end
  return function(x) return names[handle.key(x)] end
end
