-- lg.autocast. Each op that follows it states a policy of luagrad.internal.autocast.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local modes = require("luagrad.internal.modes")

---@class luagrad.Functions
local functions = {}

--- Calls `f(...)` in mixed precision: matrix products, convolutions, attention and recurrent layers
--- run in `dtype`; losses, softmax and the layer, RMS and group norms in float32; and other ops in
--- their inputs' dtype. Parameters and their gradients keep theirs, and float64 is left alone.
--- float16 needs `lg.optim.GradScaler`. "float32" turns the mode off for a part of a model.
--- ```lua
--- print(lg.autocast("bfloat16", nn.Linear(3, 2), lg.randn(4, 3)).dtype)
--- ```
---@param dtype "bfloat16"|"float16"|"float32"
---@param f function|luagrad.Module
---@param ... any
---@return any ...
function functions.autocast(dtype, f, ...)
  check.choice(dtype, "dtype", { "bfloat16", "float16", "float32" })
  return modes.run(function(_, frame) frame.autocast = dtype end, check.callable(f, "f"), ...)
end

return define.caller("autocast", functions.autocast)
