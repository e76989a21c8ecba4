local helper = require("spec.helper")
local lg = require("luagrad")

local holds, nn = helper.holds, lg.nn

local function names(module)
  local list = require("luagrad.internal.tree").keys(module:state_dict())
  return table.concat(list, " ")
end

local function linear(weight)
  local layer = nn.Linear(#weight[1], #weight, { bias = false })
  layer:load_state_dict({ weight = lg.tensor(weight) })
  return layer
end

describe("a computed weight", function()
  it("has the names of each of PyTorch's forms", function()
    local one, own = { { 1 } }, "parametrizations.weight."
    assert.equal("weight_g weight_v", names(nn.weight_norm(linear(one))))
    assert.equal("weight_orig weight_u weight_v", names(nn.spectral_norm(linear(one))))
    local form = { parametrized = true }
    assert.equal(
      own .. "original0 " .. own .. "original1",
      names(nn.weight_norm(linear(one), form))
    )
    local spectral = nn.spectral_norm(linear(one), form)
    assert.equal(own .. "0._u " .. own .. "0._v " .. own .. "original", names(spectral))
    assert.equal(1, #spectral:parameters())
  end)

  it("splits each row's length from its direction, eagerly and under lg.grad", function()
    local layer, x = nn.weight_norm(linear({ { 3, 4 } })), lg.tensor({ 1, 0 })
    layer(x):backward()
    for _, gradients in ipairs({
      { weight_g = layer.weight_g.grad, weight_v = layer.weight_v.grad },
      lg.grad(function(model) return model(x):sum() end)(layer),
    }) do
      holds(gradients.weight_g, 0.6)
      holds(gradients.weight_v, { 0.64, -0.48 })
    end
  end)

  it("follows the largest singular value in compiled training, and stays after eval", function()
    local layer = nn.spectral_norm(linear({ { 4, 0 }, { 0, 1 } }))
    local compiled, graphs = require("spec.graph.support").counted(function(x) return layer(x) end)
    holds(compiled(lg.ones(2)), { 1, 0.25 })
    local turned = lg.tensor({ { 6, 0 }, { 8, 0 } })
    lg.no_grad(lg.copy_, layer.weight_orig, turned)
    holds(compiled(lg.ones(2)), { 0.6, 0.8 })
    assert.equal(1, graphs())
    lg.no_grad(lg.copy_, layer.weight_orig, turned:flip(1))
    holds(layer:eval().weight:select(2, 1), { 8 / 9.6, 6 / 9.6 })
  end)

  it("refuses a write until it is made plain, and leaves other layers alone", function()
    local layer = nn.parametrize(linear({ { 2, 3 } }), "weight", lg.square)
    assert.error_matches(function() layer.weight = lg.ones(1, 2) end, "weight is computed")
    assert.error_matches(function() nn.weight_norm(layer) end, "already computed")
    holds(linear({ { 2, 3 } }).weight, { 2, 3 })
    nn.remove_parametrization(layer)
    assert.equal("weight", names(layer))
    assert.is_true(layer.weight.requires_grad)
    holds(layer(lg.ones(2)), 13)
  end)
end)
