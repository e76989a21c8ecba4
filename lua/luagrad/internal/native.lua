-- The engine's shared library, unchecked. Prefer luagrad.internal.engine.
local ffi = require("ffi")

local path = package.searchpath("luagrad.libluagrad", package.cpath)
if not path then
  error("the engine, luagrad.libluagrad, is not on package.cpath; run `make` and set LUA_CPATH", 0)
end
ffi.cdef(require("luagrad.internal.cdef"))

---@type table<string, any>
local C = ffi.load(path)
return C
