-- Compilers and shells, which leak, run without the sanitizer.
local ffi = require("ffi")
ffi.cdef('int sanitized_unsetenv(const char *name) asm("unsetenv");')
ffi.C.sanitized_unsetenv("LD_PRELOAD")

if os.getenv("SANITIZED_JIT") == "off" then jit.off() end

-- Child processes may train for a while, so they are spared.
if os.getenv("SANITIZED_COLLECT") == "always" then
  ffi.C.sanitized_unsetenv("SANITIZED_COLLECT")
  require("spec.robust.support.collect_always")
end

-- The leak checker cannot see into Lua's heap. Once the state is closed, what is left has leaked.
local exit = os.exit
function os.exit(status) exit(status, true) end -- luacheck: ignore
