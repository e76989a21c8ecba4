-- What Lua's own library lacks for a program's other files to work alike on every system.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local system = require("luagrad.internal.system")

---@class luagrad.Functions
local functions = {}

--- Lua's `io.open`, but on Windows too the path may be in UTF-8, as for every function of luagrad.
--- ```lua
--- local file, problem = lg.open("größen.txt")
--- print(file and file:read("*a") or problem)
--- ```
---@param path string
---@param mode? string `"r"` unless given
---@return file*? file
---@return string? problem
function functions.open(path, mode)
  if mode ~= nil and not check.string(mode, "the mode"):find("^[rwa]%+?b?$") then
    check.refuse(mode, "the mode", '"r", "w" or "a", with an optional "+" and then "b"')
  end
  return system.open(check.string(path, "the path"), mode)
end

--- Makes a folder and those above it, unless they exist.
--- ```lua
--- local path = os.tmpname() .. ".run"
--- lg.make_folder(path)
--- os.remove(path)
--- ```
---@param path string
function functions.make_folder(path)
  if not C.lg_make_folder(check.string(path, "the folder")) then
    fail("cannot make %s: %s", path, ffi.string(C.lg_error_message()))
  end
end

define.functions(functions)
