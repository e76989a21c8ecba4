-- Composites for export, where the engine has none, or has one that unrolls a sequence and so suits
-- one length. Each takes a node, and gives a function of its inputs or else leaves it to a rule.
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local formulas = require("luagrad.internal.formulas")
local images = require("luagrad.onnx.export.images")
local lg = require("luagrad.internal.api")

---@type table<string, fun(node: any): function?>
local composites = {}

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function widen(x) return x:to(dtypes.traits[x.dtype].compute) end

--- Scans the tensors along the node's dimension, from a carry of two tensors of zeros.
---@param node any A luagrad.GraphNode
---@param step fun(carry: luagrad.Tensor[], x: luagrad.Tensor[]): luagrad.Tensor[] Gives y first
---@return function
local function along(node, step)
  local dim, reverse = node.options.dim, node.options.reverse
  local function advance(carry, x)
    carry = step(carry, x)
    return carry, carry[1]
  end
  return function(...)
    local xs = { ... }
    if xs[1]:numel() == 0 then return xs[1] end
    for i, x in ipairs(xs) do
      xs[i] = widen(x):movedim(dim, 1)
    end
    local zeros = lg.zeros({ unpack(xs[1].shape, 2) }, { dtype = xs[1].dtype })
    local _, ys = lg.scan(advance, { zeros, zeros:clone() }, xs, { reverse = reverse })
    return ys:movedim(1, dim):to(node.outputs[1].dtype)
  end
end

local COMBINE = { cumprod = lg.mul, logcumsumexp = lg.logaddexp, cummax = lg.maximum }

function composites.scan(node)
  local combine = COMBINE[node.op]
  return combine
    and along(
      node,
      function(carry, x)
        return { lg.where(carry[2]:eq(0), x[1], combine(carry[1], x[1])), lg.ones_like(x[1]) }
      end
    )
end

function composites.linear_scan(node)
  local product = node.options.absorbing and formulas.times or formulas.mul
  local lagged = node.options.lagged
  -- The second carry is the factor before, or else whether there was a step before.
  return along(node, function(carry, x)
    local factor = lagged and carry[2] or lg.where(carry[2]:eq(0), 0, x[1])
    return { engine.map2(product, factor, carry[1]) + x[2], lagged and x[1] or lg.ones_like(x[1]) }
  end)
end

function composites.lstm(node)
  local reverse = node.options.reverse
  return function(added, first_h, first_c, weight)
    local wide = widen(weight)
    local _, every = lg.scan(function(last, x)
      local i, f, g, o = unpack((x + lg.linear(last[1], wide)):chunk(4, 2))
      i, f, g, o = i:sigmoid(), f:sigmoid(), g:tanh(), o:sigmoid()
      local c = f * last[2] + i * g
      local h = o * c:tanh()
      return { h, c }, { h, c, lg.cat({ i, f, g, o }, 2) }
    end, { widen(first_h), widen(first_c) }, widen(added), { reverse = reverse })
    return every[1]:to(added.dtype), every[2]:to(added.dtype), every[3]:to(added.dtype)
  end
end

function composites.lstm_gradient(node)
  local reverse = node.options.reverse
  return function(h_seeds, c_seeds, gates, every_c, first_c, weight)
    local first, steps, wide = first_c:unsqueeze(1), #every_c, widen(weight)
    local before = lg.cat(reverse and { every_c, first } or { first, every_c }, 1)
    local xs = { h_seeds, c_seeds, gates, every_c, before:narrow(1, reverse and 2 or 1, steps) }
    local zeros = lg.zeros_like(widen(first_c))
    local by_first, by_added = lg.scan(function(by, x)
      local i, f, g, o = unpack(x[3]:chunk(4, 2))
      local by_h, squashed = by[1] + x[1], x[4]:tanh()
      local by_c = by[2] + x[2] + by_h * o * (1 - squashed * squashed)
      local by_gates = lg.cat({
        by_c * g * i * (1 - i),
        by_c * x[5] * f * (1 - f),
        by_c * i * (1 - g * g),
        by_h * squashed * o * (1 - o),
      }, 2)
      return { by_gates:matmul(wide), by_c * f }, by_gates
    end, { zeros, zeros }, lg.tree_map(widen, xs), { reverse = not reverse })
    return by_added:to(gates.dtype), by_first[1]:to(gates.dtype), by_first[2]:to(gates.dtype)
  end
end

-- The engine's composite spends most of its ops on values whose squares overflow.
function composites.normalize(node)
  local options, shape = node.options, node.shape
  local is_layer_norm = options.centred and not options.across_batch and shape[2] * shape[4] == 1
  if is_layer_norm then return nil end
  local dims, kept = options.across_batch and { 1, 3, 4 } or { 3, 4 }, { keepdim = true }
  return function(x, weight, bias)
    local wide = widen(x)
    local mean = options.centred and wide:mean(dims, kept)
    if mean then wide = wide - mean end
    local variance = wide:square():mean(dims, kept)
    local y = wide / (variance + options.eps):sqrt() * weight + bias
    local moments = lg.cat({ mean or lg.zeros_like(variance), variance, lg.ones_like(variance) }, 4)
    return y:to(x.dtype), moments:flatten(1, 3):to("float64")
  end
end

--- The gradient of `f`, which is all that some of the engine's kernels give.
---@param f function
---@param x luagrad.Tensor
---@param seed luagrad.Tensor
---@return luagrad.Tensor
local function pull_back(f, x, seed)
  local _, pullback = lg.vjp(f, x)
  return (pullback(seed))
end

---@param emitted luagrad.Tensor
---@param skips luagrad.Tensor
---@return luagrad.Tensor
local function ctc_paths(emitted, skips)
  local states, never = skips:size(-1), lg.full(skips.shape, -math.huge, { dtype = emitted.dtype })
  local first = lg.where(lg.range(1, states):le(2), 0, never)
  local _, later = lg.scan(function(reached, emits)
    local here = reached + emits
    local padded = lg.cat({ never, never, here }, -1)
    local before, skipping =
      padded:narrow(-1, 2 * states, states), padded:narrow(-1, 2 * states - 1, states)
    reached = here:logaddexp(before):logaddexp(lg.where(skips, skipping, never))
    return reached, reached
  end, first, emitted:movedim(-2, 1))
  return lg.cat({ first:unsqueeze(1), later }):movedim(1, -2)
end

function composites.ctc_paths() return ctc_paths end

function composites.ctc_paths_gradient()
  return function(emitted, skips, _, seed)
    return pull_back(function(x) return ctc_paths(x, skips) end, emitted, seed)
  end
end

function composites.max_unpool(node)
  local first = #node.shape - #node.options.kernel + 1
  return function(x, positions)
    local zeros = lg.zeros(node.shape, { dtype = x.dtype }):flatten(first)
    return zeros:scatter_add(first, positions:flatten(first), x:flatten(first)):reshape(node.shape)
  end
end

--- A transposed op is the gradient of the other, by an input like its own output.
---@param composite fun(node: any): function
---@return fun(node: any): function
local function transposed(composite)
  return function(node)
    local f = composite(node)
    return function(seed, other)
      local zeros = lg.zeros(node.shape, { dtype = seed.dtype })
      return pull_back(function(x) return f(x, other) end, zeros, seed)
    end
  end
end

composites.unfold, composites.fold = images.unfold, transposed(images.unfold)
composites.sample, composites.splat = images.sample, transposed(images.sample)

return composites
