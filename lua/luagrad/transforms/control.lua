-- Loops and branches that are one node of a graph. A function that no graph can serve is called
-- from Lua instead, step by step.
local bodies = require("luagrad.internal.tracing.bodies")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local same = require("luagrad.internal.template").same
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

-- ---- Forms

---@param value any
---@return string
local function describe(value)
  if not is_tensor(value) then return check.describe(value) end
  return ("%s %s on %s"):format(value.dtype, value.shape, value.device)
end

--- The first place where two trees differ in form, as text. A plain difference, which is given only
--- when there is no other, is in one of Lua's own values or in a dtype that autocast has chosen.
---@param a any
---@param b any
---@param path any[]
---@return string? difference
---@return boolean? is_plain
local function difference(a, b, path)
  if type(a) == "table" and type(b) == "table" then
    local plain = nil
    for _, side in ipairs({ a, b }) do
      for _, key in ipairs(tree.keys(side)) do
        path[#path + 1] = key
        local found, is_plain = difference(rawget(a, key), rawget(b, key), path)
        path[#path] = nil
        if found and not is_plain then return found end
        plain = plain or found
      end
    end
    return plain, plain and true
  end
  local is_plain = not (is_tensor(a) or type(a) == "table" or type(b) == "table")
  if is_tensor(a) and is_tensor(b) and a.device == b.device and a.shape == b.shape then
    if a.dtype == b.dtype then return nil end
    is_plain = modes.current().autocast ~= nil
  elseif is_plain and not is_tensor(b) and same(a, b) then
    return nil
  end
  local place = path[1] and (" at %s"):format(tree.format_path(path)) or ""
  return ("%s and then %s%s"):format(describe(a), describe(b), place), is_plain
end

--- Gives how the plain values of a loop's state have changed, if they have.
---@param name string
---@param before luagrad.Tree
---@param after luagrad.Tree
---@return string?
local function check_form(name, before, after)
  local found, is_plain = difference(before, after, {})
  if found and not is_plain then fail("the %s must keep its form, but is %s", name, found) end
  return found and ("the %s is %s; keep what changes in a tensor"):format(name, found)
end

--- The function gets tables of its own, which it may change and return.
---@param root luagrad.Tree
---@return luagrad.Tree
local function copy(root)
  return tree.map(root, function(x) return x end, true)
end

---@param root luagrad.Tree
---@param is_stacked? boolean
---@return luagrad.Tree
local function examples(root, is_stacked)
  return tree.map(root, function(x) return bodies.example(x, is_stacked) end, true)
end

--- A trace would take a module among its arguments for a tree of state.
---@param f any
---@param name string
---@return function
local function as_function(f, name)
  if type(check.callable(f, name)) == "function" then return f end
  return function(...) return f(...) end
end

--- Traces `step(f, g, state, x)`. State that comes to require a gradient must do so from the start.
---@param name string
---@param step function
---@param f any
---@param g any
---@param state luagrad.Tree
---@param xs? luagrad.Tree
---@return luagrad.Body?
---@return string? reason
local function trace_loop(name, step, f, g, state, xs)
  state, xs = examples(state), examples(xs, true)
  while true do
    local body, reason = bodies.trace(step, f, g, state, xs)
    if not body then return nil, reason end
    reason = check_form(name, state, body.results[1])
    if reason then return nil, reason end
    local is_final = true
    for i, x in ipairs(tree.places(state)) do
      if body.needs_grad[i] and not x.requires_grad then
        bodies.require_grad(x)
        is_final = false
      end
    end
    if is_final then return body end
  end
end

--- detect_anomaly names the line of each op, which a graph would hide.
---@return boolean
local function sees_each_op()
  local frame = modes.current()
  return frame.before_op and not frame.trace or false
end

-- ---- scan

---@class luagrad.ScanOptions
---@field length? integer The steps, which must be given when there are no `xs`
---@field reverse? boolean Take the `xs` from last to first. The `ys` stay in their order
---@field recompute? boolean Keep only the carries for the backward pass, and compute the rest again

local SCAN_OPTIONS = {
  length = function(value, name) return check.whole(value, name, 0) end,
  reverse = check.boolean,
  recompute = check.boolean,
}

---@param xs luagrad.Tree
---@param length? integer
---@return integer
local function length_of(xs, length)
  if type(xs) ~= "nil" and type(xs) ~= "table" then check.tensor(xs, "xs") end
  for _, x in ipairs(tree.places(xs)) do
    if x.ndim == 0 then fail("a 0-d tensor among the xs has no steps") end
    length = length or x:size(1)
    if x:size(1) ~= length then fail("there are %d steps, but xs of shape %s", length, x.shape) end
  end
  if not length then fail("without a tensor among the xs, give the option length") end
  return length --[[@as integer]]
end

---@param y any
local function check_y(y)
  if type(y) ~= "table" then return type(y) == "nil" or check.tensor(y, "y") end
  for _, key in ipairs(tree.keys(y)) do
    check_y(rawget(y, key))
  end
end

---@param f any
---@param _ nil
---@param carry luagrad.Tree
---@param x luagrad.Tree
---@return luagrad.Tree carry
---@return luagrad.Tree y
local function scan_step(f, _, carry, x)
  local next_carry, y = f(copy(carry), copy(x))
  return next_carry, y
end

---@param join function lg.stack or lg.cat
---@param ys luagrad.Tree[]
---@param count integer
---@return luagrad.Tree
local function join_ys(join, ys, count)
  local lists = {}
  for t = 1, count do
    for i, y in ipairs(tree.places(ys[t])) do
      lists[i] = lists[i] or {}
      lists[i][t] = y
    end
  end
  for i, list in ipairs(lists) do
    lists[i] = join(list, 1)
  end
  return tree.rebuild(ys[1], lists, true)
end

---@param f any
---@param carry luagrad.Tree
---@param xs luagrad.Tree
---@param length integer
---@param reverse? boolean
---@return luagrad.Tree carry
---@return luagrad.Tree ys
local function scan_in_lua(f, carry, xs, length, reverse)
  local ys, first = {}, reverse and length or 1
  for t = first, reverse and 1 or length, reverse and -1 or 1 do
    local before = carry
    carry, ys[t] = scan_step(f, nil, carry, tree.map(xs, function(x) return x[t] end, true))
    check_form("carry", before, carry)
    check_y(ys[t])
    local found = difference(ys[first], ys[t], {})
    if found then fail("y must keep its form, but is %s", found) end
  end
  return carry, join_ys(lg.stack, ys, length)
end

---@param xs luagrad.Tree
---@param first integer
---@param length integer
---@return luagrad.Tree
local function steps_of(xs, first, length)
  return tree.map(xs, function(x) return x:narrow(1, first, length) end, true)
end

---@param f any
---@param carry luagrad.Tree
---@param xs luagrad.Tree
---@param length integer
---@param options luagrad.ScanOptions
---@param may_peel boolean
---@return luagrad.Tree carry
---@return luagrad.Tree ys
local function scan(f, carry, xs, length, options, may_peel)
  local reverse = options.reverse
  local body = length ~= 1
    and not sees_each_op()
    and trace_loop("carry", scan_step, f, nil, carry, xs)
  if body and body.picks[1] then
    check_y(body.results[2])
    local results = bodies.scan(body, carry, xs, length, options)
    local both = tree.rebuild(body.results, results, true)
    return both[1], both[2]
  end
  if not may_peel or length < 2 then return scan_in_lua(f, carry, xs, length, reverse) end
  -- A carry that starts as a number is a tensor after one step.
  local ys, own = {}, reverse and 2 or 1
  carry, ys[own] = scan_in_lua(f, carry, steps_of(xs, reverse and length or 1, 1), 1)
  carry, ys[3 - own] = scan(f, carry, steps_of(xs, 3 - own, length - 1), length - 1, options, false)
  return carry, join_ys(lg.cat, ys, 2)
end

--- Runs `carry, y = f(carry, x)` for each `x` along the first dimension of `xs`, and returns the
--- last carry and the stacked `y`s. `carry`, `xs` and `y` may be tensors or trees, whose shapes and
--- dtypes must not change between steps. `f` is compiled once, whatever the length.
--- ```lua
--- local function step(h, x) return (h + x):tanh(), h:sum() end
--- print(lg.scan(step, lg.zeros(3), lg.randn(100, 3)))
--- ```
---@param f luagrad.Callable
---@param carry luagrad.Tree
---@param xs? luagrad.Tree
---@param options? luagrad.ScanOptions
---@return luagrad.Tree carry
---@return luagrad.Tree ys
function callers.scan(f, carry, xs, options)
  options = check.options(options, SCAN_OPTIONS)
  return scan(as_function(f, "f"), carry, xs, length_of(xs, options.length), options, true)
end

-- ---- Predicates

---@param value any
---@param name string
---@return luagrad.Tensor|boolean
local function check_predicate(value, name)
  if type(value) == "boolean" then return value end
  if not is_tensor(value) or value.dtype ~= "bool" or value:numel() ~= 1 then
    fail("%s must be a boolean, or a bool tensor of one element, not %s", name, describe(value))
  end
  return value.ndim == 0 and value or value:reshape({})
end

--- For a function that has to be called from Lua.
---@param predicate luagrad.Tensor|boolean
---@param reason? string
---@return boolean
local function read(predicate, reason)
  if type(predicate) == "boolean" then return predicate end
  if not engine.has_values(predicate) then
    fail("the predicate has no value here, and no graph can serve the function: %s", reason)
  end
  return predicate:item() --[[@as boolean]]
end

---@param predicate luagrad.Tensor|boolean
---@return boolean
local function wants_graph(predicate)
  return type(predicate) ~= "boolean" and not (sees_each_op() and engine.has_values(predicate))
end

-- ---- while_loop

---@param condition any
---@param body any
---@param state luagrad.Tree
---@return luagrad.Tree state
---@return luagrad.Tensor|boolean predicate
local function while_step(condition, body, state)
  state = body(copy(state))
  return state, check_predicate(condition(copy(state)), "the condition")
end

--- Sets `state = body(state)` for as long as `condition(state)` is true, and returns the last
--- state. The state is a tensor or a tree, whose shapes and dtypes must not change. The number of
--- steps may depend on the data, even in a compiled function, and may differ between the examples
--- of a `vmap`.
--- ```lua
--- local function is_rough(x) return (x * x - 2):abs():gt(1e-6) end
--- print(lg.while_loop(is_rough, function(x) return (x + 2 / x) / 2 end, lg.tensor(1)))
--- ```
---@param condition luagrad.Callable Gives a bool tensor of one element
---@param body luagrad.Callable
---@param state luagrad.Tree
---@return luagrad.Tree
function callers.while_loop(condition, body, state)
  condition, body = as_function(condition, "condition"), as_function(body, "body")
  local predicate, tries, reason = check_predicate(condition(copy(state)), "the condition"), 2, nil
  while true do
    -- State that starts as a number may be a tensor after one step.
    if tries > 0 and wants_graph(predicate) then
      local step
      step, reason = trace_loop("state", while_step, condition, body, state)
      if step and is_tensor(step.results[2]) then
        ---@cast predicate luagrad.Tensor
        return tree.rebuild(step.results[1], bodies.while_loop(step, predicate, state), true)
      end
      tries, reason = tries - 1, reason or "its condition gives a tensor only at first"
    end
    if not read(predicate, reason) then return state end
    local before = state
    state, predicate = while_step(condition, body, state)
    check_form("state", before, state)
  end
end

-- ---- cond

---@param f any
---@param arguments table
---@return any ...
local function branch(f, arguments) return f(unpack(copy(arguments), 1, arguments.n)) end

---@param on_true any
---@param on_false any
---@param arguments table
---@return luagrad.Body[]?
---@return string? reason
local function trace_branches(on_true, on_false, arguments)
  local traced = {}
  for i, f in ipairs({ on_true, on_false }) do
    local body, reason = bodies.trace(branch, f, examples(arguments))
    if not body then return nil, reason end
    traced[i] = body
  end
  local found, is_plain = difference(traced[1].results, traced[2].results, {})
  if found and not is_plain then fail("the branches must give one form, but give %s", found) end
  if found then return nil, ("the branches give %s"):format(found) end
  if not traced[1].picks[1] then return nil, "the branches give no tensor" end
  return traced
end

--- `on_true(...)` if the predicate is true, and otherwise `on_false(...)`. Only that one runs, even
--- in a compiled function. The two must give results of the same shapes and dtypes. As with
--- `lg.where`, the results are new tensors, and what only the other branch uses gets a gradient of
--- zero.
--- ```lua
--- local x = lg.tensor(-4)
--- print(lg.cond(x:gt(0), lg.sqrt, lg.zeros_like, x))
--- ```
---@param predicate luagrad.Tensor|boolean A bool tensor of one element
---@param on_true luagrad.Callable
---@param on_false luagrad.Callable
---@param ... any
---@return any ...
function callers.cond(predicate, on_true, on_false, ...)
  predicate = check_predicate(predicate, "the predicate")
  on_true, on_false = as_function(on_true, "on_true"), as_function(on_false, "on_false")
  local arguments, traced, reason = tree.pack(...), nil, nil
  if wants_graph(predicate) then
    traced, reason = trace_branches(on_true, on_false, arguments)
  end
  if not traced then return branch(read(predicate, reason) and on_true or on_false, arguments) end
  ---@cast predicate luagrad.Tensor
  local chosen = bodies.when(traced[1], predicate, arguments)
  for i, other in ipairs(bodies.when(traced[2], predicate:logical_not(), arguments)) do
    chosen[i] = lg.where(predicate, chosen[i], other)
  end
  return unpack(tree.rebuild(traced[1].results, chosen, true), 1, traced[1].results.n)
end

define.callers(callers)
