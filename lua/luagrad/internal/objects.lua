-- Lua values that the engine holds by id.
local C = require("luagrad.internal.native")
local loader = require("luagrad.internal.loader")
local pairs = require("luagrad.internal.pairs")
local state = require("luagrad.internal.state")
local watch = require("luagrad.internal.watch")

local objects = {}
local held = {}
local live_callbacks = 0 -- after the last search for cycles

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

---@return integer
local function count_callbacks()
  local count = 0
  for _, value in pairs(held) do
    if type(value) == "function" then count = count + 1 end
  end
  return count
end

--- Lets go of the callbacks that only keep themselves alive. That takes further collections, so
--- unless it is `thorough` it waits for their number to double.
---@param thorough boolean
---@return boolean released
function objects.break_cycles(thorough)
  if count_callbacks() <= (thorough and 0 or 2 * live_callbacks) then return false end
  local released = loader.require("luagrad.internal.cycles")(held)
  live_callbacks = count_callbacks()
  return released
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
