-- Distributions over classes, which count from 1.
local base = require("luagrad.distributions.base")
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local parameters = require("luagrad.distributions.parameters")
local selection = require("luagrad.internal.selection")

---@class luagrad.distributions
local distributions = {}

local KEEPDIM = { keepdim = true }

-- A chance times a logarithm. It is 0 where the chance is, with a finite slope.
local times_log = fused("entropy", "p l", "p * where(p == 0, 0, l)")
local safe_log = fused("logits", "p", "where(p == 0, -inf, log(where(p == 0, 1, p)))")
local is_no_class =
  fused("log_prob", "k classes", "logical_not((k >= 1) * (k <= classes) * (k == floor(k)))")

--- The normalised parameter that was given.
---@param self any
---@return luagrad.Tensor
local function given(self) return rawget(self, "probs") or self.logits end

--- The cross-entropy to `q` from the chances `p`.
---@param p luagrad.Tensor
---@param q any
---@return luagrad.Tensor
local function cross_entropy(p, q)
  return -(rawget(q, "probs") and p:xlogy(q.probs) or times_log(p, q.logits)):sum(-1)
end

---@param self any
---@param shape integer[]
---@return luagrad.Tensor
local function draw_classes(self, shape)
  local probs = self.probs:detach()
  local leading = #shape - probs.ndim + 1
  local batch, count = { unpack(shape, leading + 1) }, dims.count(shape, 1, leading)
  if dims.count(shape) == 0 then return engine.full(shape, 1, "int64", probs.device) end
  probs = engine.expand(probs, dims.join(batch, { probs:size(-1) }))
  return engine.reshape(probs:multinomial(count, { replacement = true }):movedim(-1, 1), shape)
end

---@param self any
---@param classes luagrad.Tensor
---@return luagrad.Tensor
local function log_prob_of(self, classes)
  local all = given(self)
  classes = dims.append(engine.cast(classes, "int64"), 1)
  -- The batch comes last, so that however many values there are, its gradient has its own size.
  local shape =
    selection.broadcast(classes.shape, dims.splice(all.shape, all.ndim, all.ndim, { 1 }))
  local leading = #shape - all.ndim
  local batch = { unpack(shape, leading + 1, #shape - 1) }
  classes = engine.reshape(
    engine.expand(classes, shape),
    dims.join({ dims.count(shape, 1, leading) }, batch)
  )
  all = engine.expand(all, dims.join(batch, { all:size(-1) }))
  local picked = engine.gather(all, -1, classes:movedim(1, -1)):movedim(-1, 1)
  picked = engine.reshape(picked, { unpack(shape, 1, #shape - 1) })
  return rawget(self, "probs") and safe_log(picked) or picked
end

--- Adds what the two kinds share.
---@param kind table
---@return fun(...: any): luagrad.Distribution
local function define(kind)
  kind.parameters =
    { parameters.not_negative("probs", { rank = 1 }), parameters.real("logits", { rank = 1 }) }
  kind.one_of, kind.example = { "probs", "logits" }, given
  function kind.prepare(self, validates)
    local x = given(self)
    if x:size(-1) == 0 then fail("there must be at least one class") end
    x = self.probs and x / x:sum(-1, KEEPDIM) or engine.log_softmax(x, -1)
    if validates then
      engine.check_none(x:isnan(), kind.name, "a row's chances are all 0, or one is infinite")
    end
    self[self.probs and "probs" or "logits"] = x
  end
  function kind.fields.batch_shape(self)
    return { unpack(given(self).shape, 1, given(self).ndim - 1) }
  end
  function kind.fields.has_rsample() return false end
  ---@param self any
  function kind.fields.probs(self) return self.logits:exp() end
  ---@param self any
  function kind.fields.logits(self) return safe_log(self.probs) end
  function kind.entropy(self) return cross_entropy(self.probs, self) end
  function kind.divergence(p, q)
    if given(p):size(-1) ~= given(q):size(-1) then
      fail("one has %d classes, and the other %d", given(p):size(-1), given(q):size(-1))
    end
    local probs = p.probs
    return cross_entropy(probs, q) - cross_entropy(probs, p)
  end
  return parameters.constructor(base.define(kind))
end

---@param self any
---@return luagrad.Tensor
local function classes_of(self) return engine.iota(given(self):size(-1), given(self).device) end

local new_categorical = define({
  name = "Categorical",
  fields = {
    mean = function(self) return (self.probs * classes_of(self)):sum(-1) end,
    variance = function(self)
      return (self.probs * (classes_of(self) - dims.append(self.mean, 1)):square()):sum(-1)
    end,
  },
  draw = draw_classes,
  log_prob = function(self, x, checks)
    local strays =
      is_no_class(check.FLOATS[x.dtype] and x or engine.cast(x, "int64"), given(self):size(-1))
    if not (checks and self._validates) then
      return log_prob_of(self, x:masked_fill(strays, 1)):masked_fill(strays, -math.huge)
    end
    engine.check_none(strays, "log_prob", "a value is not one of the classes, which count from 1")
    return log_prob_of(self, x)
  end,
})

--- One of the classes along the last dimension of `probs` or `logits`, as int64 from 1. Either is
--- normalised. `mean` and `variance` are those of the class's number.
--- ```lua
--- print(lg.distributions.Categorical({ 0.2, 0.8 }):sample({ 5 }))
--- ```
---@param probs? luagrad.DistributionParameter
---@param logits? luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.Categorical(probs, logits, options)
  return new_categorical(probs, logits, options)
end

local new_one_hot_categorical = define({
  name = "OneHotCategorical",
  fields = {
    event_shape = function(self) return { given(self):size(-1) } end,
    mean = function(self) return engine.clone(self.probs) end,
    variance = function(self) return self.probs * (1 - self.probs) end,
  },
  draw = function(self, shape)
    return engine.cast(
      dims.append(draw_classes(self, shape), 1):eq(classes_of(self)),
      given(self).dtype
    )
  end,
  log_prob = function(self, x, checks)
    if checks and self._validates then
      local faults = x:count_nonzero(-1):ne(1):logical_or(x:sum(-1):ne(1))
      engine.check_none(faults, "log_prob", "a value is not one-hot")
    end
    return -cross_entropy(x, self)
  end,
})

--- A `Categorical` whose draws are one-hot vectors of floats.
--- ```lua
--- print(lg.distributions.OneHotCategorical({ logits = lg.zeros(3) }):sample())
--- ```
---@param probs? luagrad.DistributionParameter
---@param logits? luagrad.DistributionParameter
---@param options? luagrad.DistributionOptions
---@return luagrad.Distribution
function distributions.OneHotCategorical(probs, logits, options)
  return new_one_hot_categorical(probs, logits, options)
end

return distributions
