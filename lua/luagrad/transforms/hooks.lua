-- Runs Lua functions when a backward pass reaches a node.
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local modes = require("luagrad.internal.modes")
local objects = require("luagrad.internal.objects")
local pass = require("luagrad.internal.pass")
local watch = require("luagrad.internal.watch")

local hooks = {}

--- What registering a hook returns.
---@class luagrad.Removable
---@field remove fun() Takes the hook away

--- A copy of `list` with `item` at one end. Lists are replaced whole, so a hook may remove itself
--- while they are being run, and a trace notices.
---@param list any[]
---@param item any
---@param prepend? boolean
---@return any[]
function hooks.with(list, item, prepend)
  local copy = { unpack(list) }
  table.insert(copy, prepend and 1 or #copy + 1, item)
  return copy
end

---@param list any[]
---@param item any
---@return any[]
function hooks.without(list, item)
  local copy = {}
  for _, other in ipairs(list) do
    if other ~= item then copy[#copy + 1] = other end
  end
  return copy
end

--- The list of each node that has one, by its id. The engine's callback keeps it alive.
---@type table<integer, { steps: function[] }>
local LISTS = setmetatable({}, { __mode = "v" })

---@param list { steps: function[] }
---@return fun(running: any)
local function answerer(list)
  return function(running)
    for _, step in ipairs(watch.read(list, "steps")) do
      step(running)
    end
    engine.pass_answer_hooks(running)
  end
end

--- Has each pass call `step(running)` at the node that made `x`.
---@param x luagrad.Tensor
---@param step fun(running: any)
---@return luagrad.Removable
function hooks.add(x, step)
  if engine.is_outside_trace(x) then fail("a traced function cannot give a hook to its inputs") end
  local list = rawget(LISTS, engine.hooks_of(x))
  if not list then
    list = watch.fresh({ steps = {} })
    objects.lend(answerer(list), function(id)
      engine.set_hooks(x, id)
      rawset(LISTS, id, list)
    end)
  end
  modes.note_lua_rule()
  watch.write(list, "steps", hooks.with(list.steps, step))
  local function remove()
    local steps = watch.read(list, "steps")
    watch.write(list, "steps", hooks.without(steps, step))
  end
  return { remove = remove }
end

--- Whether `step` is on the node that made `x`, and no other was added after it.
---@param x luagrad.Tensor
---@param step function
---@return boolean
function hooks.is_last(x, step)
  local list = rawget(LISTS, engine.hooks_of(x))
  return list ~= nil and list.steps[#list.steps] == step
end

--- The gradient of one of the node's outputs, if it has any.
---@param running any
---@param position integer
---@return luagrad.Tensor?
function hooks.gradient(running, position)
  return engine.pass_has_hooked_gradient(running, position)
      and engine.pass_hooked_gradient(running, position)
    or nil
end

--- Has `hook(leaf)` called when the pass has added to the leaves, if it adds to this one.
---@param running any
---@param hook function
function hooks.defer(running, hook)
  if not engine.pass_has_hooked_leaf(running) then return end
  local leaf = engine.pass_hooked_leaf(running)
  pass.defer(running, function() hook(leaf) end)
end

return hooks
