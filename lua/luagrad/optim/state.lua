-- An optimizer's state as a tree that can be saved:
-- { format, optimizer = "Adam", lr, groups = { settings, ... }, state = { { exp_avg }, ... } }
local Group = require("luagrad.optim.group")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")

local state = { FORMAT = 1 }

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function clone(x) return x:clone() end

---@param optimizer luagrad.Optimizer
---@return table
function state.save(optimizer)
  local groups, states = {}, {}
  for i, group in ipairs(optimizer._groups) do
    groups[i] = tree.map(group.settings, clone)
    groups[i].lr_scale = group:setting("lr_scale")
    for _, slot in ipairs(group.slots) do
      states[#states + 1] = tree.map(slot.state, clone)
    end
  end
  return {
    format = state.FORMAT,
    optimizer = optimizer._kind.name,
    lr = optimizer.lr,
    groups = groups,
    state = states,
  }
end

---@param saved any
---@param name string
function state.check_header(saved, name)
  local format = check.table(saved, "the state").format
  if type(format) ~= "number" or type(saved.optimizer) ~= "string" then
    fail("this is not an optimizer's state_dict")
  end
  if format > state.FORMAT then fail("the state has format %d, from a newer luagrad", format) end
  if saved.optimizer ~= name then fail("the state is %s's, not %s's", saved.optimizer, name) end
end

--- Values are copied into the tensors that are there, which compiled steps hold.
---@param optimizer luagrad.Optimizer
---@param saved table
---@param read_settings fun(group: luagrad.Group, saved: table): table
function state.load(optimizer, saved, read_settings)
  local groups, count = optimizer._groups, #optimizer:parameters()
  check.amount(saved.lr, "the saved lr")
  check.list(saved.groups, "the saved groups", check.table)
  check.list(saved.state, "the saved state", check.table)
  if #saved.groups ~= #groups or #saved.state ~= count then
    fail(
      "the state has %d parameters in %d groups, not %d in %d",
      #saved.state,
      #saved.groups,
      count,
      #groups
    )
  end

  -- Whatever can fail is tried first, on stand-ins for the groups.
  local trials, position = {}, 0
  for g, group in ipairs(groups) do
    local trial = Group.new(group.name, group.make_rule, optimizer.groups[g].params)
    trial:configure(read_settings(group, saved.groups[g]))
    for i, slot in ipairs(trial.slots) do
      position = position + 1
      local given = saved.state[position]
      if next(given) or next(group.slots[i].state) then trial:prepare(slot, false) end
      for name, x in pairs(next(given) and slot.state or {}) do
        local what = ("%s of parameter %d"):format(name, position)
        if check.tensor(given[name], what).shape ~= x.shape then
          fail("%s is %s, not %s", what, given[name].shape, x.shape)
        end
        x:copy_(given[name]:detach())
      end
    end
    trials[g] = trial
  end

  for g, group in ipairs(groups) do
    local trial = trials[g]
    group:configure(trial.settings)
    for i, slot in ipairs(group.slots) do
      for name, x in pairs(trial.slots[i].state) do
        slot.state[name] = slot.state[name] or x
        slot.state[name]:copy_(x)
      end
    end
  end
end

return state
