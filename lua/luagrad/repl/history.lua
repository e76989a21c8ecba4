-- What was typed before, as plain text in which a tab begins each further line of an entry. Lines
-- are appended, so several REPLs can share the file.
local C = require("luagrad.internal.native")
local ffi = require("ffi")
local system = require("luagrad.internal.system")

local history = { SIZE = 1000 }

---@return string
local function find_path()
  local chosen = C.lg_setting("LUAGRAD_HISTORY")
  if chosen ~= nil then return ffi.string(chosen) end
  local path = C.lg_state_folder()
  local folder = ffi.string(path.text)
  return (folder ~= "" and folder or "./.local/state/luagrad") .. "/history"
end

---@param entry string
---@return string
local function stored(entry) return entry:gsub("\n", "\n\t") .. "\n" end

--- The latest entries, oldest first. A file that has grown to twice that is cut down.
---@return string[]
function history.load()
  local path, entries = find_path(), {}
  local file = system.open(path, "rb")
  if not file then return entries end
  for line in (file:read("*a") or ""):gmatch("[^\r\n]+") do
    local continues = line:find("^\t") and entries[1]
    table.insert(entries, continues and table.remove(entries) .. "\n" .. line:sub(2) or line)
  end
  file:close()
  local latest = { unpack(entries, math.max(1, #entries - history.SIZE + 1)) }
  if #entries > 2 * history.SIZE then
    local lines = {}
    for i, entry in ipairs(latest) do
      lines[i] = stored(entry)
    end
    local text = table.concat(lines)
    C.lg_write_file(path, text, #text)
  end
  return latest
end

--- Where nothing can be written, history lasts until the REPL ends.
---@param line string
---@param continues boolean Whether it belongs to the latest entry
function history.add(line, continues)
  local path = find_path()
  C.lg_make_parent_folders(path)
  local file = system.open(path, "ab")
  if not file then return end
  file:write(stored(continues and "\t" .. line or line:gsub("^\t+", "")))
  file:close()
end

return history
