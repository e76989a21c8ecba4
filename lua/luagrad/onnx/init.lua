-- lg.onnx: models in ONNX's format.
local hints = require("luagrad.internal.hints")
local pairs = require("luagrad.internal.pairs")

---@class luagrad
---@field onnx luagrad.onnx

--- Models in ONNX's format.
---@class luagrad.onnx
local onnx = {}

-- Each file gives some of the functions.
for _, part in ipairs({ "load", "save" }) do
  for name, f in pairs(require("luagrad.onnx." .. part)) do
    onnx[name] = f
  end
end

return setmetatable(onnx, { __index = hints.on_missing("onnx") })
