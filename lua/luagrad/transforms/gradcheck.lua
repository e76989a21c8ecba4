-- Gradients against finite differences.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local elements = require("luagrad.internal.elements")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local lg = require("luagrad.internal.api")
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

local OPTIONS = {
  order = function(value, name) check.whole(value, name, 1, 8) end,
  eps = function(value, name) check.number(value, name, 1e-300, 1e300) end,
  atol = check.amount,
  rtol = check.amount,
}

--- The floating-point and complex tensors of a tree, end to end as float64.
---@param values luagrad.Tree
---@return luagrad.Tensor?
local function flatten(values)
  local parts = {}
  tree.map(values, function(x)
    x = floats.as_reals(x)
    if check.FLOATS[x.dtype] then parts[#parts + 1] = x:reshape(x:numel()):to("float64") end
  end)
  return parts[1] and engine.cat(parts, 1)
end

--- The inputs, with their floating-point tensors taken from the vector `point`.
---@param inputs table
---@param point luagrad.Tensor
---@return table
local function unflatten(inputs, point)
  local used = 0
  local function take(x)
    if check.is_complex(x) then return engine.view_as_complex(take(floats.as_reals(x))) end
    if not check.FLOATS[x.dtype] then return x end
    used = used + x:numel()
    if x:numel() == 0 then return x:detach():to("float64") end
    return point:narrow(1, used - x:numel() + 1, x:numel()):reshape(x.shape):clone()
  end
  return tree.map(inputs, take)
end

---@param inputs table
---@param position integer In the flattened inputs
---@return string
local function describe_element(inputs, position)
  local text
  tree.map(inputs, function(x, path)
    x = floats.as_reals(x)
    if text or not check.FLOATS[x.dtype] then return end
    text = position <= x:numel()
      and ("element %d of input %s"):format(position, tree.format_path(path))
    position = position - x:numel()
  end)
  return text
end

--- Compares the two Jacobians of a function from vector to vector, and gives the first difference.
---@param f fun(point: luagrad.Tensor): luagrad.Tensor
---@param point luagrad.Tensor
---@param options table
---@return { input: integer, output: integer, rule: number, measured: number }?
local function first_difference(f, point, options)
  local output, pull = lg.vjp(f, point)
  local rows, eps = {}, options.eps or 1e-6
  for i = 1, #output do
    local seed = lg.zeros_like(output)
    seed[i] = 1
    rows[i] = elements.read(pull(seed))
  end
  for j = 1, #point do
    local step = lg.zeros_like(point)
    step[j] = eps
    local column = elements.read((f(point + step) - f(point - step)) / (2 * eps))
    for i = 1, #output do
      local rule, measured = rows[i][j - 1], column[i - 1]
      local allowed = (options.atol or 1e-5) + (options.rtol or 1e-3) * math.abs(measured)
      local agrees = math.abs(rule - measured) <= allowed and allowed < math.huge
      if not agrees then return { input = j, output = i, rule = rule, measured = measured } end
    end
  end
end

--- The function whose derivatives are of one order higher: a gradient of `f` under fixed weights.
---@param f fun(point: luagrad.Tensor): luagrad.Tensor
---@return fun(point: luagrad.Tensor): luagrad.Tensor
local function next_order(f)
  return function(point)
    local output, pull = lg.vjp(f, point)
    local weights = lg.range(1, #output, { dtype = "float64", device = output.device })
    return pull(weights * 0.6180339887 % 1 + 0.5)
  end
end

--- Checks the derivatives of `f(unpack(inputs))`, up to `order`, against central differences. It
--- works on float64 copies of the floating-point inputs, and gives each call the same random
--- numbers. It returns true, or false and what differs. Unless given, `order` is 1, the step `eps`
--- 1e-6, `atol` 1e-5 and `rtol` 1e-3.
--- ```lua
--- print(lg.gradcheck(lg.mul, { lg.rand(3), lg.rand(3) }, { order = 2 }))
--- ```
---@param f luagrad.Callable
---@param inputs any[]
---@param options? { order?: integer, eps?: number, atol?: number, rtol?: number }
---@return boolean
---@return string?
function callers.gradcheck(f, inputs, options)
  check.callable(f, "f")
  options = check.options(options, OPTIONS)
  local point = flatten(check.list(inputs, "inputs"))
  if not point then fail("no input holds a floating-point tensor") end
  ---@cast point luagrad.Tensor
  local random_state = lg.get_rng_state()
  local function of_vector(at)
    lg.set_rng_state(random_state)
    local output = flatten(tree.pack(f(unpack(unflatten(inputs, at)))))
    return output or fail("the function returned no floating-point tensor")
  end
  for order = 1, options.order or 1 do
    local found = first_difference(of_vector, point:detach(), options)
    if found then
      local by = describe_element(inputs, found.input)
      local of = order == 1 and ("element %d of the output"):format(found.output)
        or "the gradient at " .. describe_element(inputs, found.output)
      local text = "order %d: the derivative of %s by %s is %.8g, but finite differences give %.8g"
      return false, text:format(order, of, by, found.rule, found.measured)
    end
    of_vector = next_order(of_vector)
  end
  return true
end

define.callers(callers)
