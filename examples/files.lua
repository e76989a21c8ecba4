-- Whole files as strings.
local lg = require("luagrad")

local files = {}

---@param path string
---@return string
function files.read(path)
  local file = assert(lg.open(path, "rb"))
  local text = assert(file:read("*a"))
  file:close()
  return text
end

--- Makes the folder too, if need be.
---@param folder string
---@param name string
---@param text string
function files.write(folder, name, text)
  lg.make_folder(folder)
  local file = assert(lg.open(folder .. "/" .. name, "wb"))
  assert(file:write(text) and file:close())
end

return files
