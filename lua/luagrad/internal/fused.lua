local engine = require("luagrad.internal.engine")

--- Makes an elementwise function that runs as one differentiable pass, from text that
--- lg_formula_parse reads at the first call.
---@param name string
---@param inputs string
---@param text string
---@param partials? string One for each input, between commas, in place of the derived ones
---@return fun(...: luagrad.Operand): luagrad.Tensor
local function fused(name, inputs, text, partials)
  local formula
  return function(...)
    formula = formula
      or partials and engine.formula_with_partials(name, inputs, text, partials)
      or engine.formula_parse(name, inputs, text)
    return engine.map(formula, { ... })
  end
end

return fused
