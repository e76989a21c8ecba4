-- luajit spec/robust/scripts/fail_allocations.lua SCENE
-- Fails each of a scene's allocations in turn. It needs the engine that has failing_memory.c.
local ffi = require("ffi")
local lg = require("luagrad")
local process = require("spec.robust.support.process")

ffi.cdef("long failing_count, failing_first, failing_last, failing_blocks;")
local C, nn = require("luagrad.internal.native"), lg.nn
local place = { device = os.getenv("LUAGRAD_TEST_DEVICE") or "cpu" }

local function training(make_optimizer, layers, shape)
  local model = nn.Sequential(layers):to(place.device)
  local run = { model = model, optimizer = make_optimizer(model:parameters(), { lr = 0.1 }) }
  local x, labels = lg.randn(shape, place), lg.randint(1, 2, { 2 }, place)
  function run.loss() return lg.cross_entropy(model(x), labels) end
  function run.step()
    run.optimizer:zero_grad()
    run.loss():backward()
    run.optimizer:step()
  end
  return run
end

local function dense(make_optimizer)
  return training(make_optimizer or lg.optim.Adam, { nn.Linear(3, 2), nn.Tanh() }, { 2, 3 })
end

local function convolutional()
  local layers = { nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(2) }
  return training(lg.optim.SGD, layers, { 2, 1, 4, 4 })
end

local function gradients(model)
  local list = {}
  for i, parameter in ipairs(model:parameters()) do
    list[i] = parameter.grad or false
  end
  return list
end

local function everything(run)
  return function() return { run.model:state_dict(), run.optimizer:state_dict() } end
end

local function of_input(shape, f)
  return function()
    local x, result = lg.rand(shape, place), false
    return function() result = f(x) end, function() return { x, result } end
  end
end

local function saving(extension)
  return function()
    local run, path = dense(), "saved." .. extension
    process.write(path, "the older file")
    local weights = { first = run.model[1].weight:t(), second = run.model[1].bias }
    return function() lg.save(path, weights) end, function()
      local text = process.read(path)
      return { run.model:state_dict(), text == "the older file" and text or lg.load(path) }
    end
  end
end

local cube = lg.custom_op({
  name = "cube",
  forward = function(x) return x ^ 3 end,
  backward = function(grad, _, x) return 3 * x * x * grad end,
})

-- Each gives an action, and a function that gives all that the action may change.
local SCENES = {
  forward = function()
    local run, loss = convolutional(), false
    return function() loss = run.loss() end, function() return { run.model:state_dict(), loss } end
  end,
  backward = function()
    local run = convolutional()
    run.loss():backward()
    run.model[1].bias.grad = nil
    return function() run.loss():backward() end, function() return gradients(run.model) end
  end,
  step = function()
    local run = dense()
    run.loss():backward()
    local weight = run.model[1].weight
    weight.grad = weight.grad:t():contiguous():t()
    return function() run.optimizer:step() end, everything(run)
  end,
  compile = function()
    local run = dense()
    return lg.compile(run.step), everything(run)
  end,
  compiled = function()
    local run = convolutional()
    local step = lg.compile(run.step)
    step()
    return step, everything(run)
  end,
  safetensors = saving("safetensors"),
  npz = saving("npz"),
  load = function()
    local run, bytes = dense(), lg.encode(dense().model:state_dict())
    return function() run.model:load_state_dict(lg.decode(bytes)) end, everything(run)
  end,
  resume = function()
    local run, other = dense(), dense()
    other.optimizer.lr, other.optimizer.amsgrad = 0.5, true
    other.step()
    local state = other.optimizer:state_dict()
    return function() run.optimizer:load_state_dict(state) end, everything(run)
  end,
  convert = function()
    local run = dense()
    run.step()
    run.model.turned = run.model[1].weight:detach():t()
    return function() run.model:to("float64") end, everything(run)
  end,
  transforms = of_input(
    { 2, 2 },
    lg.vmap(
      lg.grad(
        function(x)
          return (select(2, lg.jvp(lg.cumprod, x, x)):sum() + lg.checkpoint(cube)(x):sum())
        end
      )
    )
  ),
  parts = of_input(
    { 512 },
    lg.grad(function(x)
      local parts, exp = {}, lg.checkpoint(lg.checkpoint(lg.exp))
      for i = 1, 16 do
        parts[i] = x:narrow(1, i, 16)
      end
      return exp(lg.cat(parts)):sum()
    end)
  ),
  writes = of_input(
    { 3 },
    lg.grad(function(x)
      local u = x:repeat_interleave(2)
      local middle = u:narrow(1, 2, 3)
      middle:mul_(x)
      u[1] = middle[2]
      return (u * middle[1]):sum()
    end)
  ),
  loops = of_input(
    { 2, 2 },
    lg.grad(function(x)
      local last = lg.scan(function(h, row) return h * row end, x[1], x)
      last = lg.while_loop(function(y) return y:sum():lt(2) end, lg.exp, last)
      return lg.cond(last[1]:gt(1), lg.sum, lg.mean, last)
    end)
  ),
  call = function()
    local model, x = dense().model, lg.randn({ 2, 3 }, place)
    local compiled = lg.compile(model)
    return function() compiled(x):sum():backward() end, function() return gradients(model) end
  end,
  ops = of_input(
    { 1, 1, 2, 2 },
    lg.grad(function(x)
      local sorted = lg.cat({ lg.attention(x, x, x), x }):sort(-1)
      return lg.linalg.inv(sorted):index_select(1, { 2, 2 }):logsumexp()
    end)
  ),
}

local scene = assert(SCENES[arg[1]], "no such scene")

local function begin()
  lg.seed(1)
  local act, observe = scene()
  return act, function() return lg.encode(observe()) end
end

local function settled_blocks()
  -- The JIT compiler's code holds the closures that it calls, and so their tensors.
  jit.flush()
  require("luagrad.internal.tracing.bodies").shed()
  for _ = 1, 3 do
    lg.reset_peak_memory()
  end
  return tonumber(C.failing_blocks)
end

local outcomes = {}

-- Fails `length` allocations from number `first`. Gives whether the action made that many.
local function attempt(first, length)
  local act, observe = begin()
  local before = observe()
  C.failing_count, C.failing_first, C.failing_last = 0, first, first + length - 1
  local ok, message = pcall(act)
  local was_reached = C.failing_count > first
  C.failing_first, C.failing_last = -1, -1
  local where = ("with %d failures from allocation %d"):format(length, first)
  if not ok then
    local is_clear = tostring(message):find("^[^\n]*fail_allocations%.lua:%d+: .*out of memory")
    assert(is_clear, ("%s, the error is: %s"):format(where, message))
    assert(observe() == before, ("%s, something has changed: %s"):format(where, message))
    act()
  end
  outcomes[where] = observe()
  return was_reached
end

local function each_in_turn(length)
  local first = 0
  while attempt(first, length) do
    first = first + 1
  end
  return first
end

-- The first round also meets what is made once for the whole process, so only the second can tell
-- a leak. One failure alone is met by collecting and trying again.
each_in_turn(1)
local blocks = settled_blocks()
local count = each_in_turn(1e9)
local leaked = settled_blocks() - blocks
assert(leaked == 0, leaked .. " blocks have leaked")

local act, observe = begin()
act()
local expected = observe()
for where, outcome in pairs(outcomes) do
  assert(outcome == expected, where .. ", the result differs")
end
print(count)
