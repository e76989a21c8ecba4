-- Lua values that decide what a compiled function does, such as a module's mode.
--
-- While a function is traced, `reads` collects { table, key, value }. The trace stays valid for as
-- long as each rawget(table, key) gives that value.
local watch = {
  ---@type { [1]: table, [2]: any, [3]: any }[]|false
  reads = false,
}

---@param holder table
---@param key any
---@return any
function watch.read(holder, key)
  local value, reads = rawget(holder, key), watch.reads
  if reads then reads[#reads + 1] = { holder, key, value } end
  return value
end

--- A compiled function makes the same change at each call.
---@param holder table
---@param key any
---@param value any
function watch.write(holder, key, value)
  watch.read(holder, key)
  rawset(holder, key, value)
end

return watch
