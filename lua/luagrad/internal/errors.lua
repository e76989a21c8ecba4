-- Errors that name the public function and blame the user's line, both found by walking the stack.
local errors = {}

-- The source of the functions that define.lua writes.
errors.WRAPPER_SOURCE = "=[luagrad]"

local folders = { errors.WRAPPER_SOURCE }
local op_names = setmetatable({}, { __mode = "k" })
local caller_names = setmetatable({}, { __mode = "k" })
local latest ---@type string?

--- Counts everything beside the `internal` folder that holds `source` as part of the package.
---@param source string
function errors.claim_folder(source)
  local folder = source:match("^(.*)internal[/\\][^/\\]*$") or source
  folders[#folders + 1] = folder
  -- On Windows, a template such as "?/init.lua" keeps its own slash.
  if folder:find("\\$") then folders[#folders + 1] = folder:sub(1, -2) .. "/" end
end
errors.claim_folder(debug.getinfo(1, "S").source)

--- Gives its name to the errors raised while `f` is on the stack. The outermost op wins, and then
--- the innermost caller.
---@param f function
---@param name string
---@param is_op boolean
function errors.name(f, name, is_op) (is_op and op_names or caller_names)[f] = name end

---@param f function
---@return string? name
---@return boolean is_op
function errors.name_of(f) return op_names[f] or caller_names[f], op_names[f] ~= nil end

---@param source string
---@return boolean
function errors.is_ours(source)
  for _, folder in ipairs(folders) do
    if source:sub(1, #folder) == folder then return true end
  end
  return false
end

--- The user's line, as "train.lua:12: ", and the name of the public function that it called.
---@return string where
---@return string? name
function errors.blame()
  local name
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Slf")
    if not frame then break end
    if frame.what ~= "C" and frame.currentline > 0 and not errors.is_ours(frame.source) then
      return ("%s:%d: "):format(frame.short_src, frame.currentline), name
    end
    name = op_names[frame.func] or name or caller_names[frame.func]
  end
  return "", name
end

--- Raises `message` under `name`, whatever is running.
---@param name? string
---@param message string
function errors.raise_as(name, message)
  latest = errors.blame() .. (name and name .. ": " or "") .. message
  error(latest, 0)
end

--- Raises `message`, under `name` unless a public function is running.
---@param name? string
---@param message string
function errors.raise(name, message) errors.raise_as(select(2, errors.blame()) or name, message) end

--- Raises a formatted message in the name of the public function that is running.
---@param format string
---@param ... any
function errors.fail(format, ...) errors.raise(nil, format:format(...)) end

--- Raises again what an op raised. One of Lua's own errors is moved from the package's line to the
--- user's.
---@param name string
---@param problem any
function errors.reraise(name, problem)
  if type(problem) ~= "string" or problem == latest then error(problem, 0) end
  errors.raise(name, (problem:gsub("^[^\n]-:%d+: ", "", 1)))
end

return errors
