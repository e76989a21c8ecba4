-- What the optimizers share: groups, the learning rate, steps and saved state.
local C = require("luagrad.internal.native")
local Group = require("luagrad.optim.group")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local gates = require("luagrad.internal.gates")
local handle = require("luagrad.internal.handle")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local parameters_of = require("luagrad.optim.parameters")
local receiver = require("luagrad.internal.receiver")
local saved_state = require("luagrad.optim.state")
local scope = require("luagrad.internal.scope")
local state = require("luagrad.internal.state")
local watch = require("luagrad.internal.watch")

--- One of the optimizers, apart from its parameters.
---@class luagrad.OptimizerKind
---@field name string
---@field lr number
---@field defaults table<string, any>
---@field checks table<string, function>
---@field rule fun(settings: table): luagrad.Rule

--- Updates parameters from their gradients.
---@class luagrad.Optimizer
---@field lr number Writable, also with a tensor of one element. Compiled steps follow it
---@field groups table[] Each has `params`, its `lr`, and a writable `lr_scale` and other options
---@field _kind luagrad.OptimizerKind
---@field _groups luagrad.Group[]
---@field _settings table<string, any> The defaults of new groups
---@field _rate number|luagrad.Tensor
---@field [string] any
local Optimizer = {}

--- `base` with `changes`, checked.
---@param kind luagrad.OptimizerKind
---@param base table
---@param changes table
---@return table
local function merged(kind, base, changes)
  local settings = watch.fresh({})
  for _, source in ipairs({ base, changes }) do
    for name, value in pairs(source) do
      local known = name == "lr_scale" and check.amount or kind.checks[name]
      if known then settings[name] = known(value, name) end
    end
  end
  kind.rule(settings)
  return settings
end

local function product(a, b) return a * b end

---@param group luagrad.Group
---@param rate number|luagrad.Tensor
local function update_rate(group, rate)
  group:set_rate(watch.compute(product, rate, group:setting("lr_scale")))
end

--- Whether a rate needs no closer check.
---@param rate any
---@return boolean
local function is_usual(rate) return type(rate) == "number" and rate >= 0 and rate <= 1e30 end

local set_rate = define.op("lr", function(self, rate)
  if type(rate) == "function" then
    fail("must be a number; before each step, set optimizer.lr = schedule(step)")
  end
  if handle.is_tensor(rate) then
    rate = rate:detach():reshape({}):to("float64")
  elseif not watch.compute(is_usual, rate) then
    check.amount(watch.plain(rate), "the rate")
  end
  for _, group in ipairs(watch.read(self, "_groups")) do
    update_rate(group, rate)
  end
  -- A tensor of our own, since the user's may belong to a trace.
  watch.write(self, "_rate", handle.is_tensor(rate) and self._rate_tensor:copy_(rate) or rate)
end)
watch.takes_symbols[set_rate] = true

local set_option = define.op("optimizer", function(self, group, name, value)
  if name ~= "lr_scale" and not self._kind.checks[name] then
    fail(
      "a group has no option %s; its rate is optimizer.lr times its lr_scale",
      check.describe(name)
    )
  end
  local changes = { lr_scale = group:setting("lr_scale") }
  changes[name] = value
  group:configure(merged(self._kind, group.settings, changes))
  if name == "lr_scale" then update_rate(group, watch.read(self, "_rate")) end
end)

--- Adds parameters, with options of their own.
--- ```lua
--- local optimizer = lg.optim.SGD(nn.Linear(3, 2):parameters())
--- optimizer:add_group({ params = nn.Linear(2, 1):parameters(), lr_scale = 0.1 })
--- ```
---@param options { params: luagrad.Tree, lr_scale?: number, [string]: any }
function Optimizer:add_group(options)
  local kinds = { params = true, lr_scale = check.amount }
  for name, kind in pairs(self._kind.checks) do
    kinds[name] = kind
  end
  check.options(check.table(options, "a group"), kinds)
  local known, parameters, names = {}, parameters_of(options.params, kinds)
  for _, parameter in ipairs(self:parameters()) do
    known[handle.key(parameter)] = true
  end
  for i, parameter in ipairs(parameters) do
    if known[handle.key(parameter)] then
      fail("parameter %d of a group is in an earlier group too", i)
    end
  end

  local group = Group.new(self._kind.name, self._kind.rule, parameters, names)
  group:configure(merged(self._kind, self._settings, options))
  update_rate(group, self._rate)
  for _, slot in ipairs(group.slots) do
    if slot.parameter.requires_grad then group:prepare(slot, false) end
  end
  self._groups = { unpack(self._groups) }
  self._groups[#self._groups + 1] = group
  self.groups[#self._groups] = setmetatable({ params = parameters }, {
    __index = function(_, name)
      return name == "lr" and self.lr * group:setting("lr_scale") or group:setting(name)
    end,
    __newindex = function(_, name, value) set_option(self, group, name, value) end,
  })
end

--- Every group's parameters, in one list.
--- ```lua
--- print(#lg.optim.SGD(nn.Linear(3, 2):parameters()):parameters())
--- ```
---@return luagrad.Tensor[]
function Optimizer:parameters()
  local parameters = {}
  for _, group in ipairs(watch.read(self, "_groups")) do
    for _, slot in ipairs(group.slots) do
      parameters[#parameters + 1] = slot.parameter
    end
  end
  return parameters
end

--- Sets each parameter's `grad` to nil. Without it, backward passes add up.
--- ```lua
--- lg.optim.SGD(nn.Linear(3, 2):parameters()):zero_grad()
--- ```
function Optimizer:zero_grad()
  local groups = watch.read(self, "_groups")
  for g = 1, #groups do
    local slots = groups[g].slots
    for i = 1, #slots do
      engine.clear_grad(slots[i].parameter)
    end
  end
end

--- A copy of the rate, the options and each parameter's state, which `lg.save` can store.
--- ```lua
--- print(lg.optim.Adam(nn.Linear(3, 2):parameters()):state_dict().state[1].exp_avg)
--- ```
---@return table
function Optimizer:state_dict() return saved_state.save(self) end

--- Restores a `state_dict` of the same optimizer over the same parameters, which are paired by the
--- names that their module or table gave them, or else in order. Any other state is an error, and
--- changes nothing.
--- ```lua
--- local optimizer = lg.optim.Adam(nn.Linear(3, 2):parameters())
--- optimizer:load_state_dict(optimizer:state_dict())
--- ```
---@param saved table
function Optimizer:load_state_dict(saved)
  saved_state.check_header(saved, self._kind.name)
  saved_state.load(
    self,
    saved,
    function(base, changes) return merged(self._kind, base, changes) end
  )
end

--- Under data_parallel, a slot's `gate` may say that no rank has used its parameter.
---@param slot luagrad.Slot
---@param go? luagrad.Tensor
---@return luagrad.Tensor
local function gated(slot, go)
  local gate = slot.gate:to(slot.parameter.device)
  return go and gate:logical_and(go) or gate
end

--- Notes which parameters have a gradient, entering the engine once for all of them.
---@param slots table[]
local function find_due(slots)
  state.mark = C.lg_enter(modes.current().context)
  for i = 1, #slots do
    local slot = slots[i]
    slot.due = C.lg_has_grad(slot.parameter._pointer)
    slot.is_sparse = C.lg_has_sparse_grad(slot.parameter._pointer)
  end
  state.drain()
end

---@param groups luagrad.Group[]
---@param go? luagrad.Tensor
local function update(groups, go)
  -- All memory is got first, so that a step which cannot have it changes nothing.
  for g = 1, #groups do
    local group = groups[g]
    watch.read(group, "settings")
    find_due(group.slots)
    for _, slot in ipairs(group.slots) do
      slot.gate = slot.due and gates.find(slot.parameter) or nil
      if slot.due then
        group:prepare(slot, type(go or slot.gate) ~= "nil")
        if slot.is_sparse and slot.kernels.whole then
          slot.is_sparse = false
          engine.set_grad(slot.parameter, slot.parameter.grad:to_dense())
        end
        slot.w = slot.kernels.whole and slot.kernels.whole()
      end
    end
    watch.read(group, "moves")
  end
  for g = 1, #groups do
    for _, slot in ipairs(groups[g].slots) do
      if slot.due then Group.update(slot, slot.gate and gated(slot, go) or go) end
    end
  end
end

local optimizer = {}

--- Gives `methods` the errors of ops, and a check that they are called with a colon.
---@param methods table<string, function>
---@param field string One that every instance has
function optimizer.define_methods(methods, field)
  for name, method in pairs(methods) do
    local wrap = name == "step" and define.caller or define.op
    methods[name] = wrap(
      name,
      function(self, ...) return method(receiver(self, field, name), ...) end
    )
  end
end

--- A step that changes nothing unless `go`, if it is given, is true.
---@type fun(self: luagrad.Optimizer, go?: luagrad.Tensor)
optimizer.step_if = define.op(
  "step",
  function(self, go) modes.no_grad(update, watch.read(self, "_groups"), go) end
)

--- Updates each parameter that has a `grad`, in one pass over its memory.
--- ```lua
--- local x = lg.tensor({ 1, 2 }, { requires_grad = true })
--- lg.optim.SGD({ x }, { lr = 0.1 }):step(function() (x * x):sum():backward() end)
--- ```
---@param closure? fun(): any Called first, to work out the gradients
---@return any loss What `closure` returned
function Optimizer:step(closure)
  local loss = closure and modes.recording(check.callable(closure, "the closure"))
  optimizer.step_if(self)
  return loss
end

optimizer.define_methods(Optimizer, "_groups")

local metatable = {}

function metatable.__index(self, key)
  if key ~= "lr" then return Optimizer[key] or watch.read(self._settings, key) end
  local rate = watch.read_number(self, "_rate")
  return type(rate) == "number" and rate or rate:item()
end

function metatable.__newindex(self, key, value)
  if key == "lr" then return set_rate(self, value) end
  if key ~= "lr_scale" and not self._kind.checks[key] then return rawset(self, key, value) end
  for _, group in ipairs(self._groups) do
    set_option(self, group, key, value)
  end
  watch.write(self._settings, key, self._groups[1].settings[key])
end

function metatable.__tostring(self)
  local count = #self:parameters()
  return ("%s(%d tensor%s, lr = %g)"):format(
    self._kind.name,
    count,
    count == 1 and "" or "s",
    self.lr
  )
end

---@param kind luagrad.OptimizerKind
---@param parameters any A tree of tensors, or a list of groups
---@param options any
---@return luagrad.Optimizer
function optimizer.new(kind, parameters, options)
  local kinds = { lr = true } ---@type table<string, any>
  for name, option in pairs(kind.checks) do
    kinds[name] = option
  end
  options = check.options(options, kinds)
  local self = watch.fresh({ _kind = kind, _groups = {}, groups = {}, _rate = 0 })
  self._rate_tensor = scope.keep(engine.full({}, 0, "float64"))
  self._settings = merged(kind, kind.defaults, options)
  self._settings.lr_scale = 1
  setmetatable(self, metatable)
  self.lr = options.lr or kind.lr

  local first = type(parameters) == "table" and parameters[1]
  local grouped = type(first) == "table" and getmetatable(first) == nil and first.params
  for _, group in
    ipairs(grouped and check.list(parameters, "the groups") or { { params = parameters } })
  do
    self:add_group(group)
  end
  if #self:parameters() == 0 then fail("there are no parameters to train") end
  return self
end

return optimizer
