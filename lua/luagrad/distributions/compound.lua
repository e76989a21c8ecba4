-- Distributions that are made of others.
local base = require("luagrad.distributions.base")
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local kl_divergence = require("luagrad.distributions.kl").kl_divergence
local selection = require("luagrad.internal.selection")
local transforms = require("luagrad.distributions.transforms")

---@class luagrad.distributions
local distributions = {}

local call = base.call

--- The sum over the last `count` dimensions.
---@param x luagrad.Tensor
---@param count integer
---@return luagrad.Tensor
local function sum_last(x, count) return count > 0 and x:flatten(-count):sum(-1) or x end

--- Adds what follows from a kind's `whole_shape`, which gives the batch and event shapes joined,
--- and the rank of an event.
---@param kind table
---@param part string The field that holds the distribution with its dtype and device
---@return distributions.Kind
local function define(kind, part)
  kind.is_compound = true
  function kind.example(self) return call(self[part], "example") end
  function kind.fields.batch_shape(self)
    local shape, rank = kind.whole_shape(self)
    return { unpack(shape, 1, #shape - rank) }
  end
  function kind.fields.event_shape(self)
    local shape, rank = kind.whole_shape(self)
    return { unpack(shape, #shape - rank + 1) }
  end
  kind.fields.has_rsample = kind.fields.has_rsample
    or function(self) return self[part].has_rsample end
  return base.define(kind)
end

--- Draws from `self.base_dist` in the shape of a draw from `self`.
---@param self any
---@param shape integer[]
---@return luagrad.Tensor
local function draw_base(self, shape)
  local whole = dims.join(shape, self.event_shape)
  return call(self.base_dist, "draw", { unpack(whole, 1, #whole - #self.base_dist.event_shape) })
end

local INDEPENDENT = define({
  name = "Independent",
  whole_shape = function(self)
    local event = self.base_dist.event_shape
    return dims.join(self.base_dist.batch_shape, event), #event + self.reinterpreted_batch_ndims
  end,
  fields = {
    mean = function(self) return self.base_dist.mean end,
    variance = function(self) return self.base_dist.variance end,
  },
  draw = draw_base,
  log_prob = function(self, x, checks)
    return sum_last(call(self.base_dist, "log_prob", x, checks), self.reinterpreted_batch_ndims)
  end,
  entropy = function(self)
    return sum_last(self.base_dist:entropy(), self.reinterpreted_batch_ndims)
  end,
  divergence = function(p, q)
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
  end,
}, "base_dist")

--- Takes the last dimensions of a distribution's batch as part of one event, so that `log_prob` and
--- `entropy` are summed over them.
--- ```lua
--- local D = lg.distributions
--- print(D.Independent(D.Normal(lg.zeros(5, 3), 1), 1):entropy().shape)
--- ```
---@param base_distribution luagrad.Distribution
---@param reinterpreted_batch_ndims integer
---@return luagrad.Distribution
function distributions.Independent(base_distribution, reinterpreted_batch_ndims)
  base.kind(base_distribution, "base_distribution")
  local most = #base_distribution.batch_shape
  local count = check.whole(reinterpreted_batch_ndims, "reinterpreted_batch_ndims", 0, most)
  return setmetatable(
    { base_dist = base_distribution, reinterpreted_batch_ndims = count },
    INDEPENDENT
  )
end

--- The mean over a mixture's components of `x`, which has `rank` dimensions after theirs.
---@param self any
---@param x luagrad.Tensor
---@param rank integer
---@return luagrad.Tensor
local function weighted(self, x, rank)
  return (dims.append(self.mixture_distribution.probs, rank) * x):sum(-1 - rank)
end

local MIXTURE = define({
  name = "MixtureSameFamily",
  whole_shape = function(self)
    local parts = self.component_distribution
    local batch, event = parts.batch_shape, parts.event_shape
    batch =
      selection.broadcast({ unpack(batch, 1, #batch - 1) }, self.mixture_distribution.batch_shape)
    return dims.join(batch, event), #event
  end,
  fields = {
    has_rsample = function() return false end,
    mean = function(self)
      return weighted(self, self.component_distribution.mean, #self.event_shape)
    end,
    variance = function(self)
      local parts, rank = self.component_distribution, #self.event_shape
      return weighted(
        self,
        parts.variance + (parts.mean - self.mean:unsqueeze(-1 - rank)):square(),
        rank
      )
    end,
  },
  draw = function(self, shape)
    local parts, event = self.component_distribution, self.event_shape
    local all = call(parts, "draw", dims.join(shape, { parts.batch_shape[#parts.batch_shape] }))
    local chooser = base.beside(self.mixture_distribution, all)
    local chosen = dims.append(call(chooser, "draw", shape), 1 + #event)
    return all
      :gather(#shape + 1, chosen:expand(dims.join(shape, { 1 }, event)))
      :select(#shape + 1, 1)
  end,
  -- A value need not lie in the support of every component.
  log_prob = function(self, x)
    local each =
      call(self.component_distribution, "log_prob", x:unsqueeze(-1 - #self.event_shape), false)
    return (each + self.mixture_distribution.logits):logsumexp(-1)
  end,
  cdf = function(self, x)
    return weighted(self, call(self.component_distribution, "cdf", x:unsqueeze(-1)), 0)
  end,
}, "component_distribution")

--- A draw from one of the components along the last dimension of a batch, which a `Categorical`
--- chooses. Its entropy has no closed form.
--- ```lua
--- local D = lg.distributions
--- print(D.MixtureSameFamily(D.Categorical({ 1, 3 }), D.Normal({ -2, 2 }, 1)):log_prob(0))
--- ```
---@param mixture_distribution luagrad.Distribution
---@param component_distribution luagrad.Distribution
---@return luagrad.Distribution
function distributions.MixtureSameFamily(mixture_distribution, component_distribution)
  local chooser, parts = mixture_distribution, component_distribution
  if base.kind(chooser, "mixture_distribution").name ~= "Categorical" then
    fail("mixture_distribution must be a Categorical, not a %s", base.kind(chooser).name)
  end
  base.kind(parts, "component_distribution")
  local weights = call(chooser, "example")
  local batch = parts.batch_shape
  if batch[#batch] ~= weights:size(-1) then
    fail("the components' batch shape %s must end in %d", batch, weights:size(-1))
  end
  selection.broadcast(batch, weights.shape)
  chooser, parts = base.beside_each_other(chooser, parts)
  return setmetatable({ mixture_distribution = chooser, component_distribution = parts }, MIXTURE)
end

---@param self any
---@param x luagrad.Tensor
---@return luagrad.Tensor
local function forward(self, x)
  for _, transform in ipairs(self.transforms) do
    x = transform(x)
  end
  return x
end

local flip_if = fused("cdf", "chance sign", "where(sign < 0, 1 - chance, chance)")

--- A chance from below, as the chance from below before the transforms, or the reverse.
---@param self any
---@param chance luagrad.Tensor
---@return luagrad.Tensor
local function oriented(self, chance)
  for _, transform in ipairs(self.transforms) do
    chance = flip_if(chance, transforms.sign(transform))
  end
  return chance
end

--- The factor by which affine transforms stretch each element of a draw.
---@param self any
---@return luagrad.Tensor
local function stretch(self)
  local factor =
    dims.constant(call(self, "example"), dims.join(self.batch_shape, self.event_shape), 1)
  for _, transform in ipairs(self.transforms) do
    factor = factor * transforms.slope(transform)
  end
  return factor
end

local TRANSFORMED = define({
  name = "TransformedDistribution",
  whole_shape = function(self)
    local event = self.base_dist.event_shape
    local shape, rank = dims.join(self.base_dist.batch_shape, event), #event
    for _, transform in ipairs(self.transforms) do
      rank = math.max(rank, transform.event_dim)
      for _, x in ipairs(transforms.tensors(transform)) do
        shape = selection.broadcast(shape, x.shape)
      end
    end
    if rank > #shape then
      fail("a transform needs %d dimensions, but a draw has %d", rank, #shape)
    end
    return shape, rank
  end,
  fields = {
    mean = function(self) return forward(self, self.base_dist.mean:expand(stretch(self).shape)) end,
    variance = function(self) return stretch(self):square() * self.base_dist.variance end,
  },
  draw = function(self, shape) return forward(self, draw_base(self, shape)) end,
  log_prob = function(self, y, checks)
    local rank = #self.event_shape
    local total = 0 ---@type any
    for i = #self.transforms, 1, -1 do
      local transform = self.transforms[i]
      local x = transform.inv(y)
      total, y =
        total - sum_last(transform:log_abs_det_jacobian(x, y), rank - transform.event_dim), x
    end
    local own = call(self.base_dist, "log_prob", y, checks)
    return sum_last(own, rank - #self.base_dist.event_shape) + total
  end,
  entropy = function(self)
    local factor, rank = stretch(self), #self.base_dist.event_shape
    return sum_last(
      self.base_dist:entropy() + sum_last(factor:abs():log(), rank),
      #self.event_shape - rank
    )
  end,
  cdf = function(self, y)
    for i = #self.transforms, 1, -1 do
      y = self.transforms[i].inv(y)
    end
    return oriented(self, call(self.base_dist, "cdf", y))
  end,
  icdf = function(self, chance)
    return forward(self, call(self.base_dist, "icdf", oriented(self, chance)))
  end,
  divergence = function(p, q)
    local same = #p.transforms == #q.transforms
    for i, transform in ipairs(p.transforms) do
      same = same and transforms.same(transform, q.transforms[i])
    end
    if not same then fail("the two have different transforms") end
    local extra = #p.event_shape - #p.base_dist.event_shape
    local each = kl_divergence(p.base_dist, q.base_dist)
    local shape = dims.join(p.batch_shape, { unpack(p.event_shape, 1, extra) })
    return sum_last(each:expand(selection.broadcast(shape, each.shape)), extra)
  end,
}, "base_dist")

--- The distribution of a continuous one's draws after some transforms. Its mean, variance and
--- entropy have a closed form only if those are affine.
--- ```lua
--- local D = lg.distributions
--- print(D.TransformedDistribution(D.Normal(0, 1), { D.TanhTransform() }):log_prob(0.5))
--- ```
---@param base_distribution luagrad.Distribution
---@param steps luagrad.Bijection|luagrad.Bijection[] The transforms, in the order that they apply
---@return luagrad.Distribution
function distributions.TransformedDistribution(base_distribution, steps)
  base.kind(base_distribution, "base_distribution")
  local self = { base_dist = base_distribution, transforms = transforms.list(steps) }
  for _, transform in ipairs(self.transforms) do
    for _, x in ipairs(transforms.tensors(transform)) do
      self.base_dist = base.beside(self.base_dist, x)
    end
  end
  TRANSFORMED.whole_shape(self)
  return setmetatable(self, TRANSFORMED)
end

return distributions
