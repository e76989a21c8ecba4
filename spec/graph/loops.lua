-- Loops and branches written in plain Lua, and the transforms that the real ones must agree under.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")

local loops = { plain = {} }

function loops.plain.scan(f, carry, xs, options)
  options = options or {}
  local length, ys = options.length, {}
  lg.tree_map(function(x) length = x:size(1) end, { xs })
  for step = 1, length do
    local t = options.reverse and length + 1 - step or step
    carry, ys[t] = f(carry, xs and lg.tree_map(function(x) return x[t] end, xs))
  end
  if ys[1] == nil then return carry end
  return carry, lg.tree_map(function(...) return lg.stack({ ... }, 1) end, unpack(ys))
end

function loops.plain.while_loop(condition, body, state)
  while condition(state):item() do
    state = body(state)
  end
  return state
end

function loops.plain.cond(predicate, on_true, on_false, ...)
  return (predicate:item() and on_true or on_false)(...)
end

--- Values that depend on the shape and `phase` alone.
function loops.values(shape, phase)
  local x = lg.zeros(shape, { dtype = "float64", device = helper.device })
  local counts = lg.range(1, x:numel(), { dtype = "float64", device = helper.device })
  return (counts * 1.7 + phase):sin():reshape(shape)
end

local function each_example(f)
  return function(batch)
    local results = {}
    for i = 1, batch:size(1) do
      results[i] = f(batch[i])
    end
    return lg.stack(results, 1)
  end
end

local function direction(x) return loops.values(x.shape, 5) end
local function batch_of(x) return lg.stack({ x, x * 0.4 + 0.3, -0.9 * x }, 1) end
local function tangent(f)
  return function(x) return select(2, lg.jvp(f, x, direction(x))) end
end
local function scalar(f)
  return function(x) return f(x):sin():sum() end
end

-- Each takes a function from one tensor to a number, and the `vmap` to use.
loops.TRANSFORMS = {
  { "value", function(f) return f end },
  { "grad", function(f) return lg.grad(f) end },
  { "jvp", function(f) return tangent(f) end },
  { "grad of grad", function(f) return lg.grad(scalar(lg.grad(f))) end },
  { "third derivative", function(f) return lg.grad(scalar(lg.grad(scalar(lg.grad(f))))) end },
  { "jvp of grad", function(f) return tangent(lg.grad(f)) end },
  { "grad of jvp", function(f) return lg.grad(tangent(f)) end },
  { "vmap", function(f, vmap) return vmap(f) end, batch_of },
  { "vmap of grad", function(f, vmap) return vmap(lg.grad(f)) end, batch_of },
  { "grad of vmap", function(f, vmap) return lg.grad(scalar(vmap(f))) end, batch_of },
  { "jvp of vmap", function(f, vmap) return tangent(vmap(f)) end, batch_of },
  {
    "vmap of vmap of grad",
    function(f, vmap) return vmap(vmap(lg.grad(f))) end,
    function(x) return batch_of(batch_of(x)) end,
  },
}

--- Asserts that `make(lg)` is `make(loops.plain)` under a transform, eagerly and compiled.
function loops.agree(make, x, transform)
  x = transform[3] and transform[3](x) or x
  local expected = transform[2](make(loops.plain), each_example)(x)
  local f = transform[2](make(lg), lg.vmap)
  support.same(f(x), expected, 1e-9)
  -- A trace cannot fall back on running the function.
  support.same(lg.trace(f, x)(x), expected, 1e-9)
end

return loops
