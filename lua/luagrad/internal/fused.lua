local engine = require("luagrad.internal.engine")

--- Makes an elementwise function that runs as one differentiable pass, from text that
--- lg_formula_parse reads at the first call.
---@param name string
---@param inputs string
---@param text string
---@return fun(...: luagrad.Operand): luagrad.Tensor
local function fused(name, inputs, text)
  local formula
  return function(...)
    formula = formula or engine.formula_parse(name, inputs, text)
    return engine.map(formula, { ... })
  end
end

return fused
