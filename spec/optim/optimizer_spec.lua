local helper = require("spec.helper")
local lg = require("luagrad")
local nn, optim, holds, raises = lg.nn, lg.optim, helper.holds, helper.raises

local function variable(values, dtype)
  return lg.tensor(values, { dtype = dtype, device = helper.device, requires_grad = true })
end

local function descend(optimizer, x)
  return optimizer:step(function()
    optimizer:zero_grad()
    local loss = ((x - 3) ^ 4):sum()
    loss:backward()
    return loss
  end)
end

describe("an optimizer", function()
  for mode, wrap in pairs({ eager = function(f) return f end, compiled = lg.compile }) do
    it("takes the right steps when a gradient's square is out of range, " .. mode, function()
      local function run(name, options, dtype, unit)
        local x = variable({ 0, 0, 0 }, dtype)
        local optimizer = optim[name]({ x }, options)
        local step = wrap(function(slope)
          optimizer:zero_grad()
          x:backward(slope)
          optimizer:step()
        end)
        for i = 1, 16 do
          local slopes = { i * 1e25 * unit, i == 2 and -3e20 * unit or 1e19 * unit, i }
          step(lg.tensor(slopes, { dtype = dtype, device = helper.device }))
        end
        return x:detach():to("float64")
      end
      for i, case in ipairs({
        { "Adam", { betas = { 0.5, 0.5 } } },
        { "AdamW", { amsgrad = true } },
        { "RMSprop", { alpha = 0.5 } },
        { "RMSprop", { centered = true } },
        { "Adagrad", {} },
        { "Adadelta", {} },
      }) do
        -- Compiling each rule would be slow, and all use the same two scalar ops.
        if i > 1 and mode == "compiled" then break end
        local exact = run(case[1], case[2], "float64", 1)
        for dtype, unit in pairs({ float32 = 1, float64 = 1e135 }) do
          holds(run(case[1], case[2], dtype, unit) / exact, { 1, 1, 1 }, 1e-4)
        end
      end
    end)

    it("follows lr, lr_scale and each group's options, " .. mode, function()
      local a, b = variable({ 1 }), variable({ 1 })
      local groups = { { params = { a } }, { params = { b }, lr_scale = 0.5, weight_decay = 1 } }
      local optimizer = optim.SGD(groups, { lr = 0.25 })
      local step = wrap(function(rate)
        if rate then optimizer.lr = rate end
        optimizer:zero_grad()
        local loss = (a + b):sum()
        loss:backward()
        optimizer:step()
      end)
      step()
      holds(lg.cat({ a, b }), { 0.75, 0.75 })
      optimizer.lr, optimizer.groups[1].lr_scale = 0.5, 2
      step()
      holds(lg.cat({ a, b }), { -0.25, 0.3125 })
      optimizer.weight_decay = 0
      step()
      holds(lg.cat({ a, b }), { -1.25, 0.0625 })
      step(lg.tensor(1))
      step(lg.tensor(2))
      holds(lg.cat({ a, b }), { -7.25, -1.4375 })
      assert.same({ 2, 4, 1 }, { optimizer.lr, optimizer.groups[1].lr, optimizer.groups[2].lr })
    end)

    it("adds up small batches like one large one, with clipping, " .. mode, function()
      local x, model = lg.randn(8, 3), nn.Linear(3, 1)
      local twin = lg.tree_map(function(p) return p:detach():clone() end, model):requires_grad_()
      for parts, m in ipairs({ model, twin }) do
        local optimizer = optim.Adam(m, { lr = 0.1, eps = 0.1 })
        local add = wrap(function(batch) (m(batch):square():mean() / parts):backward() end)
        local finish = wrap(function()
          optim.clip_grad_norm(m:parameters(), 0.1)
          optimizer:step()
          optimizer:zero_grad()
        end)
        for _ = 1, 3 do
          for batch in lg.data.batches(x, { size = 8 / parts }) do
            add(batch)
          end
          finish()
        end
      end
      holds(twin.weight, model.weight)
    end)

    it("follows a model to another dtype, " .. mode, function()
      local model, twin = nn.Linear(2, 2), nn.Linear(2, 2)
      twin:load_state_dict(model:state_dict())
      for _, m in ipairs({ model, twin }) do
        local optimizer = optim.Adam(m:parameters(), { lr = 0.1 })
        local step = wrap(function() descend(optimizer, m.weight) end)
        step()
        if m == twin then m:to("float64") end
        step()
        step()
        assert.equal(m.weight.dtype, optimizer:state_dict().state[1].exp_avg.dtype)
      end
      holds(twin.weight, model.weight)
    end)
  end

  it("skips a parameter with no gradient, and counts its steps apart", function()
    local a, b = variable({ 0 }), variable({ 0 })
    local optimizer = optim.AdamW({ a, b }, { lr = 0.1 })
    descend(optimizer, a)
    holds(b, { 0 }, 0)
    descend(optimizer, b)
    holds(lg.cat({ a, b }), { 0.1, 0.1 })
  end)

  it("takes modules anywhere in a tree, without their buffers", function()
    local optimizer = optim.SGD({ towers = { nn.BatchNorm1d(2), { nn.BatchNorm1d(2) } } })
    assert.equal("SGD(4 tensors, lr = 0.001)", tostring(optimizer))
  end)

  it("keeps float32 state for half types", function()
    local x = variable({ 1, 1 }, "float16")
    local optimizer = optim.Adam({ x }, { lr = 0.01 })
    x.grad = lg.tensor({ 0, 1e-4 }, { dtype = "float16", device = x.device })
    optimizer:step()
    holds(x, { 1, 0.99 }, 1e-3)
    assert.equal("float32", optimizer:state_dict().state[1].exp_avg_sq.dtype)
  end)

  it("lets no average decay into subnormals", function()
    local x = variable({ 1 })
    local optimizer = optim.Adam({ x }, { betas = { 0.6, 0.6 } })
    descend(optimizer, x)
    x.grad:zero_()
    for _ = 1, 250 do
      optimizer:step()
    end
    local state = optimizer:state_dict().state[1]
    holds(lg.cat({ state.exp_avg, state.exp_avg_sq }), { 0, 0 }, 0)
  end)

  for name, options in pairs({
    SGD = { momentum = 0.5, dampening = 0.5 },
    Adam = { amsgrad = true, betas = { 0.5, 0.6 } },
    AdamW = { lr = 0.1 },
    RMSprop = { centered = true, momentum = 0.5 },
    Adagrad = { lr_decay = 0.5 },
    Adadelta = { rho = 0.5 },
    LBFGS = { lr = 0.5 },
  }) do
    it(name .. " resumes exactly from its state, made in a scope", function()
      local x, y = variable({ 1, 2 }), variable({ 0, 0 })
      local extra = name == "LBFGS" and { max_iter = 2 } or nil
      options.max_iter = extra and 2
      local first
      lg.scope(function()
        first = optim[name]({ x }, options)
        descend(first, x)
        descend(first, x)
      end)
      local state, second = first:state_dict(), optim[name]({ y }, extra)
      lg.no_grad(lg.copy_, y, x)
      descend(first, x)
      second:load_state_dict(state)
      descend(second, y)
      holds(y, x, 0)
    end)
  end

  it("refuses a state that does not fit, and changes nothing", function()
    local x, y = variable({ 1, 2 }), variable({ 1 })
    local optimizer, other =
      optim.Adam({ x, y }), optim.Adam({ x, variable({ 1, 2, 3 }) }, { lr = 1 })
    descend(other, x)
    raises(
      function() optimizer:load_state_dict(other:state_dict()) end,
      "parameter 2",
      "{3}",
      "{1}"
    )
    raises(
      function() optimizer:load_state_dict(optim.SGD({ x }):state_dict()) end,
      "SGD's, not Adam's"
    )
    raises(function() optimizer:load_state_dict(optim.Adam({ x }):state_dict()) end, "1 parameters")
    raises(function() optimizer:load_state_dict({}) end, "not an optimizer's")
    assert.equal(1e-3, optimizer.lr)
    holds(optimizer:state_dict().state[1].exp_avg, { 0, 0 })
  end)

  it("explains misuse", function()
    local x = variable({ 1 })
    raises(function() optim.SGD({}) end, "optimizer_spec.lua", "SGD", "no parameters")
    raises(function() optim.SGD({ x * 2 }) end, "result of mul")
    raises(function() optim.SGD({ x }, { lr = -1 }) end, "at least 0")
    raises(function() optim.SGD({ x }, { nesterov = true }) end, "needs momentum")
    raises(function() optim.Adam({ x }, { betas = { 0.9, 1 } }) end, "betas")
    raises(function() optim.Adam({ { params = { x }, lr = 1 } }) end, "lr_scale")
    raises(function() optim.Adam({ { params = { x } }, { params = { x } } }) end, "earlier group")
    raises(function() optim.Adam({ x }).step() end, "colon")
    raises(function() optim.LBFGS({ x }):step() end, "closure")
    raises(function() lg.trace(descend, optim.LBFGS({ x }), x) end, "trace")
  end)
end)

describe("clipping", function()
  it("limits the joint norm, or each value", function()
    local a, b = variable({ 0, 0 }), variable({ 0 })
    a.grad, b.grad = variable({ 3, 0 }):detach(), variable({ -4 }):detach()
    holds(optim.clip_grad_norm({ a, b, variable({ 0 }) }, 10), 5)
    holds(optim.clip_grad_norm({ a, b }, 2, { norm_type = math.huge }), 4)
    holds(lg.cat({ a.grad, b.grad }), { 1.5, 0, -2 })
    optim.clip_grad_value({ a, b }, 1.75)
    holds(lg.cat({ a.grad, b.grad }), { 1.5, 0, -1.75 })
  end)
end)

describe("schedules", function()
  it("give the rate of each step, from 1", function()
    local schedule = optim.schedule
    for _, case in ipairs({
      { schedule.step(1, 2, { gamma = 0.5 }), { 1, 1, 0.5, 0.5, 0.25, 0.25 } },
      { schedule.exponential(2, 0.5), { 2, 1, 0.5, 0.25 } },
      { schedule.polynomial(1, 4, { power = 2 }), { 1, 0.5625, 0.25, 0.0625, 0, 0 } },
      { schedule.cosine(3, 3, { final = 1 }), { 3, 2.5, 1.5, 1, 1 } },
      { schedule.warmup(schedule.exponential(4, 0.5), 2), { 2, 4, 4, 2 } },
      { schedule.warmup(3, 3), { 1, 2, 3, 3 } },
    }) do
      for step, rate in ipairs(case[2]) do
        assert.near(rate, case[1](step), 1e-12)
      end
      raises(function() case[1](0) end, "counting starts at 1")
    end
  end)
end)

describe("a compiled step", function()
  local x, optimizer
  before_each(function()
    x = variable({ 0 })
    x.grad = -lg.ones_like(x)
    optimizer = optim.SGD({ x }, { lr = 1 })
  end)

  it("may read the rate and change it", function()
    local step = lg.compile(function()
      optimizer:step()
      optimizer.lr = optimizer.lr / 2
    end)
    for _ = 1, 3 do
      step()
    end
    holds(x, { 1.75 })
    assert.equal(0.125, optimizer.lr)
  end)

  it("that sets the rate follows lr_scale, and shows what it set", function()
    local step = lg.compile(function(rate)
      optimizer.lr = rate
      optimizer:step()
    end)
    step(lg.tensor(1))
    step(lg.tensor(2))
    optimizer.lr_scale, optimizer.lr = 10, 7
    step(lg.tensor(4))
    holds(x, { 43 })
    assert.equal(4, optimizer.lr)
  end)
end)

describe("an optimizer's options", function()
  it("are refused among the parameters, where they would do nothing", function()
    local x, y = variable({ 1 }), variable({ 1 })
    for _, given in ipairs({
      { x, lr = 1 },
      { params = { x }, weight_decay = 1 },
      { x, { params = { y }, lr_scale = 2 } },
      { head = { params = { y }, betas = { 0.5, 0.5 } } },
    }) do
      raises(function() optim.Adam(given) end, "is among the parameters")
    end
    assert.equal(2, #optim.Adam({ weight = x, eps = 1, inner = { lr = y } }):parameters())
  end)

  it("may have an eps far below the gradients' squares", function()
    local x = variable({ 1 })
    x.grad = lg.ones_like(x) * 1e-17
    optim.Adam({ x }, { lr = 0.5, eps = 1e-30 }):step()
    assert.near(0.5, x:item(), 1e-5)
  end)
end)
