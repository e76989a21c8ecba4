-- Hooks on tensors.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local hooks = require("luagrad.transforms.hooks")
local pairs = require("luagrad.internal.pairs")
local pass = require("luagrad.internal.pass")

---@class luagrad.Methods
local methods = {}

--- Has each backward pass call `hook(grad)` with the gradient of `x`, before it goes on or is added
--- to `.grad`. If the hook returns a tensor, that takes the gradient's place.
--- ```lua
--- local x = lg.tensor({ 1, 2 }, { requires_grad = true })
--- local handle = x:register_hook(function(grad) return grad:clamp(-3, 3) end);
--- (x * x):sum():backward(); print(x.grad); handle:remove()
--- ```
---@param x luagrad.Tensor
---@param hook fun(grad: luagrad.Tensor): luagrad.Tensor?
---@return luagrad.Removable
function methods.register_hook(x, hook)
  check.callable(hook, "the hook")
  engine.hooks_of(x)
  local position = engine.output_position(x)
  return hooks.add(x, function(running)
    local gradient = hooks.gradient(running, position)
    local replacement = gradient and hook(gradient)
    if type(replacement) == "nil" then return end
    engine.pass_set_hooked_gradient(running, position, check.tensor(replacement, "a hook's result"))
  end)
end

--- Has `backward` call `hook(x)` once it has added to the `.grad` of `x`, which is a leaf.
--- ```lua
--- local x = lg.tensor({ 1, 2 }, { requires_grad = true })
--- x:register_post_accumulate_grad_hook(function(leaf) print(leaf.grad) end)
--- x:sum():backward()
--- ```
---@param x luagrad.Tensor
---@param hook fun(x: luagrad.Tensor)
---@return luagrad.Removable
function methods.register_post_accumulate_grad_hook(x, hook)
  check.callable(hook, "the hook")
  if engine.made_by(x) then fail("this tensor is the result of an op, not a leaf") end
  return hooks.add(x, function(running) hooks.defer(running, hook) end)
end

---@type table<luagrad.Tensor, { step: function, handle: luagrad.Removable }>
local RETAINING = setmetatable({}, { __mode = "k" })

---@param x luagrad.Tensor
local function retain(x)
  engine.hooks_of(x)
  local weak, position = setmetatable({ x }, { __mode = "v" }), engine.output_position(x)
  local function step(running)
    local y, gradient = weak[1], hooks.gradient(running, position)
    if not (gradient and y and y._pointer ~= nil) then return end
    y.grad = y.grad and y.grad + gradient or gradient:clone()
  end
  rawset(RETAINING, x, { step = step, handle = hooks.add(x, step) })
end

--- `.grad` is the gradient of a tensor's latest value, as its hooks leave it. So a write, which
--- gives the tensor another node, or a later hook moves the step that collects it.
local function follow_changes()
  for x, kept in pairs(RETAINING) do
    local can_move = x._pointer ~= nil and engine.is_hookable(x) and engine.made_by(x)
    if can_move and not hooks.is_last(x, kept.step) then
      kept.handle.remove()
      retain(x)
    end
  end
end

--- Has a result collect its gradient in `.grad`, as a leaf does.
--- ```lua
--- local y = lg.tensor({ 1, 2 }, { requires_grad = true }) * 2
--- y:retain_grad(); (y * y):sum():backward(); print(y.grad)
--- ```
---@param x luagrad.Tensor
function methods.retain_grad(x)
  if rawget(RETAINING, x) or check.tensor(x, "x").requires_grad and not engine.made_by(x) then
    return
  end
  retain(x)
  pass.prepare = follow_changes
end

define.methods(methods)
