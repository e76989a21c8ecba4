-- Wall time. os.clock adds up the threads' time, and os.time counts whole seconds.
local ffi = require("ffi")

-- A name of our own cannot clash with a host's declaration.
ffi.cdef('int luagrad_clock_gettime(int, long *) __asm__("clock_gettime");')
local MONOTONIC, time = 1, ffi.new("long[2]")

--- Seconds since some fixed moment.
---@return number
return function()
  ffi.C.luagrad_clock_gettime(MONOTONIC, time)
  return tonumber(time[0]) + tonumber(time[1]) * 1e-9
end
