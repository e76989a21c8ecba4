-- Reads, checks and broadcasts the parameters of a distribution.
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local keywords = require("luagrad.internal.keywords")
local lg = require("luagrad.internal.api")
local selection = require("luagrad.internal.selection")
local shapes = require("luagrad.internal.shape")

--- A tensor, a number or a nested list. Parameters come in order, or by name among the options.
---@alias luagrad.DistributionParameter any

---@class luagrad.DistributionOptions
---@field validate_args? boolean If false, parameters and values are not checked
---@field dtype? luagrad.Dtype For parameters that are not tensors
---@field device? string For parameters that are not tensors

---@class distributions.Parameter
---@field name string
---@field rank integer The dimensions that one distribution's value has
---@field default? number
---@field message string It lasts, as the engine needs
---@field holds fun(x: number): boolean
---@field faults fun(x: luagrad.Tensor): luagrad.Tensor

local parameters = {}

---@param words string
---@param formula string
---@param holds fun(x: number): boolean
---@return fun(name: string, options?: table): distributions.Parameter # With `rank` or `default`
local function constraint(words, formula, holds)
  local faults = fused("check", "x", ("logical_not(%s)"):format(formula))
  return function(name, options)
    return {
      name = name,
      rank = options and options.rank or 0,
      default = options and options.default,
      message = ("%s must be %s"):format(name, words),
      holds = holds,
      faults = faults,
    }
  end
end

parameters.real = constraint("a number, not NaN", "x == x", function(x) return x == x end)
parameters.positive = constraint("above 0", "x > 0", function(x) return x > 0 end)
parameters.not_negative = constraint("at least 0", "x >= 0", function(x) return x >= 0 end)
parameters.chance = constraint(
  "from 0 to 1",
  "(x >= 0) * (x <= 1)",
  function(x) return x >= 0 and x <= 1 end
)
parameters.some_chance = constraint(
  "above 0 and at most 1",
  "(x > 0) * (x <= 1)",
  function(x) return x > 0 and x <= 1 end
)
parameters.count = constraint(
  "a whole number, at least 0",
  "(x >= 0) * (x - floor(x) == 0)",
  function(x) return x >= 0 and x % 1 == 0 end
)

---@param value any
---@param name string
local function check_parameter(value, name)
  if type(value) == "table" or type(value) == "number" then return end
  if not lg.is_tensor(value) then check.refuse(value, name, "a tensor, a number or a list") end
  check.tensor(value, name)
end

--- The parameters as tensors of one dtype and one batch shape.
---@param kind distributions.Kind
---@param given table
---@param dtype luagrad.Dtype
---@param device? string
---@param validates boolean
---@return table
local function build(kind, given, dtype, device, validates)
  local self, batch = { _validates = given.validate_args ~= false }, {}
  for _, parameter in ipairs(kind.parameters) do
    local x = given[parameter.name]
    local is_number = type(x) == "number"
    if validates and is_number and not parameter.holds(x) then
      fail("%s, not %s", parameter.message, x)
    end
    if x then
      x = lg.is_tensor(x) and engine.cast(x, dtype)
        or is_number and engine.full({}, x, dtype, device)
        or lg.tensor(x, { dtype = dtype, device = device })
      if validates and not is_number then
        engine.check_none(parameter.faults(x), kind.name, parameter.message)
      end
      local shape = dims.require(x, parameter.name, parameter.rank)
      batch = selection.broadcast(batch, { unpack(shape, 1, #shape - parameter.rank) })
      self[parameter.name] = x
    end
  end
  for _, parameter in ipairs(kind.parameters) do
    local x = self[parameter.name]
    local shape = x and dims.splice(x.shape, 1, x.ndim - parameter.rank, batch)
    -- Matrices stay as they are, so that one factorisation serves the whole batch.
    if x and parameter.rank < 2 and not shapes.equal(shape, x.shape) then
      self[parameter.name] = engine.expand(x, shape)
    end
  end
  if kind.prepare then kind.prepare(self, validates) end
  return setmetatable(self, kind)
end

--- Makes the constructor of a kind that has a list of `parameters`. Of those named in `one_of`,
--- just one is given. `prepare(self, validates)`, if it has that, finishes an instance.
---@param kind distributions.Kind
---@return fun(...: any): luagrad.Distribution
function parameters.constructor(kind)
  local kinds = { validate_args = check.boolean, dtype = check.dtype, device = check.string }
  local order, is_choice = {}, {}
  for i, parameter in ipairs(kind.parameters) do
    order[i], kinds[parameter.name] = parameter.name, check_parameter
  end
  for _, name in ipairs(kind.one_of or {}) do
    is_choice[name] = true
  end
  local read = keywords(table.concat(order, " "), kinds)
  function kind.rebuild(given, dtype, device) return build(kind, given, dtype, device, false) end
  return function(...)
    local given, tensors, chosen = read(...), {}, 0
    for _, parameter in ipairs(kind.parameters) do
      local name = parameter.name
      given[name] = given[name] or parameter.default
      if not (given[name] or is_choice[name]) then fail("%s is needed", name) end
      if given[name] and is_choice[name] then chosen = chosen + 1 end
      if lg.is_tensor(given[name]) then tensors[#tensors + 1] = given[name] end
    end
    if kind.one_of and chosen ~= 1 then fail("give one of %s", table.concat(kind.one_of, ", ")) end
    local dtype = given.dtype or floats.common(unpack(tensors))
    if not check.FLOATS[dtype] then fail("needs a floating-point dtype, not %s", dtype) end
    local device = given.device or tensors[1] and tensors[1].device
    local self = build(kind, given, dtype, device, given.validate_args ~= false)
    if not (device or given.dtype) then rawset(self, "_numbers", given) end
    return self
  end
end

return parameters
