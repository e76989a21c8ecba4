local helper = require("spec.helper")
local lg = require("luagrad")
local run = require("spec.training.resumed_run")
local nn, optim, holds, raises = lg.nn, lg.optim, helper.holds, helper.raises

local function T(data, dtype) return lg.tensor(data, { dtype = dtype, device = helper.device }) end
local function V(values, dtype)
  return lg.tensor(values, { dtype = dtype, device = helper.device, requires_grad = true })
end
local MODES = { eager = function(f) return f end, compiled = lg.compile }

--- A module with these fields, which are set in the order of the list.
local Holder = nn.module("Holder")
function Holder:init(fields)
  for i = 1, #fields, 2 do
    self[fields[i]] = fields[i + 1]
  end
end

describe("a checkpoint", function()
  for origin, read in pairs({
    ["version 0.1.0"] = function() return lg.load("spec/training/files/0.1.0.safetensors") end,
    ["this version"] = function() return lg.decode(lg.encode(run.write())) end,
  }) do
    it("of " .. origin .. " resumes where the run would have gone", function()
      local all = read()
      for kind in pairs(run.KINDS) do
        local reached, expected = run.resume(kind, all[kind].saved), all[kind].reached
        assert.equal(expected.scale, reached.scale)
        for name, x in pairs(expected.model) do
          holds(reached.model[name], x, origin == "this version" and 0 or 1e-5)
        end
      end
    end)
  end

  it("cannot resume a shuffle that has no seed", function()
    raises(function() lg.data.batches(lg.ones(4), { shuffle = true, start = 2 }) end, "seed")
  end)
end)

describe("loading a model", function()
  it("takes tied weights that agree, NaN included, and refuses those that do not", function()
    local w = T({ 1, 1 })
    local model = Holder({ "first", T({ 0 }), "a", w, "b", w })
    local state = { first = T({ 5 }), a = T({ 2, 0 / 0 }), b = T({ 2, 3 }) }
    raises(function() model:load_state_dict(state) end, "unchanged", "tied", ": a")
    holds(lg.cat({ model.first, w }), { 0, 1, 1 })
    state.b = state.a:to("float64")
    model:load_state_dict(state)
    holds(lg.cat({ model.first, w }), { 5, 2, 0 / 0 })
  end)

  it("does the same for views that overlap, and for expanded ones", function()
    local w = T({ 1, 2, 3 })
    local model =
      Holder({ "w", w, "tail", w[{ { 2, 3 } }], "rows", nn.buffer(T({ 7 }):expand({ 2 })) })
    local state = { w = T({ 4, 5, 6 }), tail = T({ 5, 0 }), rows = T({ 8, 9 }) }
    raises(function() model:load_state_dict(state) end, "w, rows")
    holds(lg.cat({ w, model.rows }), { 1, 2, 3, 7, 7 })
    state.tail, state.rows = T({ 5, 6 }), T({ 8, 8 })
    model:load_state_dict(state)
    holds(lg.cat({ w, model.rows }), { 4, 5, 6, 8, 8 })
  end)

  it("reads views of its own tensors before it overwrites them", function()
    local model = Holder({ "a", T({ 1 }), "b", T({ 2 }) })
    model:load_state_dict({ a = model.b:detach(), b = model.a:detach() })
    holds(lg.cat({ model.a, model.b }), { 2, 1 })
  end)

  it("refuses values that a dtype cannot hold", function()
    for _, case in ipairs({
      { "float16", T({ -7e4 }) },
      { "float32", T({ 1e39 }, "float64") },
      { "int64", T({ 2.5 }) },
      { "uint8", T({ -1 }, "int8") },
      { "int8", T({ 300 }, "int64") },
    }) do
      local model = Holder({ "a", T({ 0 }), "b", T({ 0 }, case[1]) })
      local state = { a = T({ 1 }), b = case[2] }
      raises(
        function() model:load_state_dict(state) end,
        "b has values that do not fit " .. case[1]
      )
      holds(model.a, { 0 })
    end
  end)

  it("refuses to take values to meta, or none from it", function()
    local real, empty = nn.Linear(1, 1), nn.Linear(1, 1, { device = "meta" })
    raises(function() empty:load_state_dict(real:state_dict()) end, "weight is on meta")
    raises(function() real:load_state_dict(empty:state_dict()) end, "weight is on meta")
    raises(function() empty:to("cpu") end, "weight is on meta")
    empty:load_state_dict(empty:state_dict())
    local state = optim.Adam(real):state_dict()
    raises(function() optim.Adam(empty):load_state_dict(state) end, "meta")
  end)

  it("works inside compile", function()
    local model, target = nn.Linear(2, 2), nn.Linear(2, 2):to("float64")
    local follow = lg.compile(function() target:load_state_dict(model:state_dict()) end)
    follow()
    nn.init.constant_(model.bias, 3)
    follow()
    holds(target.bias, { 3, 3 })
  end)

  it("never saves two tensors under one name", function()
    local model = Holder({ "a.b", T({ 1 }), "a", { b = T({ 2 }) } })
    raises(function() model:state_dict() end, "two different tensors are named a.b")
  end)
end)

describe("converting a model", function()
  it("keeps views of one tensor so, with their gradients", function()
    local w = T({ { 0, 0 }, { 1, 2 }, { 3, 4 } })[{ { 2, 3 } }]
    local model =
      Holder({ "w", w, "flipped", w:t()[{ { 2, 1, step = -1 } }], "none", w:narrow(1, 2, 0) })
    model.flipped:sum():backward()
    model:to("float64"):to("cpu")
    holds(model.flipped, { 2, 4, 1, 3 })
    lg.no_grad(lg.mul_, model.w, 10)
    holds(model.flipped, { 20, 40, 10, 30 })
    model.flipped:sum():backward()
    holds(model.flipped.grad, { 2, 2, 2, 2 })
    assert.same({ "float64", "cpu" }, { model.flipped.grad.dtype, model.flipped.grad.device })
  end)

  it("changes nothing if one tensor cannot be converted", function()
    local model = Holder({ "a", T({ 1 / 3 }), "b", T({ 1e5 }) })
    raises(function() model:to("float16") end, "b has values that do not fit float16")
    model.b = model.a * 2
    raises(function() model:to("float16") end, "b is the result of mul", "nothing is changed")
    holds(model.a, T({ 1 / 3 }), 0)
    assert.equal("float32", model.a.dtype)
  end)

  it("lets a mask become -inf", function()
    local model = Holder({ "mask", nn.buffer(T({ 0, -1e9 })) })
    holds(model:to("float16").mask, { 0, -math.huge })
  end)

  it("leaves no compiled step with the optimizer's old state", function()
    local function trained(wrap)
      local model = Holder({ "w", T({ 0 }) })
      local optimizer = optim.SGD(model, { lr = 1, momentum = 0.5 })
      local function step()
        model.w.grad = lg.ones_like(model.w)
        optimizer:step()
      end
      local wrapped = wrap(step)
      wrapped()
      model:to("float64")
      step()
      model:to("float32")
      wrapped()
      return model.w
    end
    holds(trained(MODES.eager), { -4.25 })
    holds(trained(lg.compile), { -4.25 })
  end)
end)

describe("loading an optimizer", function()
  local function pair(first, second) return Holder({ first, T({ 1 }), second, T({ 1 }) }) end
  local function step(optimizer, model)
    optimizer:step(function()
      optimizer:zero_grad()
      local loss = (model.u ^ 4 + (model.v + 1) ^ 4 * 3):sum()
      loss:backward()
      return loss
    end)
  end

  for kind, options in pairs({
    SGD = { lr = 0.01, momentum = 0.5 },
    LBFGS = { lr = 0.5, max_iter = 2, history_size = 2 },
  }) do
    it("gives " .. kind .. "'s state to the parameters of the same names", function()
      for _, list in ipairs({
        function(model) return model end,
        function(model) return model:parameters() end,
        function(model) return model:named_parameters() end,
      }) do
        local old, new = pair("u", "v"), pair("v", "u")
        local before, after = optim[kind](old, options), optim[kind](list(new))
        step(before, old)
        new:load_state_dict(old:state_dict())
        after:load_state_dict(before:state_dict())
        step(before, old)
        step(after, new)
        holds(lg.cat({ new.u, new.v }), lg.cat({ old.u, old.v }))
      end
    end)
  end

  it("goes by position after a renaming, unless that is in doubt", function()
    local model = pair("u", "v")
    local optimizer = optim.SGD(model, { momentum = 0.5 })
    step(optimizer, model)
    local state, renamed, doubtful =
      optimizer:state_dict(), optim.SGD(pair("u", "w")), optim.SGD(pair("v", "w"))
    raises(function() doubtful:load_state_dict(state) end, '"v"', "number 2", "names to nil")
    renamed:load_state_dict(state)
    state.names = nil
    doubtful:load_state_dict(state)
    holds(renamed:state_dict().state[2].momentum_buffer, { 96 })
    holds(doubtful:state_dict().state[2].momentum_buffer, { 96 })
  end)

  it("refuses parameters that have changed group", function()
    local u, v, w = V({ 1 }), V({ 1 }), V({ 1 })
    local function over(a, b) return optim.SGD({ { params = a }, { params = b } }) end
    local state = over({ u = u }, { v = v, w = w }):state_dict()
    raises(function() over({ u, v }, { w }):load_state_dict(state) end, "in group 1, not 2")
    raises(function() over({ v = v }, { u = u, w = w }):load_state_dict(state) end, "in another")
  end)

  it("restores the options that it shows, and those set since the last step", function()
    local w = V({ 1 })
    local before, after = optim.SGD({ w }, { momentum = 0.5 }), optim.SGD({ w })
    before.dampening = 0.25
    after:load_state_dict(before:state_dict())
    assert.same({ 0.5, 0.25 }, { after.momentum, after.dampening })
  end)

  it("keeps float64 state whole, in a model that has just been converted", function()
    local model = Holder({ "w", T({ 0 }) })
    local optimizer = optim.SGD(model, { lr = 1, momentum = 0.5 })
    local state = optimizer:state_dict()
    state.state[1].momentum_buffer = T({ 2e100 }, "float64")
    raises(function() optimizer:load_state_dict(state) end, "do not fit float32")
    model:to("float64")
    optimizer:load_state_dict(state)
    model.w.grad = lg.zeros_like(model.w)
    optimizer:step()
    holds(model.w, { -1e100 })
  end)
end)

describe("a scaler", function()
  for mode, wrap in pairs(MODES) do
    it("takes its options from a state, " .. mode, function()
      local scaler, optimizer =
        optim.GradScaler({ device = helper.device }), optim.SGD({ V({ 1 }) })
      local step = wrap(function()
        scaler:step(optimizer)
        scaler:update()
      end)
      step()
      step()
      local state =
        optim.GradScaler({ init_scale = 2, growth_factor = 3, growth_interval = 1 }):state_dict()
      scaler:load_state_dict(state)
      step()
      state.options.backoff_factor = 2
      raises(function() scaler:load_state_dict(state) end, "backoff_factor")
      assert.equal(6, scaler:get_scale())
    end)

    it("keeps the small gradients of float16 parameters, " .. mode, function()
      local half, single = V({ 1 }, "float16"), V({ 1 })
      local optimizer = optim.SGD({ half, single }, { lr = 2 ^ 28 })
      local scaler = optim.GradScaler({ device = helper.device })
      local step = wrap(function(factor)
        optimizer:zero_grad()
        scaler:scale((half:to("float32") + single):sum() * factor):backward()
        scaler:step(optimizer)
        scaler:update()
      end)
      for _, factor in ipairs({ 2 ^ -30, 8, 2 ^ -29 }) do
        step(T(factor))
      end
      holds(lg.cat({ half:to("float32"), single }), { 0.25, 0.25 })
      holds(half.grad, { 0 }, 0)
    end)

    it("clips the small gradients of float16 parameters, " .. mode, function()
      local half = V({ 1, 1 }, "float16")
      local optimizer = optim.SGD({ half }, { lr = 2 ^ 30 })
      local scaler = optim.GradScaler({ device = helper.device })
      local unscale = wrap(function() scaler:unscale_(optimizer) end)
      local step = wrap(function() scaler:step(optimizer) end)
      for _, limit in ipairs({ 1, 5 * 2 ^ -34 }) do
        optimizer:zero_grad()
        scaler:scale((half:to("float32") * T({ 3, 4 })):sum() * 2 ^ -33):backward()
        unscale()
        optim.clip_grad_norm({ half }, limit)
        step()
        scaler:update()
      end
      holds(half, { 1 - 9 / 16, 1 - 12 / 16 })
      assert.equal("float16", half.grad.dtype)
    end)

    it("loses no running statistics to a batch that overflowed, " .. mode, function()
      local norm = nn.BatchNorm1d(3, { momentum = 0.5, device = helper.device })
      wrap(function(x) return norm(x) end)(T({ { math.huge, 0 / 0, 1 }, { 0, 0, 3 } }, "float16"))
      holds(lg.cat({ norm.running_mean, norm.running_var }), { 0, 0, 1, 1, 1, 1.5 })
    end)
  end
end)
