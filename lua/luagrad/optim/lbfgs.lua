-- Limited-memory BFGS, over all the parameters as one vector.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local line_search = require("luagrad.optim.line_search")
local modes = require("luagrad.internal.modes")
local names = require("luagrad.optim.names")
local optimizer = require("luagrad.optim.optimizer")
local pairs = require("luagrad.internal.pairs")
local parameters_of = require("luagrad.optim.parameters")
local saved_state = require("luagrad.optim.state")
local scope = require("luagrad.internal.scope")
local tree = require("luagrad.internal.tree")

--- A quasi-Newton optimizer, whose `step` takes a closure.
---@class luagrad.LBFGS
---@field lr number The first step length to try. Writable
---@field private _parameters luagrad.Tensor[]
---@field private _names string[]
---@field private _shared_loss? fun(loss: number): number So that all ranks decide alike
---@field private _options table
---@field private _state table
local LBFGS = {}

local function at_least_one(value, name) check.whole(value, name, 1) end
local OPTIONS = {
  lr = check.not_negative,
  max_iter = at_least_one,
  max_eval = at_least_one,
  tolerance_grad = check.not_negative,
  tolerance_change = check.not_negative,
  history_size = at_least_one,
  line_search_fn = { "strong_wolfe" },
}

--- The defaults, with `options`.
---@param options any
---@return table
local function read_options(options)
  local settings =
    { lr = 1, max_iter = 20, tolerance_grad = 1e-7, tolerance_change = 1e-9, history_size = 100 }
  for name, value in pairs(check.options(options, OPTIONS)) do
    settings[name] = value
  end
  settings.max_eval = settings.max_eval or math.floor(settings.max_iter * 1.25)
  return settings
end

-- A complex parameter is optimized as pairs of real ones.
local as_reals = floats.as_reals

---@param parameters luagrad.Tensor[]
---@return integer[]
local function sizes_of(parameters)
  local sizes = {}
  for i, parameter in ipairs(parameters) do
    sizes[i] = as_reals(parameter):numel()
  end
  return sizes
end

--- One vector from a tensor for each parameter; `pick` gives nil for zeros.
---@type fun(parameters: luagrad.Tensor[], pick: function): luagrad.Tensor
local join = define.op("step", function(parameters, pick)
  local parts = {}
  for i, parameter in ipairs(parameters) do
    local part = as_reals(pick(parameter) or lg.zeros_like(parameter)):detach():reshape(-1)
    parts[i] = part:to(dtypes.traits[part.dtype].compute)
  end
  return lg.cat(parts, 1)
end)

---@type fun(parameters: luagrad.Tensor[], origin: luagrad.Tensor, way: luagrad.Tensor, t: number)
local move_to = define.op("step", function(parameters, origin, direction, t)
  local point, first = origin + direction * t, 1
  for _, parameter in ipairs(parameters) do
    parameter = as_reals(parameter:detach())
    local count = parameter:numel()
    if count > 0 then
      modes.no_grad(lg.copy_, parameter, point:narrow(1, first, count):reshape(parameter.shape))
    end
    first = first + count
  end
end)

---@type fun(a: luagrad.Tensor, b: luagrad.Tensor): number
local dot = define.op("step", function(a, b) return a:matmul(b):item() end)

---@type fun(x: luagrad.Tensor): number
local largest = define.op("step", function(x) return x:abs():max():item() end)

--- The two-loop recursion: minus the gradient, times the inverse Hessian that the history implies.
---@type fun(state: table, gradient: luagrad.Tensor): luagrad.Tensor
local descent = define.op("step", function(state, gradient)
  local moves, changes, products, shares = state.moves, state.changes, state.products, {}
  local direction, last = gradient:neg(), #moves
  if last == 0 then return direction end
  local function add(x, factor)
    local term = x * factor
    direction:add_(term)
    handle.drop(term)
  end
  for i = last, 1, -1 do
    shares[i] = dot(moves[i], direction) / products[i]
    add(changes[i], -shares[i])
  end
  direction:mul_(products[last] / dot(changes[last], changes[last]))
  for i = 1, last do
    add(moves[i], shares[i] - dot(changes[i], direction) / products[i])
  end
  return direction
end)

--- Adds the last move to the history, if the loss curved upwards along it.
---@param state table
---@param gradient luagrad.Tensor
---@param size integer
local function remember(state, gradient, size)
  local change = gradient - state.gradient
  local product = dot(change, state.move)
  if product > 1e-10 then
    for name, value in pairs({
      moves = state.move,
      changes = scope.keep(change),
      products = product,
    }) do
      table.insert(state[name], value)
      while #state[name] > size do
        table.remove(state[name], 1)
      end
    end
  end
end

--- Takes up to `max_iter` steps.
--- ```lua
--- local x = lg.tensor({ 1, 2 }, { requires_grad = true })
--- local optimizer = lg.optim.LBFGS({ x })
--- optimizer:step(function()
---   optimizer:zero_grad()
---   local loss = (x * x):sum()
---   loss:backward()
---   return loss
--- end)
--- ```
---@param closure fun(): luagrad.Tensor Clears the gradients, works them out, and returns the loss
---@return luagrad.Tensor loss From before the steps
function LBFGS:step(closure)
  local options, parameters, evaluations = self._options, self._parameters, 0
  check.callable(closure, "the closure, which works out the gradients and returns the loss,")
  check.number(self.lr, "lr", 0)
  local function evaluate()
    local loss = modes.recording(closure)
    evaluations = evaluations + 1
    local value = type(loss) == "number" and loss
      or check.tensor(loss, "the closure's result"):item()
    if self._shared_loss then value = self._shared_loss(value) end
    return {
      result = loss,
      loss = value,
      gradient = join(parameters, function(x) return x.grad and x.grad:to_dense() end),
    }
  end

  local here = evaluate()
  local result, like = here.result, here.gradient
  local state =
    scope.keep(tree.map(self._state, function(x) return x:to(like.dtype):to(like.device) end))
  self._state = state
  for iteration = 1, options.max_iter do
    local gradient = here.gradient
    if largest(gradient) <= options.tolerance_grad then break end
    local t = self.lr
    if state.move then
      remember(state, gradient, options.history_size)
    else
      t = t * math.min(1, 1 / gradient:abs():sum():item())
    end
    local direction = descent(state, gradient)
    here.t, here.slope = 0, dot(gradient, direction)
    if here.slope > -options.tolerance_change then break end

    local origin, before = join(parameters, function(x) return x end), here
    local function probe(distance)
      move_to(parameters, origin, direction, distance)
      local found = evaluate()
      found.t, found.slope = distance, dot(found.gradient, direction)
      return found
    end
    if options.line_search_fn then
      local limits = { probes = options.max_eval - evaluations, width = 1e-9 / largest(direction) }
      here = line_search(probe, here, t, limits)
      t = here.t
    elseif iteration < options.max_iter then
      here = probe(t)
    end
    move_to(parameters, origin, direction, t)
    state.move, state.gradient = scope.keep(direction * t), scope.keep(gradient)

    local stalled = largest(state.move) <= options.tolerance_change
      or math.abs(here.loss - before.loss) < options.tolerance_change
    if stalled or evaluations >= options.max_eval then break end
  end
  return result
end

--- Sets each parameter's `grad` to nil.
--- ```lua
--- lg.optim.LBFGS(nn.Linear(3, 2):parameters()):zero_grad()
--- ```
function LBFGS:zero_grad()
  for _, parameter in ipairs(self._parameters) do
    parameter.grad = nil
  end
end

--- The parameters, in one list.
--- ```lua
--- print(#lg.optim.LBFGS(nn.Linear(3, 2):parameters()):parameters())
--- ```
---@return luagrad.Tensor[]
function LBFGS:parameters() return tree.leaves(self._parameters) end

--- A copy of the rate, the options and the history, which `lg.save` can store.
--- ```lua
--- print(lg.optim.LBFGS(nn.Linear(3, 2):parameters()):state_dict().lr)
--- ```
---@return table
function LBFGS:state_dict()
  return {
    format = saved_state.FORMAT,
    optimizer = "LBFGS",
    lr = self.lr,
    options = read_options(self._options),
    names = tree.map(self._names, lg.clone),
    sizes = sizes_of(self._parameters),
    state = tree.map(self._state, function(x) return x:clone() end),
  }
end

--- Restores a `state_dict`.
--- ```lua
--- local optimizer = lg.optim.LBFGS(nn.Linear(3, 2):parameters())
--- optimizer:load_state_dict(optimizer:state_dict())
--- ```
---@param saved table
function LBFGS:load_state_dict(saved)
  saved_state.check_header(saved, "LBFGS")
  local state, own = check.table(saved.state, "the saved state"), sizes_of(self._parameters)
  local options = saved.options and read_options(saved.options) or self._options
  local order = names.match(saved.names, self._names)
  local sizes = check.list(saved.sizes or own, "the saved sizes", check.whole)
  for i, size in ipairs(own) do
    if sizes[order[i]] ~= size then
      fail("parameter %d has %s elements in the state, not %d", i, sizes[order[i]], size)
    end
  end
  local length = #check.list(state.products, "the saved products", check.number)
  for _, name in ipairs({ "moves", "changes" }) do
    if #check.list(state[name], "the saved " .. name, check.tensor) ~= length then
      fail("the history is damaged")
    end
  end
  if type(state.move) ~= type(state.gradient) then fail("the history is damaged") end
  local like = join(self._parameters, function(x) return x end)
  local reorder = define.op("load_state_dict", function(x)
    local parts, ordered = saved_state.read_tensor(x, like, "the history"):split(sizes), {}
    for i, from in ipairs(order) do
      ordered[i] = parts[from]
    end
    return lg.cat(ordered)
  end)
  state = tree.map(state, function(x) return reorder(x) end)
  self.lr, self._options, self._state =
    check.number(saved.lr, "the saved lr", 0), options, scope.keep(state)
end

optimizer.define_methods(LBFGS, "_parameters")

---@class luagrad.optim
local optim = {}

---@class luagrad.LBFGSOptions
---@field lr? number 1
---@field max_iter? integer Iterations in a step: 20
---@field max_eval? integer Calls of the closure in a step: 1.25 * max_iter
---@field tolerance_grad? number 1e-7
---@field tolerance_change? number 1e-9
---@field history_size? integer 100
---@field line_search_fn? "strong_wolfe" Without it, steps have a fixed length

--- A quasi-Newton method, for smooth losses over the whole data. `step` takes a closure. It has
--- no groups, and reads values, so it does not compile.
--- ```lua
--- local optimizer = lg.optim.LBFGS(nn.Linear(3, 2), { line_search_fn = "strong_wolfe" })
--- ```
---@param parameters luagrad.Tree
---@param options? luagrad.LBFGSOptions
---@return luagrad.LBFGS
function optim.LBFGS(parameters, options)
  local settings = read_options(options)
  if
    type(parameters) == "table"
    and type(parameters[1]) == "table"
    and rawget(parameters[1], "params")
  then
    fail("takes a list of tensors, not groups")
  end
  local list, labels = parameters_of(parameters, settings)
  if #list == 0 then fail("there are no parameters to train") end
  -- `changes` of gradient go with `moves`. The last `move` and the `gradient` before it join later.
  local state = { moves = {}, changes = {}, products = {} }
  return setmetatable({
    lr = settings.lr,
    _parameters = scope.keep(list),
    _names = labels,
    _options = settings,
    _state = state,
  }, { __index = LBFGS })
end

return optim
