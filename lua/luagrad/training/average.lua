-- lg.train.Average.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local finally = require("luagrad.internal.finally")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local scope = require("luagrad.internal.scope")
local write = require("luagrad.nn.state").write

-- A weight that has not moved stays exact, even if it is infinite.
local BLEND = engine.formula_parse("average", "a x share", "where(a == x, x, a + share * (x - a))")

--- An exponential moving average of a model's weights.
---@class luagrad.Average
---@field package _members luagrad.Member[]
---@field package _values luagrad.Tensor[]
---@field package _decay number
---@field package _count luagrad.Tensor
local Average = {}

--- Moves the average toward the model's weights. Call it after each step; it compiles.
--- ```lua
--- lg.train.Average(nn.Linear(3, 2)):update()
--- ```
function Average:update()
  modes.no_grad(function()
    -- The decay starts low, so that the first weights are soon forgotten.
    local share = lg.maximum(1 - self._decay, 9 / (10 + self._count:add_(1)))
    local shares = {}
    for i, member in ipairs(self._members) do
      local value = self._values[i]
      local place = value.dtype .. value.device
      shares[place] = shares[place] or share:to(value.dtype):to(value.device)
      engine.map_into(BLEND, { value }, { value, member.value, shares[place] })
    end
  end)
end

---@param average luagrad.Average
---@param values luagrad.Tensor[]
local function put_in_model(average, values)
  for i, member in ipairs(average._members) do
    modes.no_grad(write, member.value, values[i])
  end
end

--- Gives the model the averaged weights, for good.
--- ```lua
--- lg.train.Average(nn.Linear(3, 2)):apply()
--- ```
function Average:apply() put_in_model(self, self._values) end

--- The averaged weights by name, and the count of updates, which `lg.save` can store.
--- ```lua
--- print(lg.train.Average(nn.Linear(3, 2)):state_dict().values.bias)
--- ```
---@return table
function Average:state_dict()
  local values = {}
  for i, member in ipairs(self._members) do
    values[member.name] = self._values[i]:clone()
  end
  return { count = self._count:item(), values = values }
end

--- Restores a `state_dict` of the same model.
--- ```lua
--- local average = lg.train.Average(nn.Linear(3, 2))
--- average:load_state_dict(average:state_dict())
--- ```
---@param saved table
function Average:load_state_dict(saved)
  local values = check.table(check.table(saved, "the state").values, "the saved values")
  check.whole(saved.count, "the saved count", 0)
  for _, member in ipairs(self._members) do
    local shape = check.tensor(values[member.name], "the saved " .. member.name).shape
    if shape ~= member.value.shape then
      fail("the saved %s is %s, not %s", member.name, shape, member.value.shape)
    end
  end
  for i, member in ipairs(self._members) do
    self._values[i]:copy_(values[member.name])
  end
  self._count:fill_(saved.count)
end

--- Calls `f(...)` with the averaged weights in the model, and then puts its own back.
--- ```lua
--- local model = nn.Linear(3, 2)
--- print(lg.train.Average(model):call(model, lg.ones(3)))
--- ```
---@param f luagrad.Callable
---@param ... any
---@return any ...
function Average:call(f, ...)
  local own = {}
  for i, member in ipairs(self._members) do
    own[i] = member.value:detach():clone()
  end
  check.callable(f, "f")
  return finally(function() put_in_model(self, own) end, function(...)
    self:apply()
    return f(...)
  end, ...)
end

define.object(Average, "_decay", { call = true })

---@class luagrad.train
local train = {}

--- An exponential moving average of a model's trained parameters and float buffers, kept in float32
--- or wider. After `n` updates its decay is the lower of `decay` and `(1 + n) / (10 + n)`.
--- ```lua
--- local model = nn.Linear(3, 2)
--- local average = lg.train.Average(model, { decay = 0.99 })
--- average:update()
--- ```
---@param model luagrad.Module
---@param options? { decay?: number } 0.999 unless given
---@return luagrad.Average
function train.Average(model, options)
  if not members.is_module(model) then check.refuse(model, "model", "a module") end
  local decay = check.options(options, { decay = check.fraction }).decay or 0.999
  local found, values = {}, {}
  for _, kind in ipairs({ "parameter", "buffer" }) do
    for _, member in ipairs(members.distinct(model, kind)) do
      local x = member.value
      if x.requires_grad or kind == "buffer" and check.INEXACT[x.dtype] then
        found[#found + 1] = { name = member.name, value = x }
        values[#found] = x:detach():to(dtypes.traits[x.dtype].compute):clone()
      end
    end
  end
  local count =
    scope.keep(lg.zeros({}, { dtype = "float64", device = values[1] and values[1].device }))
  local self = { _members = found, _values = scope.keep(values), _decay = decay, _count = count }
  return setmetatable(self, { __index = Average })
end

return train
