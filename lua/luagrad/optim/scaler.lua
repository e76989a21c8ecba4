-- Loss scaling for float16. It reads no value, so a whole scaled step compiles.
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local elements_of = require("luagrad.sparse.gradient").elements
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local optimizer = require("luagrad.optim.optimizer")
local saved_state = require("luagrad.optim.state")
local scope = require("luagrad.internal.scope")
local watch = require("luagrad.internal.watch")

--- What an optimizer has done since the last update. `stage` is watched and `finite` is written in
--- place, so any part of a step may be compiled without the rest.
---@class luagrad.ScalerTurn
---@field target luagrad.Optimizer
---@field stage? "unscaled"|"stepped"
---@field finite luagrad.Tensor

--- Scales the loss, so that float16 gradients do not underflow.
---@class luagrad.GradScaler
---@field private _scale luagrad.Tensor
---@field private _streak luagrad.Tensor Steps since the scale last changed
---@field private _turns luagrad.ScalerTurn[]
---@field private _options table
local GradScaler = {}

local LARGEST = dtypes.traits.float32.largest
local DEFAULTS = { growth_factor = 2, backoff_factor = 0.5, growth_interval = 2000 }

---@param base table
---@param changes table
---@return table
local function read_options(base, changes)
  local function option(name, kind, ...) return kind(changes[name] or base[name], name, ...) end
  return {
    growth_factor = option("growth_factor", check.number, 1),
    backoff_factor = option("backoff_factor", check.number, 0, 1),
    growth_interval = option("growth_interval", check.whole, 1),
  }
end

--- The loss times the scale, to call `backward` on.
--- ```lua
--- print(lg.optim.GradScaler():scale(lg.tensor(0.5)))
--- ```
---@param loss luagrad.Tensor
---@return luagrad.Tensor
function GradScaler:scale(loss)
  local wide = check.tensor(loss, "the loss").dtype == "float64" and loss or loss:to("float32")
  return wide * self._scale:to(loss.device)
end

---@param self any
---@param target any
---@return luagrad.ScalerTurn
local function turn_of(self, target)
  if type(target) ~= "table" or not target._groups then
    check.refuse(target, "the argument", "an optimizer other than LBFGS")
  end
  for _, turn in ipairs(self._turns) do
    if turn.target == target then return turn end
  end
  local turn = { target = target }
  modes.outside(
    function()
      turn.finite = scope.keep(lg.ones({}, { dtype = "bool", device = self._scale.device }))
    end
  )
  self._turns = { turn, unpack(self._turns) }
  return turn
end

--- Divides the gradients by the scale, and notes whether all are finite. Small ones would round to
--- 0 in float16, so those become float32 until the step.
---@param self any
---@param turn luagrad.ScalerTurn
local function unscale(self, turn)
  local stage = watch.read(turn, "stage")
  if stage then fail("this optimizer has %s already; end each step with scaler:update()", stage) end
  local finite = lg.ones_like(self._scale, { dtype = "bool" })
  for _, parameter in ipairs(turn.target:parameters()) do
    local gradient = elements_of(parameter)
    if gradient then
      if gradient.dtype == "float16" then gradient = engine.widen_grad(parameter) end
      gradient:div_(self._scale:to(gradient.device))
      finite = finite:logical_and(gradient:isfinite():all():to(finite.device))
    end
  end
  turn.finite:copy_(finite)
end

--- Divides an optimizer's gradients by the scale, once until the next `update`. `step` does so
--- itself; call this first to clip them. Those of float16 parameters are float32 until `step`.
--- ```lua
--- lg.optim.GradScaler():unscale_(lg.optim.SGD(nn.Linear(3, 2):parameters()))
--- ```
---@param target luagrad.Optimizer
function GradScaler:unscale_(target)
  local turn = turn_of(self, target)
  modes.no_grad(unscale, self, turn)
  watch.write(turn, "stage", "unscaled")
end

--- The optimizer's step on the true gradients, or nothing if one of them is infinite or NaN.
--- ```lua
--- lg.optim.GradScaler():step(lg.optim.SGD(nn.Linear(3, 2):parameters()))
--- ```
---@param target luagrad.Optimizer
function GradScaler:step(target) GradScaler._step_if(self, target) end

---@param target luagrad.Optimizer
---@param allowed? luagrad.Tensor
function GradScaler:_step_if(target, allowed)
  local turn = turn_of(self, target)
  if watch.read(turn, "stage") ~= "unscaled" then modes.no_grad(unscale, self, turn) end
  local go = turn.finite:to(target:parameters()[1].device)
  optimizer.step_if(target, allowed and go:logical_and(allowed) or go)
  for _, parameter in ipairs(target:parameters()) do
    local gradient = parameter.dtype == "float16" and elements_of(parameter)
    if gradient and not engine.has_sparse_grad(parameter) then
      parameter.grad = gradient:detach():to("float16")
    end
  end
  watch.write(turn, "stage", "stepped")
end

--- Ends a step: lowers the scale after an overflow, and raises it after enough steps with none.
--- ```lua
--- local scaler = lg.optim.GradScaler()
--- scaler:step(lg.optim.SGD(nn.Linear(3, 2):parameters()))
--- scaler:update()
--- ```
function GradScaler:update()
  local finite, options, scale = nil, watch.read(self, "_options"), self._scale
  for _, turn in ipairs(watch.read(self, "_turns")) do
    if watch.read(turn, "stage") then
      finite = finite and finite:logical_and(turn.finite) or turn.finite
      watch.write(turn, "stage", nil)
    end
  end
  if not finite then return fail("no step has been taken since the last update") end
  local streak, grown = lg.where(finite, self._streak + 1, 0), scale * options.growth_factor
  local due = streak:ge(options.growth_interval)
  local kept = lg.where(due:logical_and(grown:isfinite()), grown, scale)
  scale:copy_(lg.where(finite, kept, lg.maximum(scale * options.backoff_factor, 2 ^ -24)))
  self._streak:copy_(lg.where(due, 0, streak))
end

--- The present scale.
--- ```lua
--- print(lg.optim.GradScaler():get_scale())
--- ```
---@return number
function GradScaler:get_scale() return self._scale:item() end

--- The scale, its progress and the options, which `lg.save` can store.
--- ```lua
--- print(lg.optim.GradScaler():state_dict().scale)
--- ```
---@return table
function GradScaler:state_dict()
  return {
    format = saved_state.FORMAT,
    optimizer = "GradScaler",
    scale = self._scale:item(),
    streak = self._streak:item(),
    options = read_options(self._options, {}),
  }
end

--- Restores a `state_dict`.
--- ```lua
--- lg.optim.GradScaler():load_state_dict(lg.optim.GradScaler():state_dict())
--- ```
---@param saved table
function GradScaler:load_state_dict(saved)
  saved_state.check_header(saved, "GradScaler")
  check.whole(saved.streak, "the saved streak", 0)
  check.number(saved.scale, "the saved scale", 2 ^ -126, LARGEST)
  local options = read_options(self._options, check.table(saved.options or {}, "the saved options"))
  self._scale:fill_(saved.scale)
  self._streak:fill_(saved.streak)
  watch.write(self, "_options", options)
end

optimizer.define_methods(GradScaler, "_scale")

---@class luagrad.optim
local optim = {}

---@class luagrad.GradScalerOptions
---@field init_scale? number 65536
---@field growth_factor? number 2
---@field backoff_factor? number 0.5
---@field growth_interval? integer 2000
---@field device? string The parameters' device, to save copies between devices

--- Multiplies the loss so that small float16 gradients do not round to 0, and finds the largest
--- scale that does not overflow. bfloat16 needs none.
--- ```lua
--- local model, scaler = nn.Linear(3, 2), lg.optim.GradScaler()
--- scaler:scale(lg.autocast("float16", model, lg.randn(4, 3)):mean()):backward()
--- scaler:step(lg.optim.SGD(model:parameters()))
--- scaler:update()
--- ```
---@param options? luagrad.GradScalerOptions
---@return luagrad.GradScaler
function optim.GradScaler(options)
  options = check.options(options, {
    init_scale = true,
    growth_factor = true,
    backoff_factor = true,
    growth_interval = true,
    device = check.string,
  })
  local scale = check.number(options.init_scale or 65536, "init_scale", 2 ^ -126, 2 ^ 127)
  local self = watch.fresh({
    _scale = scope.keep(lg.full({}, scale, { dtype = "float32", device = options.device })),
    _streak = scope.keep(lg.zeros({}, { dtype = "int64", device = options.device })),
    _turns = {},
    _options = read_options(DEFAULTS, options),
  })
  return setmetatable(self, { __index = GradScaler })
end

return optim
