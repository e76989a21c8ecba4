-- How code that a trace does not follow, such as an optimizer's, reports the Lua values that decide
-- what it does. The trace stays valid for as long as each field that it read before writing has
-- that value, and repeats the writes.

local watch = {
  -- That of the trace being made.
  ---@type luagrad.Journal|false
  log = false,
  -- The objects whose ops report here.
  objects = setmetatable({}, { __mode = "k" }),
  -- Those of their ops that may get a symbol for a number that varies: see tracing/nodes.lua.
  ---@type table<function, boolean>
  takes_symbols = {},
}

---@param holder table
---@return luagrad.Journal?
local function journal_for(holder)
  local journal = watch.log
  if not journal or journal.fresh[holder] then return nil end
  journal:follow(holder, "an optimizer")
  return journal
end

---@param holder table
---@param key any
---@return any
function watch.read(holder, key)
  local journal = journal_for(holder)
  if not journal then return rawget(holder, key) end
  local value = journal:plain(journal:read(holder, key, true))
  if type(value) == "table" then journal:pin(value) end
  return value
end

--- Like watch.read, but gives code that a trace follows a symbol if the number varies.
---@param holder table
---@param key any
---@return any
function watch.read_number(holder, key) return watch.read(holder, key) end

--- `f(a, b)`, where `f` depends on nothing else and either may be a symbol.
---@param f function
---@param a any
---@param b any
---@return any
function watch.compute(f, a, b)
  if watch.log then return watch.log:compute(f, a, b) end
  return f(a, b)
end

---@param value any
---@return boolean
function watch.is_symbol(value) return watch.log and watch.log.symbols[value] ~= nil end

--- The number for a symbol, which the trace then depends on.
---@param value any
---@return any
function watch.plain(value) return watch.is_symbol(value) and watch.log:plain(value) or value end

--- A compiled function stores this very value at each call.
---@param holder table
---@param key any
---@param value any
function watch.write(holder, key, value)
  local journal = journal_for(holder)
  if journal then
    journal:write(holder, key, value).is_exact = true
  else
    rawset(holder, key, watch.plain(value))
  end
end

--- Makes a new table one of those objects. If a traced call makes it, each call would have its own,
--- so none of its fields is watched.
---@generic T: table
---@param holder T
---@return T
function watch.fresh(holder)
  watch.objects[holder] = true
  if watch.log then watch.log.fresh[holder] = true end
  return holder
end

--- What to call in place of a function that may be the user's, so that a trace follows it.
---@param f any
---@return any
function watch.callee(f) return watch.log and type(f) == "function" and watch.log:callee(f) or f end

return watch
