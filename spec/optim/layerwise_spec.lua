-- The optimizers that PyTorch lacks, or runs in bfloat16, against their papers' formulas.
local helper = require("spec.helper")
local lg = require("luagrad")
local optim, schedule = lg.optim, lg.optim.schedule

local function trust(p, u)
  local size, change = p:norm():item(), u:norm():item()
  return size > 0 and change > 0 and size / change or 1
end

local function adam(s, g, t, eps)
  s.m, s.v = 0.9 * s.m + 0.1 * g, 0.999 * s.v + 0.001 * g * g
  return s.m / (1 - 0.9 ^ t) / ((s.v / (1 - 0.999 ^ t)):sqrt() + eps)
end

-- Each gives the next parameter, with lr = 0.1 and weight_decay = 0.2.
local FORMULAS = {
  Lion = function(p, g, s)
    local direction = (0.9 * s.m + 0.1 * g):sign()
    s.m = 0.99 * s.m + 0.01 * g
    return p * 0.98 - 0.1 * direction
  end,
  LAMB = function(p, g, s, t)
    local u = adam(s, g, t, 1e-6) + 0.2 * p
    return p - 0.1 * trust(p, u) * u
  end,
  LARS = function(p, g, s)
    local u = g + 0.2 * p
    s.m = 0.9 * s.m + (p.ndim > 1 and 1e-3 * trust(p, u) * u or g)
    return p - 0.1 * s.m
  end,
  Muon = function(p, g, s, t)
    if p.ndim < 2 then return p * 0.98 - 0.1 * adam(s, g, t, 1e-8) end
    s.m = 0.95 * s.m + 0.05 * g
    local matrix = (0.95 * s.m + 0.05 * g):flatten(2)
    local u, values, vt = lg.linalg.svd(matrix / matrix:norm())
    for _ = 1, 5 do
      values = 3.4445 * values - 4.775 * values ^ 3 + 2.0315 * values ^ 5
    end
    local scale = math.sqrt(math.max(1, matrix:size(1) / matrix:size(2)))
    return p * 0.98 - 0.1 * scale * (u * values):matmul(vt):reshape(p.shape)
  end,
}

describe("an optimizer follows its paper, and resumes:", function()
  for name, formula in pairs(FORMULAS) do
    for mode, wrap in pairs({ eager = function(f) return f end, compiled = lg.compile }) do
      it(name .. ", " .. mode, function()
        lg.seed(1)
        local expected, parameters, states = {}, {}, {}
        for i, shape in ipairs({ { 5, 3 }, { 2, 3, 2 }, { 4 }, { 3 } }) do
          expected[i], states[i] =
            lg.randn(shape, { dtype = "float64" }) * (i < 4 and 1 or 0), { m = 0, v = 0 }
          parameters[i] = expected[i]:to("float32"):to(helper.device or "cpu")
          parameters[i].requires_grad = true
        end
        local function new() return optim[name](parameters, { lr = 0.1, weight_decay = 0.2 }) end
        local optimizer = new()
        local step = wrap(function(gradients)
          optimizer:zero_grad()
          for i, p in ipairs(parameters) do
            p:backward(gradients[i])
          end
          optimizer:step()
        end)
        for t = 1, 5 do
          if t == 4 then
            local saved = lg.decode(lg.encode(optimizer:state_dict()))
            optimizer = new()
            optimizer:load_state_dict(saved)
          end
          local gradients = lg.tree_map(function(p) return p:randn_like() end, parameters)
          step(gradients)
          for i, p in ipairs(parameters) do
            expected[i] = formula(expected[i], gradients[i]:to("cpu"):to("float64"), states[i], t)
            helper.holds(p:detach(), expected[i]:totable(), 2e-5)
          end
        end
      end)
    end
  end
end)

describe("a schedule", function()
  local function rates(rate, count, steps)
    local list = {}
    for step = 1, count do
      list[step] = rate(step, steps)
    end
    return lg.tensor(list, { dtype = "float64" })
  end

  it(
    "falls after each milestone",
    function()
      helper.holds(
        rates(schedule.multi_step(1, { 1, 3, 3 }, { gamma = 0.5 }), 4),
        { 1, 0.5, 0.5, 0.125 }
      )
    end
  )

  it("makes one cycle, of its own length or the run's", function()
    -- From PyTorch's OneCycleLR.
    local expected =
      { 0.04, 0.52, 1.0, 0.9504846, 0.8117457, 0.611262, 0.388742, 0.1882583, 0.0495194, 4e-06 }
    helper.holds(rates(schedule.one_cycle(1, 10), 10), expected, 1e-6)
    helper.holds(rates(schedule.one_cycle(1), 10, 10), expected, 1e-6)
    helper.raises(function() schedule.one_cycle(1)(1) end, "steps")
  end)

  it("falls on a plateau, rests, and keeps to its least rate", function()
    local options = { patience = 1, factor = 0.5, cooldown = 1, min_lr = 0.2 }
    local rate, found = schedule.plateau(1, options), {}
    for i, value in ipairs({ 5, 4, 4, 4, 4, 4, 4, 3, 3, 3, 0 / 0 }) do
      local saved = rate:state_dict()
      rate = schedule.plateau(1, options)
      rate:load_state_dict(saved)
      rate:observe(value)
      found[i] = rate()
    end
    assert.same({ 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2, 0.2 }, found)
  end)
end)
