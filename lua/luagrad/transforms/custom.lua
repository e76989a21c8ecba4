-- Ops with a gradient rule of the user's. The transforms are taken off the inputs one at a time,
-- and each turns the rule into another for the levels below.
--
-- `forward` runs first, on detached arguments, so its value has derivatives only by what it closes
-- over. That value is the first input of the rule, which passes it the output's gradient.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local objects = require("luagrad.internal.objects")
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

---@class luagrad.CustomOp
---@field name? string For errors, and for `tostring`
---@field forward fun(...: any): luagrad.Tensor
---@field backward fun(grad: luagrad.Tensor, output: luagrad.Tensor, ...: any): ...

--- Gives a tensor, or 0, at the position of each tensor among the inputs. The first input is the
--- value itself, and `wants_value` is whether its gradient is of any use.
---@class luagrad.Rule
---@field name string
---@field gradients fun(wants_value: boolean, grad: luagrad.Tensor, y: luagrad.Tensor, ...): table

local FIELDS = { name = check.string, forward = check.callable, backward = check.callable }

---@param op luagrad.CustomOp|luagrad.Rule
---@param format string
---@param ... any
local function fail(op, format, ...) errors.raise_as(op.name, format:format(...)) end

--- The tensors among the arguments, and their positions.
---@param arguments table
---@return luagrad.Tensor[]
---@return integer[]
local function tensors_in(arguments)
  local tensors, positions = {}, {}
  for i = 1, arguments.n do
    if lg.is_tensor(arguments[i]) then
      tensors[#tensors + 1], positions[#positions + 1] = arguments[i], i
    end
  end
  return tensors, positions
end

--- A copy of the arguments with `f(x, position)` in place of each tensor.
---@param arguments table
---@param f fun(x: luagrad.Tensor, position: integer): any
---@return table
local function replaced(arguments, f)
  local copy = { n = arguments.n }
  for i = 1, arguments.n do
    copy[i] = arguments[i]
    if lg.is_tensor(copy[i]) then copy[i] = f(copy[i], i) end
  end
  return copy
end

--- Calls the rule, and gives what it returned for each tensor argument: a tensor, or 0.
---@param op luagrad.CustomOp
---@param grad luagrad.Tensor
---@param output luagrad.Tensor
---@param arguments table
---@return table
local function gradients_of(op, grad, output, arguments)
  local given = tree.pack(op.backward(grad, output, unpack(arguments, 1, arguments.n)))
  return replaced(arguments, function(x, i)
    if given.n > arguments.n or i > given.n and check.INEXACT[x.dtype] then
      fail(op, "backward returned %d gradients for %d inputs; nil is zeros", given.n, arguments.n)
    end
    local gradient = given[i]
    if type(gradient) == "nil" or not check.INEXACT[x.dtype] then return 0 end
    if not lg.is_tensor(gradient) then
      fail(op, "gradient %d must be a tensor or nil, not %s", i, check.describe(gradient))
    end
    if gradient.shape == x.shape then return gradient end
    local extra = gradient.ndim - x.ndim
    for dim = 1, extra >= 0 and x.ndim or 0 do
      if x:size(dim) ~= 1 and x:size(dim) ~= gradient:size(dim + extra) then extra = -1 end
      if extra < 0 then break end
    end
    if extra < 0 then fail(op, "gradient %d has shape %s, not %s", i, gradient.shape, x.shape) end
    -- The input was broadcast.
    for dim = 1, gradient.ndim do
      if dim <= extra or x:size(dim - extra) == 1 then
        gradient = gradient:sum(dim, { keepdim = true })
      end
    end
    return gradient:reshape(x.shape)
  end)
end

--- What a backward pass calls when it reaches the op. The engine keeps the tensors.
---@param rule luagrad.Rule
---@param inputs table
---@param positions integer[]
---@return fun(pass: any)
local function answerer(rule, inputs, positions)
  local others = replaced(inputs, function() return nil end)
  return function(pass)
    local again, gradients = replaced(others, error), {}
    for k, i in ipairs(positions) do
      again[i] = engine.pass_rule_argument(pass, k + 2)
    end
    local grad, output = engine.pass_rule_argument(pass, 1), engine.pass_rule_argument(pass, 2)
    local wants_value = C.lg_pass_rule_wants(pass, 1)
    local found = rule.gradients(wants_value, grad, output, unpack(again, 1, again.n))
    for k, i in ipairs(positions) do
      gradients[k] = found[i]
    end
    engine.pass_answer_rule(pass, gradients)
  end
end

---@param rule luagrad.Rule
---@param dims (integer|false)[] For each input, 1 if it is mapped
---@return luagrad.Rule
local function batched(rule, dims)
  local per_example = lg.vmap(rule.gradients, { in_dims = { false, 1, 1, unpack(dims) } })
  local function gradients(...)
    -- An input that is not mapped gets a gradient from each example.
    return replaced(
      per_example(...),
      function(grads, i) return dims[i] and grads or grads:sum(1) end
    )
  end
  return { name = rule.name, gradients = gradients }
end

--- The jvp from the vjp: the vjp is linear in its seed, so its own vjp by that seed is the jvp.
---@param rule luagrad.Rule
---@param output luagrad.Tensor
---@param primals table
---@param tangents table<integer, luagrad.Tensor>
---@return luagrad.Tensor
local function tangent_of(rule, output, primals, tangents)
  local function pairing(seed)
    local gradients =
      rule.gradients(lg.is_tensor(tangents[1]), seed, output, unpack(primals, 1, primals.n))
    local total = 0 ---@type any
    for i = 1, primals.n do
      local gradient = tangents[i] and gradients[i]
      if lg.is_tensor(gradient) then
        local is_cut = not gradient.requires_grad and engine.has_values(gradient)
        if is_cut and gradient:ne(0):sum():item() > 0 then
          fail(rule, "there is no tangent, because backward does not compute its results with ops")
        end
        total = total + (gradient * tangents[i]):sum()
      end
    end
    return total
  end
  return (lg.grad(pairing)(lg.ones_like(output)))
end

local attach

---@param context any
local function leave_level(context) engine.context_leave_level(context) end

---@param rule luagrad.Rule
---@param inputs table
---@return luagrad.Tensor
local function under_batch(rule, inputs)
  local dims = { 1 } ---@type (integer|false)[]
  for i = 2, inputs.n do
    dims[i] = lg.is_tensor(inputs[i]) and engine.is_transformed(inputs[i]) and 1
  end
  local whole = replaced(inputs, function(x, i) return dims[i] and engine.batch_out(x, 1) or x end)
  return engine.batch_in(modes.run(leave_level, attach, batched(rule, dims), whole), 1)
end

---@param rule luagrad.Rule
---@param inputs table
---@return luagrad.Tensor
local function under_forward(rule, inputs)
  local tangents = {}
  local primals = replaced(inputs, function(x, i)
    if not engine.is_transformed(x) then return x end
    tangents[i] = engine.tangent(x)
    return engine.primal(x)
  end)
  local output = modes.run(leave_level, attach, rule, primals)
  local tangent = modes.run(leave_level, tangent_of, rule, output, primals, tangents)
  -- `backward` may close over a value that has a tangent.
  return engine.dual(output, engine.primal(tangent))
end

--- The first input, with the rule for its derivatives.
---@param rule luagrad.Rule
---@param inputs table
---@return luagrad.Tensor
function attach(rule, inputs)
  local tensors, positions = tensors_in(inputs)
  local kind
  local function enter(context) kind = engine.context_enter_level_of(context, tensors) end
  local output = modes.run(enter, function()
    if kind == C.LG_BATCH then return under_batch(rule, inputs) end
    if kind == C.LG_FORWARD then return under_forward(rule, inputs) end
    return engine.without_graph(inputs[1])
  end)
  local wanted = false
  for _, x in ipairs(tensors) do
    wanted = wanted or x.requires_grad
  end
  if not (wanted and engine.is_recording()) then return output end
  return objects.lend(
    answerer(rule, inputs, positions),
    function(id) return engine.record_rule(rule.name, id, output, tensors) end
  )
end

---@param op luagrad.CustomOp
---@return luagrad.Rule
local function rule_of(op)
  -- `forward` ran on detached arguments, so a mixed second derivative by an argument and a
  -- closed-over tensor would silently be 0. Multiplying by a 1 that has this rule makes it an
  -- error.
  local tripwire = { name = op.name }
  function tripwire.gradients()
    local text = "a second derivative by both an argument and a tensor that forward closes over"
    fail(op, text .. " needs that tensor to be an argument too")
  end
  local function gradients(wants_value, grad, output, _, ...)
    local arguments = tree.pack(...)
    local one = wants_value and lg.ones({}, { dtype = grad.dtype, device = grad.device })
    local of_value = one and grad * attach(tripwire, tree.pack(one, ...)) or 0
    return tree.pack(of_value, unpack(gradients_of(op, grad, output, arguments), 1, arguments.n))
  end
  return { name = op.name, gradients = gradients }
end

---@param op luagrad.CustomOp
---@param forward function
---@param arguments table
---@return luagrad.Tensor
local function evaluate(op, forward, arguments)
  local detached = replaced(arguments, function(x) return x:detach() end)
  local value, extra = forward(unpack(detached, 1, arguments.n))
  if not lg.is_tensor(value) or type(extra) ~= "nil" then
    local found = lg.is_tensor(value) and "several values" or check.describe(value)
    fail(op, "forward must return one tensor, not %s", found)
  end
  return value
end

--- Makes an op with a gradient rule of your own. `forward(...)` gets the arguments detached, and
--- returns one tensor. `backward(grad, output, ...)` returns a gradient for each argument, or nil
--- for zeros. What `forward` closes over gets its gradient through `forward`'s own ops. The op
--- works under every transform; its tangent comes from differentiating `backward`.
--- ```lua
--- local flip = lg.custom_op({ forward = lg.clone, backward = function(grad) return -grad end })
--- print(lg.grad(flip)(3))
--- ```
---@param definition luagrad.CustomOp
---@return fun(...: any): luagrad.Tensor
function callers.custom_op(definition)
  check.options(check.table(definition, "the definition"), FIELDS)
  -- The tape holds `op`, and must not keep alive what `forward` closes over, such as the result.
  local forward = check.callable(definition.forward, "forward")
  local op = {
    name = definition.name or "custom_op",
    backward = check.callable(definition.backward, "backward"),
  }
  local rule = rule_of(op)
  return define.caller(op.name, function(...)
    local arguments, before_op = tree.pack(...), modes.current().before_op
    for i = 1, arguments.n do
      for _, x in ipairs(type(arguments[i]) == "table" and tree.leaves(arguments[i]) or {}) do
        if x.requires_grad and engine.is_recording() then
          fail(op, "argument %d is a table; pass tensors that need a gradient one by one", i)
        end
      end
    end
    modes.note_lua_rule()
    local value = evaluate(op, forward, arguments)
    if not check.INEXACT[value.dtype] then return value end
    if before_op then before_op(modes.current().context) end
    return attach(rule, tree.pack(value, ...))
  end)
end

define.callers(callers)
