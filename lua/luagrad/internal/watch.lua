-- Lua values that decide what a compiled function does, such as a module's mode.
--
-- While a function is traced, `log` collects its reads and writes of them. The trace stays valid
-- for as long as each field that it read before writing has that value, and repeats the writes.

---@class luagrad.Field
---@field holder table
---@field key any
---@field value any
---@field event? "write"|"birth" In the log, where a write's `value` is the one before it

local FRESH = {}

local watch = {
  ---@type luagrad.Field[]|false
  log = false,
}

---@param holder table
---@param key any
---@return any
function watch.read(holder, key)
  local value, log = rawget(holder, key), watch.log
  if log then log[#log + 1] = { holder = holder, key = key, value = value } end
  return value
end

--- A compiled function makes the same change at each call.
---@param holder table
---@param key any
---@param value any
function watch.write(holder, key, value)
  local log = watch.log
  if log then
    log[#log + 1] = { holder = holder, key = key, value = rawget(holder, key), event = "write" }
  end
  rawset(holder, key, value)
end

--- Marks a table as new. Each call would have its own, so none of its fields is watched.
---@generic T: table
---@param holder T
---@return T
function watch.fresh(holder)
  local log = watch.log
  if log then log[#log + 1] = { holder = holder, event = "birth" } end
  return holder
end

--- Takes back the writes of a log.
---@param log luagrad.Field[]
---@return luagrad.Field[] reads The values that were found
---@return luagrad.Field[] writes The values that were left
function watch.undo(log)
  local reads, writes, seen = {}, {}, {}
  for _, field in ipairs(log) do
    local holder, key = field.holder, field.key
    seen[holder] = seen[holder] or field.event == "birth" and FRESH or {}
    local use = seen[holder] == FRESH and "written" or seen[holder][key]
    if field.event == "write" and use ~= "written" then
      seen[holder][key] = "written"
      writes[#writes + 1] = { holder = holder, key = key, value = rawget(holder, key) }
      rawset(holder, key, field.value)
    elseif not use then
      seen[holder][key], reads[#reads + 1] = "read", field
    end
  end
  return reads, writes
end

return watch
