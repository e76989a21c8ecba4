-- Random programs with views, writes, random draws, gradients, loops and Lua state, as Lua source.
-- Each step is run as it is chosen, and one that an op refuses is dropped.
local helper = require("spec.helper")
local lg = require("luagrad")
local plain = require("spec.graph.loops").plain

local MAX_ELEMENTS = 150

-- X, Y and Z are earlier values. D is a dimension of X, N its size, and I a position along it.
local VALUES = [[
X + Y
X - Y
X * Y
X * 0.5 + Y
X / (Y * Y + 1)
lg.maximum(X, Y)
lg.where(X:gt(Y), X, Z)
X:tanh()
X:sin() + X:sin()
X:relu()
-X
X:gt(0.25)
X:clone()
X:contiguous()
X:detach()
X:to("float32")
X:to("float64")
(X:tanh() * 9):to("int32")
X:sum()
X:sum(D)
(X * Y):sum(D, { keepdim = true })
(X * X):mean(D)
X - X:mean(D, { keepdim = true })
X:max(D, { keepdim = true })
X:cumsum(D)
X:tanh():cumprod(D)
X:softmax(D)
X:matmul(Y)
lg.linear(X, Y, Z):relu()
X:t():matmul(X):tanh() + Y
lg.cat({ X, Y }, D)
lg.stack({ X * 2, X, -Y }, D)
(X + 1):reshape(N, -1):pad({ { I, 0 }, { 1, 1 } })
lg.grad(function(x) return (x:select(D, I) * 2):sum() + (x:narrow(D, 1, I) * Y):sum() end)(X)
lg.grad(function(x) return x[{ { -1, 1, step = -2 } }]:sin():sum() + (x * x):sum() end)(X)
X:clamp(-0.25, I / 8)
X:transpose(1, -1)
X:transpose(1, -1)
X:select(D, I)
X:narrow(D, I, N - I + 1)
X:narrow(D, 1, N - I + 1)
X[{ { -1, 1, step = -1 } }]
X[{ { 1, -1, step = 2 } }]
X:flatten()
X:reshape(N, -1)
X:unsqueeze(D)
X:unsqueeze(1):expand({ 2, unpack(X.shape) })
lg.zeros_like(X)
lg.ones_like(X) * 3
lg.tensor({ 1, 2, 3, 4 }, { dtype = X.dtype, device = X.device })
lg.rand_like(X)
lg.rand_like(X) - lg.rand_like(X)
lg.dropout(X, 0.5)
lg.grad(function(x) return (x * x * Y):sum() end)(X)
]]

-- `control` is `lg`, or the same loops in plain Lua. Both branches of a cond use the same tensors,
-- since the real one keeps what either needs, and gives a gradient of zero where Lua gives none.
local LOOPS = [[
(control.scan(function(h) return (h * Y):tanh() end, X * Y, nil, { length = I + 1 }))
(control.scan(function(h, x) return (h + x * s.scale):sin() end, X[1] * 1.5, X, { reverse = true }))
select(2, control.scan(function(h, x) return h * 0.5 + x, h * x end, X[1] * 0.5, X))
select(2, control.scan(function(h, x) return h:cos() * x, h + lg.rand_like(h) end, X[1] / 2, X))
control.scan(function(c) return { c[2], c[1] * c[2]:cos() } end, { X / 2, X / 3 }, nil, THRICE)[2]
control.while_loop(function(x) return (x * x):sum():gt(1) end, function(x) return x / 3 end, X / 2)
control.cond(Y:sum():gt(0.0137), lg.sin, lg.tanh, X)
control.cond(Z:sum():lt(0.0137), function(x) return x * Y end, function(x) return x * Y * up end, X)
lg.grad(function(x) return control.scan(function(h) return h * x end, x, nil, THRICE):sum() end)(X)
]]

local EFFECTS = [[
X:add_(Y)
X:sub_(Y * 0.5)
X:mul_(0.5)
X:copy_(Y)
X:copy_(X:flip(D))
X:copy_(X:transpose(1, -1))
X:fill_(I)
X:select(D, I):add_(1)
X:narrow(D, I, N - I + 1):copy_(X:narrow(D, 1, N - I + 1))
X[{ 1 }] = Y
lg.no_grad(X.add_, X, Y:tanh())
(X * Y):sum():backward(nil, { retain_graph = true })
X:sin():sum():backward(nil, { retain_graph = true })
X.grad = nil
if X.grad then X.grad:mul_(0.5) end
if X.grad then lg.no_grad(X.sub_, X, X.grad * 0.25) end
]]

-- `s` is a table, `up` an upvalue and `gain` a global, all from outside the call.
local READS = [[
X * s.scale
X * up + gain
X + s.inner.shift
X * (s.absent or 2)
X * #s.list
X + s.list[1] * s[s.key]
X * math.max(unpack(s.list))
X * s.sum(s.inner)
X + s.h:sum()
X * s.other.shift
s.apply(X)
s.layer(X:to("float64"))
s.count % 2 == 0 and X:sin() or X:cos()
s.inner == s.other and -X or X * 2
]]

local WRITES = [[
s.count = s.count + 1
s.h = s.h * 0.5 + X:detach():sum():tanh()
s.inner.shift = I
s.inner, s.other = s.other, { shift = I }
s.log[#s.log + 1] = X:detach() * 2
table.insert(s.log, s.count)
s.last = { X:detach():sum(), s.inner }
up, gain = gain, up
]]

-- What a caller does between calls.
local CHANGES = [[
s.scale = s.scale + 0.5
up = up - 0.25
gain = gain * -1
s.inner.shift = s.inner.shift + 1
s.inner = { shift = s.inner.shift }
s.inner.more = 3
s.other = s.inner
s.absent = not s.absent and 3 or nil
setmetatable(s, { __index = { absent = 5 } })
table.insert(s.list, 1, #s.list + 1)
s.key = s.key == "scale" and "count" or "scale"
s.h = s.h + 1
s.h:add_(1)
s.apply = function(x) return x * up end
s.layer = lg.nn.Tanh()
s.layer.p = 1
s.count = s.count + 1
]]

local function lines_of(text)
  local lines = {}
  for line in text:gmatch("[^\n]+") do
    lines[#lines + 1] = line
  end
  return lines
end
local values, effects = lines_of(VALUES), lines_of(EFFECTS)
local loops = lines_of((LOOPS:gsub("THRICE", "{ length = 3, recompute = true }")))
local reads, writes, changes = lines_of(READS), lines_of(WRITES), lines_of(CHANGES)

--- A function that gives whole numbers from 1 to its argument.
local function generator(seed)
  local state = seed * 7919 % 2147483647
  return function(count)
    state = state * 48271 % 2147483647
    return math.floor(state / 8) % count + 1
  end
end

local VIEWS = {
  function(x) return x end,
  function(x) return x end,
  function(x) return x end,
  function(x) return x:t() end,
  function(x, draw) return x[draw(4)] end,
  function(x, draw) return x:select(2, draw(4)) end,
  function(x, draw) return x:narrow(1, draw(2), 3) end,
}

--- Lua state, and a function that loads source which shares it.
local function make_state(control)
  local s = { scale = 2, count = 0, key = "scale", list = { 1 }, log = {}, apply = lg.neg }
  s.inner, s.other, s.layer = { shift = 1 }, { shift = 2 }, lg.nn.Dropout(0)
  s.h = lg.zeros({ 2 }, { dtype = "float64", device = helper.device })
  function s.sum(t)
    local total = 0
    for _, value in pairs(t) do
      total = total + value
    end
    return total
  end
  local globals, up = setmetatable({ gain = 3, control = control }, { __index = _G }), 0.5
  -- The assignment stops the JIT compiler from taking the variable for a constant.
  local function cell() up = up + 0 end
  return function(source)
    local text = "local up, lg, s = ... return function(v) if false then return up end %s end"
    local f = setfenv(assert(loadstring(text:format(source))), globals)(nil, lg, s)
    debug.upvaluejoin(f, 1, cell, 1)
    return f
  end
end

--- Three arguments and two tensors to close over, which may share `bases`. The same seed gives an
--- equal world with memory of its own.
local function make_world(seed, control)
  local draw, bases, tensors = generator(seed + 1), {}, {}
  lg.seed(seed)
  for i = 1, 5 do
    local base = bases[draw(3 * i)]
    if not base then
      base = lg.rand({ 4, 4 }, { dtype = "float64", device = helper.device }) - 0.5
      base.requires_grad = draw(5) == 1
      bases[#bases + 1] = base
    end
    tensors[i] = base.requires_grad and base or VIEWS[draw(#VIEWS)](base, draw)
  end
  local world = { bases = bases, load = make_state(control) }
  world.arguments, world.captured = { unpack(tensors, 1, 3) }, { unpack(tensors, 4) }
  world.state = world.load("return { s.count, s.h, s.inner, s.other, s.log, s.last, up, gain }")
  function world.change() world.load(changes[draw(#changes)])() end
  return world
end

local function choose_step(draw, known, steps)
  local function recent() return math.max(draw(#known), draw(#known)) end
  local chosen = recent()
  local x = known[chosen]
  local dim = draw(math.max(x.ndim, 1))
  local size = x.shape[dim] or 1
  local words = {
    X = ("v[%d]"):format(chosen),
    Y = ("v[%d]"):format(recent()),
    Z = ("v[%d]"):format(recent()),
    D = dim,
    N = size,
    I = draw(size),
  }
  return (steps[draw(#steps)]:gsub("%f[%w]%u%f[%W]", words))
end

local function values_of(world, ...)
  local known = { ... }
  known[4], known[5] = unpack(world.captured)
  return known
end

local function write_source(seed)
  local draw, world, lines = generator(seed), make_world(seed, plain), {}
  local known, length = values_of(world, unpack(world.arguments)), 4 + draw(28)
  while #lines < length do
    local is_effect = draw(4) == 1
    local steps = is_effect and effects or values
    if draw(4) == 1 then steps = is_effect and writes or reads end
    if not is_effect and draw(8) == 1 then steps = loops end
    local step = choose_step(draw, known, steps)
    local ok, y =
      pcall(world.load(is_effect and ("do %s end"):format(step) or "return " .. step), known)
    if ok and is_effect then
      lines[#lines + 1] = ("do %s end"):format(step)
    elseif ok and y:numel() <= MAX_ELEMENTS then
      known[#known + 1] = y
      lines[#lines + 1] = ("v[%d] = %s"):format(#known, step)
    end
  end
  -- A result with a history makes the call an op on the tape, and one without runs as one plan.
  local results, cut = { ("v[%d]"):format(#known) }, draw(2) > 1 and ":detach()" or ""
  for i = 2, 1 + draw(4) do
    results[i] = ("v[%d]"):format(draw(#known))
  end
  lines[#lines + 1] = "return " .. table.concat(results, cut .. ", ") .. cut
  return table.concat(lines, "\n")
end

--- Gives the source, and a function that makes a world and the program over it, given `control`.
return function(seed)
  local source = write_source(seed)
  return source,
    function(control)
      local world = make_world(seed, control)
      local run = world.load(source)
      return world, function(...) return run(values_of(world, ...)) end
    end
end
