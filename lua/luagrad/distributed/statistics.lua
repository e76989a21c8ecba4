-- Keeps batch norm's running statistics the same in every rank: the mean of what each has seen.
local collectives = require("luagrad.distributed.collectives")
local define = require("luagrad.internal.define")
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local scope = require("luagrad.internal.scope")
local world = require("luagrad.distributed.world")

--- The layers are held weakly, and their tensors by handles of our own, so that a model can be
--- freed, and yet what a rank sends does not depend on when its collector has run.
---@class luagrad.Statistics
---@field tensors luagrad.Tensor[]
---@field layers table<integer, luagrad.Module?> For each tensor

local statistics = {}

---@param models luagrad.Module[]
---@return luagrad.Statistics
function statistics.find(models)
  local tensors, layers, seen = {}, setmetatable({}, { __mode = "v" }), {}
  for _, model in ipairs(models) do
    for _, member in ipairs(members.sorted(model)) do
      local layer, name, key = member.owner, member.own_name, handle.key(member.value)
      local is_running = name == "running_mean" or name == "running_var"
      if is_running and layer._class_name:find("^BatchNorm") and not seen[key] then
        tensors[#tensors + 1], seen[key] = scope.keep(handle.copy(member.value)), true
        layers[#tensors] = layer
      end
    end
  end
  return { tensors = tensors, layers = layers }
end

---@param found luagrad.Statistics
local function average(found)
  for i, sum in ipairs(collectives.all_reduce(found.tensors)) do
    local layer = found.layers[i]
    if layer and layer.training then found.tensors[i]:copy_(sum:div_(world.size)) end
  end
end

---@type fun(found: luagrad.Statistics)
statistics.average = define.op("backward", function(found)
  if #found.tensors > 0 then modes.no_grad(average, found) end
end)

return statistics
