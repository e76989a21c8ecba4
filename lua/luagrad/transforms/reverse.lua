-- Reverse mode.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local pass = require("luagrad.internal.pass")
local pullback = require("luagrad.internal.pullback")
local tree = require("luagrad.internal.tree")

---@class luagrad.Ops
local methods = {}
---@class luagrad.Functions
local callers = {}

local BACKWARD_OPTIONS = { create_graph = check.boolean, retain_graph = check.boolean }
local GRADIENTS_OPTIONS =
  { seeds = check.table, create_graph = check.boolean, retain_graph = check.boolean }
local EVERY_LEAF = {}

---@param output luagrad.Tensor
---@param seed any
---@return luagrad.Operand
local function seed_for(output, seed)
  if type(seed) ~= "nil" then return check.operand(seed, "seed") end
  if engine.numel(output) ~= 1 then
    fail("an output of shape %s needs a seed of that shape, or a sum() first", output.shape)
  end
  return 1
end

--- Adds the gradient of `y` to the `.grad` of each leaf that it depends on, and frees the saved
--- values unless `retain_graph` is true. With `create_graph` the gradients are differentiable.
--- ```lua
--- local x = lg.tensor({ 1, 2 }, { requires_grad = true });
--- (x * x):sum():backward(); print(x.grad)
--- ```
---@param y luagrad.Tensor
---@param seed? luagrad.Tensor|number|table The gradient of `y` itself; optional for one element
---@param options? { create_graph?: boolean, retain_graph?: boolean }
function methods.backward(y, seed, options)
  seed, options = check.before_options(seed, options, BACKWARD_OPTIONS)
  local create_graph, retain_graph = options.create_graph or false, options.retain_graph
  if retain_graph == nil then retain_graph = create_graph end
  local seeds = { seed_for(check.tensor(y, "y"), seed) }
  pass.run({ y }, seeds, EVERY_LEAF, create_graph, retain_graph)
end

---@class luagrad.GradientsOptions
---@field seeds? luagrad.Operand[] The outputs' gradients; optional for outputs of one element
---@field create_graph? boolean Make the results differentiable
---@field retain_graph? boolean False frees the saved values

--- The gradient of the outputs by each input, leaving `.grad` alone. An input that is not used
--- gets zeros.
--- ```lua
--- local x = lg.tensor(3, { requires_grad = true })
--- print(lg.gradients({ x * x }, { x })[1])
--- ```
---@param outputs luagrad.Tensor[]
---@param inputs luagrad.Tensor[]
---@param options? luagrad.GradientsOptions
---@return luagrad.Tensor[]
function callers.gradients(outputs, inputs, options)
  options = check.options(options, GRADIENTS_OPTIONS)
  check.list(outputs, "outputs", check.tensor)
  if #check.list(inputs, "inputs", check.tensor) == 0 then return {} end
  local given, seeds = options.seeds, {}
  if given and #check.list(given, "seeds") ~= #outputs then
    fail("there are %d seeds for %d outputs", #given, #outputs)
  end
  for i, output in ipairs(outputs) do
    seeds[i] = seed_for(output, given and given[i])
  end
  local create_graph = options.create_graph or false
  return pass.run(outputs, seeds, inputs, create_graph, options.retain_graph ~= false)
end

---@param f function
---@param ... any
---@return luagrad.Recording
---@return luagrad.Tree gradients
local function differentiate(f, ...)
  local call = pullback.record(f, ...)
  local output = check.tensor(call.output, "the function's first result")
  if output:numel() ~= 1 or not check.FLOATS[output.dtype] then
    local text = "the function must return one floating-point element, not %s of shape %s"
    fail(text .. "; lg.jacobian takes any shape", output.dtype, output.shape)
  end
  return call, call:pull({ output }, { 1 }, call.results.n > 1)
end

--- A function that gives the gradient of `f` by its first argument, a tree or a number, and then
--- `f`'s further results. `.grad` is left alone.
--- ```lua
--- print(lg.grad(lg.grad(lg.tanh))(0.5))
--- ```
---@param f luagrad.Callable Its first result has one element
---@return fun(argument: luagrad.Tree, ...: any): luagrad.Tree, ...
function callers.grad(f)
  check.callable(f, "f")
  return define.caller("grad", function(...)
    local call, gradients = differentiate(f, ...)
    return gradients, call:further_results()
  end)
end

--- Like `lg.grad`, but the function returns the value of `f` before the gradient.
--- ```lua
--- print(lg.value_and_grad(function(x) return (x * x):sum() end)(lg.tensor({ 1, 2 })))
--- ```
---@param f luagrad.Callable
---@return fun(argument: luagrad.Tree, ...: any): luagrad.Tensor, luagrad.Tree, ...
function callers.value_and_grad(f)
  check.callable(f, "f")
  return define.caller("value_and_grad", function(...)
    local call, gradients = differentiate(f, ...)
    return call:export(call.output), gradients, call:further_results()
  end)
end

---@param call luagrad.Recording
---@param seed luagrad.Tree
---@return luagrad.Tree
local function pull_tree(call, seed)
  if is_tensor(call.output) then seed = seed_for(call.output, seed) end
  local outputs, seeds = {}, {}
  tree.map(call.output, function(output, path)
    if not check.INEXACT[output.dtype] then return end
    outputs[#outputs + 1] = output
    seeds[#outputs] = check.operand(tree.at(seed, path, "the seed"), "a seed")
  end, true)
  return call:pull(outputs, seeds, true)
end

--- The vector-Jacobian product. Returns `f(argument, ...)`, and a function that takes a cotangent
--- shaped like that result and gives the tree of gradients. That function may be called any number
--- of times. `f`'s further results follow.
--- ```lua
--- local y, pullback = lg.vjp(lg.exp, lg.tensor({ 0, 1 }))
--- print(y, pullback(lg.tensor({ 1, 0 })))
--- ```
---@param f luagrad.Callable
---@param argument luagrad.Tree
---@param ... any
---@return luagrad.Tree output
---@return fun(seed: luagrad.Tree): luagrad.Tree pullback
---@return any ...
function callers.vjp(f, argument, ...)
  local call = pullback.record(check.callable(f, "f"), argument, ...)
  local output = call:export(call.output)
  call:keep()
  local pull = define.caller("vjp", function(seed) return pull_tree(call, seed) end)
  return output, pull, call:further_results()
end

define.calling_methods(methods)
define.callers(callers)
