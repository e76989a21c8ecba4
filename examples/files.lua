-- Whole files as strings.
local files = {}

---@param path string
---@return string
function files.read(path)
  local file = assert(io.open(path, "rb"))
  local text = assert(file:read("*a"))
  file:close()
  return text
end

--- Makes the folder too, if need be.
---@param folder string
---@param name string
---@param text string
function files.write(folder, name, text)
  os.execute("mkdir -p -- '" .. folder:gsub("'", [['\'']]) .. "'")
  local file = assert(io.open(folder .. "/" .. name, "wb"))
  assert(file:write(text) and file:close())
end

return files
