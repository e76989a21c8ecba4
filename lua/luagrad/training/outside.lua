-- The parameters that an optimizer trains and the model lacks, such as a loss's temperature.
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local write = require("luagrad.nn.state").write

--- Has the run save and restore them.
---@param run luagrad.Run
return function(run)
  local is_inside, outside, shapes = {}, {}, {}
  for _, member in ipairs((members.find(run.model))) do
    is_inside[handle.key(member.value)] = true
  end
  for _, parameter in ipairs(run.optimizer:parameters()) do
    if not is_inside[handle.key(parameter)] then
      outside[#outside + 1], shapes[#outside + 1] = parameter, tostring(parameter.shape)
    end
  end
  run.settings["a parameter outside the model"] = shapes
  run:remember("parameters outside the model", {
    state_dict = function() return outside end,
    load_state_dict = function(_, saved)
      for i, parameter in ipairs(outside) do
        modes.no_grad(write, parameter, saved[i]:to(parameter.device))
      end
    end,
  })
end
