-- The noise that distributions are drawn from. Each takes the shape, and a tensor to be like.
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local floats = require("luagrad.internal.floats")
local fold = require("luagrad.internal.fold")
local formulas = require("luagrad.internal.formulas")

local draws = {}

--- Uniform from 0 up to 1, with float32's precision at least.
---@param shape integer[]
---@param like luagrad.Tensor
---@return luagrad.Tensor
function draws.uniform(shape, like)
  return engine.rand(shape, dtypes.traits[like.dtype].compute, like.device)
end

---@param shape integer[]
---@param like luagrad.Tensor
---@return luagrad.Tensor
function draws.normal(shape, like) return engine.randn(shape, like.dtype, like.device) end

--- A float64 draw by one of the scalar ops of kernels/scalar/draws.h.
---@param name string
---@param shape integer[]
---@param ... luagrad.Tensor Its parameters
---@return luagrad.Tensor
function draws.by_rejection(name, shape, ...)
  local operands = { ... }
  operands[#operands + 1] = engine.rand(shape, "float64", operands[1].device)
  return engine.map(formulas[name], operands)
end
draws.by_rejection = define.op("sample", draws.by_rejection) -- So that the seeds are dropped.

local MIN_CHUNK, MAX_CHUNKS = 2 ^ 15, 16

--- `draw(shape, ...)` in the dtype of the first parameter. A large draw is made in chunks, since
--- its float64 seeds and values would take several times the memory of the result.
---@param shape integer[]
---@param draw fun(shape: integer[], ...: luagrad.Tensor): luagrad.Tensor
---@param ... luagrad.Tensor The parameters, which broadcast to `shape`
---@return luagrad.Tensor
function draws.in_chunks(shape, draw, ...)
  local given, dim = { ... }, 1
  local chunks = math.min(math.ceil(dims.count(shape) / MIN_CHUNK), MAX_CHUNKS)
  if chunks <= 1 then return engine.cast(draw(shape, ...), given[1].dtype) end
  for each, size in ipairs(shape) do
    if size > shape[dim] then dim = each end
  end
  local step = math.ceil(shape[dim] / chunks)
  local all = engine.full(shape, 0, given[1].dtype, given[1].device)
  return fold(all, math.ceil(shape[dim] / step), function(_, i)
    local first, parts = (i - 1) * step + 1, {}
    local length = math.min(step, shape[dim] - first + 1)
    for k, x in ipairs(given) do
      local own = dim - #shape + x.ndim
      parts[k] = own >= 1 and x:size(own) > 1 and x:narrow(own, first, length) or x
    end
    local target = all:narrow(dim, first, length)
    target:copy_(draw(target.shape, unpack(parts)))
    return all
  end)
end

--- The logarithms of gamma variates with a rate of 1, with implicit reparameterisation gradients.
---@param shape integer[]
---@param concentration luagrad.Tensor
---@return luagrad.Tensor
function draws.log_gamma(shape, concentration)
  return draws.by_rejection("log_gamma_draw", shape, concentration)
end

--- Positive values in `dtype`, kept from rounding to 0, or to 1 if they are fractions: a density
--- may be infinite there.
---@param x luagrad.Tensor
---@param dtype luagrad.Dtype
---@param are_fractions? boolean
---@return luagrad.Tensor
function draws.inside(x, dtype, are_fractions)
  local _, exponent = math.frexp(dtypes.traits[dtype].largest)
  local most = are_fractions and 1 - floats.epsilon(dtype) / 2 or nil
  return engine.cast(x, dtype):clamp(2 ^ (2 - exponent), most)
end

return draws
