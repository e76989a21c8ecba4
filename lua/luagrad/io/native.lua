-- The engine's shared library, with the declarations of src/files/files.h.
local C = require("luagrad.internal.native")
require("ffi").cdef(require("luagrad.internal.files_cdef"))
return C
