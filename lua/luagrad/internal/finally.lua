-- Clean-up that an interrupt cannot skip.
--
-- Ctrl-C and instruction budgets raise an error from a debug hook, between any two instructions,
-- so clean-up that follows a pcall may never start. It therefore also runs inside the protected
-- call, and in its message handler, where hooks are off if the error came from one.

---@param ok boolean
---@param ... any
---@return any ...
local function settle(clean_up, ok, ...)
  clean_up()
  if not ok then error((...), 0) end
  return ...
end

--- Calls `f(...)` and then, however that ends, `clean_up`, which must bear being called again.
---@param clean_up function
---@param f function
---@param ... any
---@return any ...
return function(clean_up, f, ...)
  local function run(...) return settle(clean_up, true, f(...)) end
  local function on_error(problem) return settle(clean_up, true, problem) end
  return settle(clean_up, xpcall(run, on_error, ...))
end
