-- lg.distributions: probability distributions.
local define = require("luagrad.internal.define")
local pairs = require("luagrad.internal.pairs")

---@class luagrad
---@field distributions luagrad.distributions

--- Probability distributions, to draw from and to fit.
---@class luagrad.distributions
local distributions = {}

---@param wrap fun(name: string, f: function): function
---@param part table<string, function>
local function add(wrap, part)
  for name, f in pairs(part) do
    distributions[name] = wrap(name, f)
  end
end

for _, part in ipairs({ "continuous", "gamma", "counts", "classes", "multivariate" }) do
  add(define.op, require("luagrad.distributions." .. part))
end
add(define.caller, require("luagrad.distributions.transforms").public)
add(define.caller, require("luagrad.distributions.compound"))
add(define.caller, require("luagrad.distributions.kl"))

return distributions
