-- Frees the callbacks that keep themselves alive. The engine holds a rule or a hook for a node, the
-- callback closes over a tensor, and the tensor holds the node. Neither collector sees all of that.
--
-- The engine says which callbacks some tensors alone keep alive. Lua's collector says whether
-- anything but the callbacks reaches those tensors. It has no ephemerons, so it is asked twice,
-- with a probe in each variable that holds one: whether the variable is in use, and then whether
-- the tensor is.
local C = require("luagrad.internal.native")
local collector = require("luagrad.internal.collector")
local convert = require("luagrad.internal.convert")
local finally = require("luagrad.internal.finally")
local handle = require("luagrad.internal.handle")
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")

-- Compiled code would keep what it had seen alive.
jit.off(true, true)

-- How many values a search looks at, and how many more for each callback. The nearest come first.
local SOME_VALUES, VALUES_EACH = 20000, 200
local WEAK_VALUES = { __mode = "v" }

--- A field or an upvalue that holds a tensor.
---@class luagrad.Variable
---@field holder table|function
---@field key any
---@field tensor integer Its place in the search's list

---@class luagrad.Search
---@field tensors luagrad.Tensor[] Those with a history
---@field variables luagrad.Variable[]
---@field opened table<any, true> The tables and functions that it looked into
---@field others table<any, true> All else that it met

---@param holder table|function
---@param visit fun(key: any, value: any)
local function each_variable(holder, visit)
  if type(holder) == "table" then
    for key, value in pairs(holder) do
      visit(key, value)
    end
    return
  end
  for i = 1, debug.getinfo(holder, "u").nups do
    visit(i, (select(2, debug.getupvalue(holder, i))))
  end
end

---@param callbacks table<integer, function>
---@param may_open fun(holder: table|function, values_seen: integer): boolean
---@return luagrad.Search
local function search(callbacks, may_open)
  local found = { tensors = {}, variables = {}, opened = {}, others = {} }
  local queue, known, values_seen = {}, {}, 0
  local function set_aside(value)
    if type(value) ~= "nil" and type(value) ~= "number" then found.others[value] = true end
  end
  local function meet(holder, key, value)
    values_seen = values_seen + 1
    set_aside(key)
    if handle.is_tensor(value) and value._pointer ~= nil and C.lg_requires_grad(value._pointer) then
      if not known[value] then table.insert(found.tensors, value) end
      known[value] = known[value] or #found.tensors
      table.insert(found.variables, { holder = holder, key = key, tensor = known[value] })
    elseif type(value) ~= "table" and type(value) ~= "function" then
      set_aside(value)
    elseif not known[value] then
      queue[#queue + 1], known[value] = value, true
    end
  end
  for id, callback in pairs(callbacks) do
    meet(callbacks, id, callback)
  end
  for _, holder in ipairs(queue) do
    if may_open(holder, values_seen) then
      found.opened[holder] = true
      set_aside(type(holder) == "table" and debug.getmetatable(holder) or debug.getfenv(holder))
      each_variable(holder, function(key, value) meet(holder, key, value) end)
    else
      set_aside(holder)
    end
  end
  return found
end

---@param callbacks table<integer, function>
---@return luagrad.Search
local function search_nearby(callbacks)
  local limit, modules = SOME_VALUES, {}
  for _ in pairs(callbacks) do
    limit = limit + VALUES_EACH
  end
  for _, module in pairs(package.loaded) do
    if type(module) == "table" then modules[module] = true end
  end
  return search(callbacks, function(holder, values_seen)
    if values_seen > limit or modules[holder] then return false end
    if type(holder) == "function" then return debug.getinfo(holder, "S").what == "Lua" end
    return #holder < limit and not rawget(debug.getmetatable(holder) or holder, "__mode")
  end)
end

--- The callbacks that would be released without `tensors`, and the rest.
---@param callbacks table<integer, function>
---@param tensors table<any, any>
---@return table<integer, function> released
---@return table<integer, function> kept
local function divide(callbacks, tensors)
  local pointers, count, released, kept = {}, 0, {}, {}
  for _, x in pairs(tensors) do
    pointers[count], count = x._pointer, count + 1
  end
  local array, mark = convert.tensor_array(count), C.lg_pool_mark()
  for i = 0, count - 1 do
    array[i] = pointers[i]
  end
  local ids = C.lg_ids_held_only_by(array, count)
  while ids ~= nil and ids[0] ~= 0 do
    local id = tonumber(ids[0]) --[[@as integer]]
    released[id], ids = callbacks[id], ids + 1
  end
  C.lg_pool_drain(mark)
  for id, callback in pairs(callbacks) do
    if not released[id] then kept[id] = callback end
  end
  return released, kept
end

---@param variables luagrad.Variable[]
---@param values any[] For each tensor
local function assign(variables, values)
  for _, variable in ipairs(variables) do
    local set = type(variable.holder) == "table" and rawset or debug.setupvalue
    set(variable.holder, variable.key, values[variable.tensor])
  end
end

---@param on_collection function
---@return userdata
local function probe(on_collection)
  local object = newproxy(true)
  getmetatable(object).__gc = on_collection
  return object
end

---@class luagrad.Trial
---@field hidden table What must not count as a root: its callbacks and its search. It is weak
---@field rescued? table The same, once the collector has found it unreachable
---@field tensors table<integer, luagrad.Tensor> The originals, where they are still alive
---@field copies table<integer, any> Other handles of those whose variables are not in use
---@field is_unused table<integer, true>
---@field others table

--- Takes the callbacks from `held`, and puts the probes in, if any callback may be in a cycle.
---@param trial luagrad.Trial
---@param held table<integer, any>
local function begin(trial, held)
  local callbacks, probes = {}, {}
  for id, value in pairs(held) do
    if type(value) == "function" then callbacks[id] = value end
  end
  local found = search_nearby(callbacks)
  if not next((divide(callbacks, found.tensors))) then return end
  for i in ipairs(found.tensors) do
    probes[i] = probe(function() trial.is_unused[i] = true end)
  end
  -- A finalizer's references revive what they reach, but only after the probes have been judged.
  local hidden = { callbacks = callbacks, found = found }
  trial.tensors, trial.others, trial.hidden[1] = found.tensors, found.others, hidden
  probe(function() trial.rescued = hidden end)
  assign(found.variables, probes)
  for id in pairs(callbacks) do
    held[id] = nil
  end
end

--- Lets the collector take the tensors whose variables are not in use, and keeps copies.
---@param trial luagrad.Trial
local function let_go(trial)
  local tensors = trial.tensors
  for i, x in ipairs(tensors) do
    local copy = trial.is_unused[i] and handle.new() or x
    if trial.is_unused[i] then
      C.lg_handle_set(copy, (x --[[@as any]])._pointer)
      collector.handles = collector.handles + 1
    end
    trial.copies[i] = copy
  end
  setmetatable(tensors, WEAK_VALUES)
end

---@param trial luagrad.Trial
---@param held table<integer, any>
local function restore(trial, held)
  local hidden = trial.hidden[1]
  if not hidden then return end
  for i, x in pairs(trial.tensors) do
    if trial.is_unused[i] and trial.copies[i] and not rawequal(trial.copies[i], x) then
      handle.drop(trial.copies[i])
    end
    trial.copies[i] = x
  end
  assign(hidden.found.variables, trial.copies)
  for id, callback in pairs(hidden.callbacks) do
    held[id] = callback
  end
end

---@param trial luagrad.Trial
---@param held table<integer, any>
local function run(trial, held)
  begin(trial, held)
  if not trial.hidden[1] then return end
  collectgarbage()
  if not (trial.rescued and next(trial.is_unused)) then return end
  let_go(trial)
  collectgarbage()
end

--- Removes from `held` the callbacks that only such callbacks keep alive.
---@param held table<integer, any>
---@return boolean # Whether there were any
return function(held)
  local trial = { hidden = setmetatable({}, WEAK_VALUES), copies = {}, is_unused = {} }
  finally(function() restore(trial, held) end, run, trial, held)
  local hidden, unreached = trial.rescued, {}
  if not hidden then return false end
  for i, copy in ipairs(trial.copies) do
    if not trial.tensors[i] then unreached[copy] = copy end
  end
  -- A callback that lives on keeps its tensors, and they may keep other callbacks.
  local released, kept, has_shrunk
  repeat
    released, kept = divide(hidden.callbacks, unreached)
    has_shrunk = false
    for _, x in ipairs(search(kept, function(x) return hidden.found.opened[x] end).tensors) do
      has_shrunk, unreached[x] = has_shrunk or type(unreached[x]) ~= "nil", nil
    end
  until not has_shrunk
  for id in pairs(released) do
    held[id] = nil
  end
  trial.rescued, hidden.callbacks, hidden.found, trial.copies = nil, nil, nil, nil
  return next(released) ~= nil
end
