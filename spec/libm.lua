-- A function of the system's maths library, as a reference. It takes one double unless told.
local ffi = require("ffi")

-- MinGW's programs link Windows' older C library, which lacks C99's functions.
local library = ffi.os == "Windows" and ffi.load("ucrtbase") or ffi.C

return function(name, parameters)
  ffi.cdef(("double libm_%s(%s) __asm__(%q);"):format(name, parameters or "double", name))
  return library["libm_" .. name]
end
