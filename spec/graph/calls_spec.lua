-- A compiled function as an op on the tape, and under transforms.
local helper = require("spec.helper")
local lg = require("luagrad")
local loops = require("spec.graph.loops")
local support = require("spec.graph.support")

local nn, same = lg.nn, support.same

local function stack(...)
  lg.seed(1)
  local layers = { nn.Linear(3, 3), nn.Tanh(), ... }
  layers[#layers + 1] = nn.Linear(3, 3)
  return nn.Sequential(layers):to(helper.device)
end

local function grads_of(model)
  local grads = {}
  for i, parameter in ipairs(model:parameters()) do
    grads[i] = parameter.grad or "none"
  end
  return grads
end

--- Asserts that `program(wrap, x)` sees the same with and without compiling.
local function agree(program)
  local x = loops.values({ 4, 3 }, 0):to("float32")
  same({ program(lg.compile, x) }, { program(function(f) return f end, x) })
end

describe("a compiled module", function()
  it("has the module's parameters, names, fields and methods, and stays compiled", function()
    agree(function(wrap, x)
      local model = wrap(stack(nn.Dropout(0.5))):to("float64"):eval()
      local optimizer = lg.optim.SGD(model:parameters(), { lr = 0.1 })
      model[3].p, model.note = 0.25, "kept"
      model:train()(x:to("float64")):sum():backward()
      optimizer:step()
      local saved = lg.decode(lg.encode(model:state_dict()))
      model:load_state_dict(saved)
      return saved, model.training, model.note, tostring(model), model:forward(x:to("float64"))
    end)
    assert.matches("compiled function", lg.compile(stack()):eval()(support.random(4, 3)):dot())
  end)

  it("is trained, saved and switched with a model that holds it", function()
    agree(function(wrap, x)
      local model = nn.Sequential({ wrap(stack(nn.Dropout(0.5))), nn.Tanh() }):eval()
      model(x):sum():backward()
      return grads_of(model), model:state_dict(), tostring(model)
    end)
  end)

  it("is a tree for a transform", function()
    agree(function(wrap, x)
      return lg.grad(function(model) return model(x):sum() end)(wrap(stack())):state_dict()
    end)
  end)
end)

describe("a compiled function whose result needs a gradient", function()
  it("is one node on the tape, with eager's draws, statistics and gradients", function()
    local function network() return stack(nn.Dropout(0.4), nn.BatchNorm1d(3), nn.ReLU()) end
    agree(function(wrap, x)
      local model = network()
      local f = wrap(model)
      for _ = 1, 3 do
        f(x):sin():sum():backward()
      end
      return grads_of(model), model:state_dict(), lg.rand(1)
    end)
    local _, nodes = lg.compile(network())(support.random(4, 3)):dot():gsub("compiled function", "")
    assert.equal(1, nodes)
    assert.is_nil(lg.compile(network())(support.random(4, 3)):dot():find("tanh"))
  end)

  it("leaves no gradient on what a pass does not reach", function()
    agree(function(wrap, x)
      local trunk, first, second, frozen = stack(), stack(), stack(), stack()
      local f = wrap(function(input)
        local h = trunk(input) * lg.no_grad(frozen, input)
        return first(h), second(h), h:gt(0)
      end)
      f(x):sum():backward()
      return grads_of(trunk), grads_of(first), grads_of(second), grads_of(frozen), f(x)
    end)
  end)

  it("lets independent results have a pass each, and one be differentiated by another", function()
    agree(function(wrap, x)
      local left, right = stack(), stack()
      local a, b = wrap(function(input) return left(input), right(input) end)(x)
      a:sum():backward()
      b:sum():backward()
      local h, y = wrap(function(input)
        local features = left(input):reshape(2, 6)
        return features, right(features:reshape(4, 3)):sum()
      end)(x)
      return grads_of(left), grads_of(right), lg.gradients({ y }, { h })
    end)
  end)

  it("needs just the values that eager code needs to stay unchanged", function()
    local w = support.tensor({ 1, 2 }, true)
    local scale, shift = support.tensor({ 3, 4 }), support.tensor({ 5, 6 })
    local f = lg.compile(function() return (w * scale + shift):sum() end)
    local y = f()
    shift:zero_()
    y:backward()
    helper.holds(w.grad, { 3, 4 })
    y = f()
    scale:zero_()
    helper.raises(function() y:backward() end, "overwritten")
  end)

  for i, transform in ipairs(loops.TRANSFORMS) do
    if helper.device == "cpu" or i == 2 then
      it("agrees with the plain function under " .. transform[1], function()
        local function f(w)
          local weights = w:matmul(w:t()):softmax(2)
          return (weights * w:exp()):sum() + lg.linalg.det(w)
        end
        local function make(control) return control == lg and lg.compile(f) or f end
        loops.agree(
          make,
          loops.values({ 3, 3 }, 0) + lg.eye(3, { device = helper.device }),
          transform
        )
      end)
    end
  end
end)
