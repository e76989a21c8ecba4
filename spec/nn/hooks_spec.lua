-- Hooks on tensors and modules, and buffers that stay out of the state dict.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")

local holds, raises, tensor, nn = helper.holds, helper.raises, support.tensor, lg.nn

local function double(grad) return grad * 2 end

describe("a tensor's hook", function()
  it("sees the whole gradient, after the hooks before it, until it is removed", function()
    local x = tensor({ 1, 2, 3 }, true)
    local y = (x * 1):narrow(1, 1, 2)
    local early = y[1] * 3
    local first = y:register_hook(double)
    y:register_hook(function(grad) return grad + 1 end)
    y:retain_grad()
    local total = early + y:sum()
    total:backward({ retain_graph = true })
    holds(x.grad, { 9, 3, 0 })
    holds(y.grad, { 9, 3 })
    first:remove()
    holds(lg.gradients({ total }, { x })[1], { 5, 2, 0 })
  end)

  it("comes before retain_grad, which follows a write", function()
    local y = tensor({ 1, 2 }, true) * 2
    local part = y[2]
    y:retain_grad()
    part:retain_grad()
    y:mul_(3)[1] = 5
    y:register_hook(double)
    local total = y:square():sum() + part
    total:backward()
    holds(y.grad, { 20, 50 })
    holds(part.grad, 1)
  end)

  it("of retain_grad troubles no later pass once vmap has mapped its tensor", function()
    local w, escaped = tensor({ 1 }, true), nil
    lg.vmap(function(x)
      escaped = w * 2
      escaped:retain_grad()
      return escaped:mul_(x)
    end)(tensor({ { 1 }, { 2 } }))
    w:square():backward()
    assert.is_true(lg.is_tensor(escaped))
    holds(w.grad, { 2 })
  end)

  it("may write to its gradient, which no other tensor then sees", function()
    local a, b = tensor({ 1 }, true), tensor({ 1 }, true)
    b:register_hook(function(grad) grad:mul_(5) end);
    (a + b):backward()
    holds(lg.cat({ a.grad, b.grad }), { 1, 5 })
  end)

  it("is differentiated under create_graph, and belongs to one part of a split", function()
    local x = tensor({ 2, 3 }, true)
    local parts = x:unbind(1)
    parts[2]:register_hook(function(grad) return grad * grad end)
    local first = lg.gradients({ parts[1] * parts[2] }, { x }, { create_graph = true })[1]
    holds(first, { 3, 4 })
    holds(lg.gradients({ first[2] }, { x })[1], { 4, 0 })
  end)

  it("stays with a parameter that is converted or frozen for a while", function()
    local layer, seen = nn.Linear(1, 1, { device = helper.device }), {}
    layer.bias:register_hook(double)
    layer.bias:register_post_accumulate_grad_hook(function(p) seen[#seen + 1] = p.grad:item() end)
    layer:to("float64"):requires_grad_(false):requires_grad_(true)
    layer.bias:sum():backward()
    layer.bias:sum():backward()
    assert.same({ 2, 4 }, seen)
  end)

  it("is refused with a reason", function()
    local x = tensor({ 1, 2 }, true)
    raises(function() x:detach():register_hook(double) end, "does not require a gradient")
    raises(function()
      lg.vmap(function(y) y:register_hook(double) end)(x)
    end, "vmap")
    x:register_hook(lg.sum)
    raises(function() x:sum():backward() end, "a hook gave", "{}", "{2}")
  end)

  it("joins a compiled step that was traced without it, and leaves it", function()
    local w, calls = tensor({ 1, 2 }, true), 0
    local step, graphs = support.counted(function()
      w.grad = nil
      local y = w * w
      y:register_hook(double)
      y:sum():backward()
      return w.grad
    end)
    holds(step(), { 4, 8 })
    local hook = w:register_hook(double)
    local counter = w:register_post_accumulate_grad_hook(function() calls = calls + 1 end)
    for _ = 1, 4 do
      holds(step(), { 8, 16 })
    end
    local made = graphs()
    holds(step(), { 8, 16 })
    assert.is_true(made > 1 and graphs() == made)
    hook:remove()
    counter:remove()
    holds(step(), { 4, 8 })
    assert.equal(5, calls)
  end)

  it("runs for a compiled function's arguments and temporaries", function()
    local x = tensor({ 1, 2 }, true)
    local inside = lg.compile(function(y) (y * y):sum():backward() end)
    inside(x)
    x.grad = nil
    x:register_hook(double)
    inside(x)
    holds(x.grad, { 4, 8 })
    local outside = lg.compile(function(y)
      local square = y * y
      square:register_hook(double)
      return square:sum()
    end)
    holds(lg.gradients({ outside(x) }, { x })[1], { 8, 16 })
    local adds = lg.compile(function(y) y:register_hook(double) end)
    support.warnings(function() adds(x) end)
    holds(lg.gradients({ x:sum() }, { x })[1], { 4, 4 })
  end)
end)

describe("a callback that closes over its own tensor", function()
  local OPTIONS = { requires_grad = true, device = helper.device }
  local function large() return lg.ones({ 1000 }, OPTIONS) end

  -- Each makes a cycle, and gives a tensor and a function that reads the one in the cycle.
  local CYCLES = {
    rule = function()
      local y
      y = lg.custom_op({ forward = lg.exp, backward = function(grad) return grad * y end })(large())
      return y, function() return y end
    end,
    hook = function()
      local state = { y = large():exp() }
      state.y:register_hook(function(grad) state.seen = grad * state.y end)
      return state.y, function() return state.y end
    end,
    ["hook on a leaf"] = function()
      local x = large()
      x:register_hook(function(grad) return grad * x end)
      return x, function() return x end
    end,
  }

  for name, make in pairs(CYCLES) do
    it("is freed with no backward pass, as a " .. name, function()
      local before = helper.settled_bytes()
      for _ = 1, 5 do
        make()
      end
      assert.equal(before, helper.settled_bytes())
    end)

    it("lives while anything reaches it, as a " .. name, function()
      local direct, result, read = make(), make():sum(), select(2, make())
      local key = setmetatable({ [read()] = true }, { __mode = "k" })
      helper.settled_bytes()
      assert.is_true(key[read()])
      for _, y in ipairs({ direct:sum(), result, read():sum() }) do
        y:backward()
      end
    end)
  end

  it("lives while a live callback reaches it", function()
    local x = tensor({ 1 }, true)
    local function attach()
      local w = large()
      w:register_hook(function(grad) return grad * w:sum() end)
      x:register_hook(function(grad)
        w:backward(lg.ones_like(w))
        return grad * w.grad[1]
      end)
    end
    attach()
    helper.settled_bytes()
    x:backward()
    holds(x.grad, 1000)
  end)
end)

describe("a module's hooks", function()
  local Pair = nn.module("Pair")
  function Pair.forward(_, a, factor, b) return a * factor, a * b end

  it("replace its arguments and results, in order", function()
    local pair, x = Pair(), tensor({ 2 })
    pair:register_forward_pre_hook(function(_, args) return { args[1], args[2] + 1, args[3] } end)
    pair:register_forward_hook(function(_, _, output) return { output[2], output[1] } end)
    local first = pair:register_forward_hook(
      function(module, args, ys) return module == pair and { ys[1] + args[2], ys[2] } end,
      { prepend = true }
    )
    holds(lg.cat({ pair(x, 3, x) }), { 4, 12 })
    first:remove()
    holds(lg.cat({ pair(x, 3, x) }), { 4, 8 })
  end)

  it("see and replace the gradients at both ends", function()
    local pair, a, b, seen = Pair(), tensor({ 2 }, true), tensor({ 5 }, true), nil
    pair:register_full_backward_pre_hook(function(_, grads) return { grads[1] * 10, grads[2] } end)
    pair:register_full_backward_hook(function(_, grad_input, grad_output)
      seen = { grad_input[1], grad_input[3], grad_output[1], grad_output[2] }
      return { -grad_input[1], nil, grad_input[3] }
    end)
    local y, z = pair(a, 3, b);
    (y + z + a):backward()
    holds(lg.cat(seen), { 35, 2, 10, 1 })
    holds(lg.cat({ a.grad, b.grad }), { -34, 2 })
  end)

  it("keep what they saw inside a Sequential, eager or compiled", function()
    local model = nn.Sequential({ nn.ReLU(), nn.Tanh(), nn.ReLU() })
    local compiled, graphs = support.counted(function(x) return model(x) end)
    local x, kept = tensor({ -1, 1 }), {}
    compiled(x)
    local hook = model[2]:register_forward_hook(function(_, args, output)
      kept.input = args[1]
      return -output
    end)
    for i, run in ipairs({ model, compiled, compiled, lg.compile(model) }) do
      holds(run(x * i), { 0, 0 })
      holds(kept.input, { 0, i })
    end
    hook:remove()
    holds(compiled(x), { 0, math.tanh(1) })
    assert.is_true(graphs() >= 2)
  end)

  it("run in a compiled backward pass, and in one outside a compiled module", function()
    local layer, x = nn.Identity(), tensor({ 1, 2 }, true)
    layer:register_full_backward_hook(function(_, grads) return { -grads[1] } end)
    local gradient, graphs = support.counted(lg.grad(function(y) return (layer(y) * y):sum() end))
    holds(gradient(x:detach()), { 0, 0 })
    assert.equal(1, graphs())
    lg.compile(layer)(x):sum():backward()
    holds(x.grad, { -1, -1 })
  end)
end)

describe("a buffer that is not persistent", function()
  it("moves with its module, and stays out of the state dict of it and its copies", function()
    local Masked = nn.module("Masked")
    function Masked:init()
      self.gain, self.cache = lg.ones(2), { nn.buffer(lg.ones(2), { persistent = false }) }
      self:register_buffer("mask", lg.ones(2), { persistent = false })
      self:register_buffer("total", lg.ones(2))
    end
    local model = nn.Sequential({ Masked() }):to("float64")
    model[1].mask = model[1].mask * 2
    assert.equal("float64", model[1].mask.dtype)
    assert.same({ 1, 3 }, { #model:parameters(), #model:buffers() })
    for _, each in ipairs({ model, lg.tree_map(lg.clone, model) }) do
      local state = each:state_dict()
      assert.same({ "0.gain", "0.total" }, require("luagrad.internal.tree").keys(state))
      assert.same({ {}, {} }, { model:load_state_dict(state) })
    end
  end)
end)
