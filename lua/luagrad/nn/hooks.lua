-- Calls a module that has hooks. They are in its field `_hooks`, as a list for each kind.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local hooks = require("luagrad.transforms.hooks")
local is_tensor = require("luagrad.internal.handle").is_tensor
local pack = require("luagrad.internal.tree").pack

local module_hooks = {}

local KINDS, NONE = { "forward_pre", "forward", "backward_pre", "backward" }, {}

---@param module luagrad.Module
---@param kind string
---@param change fun(list: function[], hook: function, prepend?: boolean): function[]
---@param ... any
local function update(module, kind, change, ...)
  local before, lists, is_empty = rawget(module, "_hooks") or NONE, {}, true
  for _, name in ipairs(KINDS) do
    lists[name] = name == kind and change(before[name] or NONE, ...) or before[name] or NONE
    is_empty = is_empty and #lists[name] == 0
  end
  rawset(module, "_hooks", not is_empty and lists or nil)
end

---@param module luagrad.Module
---@param kind string
---@param hook any
---@param options any
---@return luagrad.Removable
function module_hooks.register(module, kind, hook, options)
  check.callable(hook, "the hook")
  -- Each registration is distinct, and a hook that is a module does not become a member.
  local function entry(...) return hook(...) end
  update(
    module,
    kind,
    hooks.with,
    entry,
    check.options(options, { prepend = check.boolean }).prepend
  )
  return { remove = function() update(module, kind, hooks.without, entry) end }
end

--- What a hook returned, as a list of values. A plain table is one already.
---@param returned any
---@param otherwise table
---@return table
local function as_list(returned, otherwise)
  if type(returned) == "nil" then return otherwise end
  if type(returned) ~= "table" or getmetatable(returned) then return pack(returned) end
  return pack(unpack(returned, 1, returned.n or math.max(table.maxn(returned), 1)))
end

--- Puts the tensors of `values` that need a gradient through one node. There, a pass calls
--- `change` with a list of their gradients in the same places, and goes on with what it returns.
---@param values table
---@param change fun(gradients: table): table
---@return table? values Nothing if there are no such tensors
local function intercept(values, change)
  local tensors, places = {}, {}
  for i = 1, values.n do
    if is_tensor(values[i]) and values[i].requires_grad then
      tensors[#tensors + 1], places[#places + 1] = values[i], i
    end
  end
  if #tensors == 0 then return nil end
  local copy, count = pack(unpack(values, 1, values.n)), values.n
  for k, alias in ipairs(engine.pass_through(tensors)) do
    copy[places[k]] = alias
  end
  hooks.add(copy[places[1]], function(running)
    local gradients = { n = count }
    for k, i in ipairs(places) do
      gradients[i] = hooks.gradient(running, k)
    end
    gradients = change(gradients)
    for k, i in ipairs(places) do
      if gradients[i] then engine.pass_set_hooked_gradient(running, k, gradients[i]) end
    end
  end)
  return copy
end

---@param module luagrad.Module
---@param lists table<string, function[]>
---@param forward function
---@param arguments table
---@return table results
local function run_forward(module, lists, forward, arguments)
  local results = pack(forward(module, unpack(arguments, 1, arguments.n)))
  for _, hook in ipairs(lists.forward) do
    local returned = hook(module, arguments, results.n > 1 and results or results[1])
    if type(returned) ~= "nil" then
      results = results.n > 1 and as_list(returned, results) or pack(returned)
    end
  end
  return results
end

---@param module luagrad.Module
---@param lists table<string, function[]>
---@param forward function
---@param arguments table
---@return table results
local function run_intercepted(module, lists, forward, arguments)
  local grad_output, count = nil, arguments.n
  local function leave(grad_input)
    -- The pass may have come by another way than the module's results.
    for _, hook in ipairs(grad_output and lists.backward or NONE) do
      grad_input = as_list(hook(module, grad_input, grad_output), grad_input)
    end
    grad_output = nil
    return grad_input
  end
  local intercepted = #lists.backward > 0 and intercept(arguments, leave)
  local has_grad_input = intercepted and true
  local results = run_forward(module, lists, forward, intercepted or arguments)
  return intercept(results, function(gradients)
    for _, hook in ipairs(lists.backward_pre) do
      gradients = as_list(hook(module, gradients), gradients)
    end
    grad_output = gradients
    if not has_grad_input then leave({ n = count }) end
    return gradients
  end) or results
end

---@param module luagrad.Module
---@param forward function
---@param ... any
---@return any ...
function module_hooks.call(module, forward, ...)
  local lists, arguments = rawget(module, "_hooks"), pack(...)
  for _, hook in ipairs(lists.forward_pre) do
    arguments = as_list(hook(module, arguments), arguments)
  end
  local intercepts = #lists.backward + #lists.backward_pre > 0 and engine.is_recording()
  local results = (intercepts and run_intercepted or run_forward)(module, lists, forward, arguments)
  return unpack(results, 1, results.n)
end

return module_hooks
