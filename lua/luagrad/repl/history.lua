-- What was typed before, as plain text in which a tab begins each further line of an entry. Lines
-- are appended, so several REPLs can share the file.
local ffi = require("ffi")

ffi.cdef('int luagrad_history_mkdir(const char *, unsigned) __asm__("mkdir");')

local OWNER_ONLY = 7 * 64

local history = { SIZE = 1000 }

---@param name string
---@return string?
local function setting(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---@return string
local function find_path()
  local folder = setting("XDG_STATE_HOME") or (setting("HOME") or ".") .. "/.local/state"
  return setting("LUAGRAD_HISTORY") or folder .. "/luagrad/history"
end

---@param entry string
---@return string
local function stored(entry) return entry:gsub("\n", "\n\t") .. "\n" end

--- The latest entries, oldest first. A file that has grown to twice that is cut down.
---@return string[]
function history.load()
  local path, entries = find_path(), {}
  local file = io.open(path, "rb")
  if not file then return entries end
  for line in (file:read("*a") or ""):gmatch("[^\r\n]+") do
    local continues = line:find("^\t") and entries[1]
    table.insert(entries, continues and table.remove(entries) .. "\n" .. line:sub(2) or line)
  end
  file:close()
  local latest = { unpack(entries, math.max(1, #entries - history.SIZE + 1)) }
  local shorter = #entries > 2 * history.SIZE and io.open(path .. ".new", "wb")
  if shorter then
    local written = true
    for _, entry in ipairs(latest) do
      written = written and shorter:write(stored(entry)) ~= nil
    end
    if shorter:close() and written then os.rename(path .. ".new", path) end
  end
  return latest
end

--- Where nothing can be written, history lasts until the REPL ends.
---@param line string
---@param continues boolean Whether it belongs to the latest entry
function history.add(line, continues)
  local path = find_path()
  for slash in path:gmatch("()/") do
    ffi.C.luagrad_history_mkdir(path:sub(1, slash --[[@as integer]]), OWNER_ONLY)
  end
  local file = io.open(path, "ab")
  if not file then return end
  file:write(stored(continues and "\t" .. line or line:gsub("^\t+", "")))
  file:close()
end

return history
