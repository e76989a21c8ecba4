-- Whose code a function is, which decides how a trace follows it.
local errors = require("luagrad.internal.errors")

local origins = {}

---@alias luagrad.Origin
---| "user" # All that it reads and writes is followed
---| "library" # The same, but for the package's own functions and modules
---| "internal" # Only the tables that it is given are followed
---| "opaque" # It runs as it is, and reports to internal/watch.lua
---| "impure" # It reads or changes the world outside Lua
---| "builtin" # It has no Lua source

-- The package's parts, by the start of their paths. The first that matches counts.
-- stylua: ignore
local PARTS = {
  { "opaque", "internal/trac", "internal/shortcut", "internal/watch", "internal/collector",
    "internal/errors", "internal/objects", "internal/loader", "internal/handle", "internal/scope",
    "distributed/reducers", "onnx/import/", "init.lua" },
  { "library", "repl/variables" },
  { "impure", "io/", "data/", "plot/", "inspect/", "repl/", "ops/machine", "internal/format",
    "internal/clock", "training/progress", "training/metrics", "ops/lazy/sharing" },
  { "internal", "internal/" },
  { "library", "" },
}

---@class luagrad.FunctionInfo
---@field origin luagrad.Origin
---@field is_leaf? boolean An op, or a call into the engine: it runs no code of the user's
---@field code? string

---@type table<function, luagrad.FunctionInfo>
local known = setmetatable({}, { __mode = "k" })

---@param source string
---@return luagrad.FunctionInfo
local function of_source(source)
  if not errors.is_ours(source) then return { origin = "user" } end
  local path = source:gsub("\\", "/"):match("^.*luagrad/(.*)$") or "internal/"
  for _, part in ipairs(PARTS) do
    for i = 2, #part do
      if path:sub(1, #part[i]) == part[i] then
        return { origin = part[1], is_leaf = path == "internal/engine.lua" }
      end
    end
  end
  error("unreachable")
end

--- The function that define.op has wrapped.
---@param op function
---@return function?
local function inside(op)
  for i = 1, debug.getinfo(op, "u").nups do
    local name, value = debug.getupvalue(op, i)
    if name == "f" then return value end
  end
end

---@param f function
---@return luagrad.FunctionInfo
function origins.of(f)
  if known[f] then return known[f] end
  local source = debug.getinfo(f, "S")
  local is_builtin = source.what == "C"
    or source.source:find("^%[builtin")
    or source.linedefined < 0
  local info = is_builtin and { origin = "builtin" } or of_source(source.source)
  if select(2, errors.name_of(f)) then
    info.is_leaf = true
    if origins.of(assert(inside(f))).origin == "impure" then info.origin = "impure" end
  end
  known[f] = info
  return info
end

--- A text that the closures of one prototype share, or nothing for a builtin.
---@param f function
---@return string?
function origins.code(f)
  local info = origins.of(f)
  if info.origin ~= "builtin" then info.code = info.code or string.dump(f) end
  return info.code
end

return origins
