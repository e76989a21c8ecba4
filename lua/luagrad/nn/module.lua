-- What every module can do, and how its class is made.
local check = require("luagrad.internal.check")
local convert = require("luagrad.nn.convert")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local handle = require("luagrad.internal.handle")
local hints = require("luagrad.internal.hints")
local loader = require("luagrad.internal.loader")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local scope = require("luagrad.internal.scope")
local stored = require("luagrad.internal.stored")
local state = require("luagrad.nn.state")

--- A layer or a model: a table of tensors and other modules, which is called like a function.
---@class luagrad.Module
---@field training boolean True until `eval()`
---@field [any] any
---@overload fun(...: any): luagrad.Tensor, any
local Module = {}

local module = {
  -- The forward methods that keep neither their input nor their result.
  forgetful = {},
}

local function hooks() return loader.require("luagrad.nn.hooks") end

---@param x luagrad.Tensor
---@param options? { persistent?: boolean }
---@return luagrad.Tensor x
function module.mark_buffer(x, options)
  local persistent = check.options(options, { persistent = check.boolean }).persistent
  members.marked[check.tensor(x, "x")] = persistent ~= false or members.TRANSIENT
  return scope.keep(x)
end

--- The distinct tensors to train, frozen ones included, in the order in which they were defined.
--- ```lua
--- print(#nn.Linear(3, 2):parameters())
--- ```
---@return luagrad.Tensor[]
function Module:parameters() return members.values(members.parameters(self)) end

--- The parameters by their `state_dict` names. Looping over the table itself keeps their order.
--- ```lua
--- for name, parameter in nn.Linear(3, 2):named_parameters() do print(name, parameter.shape) end
--- ```
---@return table<string, luagrad.Tensor>|fun(): string, luagrad.Tensor
function Module:named_parameters() return members.by_name(members.parameters(self)) end

--- The tensors that are saved but not trained: those marked with `nn.buffer`, and all integer ones.
--- ```lua
--- print(#nn.BatchNorm1d(3):buffers())
--- ```
---@return luagrad.Tensor[]
function Module:buffers() return members.values(members.distinct(self, "buffer")) end

--- This module, and each distinct one inside it.
--- ```lua
--- for _, layer in ipairs(nn.Sequential({ nn.ReLU() }):modules()) do print(layer.training) end
--- ```
---@return luagrad.Module[]
function Module:modules()
  local modules, seen = { self }, {}
  for _, member in ipairs((select(2, members.find(self)))) do
    if not seen[member.value] then
      modules[#modules + 1], seen[member.value] = member.value, true
    end
  end
  return modules
end

--- A flat copy of the parameters and buffers, under PyTorch's names: list members count from 0.
--- ```lua
--- print(nn.Sequential({ nn.Linear(3, 2) }):state_dict()["0.bias"])
--- ```
---@return table<string, luagrad.Tensor>
function Module:state_dict() return state.save(self) end

---@class luagrad.LoadOptions
---@field strict? boolean Whether a missing or unexpected entry is an error: true
---@field prefix? string Loads the entries under it, such as "model." in a checkpoint

--- Copies values in by name, converting dtype and device. If any entry is missing, unexpected or
--- misshapen, it lists them in an error and changes nothing. With `strict = false` it loads what
--- matches, and only a wrong shape is an error. Tied weights need only one of their names. It is an
--- error if two tied names have different values, or if a value does not fit its dtype. Given
--- a path that `lg.load` takes, it reads one tensor at a time, and so needs little memory.
--- ```lua
--- nn.Linear(3, 2):load_state_dict(nn.Linear(3, 2):state_dict())
--- ```
---@param saved table<string, luagrad.Tensor>|string
---@param options? luagrad.LoadOptions
---@return string[] missing
---@return string[] unexpected
function Module:load_state_dict(saved, options)
  options = check.options(options, { strict = check.boolean, prefix = check.string })
  local function load(tree)
    if stored.is(tree) then check.refuse(tree.read(), "the state", "a table") end
    local entries = state.under(check.table(tree, "the state"), options.prefix or "", {})
    return state.load(self, entries, options.strict ~= false)
  end
  if type(saved) ~= "string" then return load(saved) end
  local function read(reading) return load(reading:load(saved)) end
  return loader.require("luagrad.io.reading").run({ is_lazy = true }, read)
end

--- Moves every tensor to a device, or converts the float ones to a dtype. They stay the same
--- tensors, so optimizers keep working, and views of one tensor stay so. If one cannot be
--- converted, or a value would overflow, it is an error and nothing changes.
--- ```lua
--- print(nn.Linear(3, 2):to("float64").weight.dtype)
--- ```
---@param target string
---@return luagrad.Module self
function Module:to(target)
  local dtype = check.DTYPES[check.string(target, "the dtype or device")] and target
  if dtype and not check.FLOATS[dtype] then check.refuse(dtype, "a module's dtype", "a float") end
  convert(self, dtype or nil, not dtype and engine.empty({ 0 }, "bool", target).device or nil)
  return self
end

--- Sets `training` here and in every module inside. Dropout and batch norm read it.
--- ```lua
--- print(nn.Dropout():train(false).training)
--- ```
---@param training? boolean True unless given
---@return luagrad.Module self
function Module:train(training)
  training = type(training) == "nil" or check.boolean(training, "the mode")
  for _, each in ipairs(Module.modules(self)) do
    each.training = training
  end
  return self
end

--- `train(false)`.
--- ```lua
--- print(nn.Dropout():eval()(lg.ones(3)))
--- ```
---@return luagrad.Module self
function Module:eval() return self:train(false) end

--- Freezes or unfreezes the parameters. Freezing clears their gradients, so optimizers skip them.
--- ```lua
--- print(nn.Linear(3, 2):requires_grad_(false))
--- ```
---@param requires_grad? boolean True unless given
---@return luagrad.Module self
function Module:requires_grad_(requires_grad)
  for _, parameter in ipairs(Module.parameters(self)) do
    parameter.requires_grad = type(requires_grad) == "nil" or requires_grad
    if not parameter.requires_grad then parameter.grad = nil end
  end
  return self
end

--- Sets each parameter's `grad` to nil.
--- ```lua
--- nn.Linear(3, 2):zero_grad()
--- ```
function Module:zero_grad() members.clear_grads(self, {}, 1) end

--- `self[name] = nn.buffer(x, options)`.
--- ```lua
--- nn.Identity():register_buffer("mask", lg.ones(3), { persistent = false })
--- ```
---@param name string
---@param x luagrad.Tensor
---@param options? { persistent?: boolean }
function Module:register_buffer(name, x, options)
  self[check.string(name, "the name")] = module.mark_buffer(x, options)
  self._buffers[name] = members.marked[x]
end

--- Has each call run `hook(module, args)` first. It may return another argument, or a list of them.
--- ```lua
--- local layer = nn.ReLU()
--- layer:register_forward_pre_hook(function(_, args) return -args[1] end)
--- print(layer(lg.ones(2)))
--- ```
---@param hook fun(module: luagrad.Module, args: any[]): any
---@param options? { prepend?: boolean } To run before the hooks that it has
---@return luagrad.Removable
function Module:register_forward_pre_hook(hook, options)
  return hooks().register(self, "forward_pre", hook, options)
end

--- Has each call run `hook(module, args, output)` last. It may return another output. If `forward`
--- has several results, the output is a list of them.
--- ```lua
--- local layer = nn.Linear(3, 2)
--- local handle = layer:register_forward_hook(function(_, _, output) print(output.shape) end)
--- layer(lg.ones(3)); handle:remove()
--- ```
---@param hook fun(module: luagrad.Module, args: any[], output: any): any
---@param options? { prepend?: boolean } To run before the hooks that it has
---@return luagrad.Removable
function Module:register_forward_hook(hook, options)
  return hooks().register(self, "forward", hook, options)
end

--- Has a backward pass run `hook(module, grad_output)` on a list of the results' gradients, before
--- it enters the module. It may return another list.
--- ```lua
--- local layer = nn.Linear(3, 2)
--- layer:register_full_backward_pre_hook(function(_, grads) return { grads[1] * 2 } end)
--- layer(lg.ones(3)):sum():backward()
--- ```
---@param hook fun(module: luagrad.Module, grad_output: table): any
---@param options? { prepend?: boolean } To run before the hooks that it has
---@return luagrad.Removable
function Module:register_full_backward_pre_hook(hook, options)
  return hooks().register(self, "backward_pre", hook, options)
end

--- Has a backward pass run `hook(module, grad_input, grad_output)` as it leaves the module. Both
--- are lists, with nil for a value that has no gradient. It may return another `grad_input`.
--- ```lua
--- local layer = nn.Linear(3, 2)
--- layer:register_full_backward_hook(function(_, grad_input) print(grad_input[1]) end)
--- layer(lg.ones({ 3 }, { requires_grad = true })):sum():backward()
--- ```
---@param hook fun(module: luagrad.Module, grad_input: table, grad_output: table): any
---@param options? { prepend?: boolean } To run before the hooks that it has
---@return luagrad.Removable
function Module:register_full_backward_hook(hook, options)
  return hooks().register(self, "backward", hook, options)
end

for name, method in
  pairs(Module --[[@as table]])
do
  -- `eval` calls `train`, which a class may have replaced.
  local checked = function(self, ...)
    if not members.is_module(self) then
      check.refuse(self, "self (call it with a colon)", "a module")
    end
    return method(self, ...)
  end
  Module[name] = (name == "state_dict" or name == "load_state_dict") and define.op(name, checked)
    or define.caller(name, checked)
end

setmetatable(Module --[[@as table]], { __index = hints.on_missing("module") })

---@param self luagrad.Module
---@param ... any
---@return any ...
local function call(self, ...)
  local forward = self.forward
  if not forward then errors.raise(self._class_name, "this module has no forward method") end
  -- Lua does not report a write to an existing field, so a scope checks the module when it ends.
  local around = not module.forgetful[forward] and modes.current().scope
  if around then around:spare(self) end
  if rawget(self, "_hooks") then return hooks().call(self, forward, ...) end
  return forward(self, ...)
end

---@param self luagrad.Module
---@param key any
---@param value any
local function add_field(self, key, value)
  if key == "training" then return rawset(self, "_training", check.boolean(value, key)) end
  if type(value) == "nil" then return end
  if handle.is_tensor(value) then
    scope.keep(value)
    if members.marked[value] and type(key) == "string" then
      self._buffers[key] = members.marked[value]
    end
  end
  rawset(self, key, value)
  for _, known in ipairs(self._order) do
    if known == key then return end
  end
  self._order[#self._order + 1] = key
end

---@param name string
---@return luagrad.Module
function module.class(name)
  local class = { _class_name = name, __call = call, __newindex = add_field }
  class.__tostring = function(self) return require("luagrad.nn.describe")(self) end
  class.__index = function(self, key)
    if key == "training" then return rawget(self, "_training") end
    return class[key]
  end
  return setmetatable(class, { __index = Module })
end

---@param class luagrad.Module
---@return luagrad.Module
function module.new(class)
  return setmetatable({ _training = true, _order = {}, _buffers = {} }, class)
end

--- Makes parameters of the tensors that a user's `init` stored. Those of the modules inside stay as
--- they are, since they may be frozen.
---@param self luagrad.Module
function module.adopt(self)
  local tensors, inner = members.find(self), {}
  for _, member in ipairs(tensors) do
    scope.keep(member.value)
    if member.owner ~= self then inner[handle.key(member.value)] = true end
  end
  for _, member in ipairs(tensors) do
    local x = member.value
    local is_settled = inner[handle.key(x)] or handle.frozen[x] or x.requires_grad
    if not members.is_buffer(member) and not is_settled then x.requires_grad = true end
  end
end

return module
