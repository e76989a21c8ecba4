local helper = require("spec.helper")
local lg = require("luagrad")
local nn, holds, raises = lg.nn, helper.holds, helper.raises

local PLACE = { device = helper.device }
local LENGTHS, STEPS = { 2, 4, 0, 1 }, 4

local function integers(values)
  return lg.tensor(values, { dtype = "int64", device = helper.device })
end

describe("a recurrent layer with lengths", function()
  for _, kind in ipairs({ "RNN", "GRU", "LSTM" }) do
    it("gives each sequence what it gets alone, for a stacked two-way " .. kind, function()
      lg.seed(1)
      local layer = nn[kind](3, 2, { num_layers = 2, bidirectional = true }):to(helper.device)
      local x, first = lg.randn({ STEPS, 4, 3 }, PLACE), lg.randn({ 2, 4, 4, 2 }, PLACE)
      for b, length in ipairs(LENGTHS) do
        for t = length + 1, STEPS do
          x[{ t, b }] = { 0 / 0, math.huge, 1e38 }
        end
      end

      -- The state goes in and out as one tensor, of h and c.
      local function run(model, input, state, options)
        local outputs, last = model(input, kind == "LSTM" and state:unbind(1) or state[1], options)
        return outputs, kind == "LSTM" and lg.stack(last, 1) or lg.stack({ last, state[2] }, 1)
      end
      local function together(model, input, state, lengths)
        return run(model, input, state, { lengths = lengths })
      end
      local function alone(model, input, state)
        local outputs, lasts = {}, {}
        for b, length in ipairs(LENGTHS) do
          outputs[b], lasts[b] = lg.zeros({ STEPS - length, 1, 4 }, PLACE), state:narrow(3, b, 1)
          if length > 0 then
            local own
            own, lasts[b] = run(model, input:narrow(1, 1, length):narrow(2, b, 1), lasts[b])
            outputs[b] = lg.cat({ own, outputs[b] }, 1)
          end
        end
        return lg.cat(outputs, 2), lg.cat(lasts, 3)
      end
      local function figures(f)
        return function(lengths)
          local outputs, last = f(layer, x, first, lengths)
          local gradients = lg.grad(function(all)
            local y, state = f(all[1], all[2], all[3], lengths)
            return (y + 1):square():sum() + state:sin():sum()
          end)({ layer, x, first })
          local list = { outputs:flatten(), last:flatten() }
          lg.tree_map(function(g) list[#list + 1] = g:flatten() end, gradients)
          return lg.cat(list, 1):detach()
        end
      end

      local expected = figures(alone)()
      assert.is_true(expected:isfinite():all():item())
      holds(figures(together)(LENGTHS), expected)
      local compiled = lg.compile(figures(together))
      compiled(integers({ 1, 1, 3, 4 }))
      holds(compiled(integers(LENGTHS)), expected)
    end)
  end

  it("lets no state grow through the padding", function()
    local layer = nn.RNN(1, 1, { nonlinearity = "relu", bias = false, device = helper.device })
    nn.init.constant_(layer.weight_ih_l0, 1)
    nn.init.constant_(layer.weight_hh_l0, 1e20)
    local _, h = layer(lg.ones({ 5, 1, 1 }, PLACE), { lengths = { 1 } })
    h:sum():backward()
    holds(lg.cat({ h[1], layer.weight_ih_l0.grad, layer.weight_hh_l0.grad }, 1), { 1, 1, 0 })
  end)

  it("takes the batch first, or none", function()
    local layer = nn.LSTM(3, 2, { batch_first = true, device = helper.device })
    local x = lg.randn({ 2, 4, 3 }, PLACE)
    local _, alone = layer(x[{ 2, { 1, 3 } }])
    holds(
      select(2, layer(x, nil, { lengths = lg.tensor({ 4, 3 }):to("int32") }))[2][1][2],
      alone[2]
    )
    holds(select(2, layer(x[2], { lengths = { 3 } }))[1], alone[1])
  end)

  it("refuses lengths that do not fit", function()
    local layer, x = nn.GRU(3, 2), lg.zeros(4, 2, 3)
    raises(function() layer(x, { lengths = { 4 } }) end, "GRU", "lengths must be {2}")
    raises(function() layer(x, { lengths = { 4, 5 } }) end, "from 0 to the number of steps")
    raises(function() layer(x, { lengths = { -1, 2 } }) end, "from 0 to the number of steps")
    raises(function() layer(x, { lengths = lg.ones(2) }) end, "integers, not float32")
    raises(function() layer(x, { length = { 1, 2 } }) end, "unknown option")
  end)
end)
