-- Ops with a gradient rule of the user's. The transforms are taken off the inputs one at a time,
-- and each turns the op into another for the levels below.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local objects = require("luagrad.internal.objects")
local pack = require("luagrad.internal.pullback").pack
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

---@class luagrad.CustomOp
---@field name? string For errors, and for `tostring`
---@field forward fun(...: any): luagrad.Tensor
---@field backward fun(grad: luagrad.Tensor, output: luagrad.Tensor, ...: any): ...

local FIELDS = { name = check.string, forward = check.callable, backward = check.callable }

---@param op luagrad.CustomOp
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
  local given = pack(op.backward(grad, output, unpack(arguments, 1, arguments.n)))
  return replaced(arguments, function(x, i)
    if given.n > arguments.n or i > given.n and check.FLOATS[x.dtype] then
      fail(op, "backward returned %d gradients for %d inputs; nil is zeros", given.n, arguments.n)
    end
    local gradient = given[i]
    if type(gradient) == "nil" or not check.FLOATS[x.dtype] then return 0 end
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
---@param op luagrad.CustomOp
---@param arguments table
---@param positions integer[]
---@return fun(pass: any, create_graph: boolean)
local function answerer(op, arguments, positions)
  local others = replaced(arguments, function() return nil end)
  local function answer(pass)
    local again, gradients = replaced(others, error), {}
    for k, i in ipairs(positions) do
      again[i] = engine.pass_rule_argument(pass, k + 2)
    end
    local grad, output = engine.pass_rule_argument(pass, 1), engine.pass_rule_argument(pass, 2)
    local found = gradients_of(op, grad, output, again)
    for k, i in ipairs(positions) do
      gradients[k] = found[i]
    end
    engine.pass_answer_rule(pass, gradients)
  end
  return function(pass, create_graph)
    local under = create_graph and modes.recording or modes.no_grad
    under(answer, pass)
  end
end

---@param op luagrad.CustomOp
---@param dims (integer|false)[] For each argument, 1 if it is mapped
---@return luagrad.CustomOp
local function batched(op, dims)
  local function row_gradients(grad, y, ...) return gradients_of(op, grad, y, pack(...)) end
  local function backward(grad, output, ...)
    local in_dims = { 1, 1, unpack(dims) }
    local rows = lg.vmap(row_gradients, { in_dims = in_dims })(grad, output, ...)
    -- An input that is not mapped gets a gradient from each row, and gradients_of adds them up.
    for i = 1, #dims do
      if not lg.is_tensor(rows[i]) then rows[i] = nil end
    end
    return unpack(rows, 1, #dims)
  end
  return { name = op.name, forward = lg.vmap(op.forward, { in_dims = dims }), backward = backward }
end

--- A gradient rule is linear in its seed, so its derivative by the seed is the tangent rule.
---@param op luagrad.CustomOp
---@param output luagrad.Tensor
---@param primals table
---@param tangents table<integer, luagrad.Tensor>
---@return luagrad.Tensor
local function tangent_of(op, output, primals, tangents)
  local function pairing(seed)
    local gradients = gradients_of(op, seed, output, primals)
    local total = 0 ---@type any
    for i = 1, primals.n do
      local gradient = tangents[i] and gradients[i]
      if lg.is_tensor(gradient) then
        local is_cut = not gradient.requires_grad and engine.has_values(gradient)
        if is_cut and gradient:ne(0):sum():item() > 0 then
          fail(op, "there is no tangent, because backward does not compute its results with ops")
        end
        total = total + (gradient * tangents[i]):sum()
      end
    end
    return total
  end
  return (lg.grad(pairing)(lg.ones_like(output)))
end

local apply

---@param context any
local function leave_level(context) engine.context_leave_level(context) end

---@param op luagrad.CustomOp
---@param arguments table
---@return luagrad.Tensor
local function under_batch(op, arguments)
  local dims = {}
  for i = 1, arguments.n do
    dims[i] = lg.is_tensor(arguments[i]) and engine.is_transformed(arguments[i]) and 1
  end
  local whole = replaced(
    arguments,
    function(x, i) return dims[i] and engine.batch_out(x, 1) or x end
  )
  return engine.batch_in(modes.run(leave_level, apply, batched(op, dims), whole), 1)
end

---@param op luagrad.CustomOp
---@param arguments table
---@return luagrad.Tensor
local function under_forward(op, arguments)
  local tangents = {}
  local primals = replaced(arguments, function(x, i)
    if not engine.is_transformed(x) then return x end
    tangents[i] = engine.tangent(x)
    return engine.primal(x)
  end)
  local output = modes.run(leave_level, apply, op, primals)
  if not check.FLOATS[output.dtype] then return output end
  return engine.dual(output, modes.run(leave_level, tangent_of, op, output, primals, tangents))
end

---@param op luagrad.CustomOp
---@param arguments table
---@return luagrad.Tensor
local function evaluate(op, arguments)
  local output, extra = modes.no_grad(op.forward, unpack(arguments, 1, arguments.n))
  if not lg.is_tensor(output) or type(extra) ~= "nil" then
    local found = lg.is_tensor(output) and "several values" or check.describe(output)
    fail(op, "forward must return one tensor, not %s", found)
  end
  return engine.without_graph(output)
end

---@param op luagrad.CustomOp
---@param arguments table
---@return luagrad.Tensor
function apply(op, arguments)
  local tensors, positions = tensors_in(arguments)
  local kind
  local function enter(context) kind = engine.context_enter_level_of(context, tensors) end
  local output = modes.run(enter, function()
    if kind == C.LG_BATCH then return under_batch(op, arguments) end
    return (kind == C.LG_FORWARD and under_forward or evaluate)(op, arguments)
  end)
  local wanted = false
  for _, x in ipairs(tensors) do
    wanted = wanted or x.requires_grad
  end
  if not (wanted and engine.is_recording() and check.FLOATS[output.dtype]) then return output end
  return objects.lend(
    answerer(op, arguments, positions),
    function(id) return engine.record_rule(op.name, id, output, tensors) end
  )
end

--- Makes an op with a gradient rule of your own. `forward(...)` runs without recording and returns
--- one tensor. `backward(grad, output, ...)` returns one gradient an argument, nil for zeros. The
--- op works under every transform; its tangent comes from differentiating `backward`.
--- ```lua
--- local flip = lg.custom_op({ forward = lg.clone, backward = function(grad) return -grad end })
--- print(lg.grad(flip)(3))
--- ```
---@param definition luagrad.CustomOp
---@return fun(...: any): luagrad.Tensor
function callers.custom_op(definition)
  check.options(check.table(definition, "the definition"), FIELDS)
  local op = {
    name = definition.name or "custom_op",
    forward = check.callable(definition.forward, "forward"),
    backward = check.callable(definition.backward, "backward"),
  }
  return define.caller(op.name, function(...)
    local arguments, before_op = pack(...), modes.current().before_op
    for i = 1, arguments.n do
      for _, x in ipairs(type(arguments[i]) == "table" and tree.leaves(arguments[i]) or {}) do
        if x.requires_grad and engine.is_recording() then
          fail(op, "argument %d is a table; pass tensors that need a gradient one by one", i)
        end
      end
    end
    if before_op then before_op(modes.current().context) end
    modes.note_lua_rule()
    return apply(op, arguments)
  end)
end

define.callers(callers)
