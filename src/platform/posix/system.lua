-- Lua's own side of the platform layer, which the build installs as luagrad.internal.system. On
-- POSIX systems Lua's library serves as it is; windows/system.lua has the same fields.
local ffi = require("ffi")

local system = {
  open = io.open,
  remove = os.remove,
  temporary_name = os.tmpname,
  load_library = ffi.load,
  require = require,
  -- Ctrl-C takes the profiler's sample itself, so the timer need never fire.
  PROFILER_MILLISECONDS = 999999999,
  END_OF_INPUT = "Ctrl-D",
}

--- The FFI namespace of the engine or one of its parts, if it is on `package.cpath`.
---@param module string
---@return table<string, any>?
function system.load_part(module)
  local path = package.searchpath(module, package.cpath)
  return path and ffi.load(path)
end

--- What lg_is_terminal takes.
---@param file file*
---@return any
function system.stream_of(file) return file end

--- zlib's gzopen, for reading.
---@param zlib table<string, any>
---@param path string
---@return any
function system.open_gzip(zlib, path) return zlib.gzopen(path, "rb") end

--- The last words of the command line, in UTF-8.
---@param words string[] As the interpreter gave them
---@return string[]
function system.arguments(words) return words end

--- Reads a line where the terminal edits it. Gives false after Ctrl-C, and nil at the end.
---@type (fun(): string|false|nil)?
system.read_edited_line = nil

--- What to do about a missing library or module.
---@param package string Debian's
---@param _ string The library's file
---@return string
function system.remedy(package, _)
  local advice = ffi.os == "OSX" and "install Homebrew's counterpart of Debian's package "
  return (advice or "on Debian or Ubuntu, install the package ") .. package
end

return system
