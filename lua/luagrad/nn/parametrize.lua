-- Weights that are computed from other tensors each time that they are read. The module gets a
-- class of its own, whose `__index` computes them, so a copy by lg.tree_map computes from its own
-- tensors.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local pairs = require("luagrad.internal.pairs")
local scope = require("luagrad.internal.scope")

---@class luagrad.nn
local nn = {}

---@class luagrad.Parametrization
---@field compute fun(self: luagrad.Module): luagrad.Tensor
---@field fields? string[] The module's own that it reads. Without them, it reads `parametrizations`

---@param module any
---@return luagrad.Module
local function check_module(module)
  if not members.is_module(module) then check.refuse(module, "module", "a module") end
  return members.uncompiled(module)
end

---@param module luagrad.Module
---@param name string
---@param parametrization? luagrad.Parametrization
local function set_parametrization(module, name, parametrization)
  local old, class, computed = getmetatable(module), {}, {}
  local plain = rawget(old, "_plain") or old
  for key, value in pairs(plain) do
    class[key] = value
  end
  for key, value in pairs(rawget(old, "_computed") or {}) do
    computed[key] = value
  end
  computed[name], class._plain, class._computed = parametrization, plain, computed
  function class.__index(self, key)
    if computed[key] then return computed[key].compute(self) end
    return plain.__index(self, key)
  end
  function class.__newindex(self, key, value)
    if computed[key] then fail("%s is computed: call nn.remove_parametrization to set it", key) end
    plain.__newindex(self, key, value)
  end
  setmetatable(module, setmetatable(class, getmetatable(plain)))
end

---@param module luagrad.Module
---@param name string
---@return luagrad.Tensor
local function stored_weight(module, name)
  if (rawget(getmetatable(module), "_computed") or {})[name] then
    fail("%s is already computed", name)
  end
  return floats.check(rawget(module, name), "the module's " .. name)
end

--- Puts `compute` in the place of a weight.
---@param module luagrad.Module
---@param name string
---@param tensors table What it reads, for `parametrizations[name]`; or with `suffixes`, a list
---@param suffixes? string[] The tensors' own fields are `name` and these
---@param compute fun(self: luagrad.Module, tensors: table): luagrad.Tensor
local function replace(module, name, tensors, suffixes, compute)
  local fields = {}
  module[name] = nil
  for i, suffix in ipairs(suffixes or {}) do
    fields[i] = name .. suffix
    module[fields[i]] = tensors[i]
  end
  if not suffixes then
    module.parametrizations = rawget(module, "parametrizations") or {}
    module.parametrizations[name] = tensors
  end
  local function read(self)
    if not suffixes then return compute(self, self.parametrizations[name]) end
    return compute(self, { self[fields[1]], self[fields[2]], fields[3] and self[fields[3]] })
  end
  set_parametrization(module, name, { compute = read, fields = suffixes and fields })
end

--- Makes `module[name]` the result of `f` on the tensor that it was, which is then the parameter
--- `parametrizations.NAME.original`, as in PyTorch.
--- ```lua
--- local positive = nn.parametrize(nn.Linear(3, 2), "weight", lg.softplus)
--- print(positive.weight, positive.parametrizations.weight.original)
--- ```
---@param module luagrad.Module
---@param name string
---@param f luagrad.Callable A function, or a module with parameters of its own
---@return luagrad.Module module
function nn.parametrize(module, name, f)
  local inner = check_module(module)
  local tensors =
    { check.callable(f, "f"), original = stored_weight(inner, check.string(name, "name")) }
  replace(inner, name, tensors, nil, function(_, own) return own[1](own.original) end)
  return module
end

--- Makes a computed weight a plain parameter again, with its present value.
--- ```lua
--- print(nn.remove_parametrization(nn.weight_norm(nn.Linear(3, 2))):state_dict().weight)
--- ```
---@param module luagrad.Module
---@param name? string "weight" unless given
---@return luagrad.Module module
function nn.remove_parametrization(module, name)
  local inner = check_module(module)
  name = check.string(name or "weight", "name")
  local found = (rawget(getmetatable(inner), "_computed") or {})[name]
  if not found then fail("the module's %s is not computed", name) end
  local weight = inner[name]:detach():clone()
  local own = not found.fields and inner.parametrizations[name]
  local source = own and (own.original or own.original0) or inner[found.fields[1]]
  weight.requires_grad = source.requires_grad
  for _, field in ipairs(found.fields or {}) do
    inner[field] = nil
  end
  if not found.fields then inner.parametrizations[name] = nil end
  set_parametrization(inner, name, nil)
  inner[name] = weight
  return module
end

--- The weight as a matrix, with a row for each position along `dim`.
---@param weight luagrad.Tensor
---@param dim integer|false
---@return luagrad.Tensor
local function rows_of(weight, dim)
  local wide = floats.widen(weight, "the weight")
  if not dim then return wide:reshape(1, weight:numel()) end
  return wide:movedim(dim, 1):unsqueeze(-1):flatten(2)
end

---@param v luagrad.Tensor
---@param dim integer|false
---@return luagrad.Tensor # With size 1 in the other dimensions
local function norms_of(v, dim)
  local sizes = {}
  for i = 1, dim and v.ndim or 0 do
    sizes[i] = i == dim and v:size(i) or 1
  end
  return rows_of(v, dim):norm(2):reshape(sizes)
end

local rescale = define.op(
  "weight_norm",
  function(g, v, dim) return (v * (g / norms_of(v, dim))):to(v.dtype) end
)

---@class luagrad.WeightNormOptions
---@field name? string "weight" unless given
---@field dim? integer|false There is a norm for each position along it; 1 unless given. False for
--- one
---@field parametrized? boolean Name the tensors as `torch.nn.utils.parametrizations` does

--- Weight normalisation (Salimans and Kingma, 2016): the weight becomes `weight_g * weight_v /
--- norm(weight_v)`, which starts equal to it. Call this before you make an optimizer.
--- ```lua
--- print(nn.weight_norm(nn.Linear(3, 2)).weight_g)
--- ```
---@param module luagrad.Module
---@param options? luagrad.WeightNormOptions
---@return luagrad.Module module
function nn.weight_norm(module, options)
  options =
    check.options(options, { name = check.string, dim = true, parametrized = check.boolean })
  local inner, name = check_module(module), options.name or "weight"
  local v = stored_weight(inner, name)
  local dim = options.dim ~= false and check.dim(options.dim or 1, v.ndim)
  local g = scope.keep(norms_of(v:detach(), dim):to(v.dtype):clone())
  g.requires_grad = v.requires_grad
  local tensors = options.parametrized and { original0 = g, original1 = v } or { g, v }
  replace(
    inner,
    name,
    tensors,
    not options.parametrized and { "_g", "_v" } or nil,
    function(_, own) return rescale(own.original0 or own[1], own.original1 or own[2], dim) end
  )
  return module
end

-- Unlike lg.matmul, it keeps its precision under autocast.
local matmul = engine.matmul

---@param x luagrad.Tensor
---@param eps number
---@return luagrad.Tensor
local function unit(x, eps) return x / x:norm():clamp(eps) end

--- The weight over its largest singular value, after some rounds of the power method on `u` and
--- `v`.
local shrink = define.op("spectral_norm", function(weight, stored_u, stored_v, rounds, settings)
  local matrix = rows_of(weight, settings.dim)
  local u, v =
    stored_u:detach():to(matrix.dtype):clone(), stored_v:detach():to(matrix.dtype):clone()
  local constant, eps = matrix:detach(), settings.eps
  for _ = 1, rounds do
    -- PyTorch's two forms take the halves of a round in opposite orders.
    if settings.parametrized then u = unit(matmul(constant, v), eps) end
    v = unit(matmul(u, constant), eps)
    if not settings.parametrized then u = unit(matmul(constant, v), eps) end
  end
  if rounds > 0 then
    stored_u:detach():copy_(u)
    stored_v:detach():copy_(v)
  end
  return (weight / (u * matmul(matrix, v)):sum()):to(weight.dtype)
end)

---@class luagrad.SpectralNormOptions
---@field name? string "weight" unless given
---@field n_power_iterations? integer 1 unless given
---@field eps? number The least norm of a vector; 1e-12 unless given
---@field dim? integer That of the outputs: 1, or 2 for a transposed convolution
---@field parametrized? boolean Name the tensors as `torch.nn.utils.parametrizations` does

--- Spectral normalisation (Miyato et al., 2018): the weight becomes `weight_orig` over its largest
--- singular value. In training, each read improves the estimate in the buffers `weight_u` and
--- `weight_v`.
--- ```lua
--- print(nn.spectral_norm(nn.Linear(3, 2)).weight)
--- ```
---@param module luagrad.Module
---@param options? luagrad.SpectralNormOptions
---@return luagrad.Module module
function nn.spectral_norm(module, options)
  options = check.options(options, {
    name = check.string,
    n_power_iterations = function(value, what) check.whole(value, what, 1, 1000) end,
    eps = check.not_negative,
    dim = check.whole,
    parametrized = check.boolean,
  })
  local inner, name = check_module(module), options.name or "weight"
  local weight, rounds = stored_weight(inner, name), options.n_power_iterations or 1
  local dim = options.dim or inner._class_name:find("^ConvTranspose") and 2 or 1
  local settings = {
    dim = check.dim(dim, weight.ndim),
    eps = options.eps or 1e-12,
    parametrized = options.parametrized,
  }
  local function vector(size)
    return scope.keep(
      layer.buffer(lg.randn({ size }, { dtype = weight.dtype, device = weight.device }))
    )
  end
  local u, v = vector(weight:size(dim)), vector(weight:numel() / weight:size(dim))
  -- Random vectors would give any scale at all to a model that is evaluated before it is trained.
  shrink(weight:detach(), u, v, 15, settings)
  if options.parametrized then
    replace(
      inner,
      name,
      { { _u = u, _v = v }, original = weight },
      nil,
      function(self, own)
        return shrink(own.original, own[1]._u, own[1]._v, self.training and rounds or 0, settings)
      end
    )
  else
    replace(
      inner,
      name,
      { weight, u, v },
      { "_orig", "_u", "_v" },
      function(self, own)
        return shrink(own[1], own[2], own[3], self.training and rounds or 0, settings)
      end
    )
  end
  return module
end

layer.publish(nn, {
  parametrize = { "module", "name", "f" },
  remove_parametrization = { "module", "name" },
  weight_norm = { "module", options = { "name", "dim" } },
  spectral_norm = { "module", options = { "name", "n_power_iterations", "eps", "dim" } },
})
