-- Wall time. os.clock adds up the threads' time, and os.time counts whole seconds.
local C = require("luagrad.internal.native")

--- Seconds since some fixed moment.
---@return number
return function() return C.lg_now() end
