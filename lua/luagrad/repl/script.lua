-- Reads a script, as Lua's loadfile would, but keeps its text.
local system = require("luagrad.internal.system")

local script = {}

--- The text without any byte-order mark or `#!` line, and its chunk name; or nil and why.
---@param path? string Standard input unless given
---@return string? source
---@return string name_or_problem
function script.read(path)
  local file, problem = io.stdin, nil ---@type file*?, string?
  if path then
    file, problem = system.open(path, "rb")
  end
  if not file then return nil, "cannot open " .. problem end
  local source, why = file:read("*a")
  if path then file:close() end
  if not source then return nil, ("cannot read %s: %s"):format(path or "stdin", why) end
  return source:gsub("^\239\187\191", ""):gsub("^#[^\n]*", ""), path and "@" .. path or "=stdin"
end

return script
