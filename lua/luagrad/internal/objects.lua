-- Lua values that the engine holds by id.
local C = require("luagrad.internal.native")
local state = require("luagrad.internal.state")
local watch = require("luagrad.internal.watch")

local objects = {}
local held = {}

---@return number # 0 for none
local function next_released()
  local id = C.lg_next_released_id(state.defaults.context)
  return tonumber(id) or 0
end

--- Lets go of the values that the engine has finished with.
---@return boolean released Whether there were any
function objects.sweep()
  local id = next_released()
  if id == 0 then return false end
  repeat
    held[id] = nil
    id = next_released()
  until id == 0
  return true
end

--- Keeps `value` until the engine releases the id, or objects.forget does.
---@param value any
---@return integer id
function objects.hold(value)
  objects.sweep()
  local id = tonumber(C.lg_new_id()) --[[@as integer]]
  held[id] = value
  return id
end

--- A function among them may lead to the user's code, which a trace must follow.
---@param id integer
---@return any
function objects.get(id) return watch.callee(held[id]) end

---@param id integer
function objects.forget(id) held[id] = nil end

--- Holds `value`, and calls `give(id)` to pass its id to the engine. If that raises, it lets go.
---@param value any
---@param give fun(id: integer): any
---@return any
function objects.lend(value, give)
  local id = objects.hold(value)
  local ok, result = pcall(give, id)
  if ok then return result end
  objects.forget(id)
  error(result, 0)
end

return objects
