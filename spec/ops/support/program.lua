-- Random programs, as Lua source. Each step is run as it is chosen, so the next fits its shape.
local lg = require "luagrad"
local tensors = require "spec.ops.support.tensors"

local MAX_ELEMENTS, MAX_DIMS, MAX_MAGNITUDE = 200, 4, 4

-- In a step, X and Y are earlier values, and Z is one given the shape of X. D and E are dimensions
-- of X, N is the size of D, and I is a position along it. P lists positions along D; Q holds them
-- in the shape of X. B is a boolean, and K a small whole number. A step that an op refuses is
-- dropped. Arguments stay inside each op's domain.
local STEPS = [[
X + Y
X - Z
X * Y
X * Z
X / (Y * Y + 1)
(X * X + 0.5) ^ Y
X ^ 3
(X + 5) % (Z * Z + 1)
X:exp()
(X * X + 0.5):log()
(X * X + 0.5):sqrt()
(X * X + 0.5):rsqrt()
X:tanh()
X:sigmoid()
X:sin()
X:erf()
X:gelu()
X:silu()
X:softplus()
X:elu()
X:relu()
X:abs()
X:clamp(-0.7, 0.9)
lg.atan2(X, Z * Z + 0.5)
lg.logaddexp(X, Y)
lg.maximum(X, Z)
lg.minimum(X, Y)
lg.where(X:gt(0.123), X, Z)
X:masked_fill(Z:gt(0.123), 0.5)
X:sum()
X:sum(D, { keepdim = B })
X:mean({ D, E }, { keepdim = B })
X:prod(D, { keepdim = B })
X:prod()
X:max(D, { keepdim = B })
X:min({ D, E })
X:var(D, { correction = 0, keepdim = B })
(X + 5):norm(D, { p = 3 })
(X + 5):norm()
X:logsumexp(D, { keepdim = B })
X:cumsum(D)
X:cumprod(D)
X:relu():cumprod(D)
X:logcumsumexp(D)
lg.linear_scan(X, Z, D, { reverse = B })
X:softmax(D)
X:log_softmax(D)
lg.mse_loss(X, Z)
lg.cross_entropy(X:movedim(D, 1):reshape(1, N, -1)[1]:t(), Q:select(D, 1):flatten())
X:matmul(Y)
X:matmul(Z:transpose(-1, -2))
lg.linear(X, Z:reshape(-1, X:size(-1)), Z:flatten():narrow(1, 1, X:numel() / X:size(-1)))
lg.tensordot(X, Z, { { D }, { D } })
lg.einsum("...ij,...kj->...ki", X, Z)
lg.einsum("i...,i...,j->j...", X, Z, Y:flatten())
lg.outer(X:flatten(), Y:flatten())
X:transpose(D, E)
X:movedim(D, E)
X:flatten()
X:reshape(N, -1)
X:unsqueeze(D)
X:squeeze()
X:unsqueeze(1):expand({ 2, unpack(X.shape) })
X:contiguous()
X:select(D, I)
X:narrow(D, I, N - I + 1)
X[{ { -1, 1, step = -2 } }]
X[{ {}, { 1, -1, step = 2 } }]
X:flip(D)
X:roll(K, D)
X:tile({ 2 })
X:repeat_interleave(2, D)
lg.cat({ X, Z, X:narrow(D, I, 1) }, D)
lg.stack({ X, Z }, D)
X:split(2, D)[1] * X:unbind(D)[I]:sum()
X:reshape(N, -1):pad({ { K, 1 }, { 0, 2 } }, { value = 0.5 })
X:tril(K)
X:diagonal(0, D, E)
X:diag_embed()
X:index_select(D, P)
X:movedim(D, 1)[P]
X:gather(D, Q)
X:gather(D, Z:argmax(D, { keepdim = true }))
X:scatter(D, Q, Z)
X:scatter(D, Z:argsort(D), Z)
X:scatter_add(D, Q, Z)
(X:sort(D, { descending = B }))
(X:topk(I, D))
]]

local program = { steps = {} }
for step in STEPS:gmatch "[^\n]+" do
  program.steps[#program.steps + 1] = step
end

local function list(values) return "{ " .. table.concat(values, ", ") .. " }" end

local function fit(x, shape, count)
  return x:flatten():tile({ math.ceil(count / x:numel()) }):narrow(1, 1, count):reshape(shape)
end

local function positions(data, shape) return lg.tensor(data, { dtype = "int64" }):reshape(shape) end

local function compile(source)
  local f = assert(loadstring("local lg, fit, positions, v = ...\n" .. source, "=program"))
  return function(inputs) return f(lg, fit, positions, { unpack(inputs) }) end
end

local function choose_step(draw, values)
  local function recent() return math.max(draw(#values), draw(#values)) end
  local chosen, other = recent(), recent()
  local x = values[chosen]
  local dim = draw(math.max(x.ndim, 1))
  local size = x.shape[dim] or 1
  local function random_positions(shape, count)
    local drawn = {}
    for i = 1, count do
      drawn[i] = draw(size)
    end
    return ("positions(%s, %s)"):format(list(drawn), list(shape))
  end
  local words = {
    X = ("v[%d]"):format(chosen),
    Y = ("v[%d]"):format(other),
    Z = ("fit(v[%d], %s, %d)"):format(other, list(x.shape), x:numel()),
    D = draw(2) == 1 and dim or dim - x.ndim - 1,
    E = draw(math.max(x.ndim, 1)),
    N = size,
    I = draw(size),
    P = random_positions({ 3 }, 3),
    Q = random_positions(x.shape, x:numel()),
    B = tostring(draw(2) == 1),
    K = draw(3) - 2,
  }
  return (program.steps[draw(#program.steps)]:gsub("%f[%w]%u%f[%W]", words))
end

-- Returns a function from a list of tensors to a list of tensors, its inputs, and its source.
function program.random(draw)
  local inputs, lines = {}, {}
  for i = 1, draw(3) do
    local shape = {}
    for dim = 1, math.max(draw(4), draw(4)) - 1 do
      shape[dim] = draw(4)
    end
    local layout = tensors.LAYOUTS[draw(#tensors.LAYOUTS + 1)]
    inputs[i] = (layout and layout.apply or lg.clone)(tensors.draw(draw, shape))
    lines[i] = ("-- v[%d] is %s, %s"):format(i, list(shape), layout and layout.name or "contiguous")
  end
  local values, wanted = { unpack(inputs) }, #inputs + draw(6)
  while #values < wanted do
    local step = choose_step(draw, values)
    local ok, y = pcall(compile("return " .. step), values)
    if ok and y.ndim <= MAX_DIMS and y:numel() > 0 and y:numel() <= MAX_ELEMENTS then
      local shrink = 2 ^ math.max(math.ceil(math.log(y:abs():max():item() / MAX_MAGNITUDE, 2)), 0)
      values[#values + 1] = y / shrink
      lines[#values] = ("v[%d] = "):format(#values)
        .. (shrink > 1 and ("(%s) / %.17g"):format(step, shrink) or step)
    end
  end
  lines[#lines + 1] = ("return { v[%d], v[%d] }"):format(#values, draw(#values))
  local source = table.concat(lines, "\n")
  return compile(source), inputs, source
end

return program
