-- A group of parameters that share settings, with the state and the kernels that update them.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local floats = require("luagrad.internal.floats")
local formula = require("luagrad.optim.formula")
local lg = require("luagrad.internal.api")
local loader = require("luagrad.internal.loader")
local modes = require("luagrad.internal.modes")
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")
local scope = require("luagrad.internal.scope")
local watch = require("luagrad.internal.watch")

--- The part of a rule that needs a whole tensor: from the last `u` in `each`, to its input `w`.
---@alias luagrad.WholeRule fun(u: luagrad.Tensor, p: luagrad.Tensor): luagrad.Tensor

--- What an optimizer does to one parameter `p` with the gradient `g`, at the rate `lr`.
---@class luagrad.Rule
---@field each (string|false)[] Assignments for each element
---@field once? (string|false)[] Assignments made first, from `step`, which counts from 1
---@field constants? table<string, number> Besides the settings
---@field initial? table<string, number> State that does not start at 0
---@field whole? luagrad.WholeRule
---@field for_vectors? luagrad.Rule Serves instead for a parameter of under two dimensions

---@class luagrad.Slot One parameter
---@field parameter luagrad.Tensor
---@field name string
---@field state table<string, luagrad.Tensor>
---@field [string] any

---@class luagrad.Group
---@field name string
---@field make_rule fun(settings: table): luagrad.Rule
---@field settings table<string, any>
---@field slots luagrad.Slot[]
---@field rate luagrad.Tensor|number
---@field moves integer How often state has moved to other tensors, which earlier traces do not hold
---@field private rates table<string, luagrad.Tensor> Copies of `rate`, by dtype and device
---@field private rate_count integer
---@field private rule luagrad.Rule
---@field private birthplace? luagrad.Trace The trace that it was made in
local Group = {}
Group.__index = Group

-- The names in rules that last from step to step, for each element. They are PyTorch's.
-- stylua: ignore
local STATE = {
  momentum_buffer = true, exp_avg = true, exp_avg_sq = true, max_exp_avg_sq = true,
  square_avg = true, grad_avg = true, sum = true, acc_delta = true,
}
local STORED = setmetatable({ p = true }, { __index = STATE })
local EVERYTHING = setmetatable({}, { __index = function() return true end })
local ALL_BUT_STEP = setmetatable({ step = false }, getmetatable(EVERYTHING))

---@param rate any A number, or a tensor of one element
---@return number
local function as_number(rate) return type(rate) == "number" and rate or rate:item() end

---@param a table
---@param b table
---@return boolean
local function same_options(a, b)
  for name, value in pairs(a) do
    local other = b[name]
    local same_pair = type(value) == "table" and value[1] == other[1] and value[2] == other[2]
    if value ~= other and not same_pair and name ~= "lr_scale" then return false end
  end
  return true
end

---@param name string
---@param make_rule fun(settings: table): luagrad.Rule
---@param parameters luagrad.Tensor[]
---@param names string[]
---@return luagrad.Group
function Group.new(name, make_rule, parameters, names)
  local slots = {}
  for i, parameter in ipairs(parameters) do
    slots[i] = { parameter = scope.keep(parameter), name = names[i], state = {} }
  end
  local self = watch.fresh({ name = name, make_rule = make_rule, slots = slots, moves = 0 })
  self.rate, self.rates, self.rate_count, self.birthplace = 0, {}, 0, modes.current().trace
  return setmetatable(self, Group)
end

--- Calls a method that makes state. That lasts from call to call of a compiled function, unless the
--- function made the group too.
---@private
---@param method function
---@param ... any
function Group:make_state(method, ...)
  local trace = modes.current().trace
  if trace and trace == self.birthplace then return method(self, ...) end
  modes.outside(method, self, ...)
end

--- The copy of the rate that suits a parameter.
---@private
---@param parameter luagrad.Tensor
---@return luagrad.Tensor
function Group:rate_for(parameter)
  local placement = Group.placement(parameter)
  local key = placement.dtype .. placement.device
  if not self.rates[key] then
    self.rates[key] = scope.keep(lg.full({}, as_number(self.rate), placement))
    self.rate_count = self.rate_count + 1
  end
  return self.rates[key]
end

---@param name string
---@return any
function Group:setting(name) return watch.read(watch.read(self, "settings"), name) end

--- Kernels and traces are kept if nothing but `lr_scale` changes.
---@param settings table
function Group:configure(settings)
  local before = watch.read(self, "settings")
  if before and same_options(settings, before) then
    return watch.write(before, "lr_scale", settings.lr_scale)
  end
  local rule = self.make_rule(settings)
  for _, one in ipairs({ rule, rule.for_vectors }) do
    one.constants = setmetatable(one.constants or {}, { __index = settings })
  end
  watch.write(self, "settings", settings)
  watch.write(self, "rule", rule)
end

--- A tensor like `copy`, which the trace's guards fill with a symbol's number before each call.
---@param copy luagrad.Tensor
---@param symbol any
---@return luagrad.Tensor
local function fed_with(copy, symbol)
  local x ---@type luagrad.Tensor
  modes.outside(function() x = scope.keep(lg.zeros_like(copy)) end)
  watch.compute(function(number) modes.outside(x.fill_, x, number) end, symbol)
  return x
end

---@param rate luagrad.Tensor|number
function Group:set_rate(rate)
  -- A trace writes to no copy that is made after this.
  for i = 1, watch.log and #self.slots or 0 do
    self:make_state(self.rate_for, self.slots[i].parameter)
  end
  watch.read(self, "rate_count")
  for _, copy in pairs(self.rates) do
    if type(rate) == "number" then
      copy:fill_(rate)
    else
      copy:copy_(watch.is_symbol(rate) and fed_with(copy, rate) or rate)
    end
  end
  -- A tensor may belong to a trace, and its copies hold the value.
  if lg.is_tensor(rate) then rate = select(2, next(self.rates)) or as_number(rate) end
  watch.write(self, "rate", rate)
end

---@private
---@param parameter luagrad.Tensor
---@return luagrad.Rule
function Group:rule_for(parameter)
  local rule = self.rule
  return parameter.ndim < 2 and rule.for_vectors or rule
end

--- The names of a parameter's state.
---@param parameter luagrad.Tensor
---@return table<string, true>
function Group:state_names(parameter)
  local rule = self:rule_for(parameter)
  local names = { step = rule.once and true }
  for _, line in ipairs(rule.each) do
    local target = line and line:match("^%S+")
    if STATE[target] then names[target] = true end
  end
  return names
end

--- Where a parameter's state goes: a half type could not hold a small second moment.
---@param parameter luagrad.Tensor
---@param name? string
---@return luagrad.MakeOptions
function Group.placement(parameter, name)
  local wide = name == "step" or parameter.dtype == "float64" or parameter.dtype == "complex128"
  return { dtype = wide and "float64" or "float32", device = parameter.device }
end

--- A parameter's state before its first step.
---@param parameter luagrad.Tensor
---@param name string
---@return luagrad.Tensor
function Group:first_state(parameter, name)
  local value, shape =
    (self:rule_for(parameter).initial or {})[name], name == "step" and {} or parameter.shape
  if name ~= "step" and check.is_complex(parameter) then shape[#shape + 1] = 2 end
  return lg.full(shape, value or 0, Group.placement(parameter, name))
end

--- Gives a slot these values, in the tensors that it has if they suit, since traces hold those.
---@param slot luagrad.Slot
---@param values table<string, luagrad.Tensor>
function Group:restore(slot, values)
  local state, has_moved = {}, false
  for name, x in pairs(values) do
    local old = slot.state[name]
    local suits = old and old.dtype == x.dtype and old.device == x.device
    state[name], has_moved = suits and old:copy_(x) or scope.keep(x), has_moved or not suits
  end
  slot.state = state
  if has_moved then
    slot.rule, self.moves = nil, self.moves + 1
  end
end

--- A function that works out a rule's `w` from the state before a step, and changes no state.
---@param name string
---@param rule luagrad.Rule
---@param tensors table<string, luagrad.Tensor>
---@return fun(): luagrad.Tensor
local function look_ahead(name, rule, tensors)
  local last, constants, p = 0, assert(rule.constants), tensors.p
  for i, line in ipairs(rule.each) do
    if line and line:find("^u = ") then last = i end
  end
  local update = formula.parse(name, { unpack(rule.each, 1, last) }, { u = true }, false)
  local once = rule.once
    and formula.bind(
      formula.parse(name, { "step = step + 1", unpack(rule.once) }, ALL_BUT_STEP, false),
      tensors,
      constants
    )
  return function()
    if once then formula.run(once, p._pointer) end
    local inputs, dtype = {}, Group.placement(p).dtype --[[@as luagrad.Dtype]]
    for i, input in ipairs(update.inputs) do
      local x = input == "g" and p.grad or tensors[input]
      inputs[i] = x and floats.as_reals(x:detach()):to(dtype) or constants[input]
    end
    return rule.whole(engine.map(update.formula, inputs), floats.as_reals(p:detach()):to(dtype))
  end
end

--- Makes or moves a slot's state to suit its parameter, and binds its kernels.
---@private
---@param slot luagrad.Slot
---@param guarded boolean
function Group:build(slot, guarded)
  local parameter, rule = slot.parameter, self:rule_for(slot.parameter)
  local placement, state, tensors = Group.placement(parameter), {}, { p = parameter }
  for name in pairs(self:state_names(parameter)) do
    local place, old = Group.placement(parameter, name), slot.state[name]
    state[name] = old and old:to(place.dtype):to(place.device) or self:first_state(parameter, name)
    if old and (old.dtype ~= place.dtype or old.device ~= place.device) then
      self.moves = self.moves + 1
    end
    tensors[name] = state[name]
  end

  tensors.lr = self:rate_for(parameter)

  local constants, once = assert(rule.constants), nil
  -- Rules drop an average below these before it decays into subnormals, which are slow.
  local least = placement.dtype == "float64" and 2 ^ -1022 or 2 ^ -126
  constants.cutoff = least * 1e8
  -- The square root of a dropped value must be negligible beside eps, or a step could be huge.
  constants.square_cutoff = math.min(least * 100, ((constants.eps or 1) * 2 ^ -30) ^ 2)
  if rule.once then
    local update =
      formula.parse(self.name, { "step = step + 1", unpack(rule.once) }, EVERYTHING, guarded)
    for _, name in ipairs(update.targets) do
      tensors[name] = tensors[name] or lg.zeros({}, placement)
    end
    once = formula.bind(update, tensors, constants)
  end
  local update = formula.parse(self.name, rule.each, STORED, guarded)
  local each = formula.bind(update, tensors, constants)
  if check.is_complex(parameter) then each.parts = formula.places(each, parameter) end

  slot.state, slot.guarded, slot.rule = state, guarded, self.rule
  slot.kernels = { once = once, each = each, tensors = scope.keep(tensors) }
  slot.kernels.update, slot.kernels.constants = update, constants
  slot.kernels.whole = rule.whole and look_ahead(self.name, rule, tensors)
  slot.dtype, slot.device = C.lg_dtype_of(parameter._pointer), C.lg_device_of(parameter._pointer)
end

--- Gets all the memory that updating a slot needs. `Module:to` may have changed its parameter.
---@param slot luagrad.Slot
---@param guarded boolean
function Group:prepare(slot, guarded)
  local pointer = slot.parameter._pointer
  local is_ready = slot.rule == self.rule
    and slot.guarded == guarded
    and C.lg_dtype_of(pointer) == slot.dtype
    and C.lg_device_of(pointer) == slot.device
  if not is_ready then self:make_state(self.build, slot, guarded) end
end

--- Runs the rule on copies of the rows that a sparse gradient names, and puts them back.
---@param slot luagrad.Slot
---@param go? luagrad.Tensor
local function update_rows(slot, go)
  local kernels, p = slot.kernels, slot.parameter
  local ids, rows = loader.require("luagrad.sparse.gradient").rows(p)
  local tensors = { g = rows:to(Group.placement(p).dtype) }
  for name, x in pairs(kernels.tensors) do
    tensors[name] = x.ndim > 0 and x:index_select(1, ids) or x
  end
  formula.run(formula.bind(kernels.update, tensors, kernels.constants), p._pointer, go)
  for _, name in ipairs(kernels.update.targets) do
    kernels.tensors[name][ids] = tensors[name]
  end
end

---@param slot luagrad.Slot
---@param go? luagrad.Tensor
function Group.update(slot, go)
  local kernels, pointer = slot.kernels, slot.parameter._pointer
  if kernels.once then formula.run(kernels.once, pointer, go) end
  if slot.is_sparse then return update_rows(slot, go) end
  if slot.w then kernels.each.inputs[kernels.each.w] = slot.w._pointer end
  formula.run(kernels.each, pointer, go)
end

return Group
