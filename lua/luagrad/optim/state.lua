-- An optimizer's state as a tree that can be saved:
-- { format, optimizer = "Adam", lr, defaults, groups = { settings, ... }, sizes (of the groups),
--   names, state = { { exp_avg }, ... } }. `defaults`, `sizes` and `names` may be absent.
local Group = require("luagrad.optim.group")
local casts = require("luagrad.internal.casts")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local names = require("luagrad.optim.names")
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")
local watch = require("luagrad.internal.watch")

local state = { FORMAT = 1 }

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function clone(x) return x:clone() end

---@param optimizer luagrad.Optimizer
---@return string[]
local function names_of(optimizer)
  local list = {}
  for _, group in ipairs(optimizer._groups) do
    for _, slot in ipairs(group.slots) do
      list[#list + 1] = slot.name
    end
  end
  return list
end

---@param group luagrad.Group
---@param slot luagrad.Slot
---@return table<string, luagrad.Tensor>
local function copy_state(group, slot)
  local copies = {}
  -- An option that was set since the last step may call for more.
  for name in pairs(next(slot.state) and group:state_names(slot.parameter) or {}) do
    local x = slot.state[name]
    copies[name] = x and x:clone() or group:first_state(slot.parameter, name)
  end
  return copies
end

---@param optimizer luagrad.Optimizer
---@return table
function state.save(optimizer)
  local groups, sizes, states = {}, {}, {}
  for i, group in ipairs(optimizer._groups) do
    groups[i] = tree.map(group.settings, clone)
    groups[i].lr_scale, sizes[i] = group:setting("lr_scale"), #group.slots
    for _, slot in ipairs(group.slots) do
      states[#states + 1] = copy_state(group, slot)
    end
  end
  return {
    format = state.FORMAT,
    optimizer = optimizer._kind.name,
    lr = optimizer.lr,
    defaults = tree.map(optimizer._settings, clone),
    groups = groups,
    sizes = sizes,
    names = names_of(optimizer),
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

--- A copy of a saved tensor that suits `like`.
---@param saved any
---@param like luagrad.Tensor
---@param what string
---@return luagrad.Tensor
function state.read_tensor(saved, like, what)
  if check.tensor(saved, what).shape ~= like.shape then
    fail("%s is %s, not %s", what, saved.shape, like.shape)
  end
  if (like.device == "meta") ~= (saved.device == "meta") then
    fail("%s cannot go from %s to %s: meta holds no values", what, saved.device, like.device)
  end
  local copy = lg.tensor(saved, { dtype = like.dtype, device = like.device })
  local loss = casts.loss(saved, copy)
  if loss then fail("%s %s", what, loss) end
  return copy
end

---@param trial luagrad.Group With the saved settings
---@param slot luagrad.Slot
---@param given table Empty for a parameter that has never been trained
---@param position integer
---@return table<string, luagrad.Tensor>
local function read_slot(trial, slot, given, position)
  local values = {}
  local has_state = next(given) or next(slot.state)
  for name in pairs(has_state and trial:state_names(slot.parameter) or {}) do
    local first, what =
      trial:first_state(slot.parameter, name), name .. " of parameter " .. position
    values[name] = next(given) and state.read_tensor(given[name], first, what) or first
  end
  return values
end
read_slot = define.op("load_state_dict", read_slot)

---@param optimizer luagrad.Optimizer
---@param saved table
---@param merged fun(base: table, changes: table): table Checks settings
function state.load(optimizer, saved, merged)
  local groups, own = optimizer._groups, names_of(optimizer)
  check.amount(saved.lr, "the saved lr")
  check.list(saved.groups, "the saved groups", check.table)
  check.list(saved.state, "the saved state", check.table)
  if #saved.groups ~= #groups or #saved.state ~= #own then
    fail(
      "the state has %d parameters in %d groups, not %d in %d",
      #saved.state,
      #saved.groups,
      #own,
      #groups
    )
  end

  -- Whatever can fail comes before the first change.
  local defaults = merged(optimizer._settings, check.table(saved.defaults or {}, "the defaults"))
  local sizes = check.list(saved.sizes or {}, "the saved sizes", check.whole)
  local order, settings, rates, values, before = names.match(saved.names, own), {}, {}, {}, 0
  for g, group in ipairs(groups) do
    local size, trial = #group.slots, Group.new(group.name, group.make_rule, {}, {})
    if (sizes[g] or size) ~= size then
      fail("the state has %d parameters in group %d, not %d", sizes[g], g, size)
    end
    settings[g] = merged(group.settings, saved.groups[g])
    trial:configure(settings[g])
    local device = size > 0 and group.slots[1].parameter.device or nil
    rates[g] = lg.full({}, saved.lr * settings[g].lr_scale, { dtype = "float64", device = device })
    for i, slot in ipairs(group.slots) do
      local from = order[before + i]
      if from <= before or from > before + size then
        fail('parameter "%s" is in group %d, but was saved in another', slot.name, g)
      end
      values[slot] = read_slot(trial, slot, saved.state[from], before + i)
    end
    before = before + size
  end

  watch.write(optimizer, "_rate", saved.lr)
  for name, value in pairs(defaults) do
    watch.write(optimizer._settings, name, value)
  end
  for g, group in ipairs(groups) do
    group:configure(settings[g])
    group:set_rate(rates[g])
    watch.write(group, "rate", saved.lr * settings[g].lr_scale)
    for _, slot in ipairs(group.slots) do
      group:restore(slot, values[slot])
    end
  end
end

return state
