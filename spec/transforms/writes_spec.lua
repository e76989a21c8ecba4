-- Differentiated writes: their refusals, their edges and their cost.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")

local holds, raises, tensor = helper.holds, helper.raises, support.tensor

local function zeros(...) return lg.zeros({ ... }, { device = helper.device }) end

--- The bytes that the kernels of `f()` read and write.
local function traffic(f)
  local bytes = 0
  for _, entry in ipairs(lg.profile(f).ops) do
    bytes = bytes + entry.bytes
  end
  return bytes
end

describe("a write that needs a gradient", function()
  local w
  before_each(function() w = tensor({ 1, 2, 3 }, true) end)

  it("reaches the views that were taken before it", function()
    local u = zeros(2, 3)
    local column, repeated = u[{ {}, 2 }], u[2]:expand(4, 3)
    u[2] = w * w
    assert.is_true(column.requires_grad)
    local total = column:sum() + repeated:sum()
    total:backward()
    holds(w.grad, { 8, 20, 24 })
  end)

  it("gives what it overwrites a gradient of zeros", function()
    (w * 2):zero_():sum():backward()
    holds(w.grad, { 0, 0, 0 })
  end)

  it("converts the value's dtype, and gives integers no history", function()
    local wide, whole = zeros(3):to("float64"), zeros(3):to("int64")
    wide:copy_(w):mul_(wide):sum():backward()
    holds(w.grad, { 2, 4, 6 })
    assert.is_false(whole:copy_(w).requires_grad)
  end)

  it("sends the gradient of a repeated position to the value that stayed", function()
    local u = zeros(2)
    u[lg.tensor({ 2, 1, 2 }, { dtype = "int64", device = helper.device })] = w
    u:sum():backward()
    holds(w.grad, { 0, 1, 1 })
  end)

  it("is refused for a leaf and its views, and changes nothing", function()
    raises(function() w:mul_(0.9) end, "is a leaf", "update between steps", "no_grad")
    raises(function() w[1] = 5 end, "view of a leaf")
    raises(function()
      lg.grad(function(x) return x:add_(1):sum() end)(w)
    end, "clone")
    raises(function()
      lg.jvp(function(x) return x:add_(1) end, w, w:detach())
    end, "leaf")
    raises(function()
      lg.vmap(function(x) return x:add_(1) end)(w)
    end, "leaf")
    raises(function()
      lg.compile(function(x) return x:add_(1) end)(w)
    end, "leaf")
    holds(w, { 1, 2, 3 })
  end)

  it("is an error in backward if it overwrites a saved value", function()
    for _, wrap in ipairs({ function(f) return f end, lg.checkpoint, lg.compile }) do
      local spoil = wrap(function(x)
        local y = x:exp()
        y[1] = 0
        return y:sum()
      end)
      raises(function() spoil(w):backward() end, "exp", "overwritten")
    end
  end)

  it("may overwrite an extreme or a remainder", function()
    local dividend = tensor({ 7.5, -7.5, 1 })
    local extremes = (w:max():mul_(10) + w:min(1):add_(1))
    local rests = (dividend % w):add_(1) + dividend:fmod(w):mul_(100)
    local total = extremes + rests:sum()
    total:backward()
    holds(w.grad, { -706, 304, 10 })
  end)

  it("is refused through a view that no_grad has cut from its history", function()
    local u = w * 1
    local cut = lg.no_grad(function() return u:narrow(1, 1, 2) end)
    raises(function() cut[1] = w[3] end, "inside no_grad")
    u[1] = w[2]
    assert.is_false(cut.requires_grad)
  end)

  it("starts a new history in a detached tensor", function()
    local state = (w * 5):detach()
    state[1] = w[2]
    state:sum():backward()
    holds(w.grad, { 0, 1, 0 })
  end)

  it("leaves the tangents that other tensors share", function()
    local direction = tensor({ 1, 1, 1 })
    local _, tangents = lg.jvp(function(x)
      local u = x + 1
      u[1] = 0
      local v = u + 1
      u[2] = 0
      return { x, u, v }
    end, w:detach(), direction)
    holds(lg.stack({ direction, unpack(tangents) }, 1), { 1, 1, 1, 1, 1, 1, 0, 0, 1, 0, 1, 1 })
  end)

  it("goes through to vmap's argument, in any dimension", function()
    local u = w:reshape(1, 3, 1):expand(2, 3, 2):clone()
    lg.vmap(function(example) example[2]:mul_(example[1]:clone()) end, { in_dims = 2 })(u)
    u:sum():backward()
    holds(w.grad, { 6, 10, 14 })
  end)

  it("is refused under vmap where a detached tensor would miss it", function()
    local write = lg.vmap(function(x)
      local u = zeros(2)
      local other = u:detach()
      u[1] = x
      return other
    end)
    raises(function() write(w) end, "does not map")
  end)

  it("gives a history to what a compiled function was given, or closes over", function()
    local given, closed_over = zeros(3), zeros(3)
    local write = lg.compile(function(u, x)
      u:add_(x)
      closed_over:narrow(1, 2, 2):add_(x[1])
    end)
    write(given, w)
    write(given, w)
    local total = (given + closed_over):sum()
    total:backward()
    holds(w.grad, { 6, 2, 2 })
  end)

  it("joins the views that a compiled function returned", function()
    local halves = lg.compile(function(x)
      local y = x + 1
      return y:narrow(1, 1, 2), y:narrow(1, 2, 2), x[3]
    end)
    local given = zeros(3)
    local first, second, last = halves(given)
    first[2] = w[1] * 2
    last:copy_(w[3])
    local total = second:sum() + given:sum()
    total:backward()
    holds(w.grad, { 2, 0, 1 })
  end)

  it("follows a range whose start is a tensor, when compiled", function()
    local function place(x, start)
      local u = zeros(4)
      u:narrow(1, start, 3):add_(x)
      return (u * u):sum()
    end
    local start = lg.tensor(2, { dtype = "int64", device = helper.device })
    support.warnings(function()
      holds(lg.grad(lg.compile(place))(w, start), { 2, 4, 6 })
      holds(lg.compile(lg.grad(place))(w, start), { 2, 4, 6 })
    end)
    holds(select(2, lg.jvp(lg.compile(place), w:detach(), w:detach(), start)), 28)
  end)

  it("costs its own elements, forwards and backwards", function()
    local size, steps = 4096, 50
    local u = zeros(size):add_(w[1])
    local function simulate()
      for i = 2, steps do
        u[i] = u[i - 1] + w[2]
        u[{ { i, i + 1 } }]:add_(w[3])
      end
    end
    assert.is_true(traffic(simulate) < 4 * size)
    assert.is_true(traffic(function() u:sum():backward() end) < 10 * 4 * size)
  end)

  it("is repeated by a checkpoint, which then saves no values", function()
    local function simulate(x)
      local u = zeros(1024):add_(x[1])
      for _ = 1, 20 do
        u:narrow(1, 2, 1023):add_((u:narrow(1, 1, 1023) + x[2]):sin(), { alpha = 0.1 })
      end
      return u:mean()
    end
    local before = helper.settled_bytes()
    local total = lg.checkpoint(simulate)(w)
    assert.is_true(helper.settled_bytes() - before < 4096)
    total:backward()
    holds(w.grad, lg.grad(simulate)(w))
  end)
end)
