-- The lines typed before, as plain text. Each is appended, so several REPLs can share the file.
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
function history.path()
  local folder = setting("XDG_STATE_HOME") or (setting("HOME") or ".") .. "/.local/state"
  return setting("LUAGRAD_HISTORY") or folder .. "/luagrad/history"
end

--- The latest lines, oldest first. A file that has grown to twice that is cut down.
---@return string[]
function history.load()
  local path, lines = history.path(), {}
  local file = io.open(path, "rb")
  if not file then return lines end
  for line in (file:read("*a") or ""):gmatch("[^\r\n]+") do
    lines[#lines + 1] = line
  end
  file:close()
  local latest = { unpack(lines, math.max(1, #lines - history.SIZE + 1)) }
  local shorter = #lines > 2 * history.SIZE and io.open(path .. ".new", "wb")
  if shorter then
    local written = shorter:write(table.concat(latest, "\n"), "\n")
    if shorter:close() and written then os.rename(path .. ".new", path) end
  end
  return latest
end

--- Where nothing can be written, history lasts until the REPL ends.
---@param line string
function history.add(line)
  local path = history.path()
  for slash in path:gmatch("()/") do
    ffi.C.luagrad_history_mkdir(path:sub(1, slash --[[@as integer]]), OWNER_ONLY)
  end
  local file = io.open(path, "ab")
  if not file then return end
  file:write(line, "\n")
  file:close()
end

return history
