-- Compiled functions on CUDA: fused kernels, and steps that replay as one CUDA graph.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.cuda.support")
local agrees, draw, nn = support.agrees, support.draw, lg.nn
local on_cuda = support.describer(describe, pending)

-- Calls `f`, and on the stand-in asserts that it launched at least `least` graphs.
local function replaying(least, f)
  local before = support.standin and support.standin.standin_graph_launches
  f()
  if before then assert.is_true(support.standin.standin_graph_launches - before >= least) end
end

local function chain(x)
  for _ = 1, 4 do
    x = x:matmul(x):softmax()
  end
  return x
end

on_cuda("a compiled function on CUDA", function()
  before_each(function() lg.seed(12) end)

  it("fuses chains and reductions over large tensors", function()
    local f = lg.compile(function(x, row)
      local y = (x * row):exp()
      return y, (y + 1):sum(2), (x:to("float16") * 2):max(1)
    end)
    agrees(f, draw({ 130, 136 }), draw({ 136 }))
  end)

  it("folds constants of every dtype", function()
    for dtype in
      ("bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"):gmatch("%S+")
    do
      local function scale(x)
        return x
          * lg.full({ 3 }, dtype == "uint8" and 200 or -3, { dtype = dtype, device = x.device })
      end
      agrees(
        function(x) return x.device == "cpu" and scale(x) or lg.compile(scale)(x) end,
        draw({ 3 })
      )
    end
  end)

  it("trains as the CPU does, with new batches, masks and rates at each replay", function()
    local function train(x, labels)
      lg.seed(1)
      local model = nn.Sequential {
        nn.Conv2d(1, 4, 3, { bias = false }),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(36, 3),
      }:to(x.device)
      local optimizer = lg.optim.SGD(model:parameters(), { lr = 0.1, momentum = 0.9 })
      local function step(images, targets)
        optimizer:zero_grad()
        local loss = lg.cross_entropy(model(images), targets)
        loss:backward()
        optimizer:step()
        return loss:detach()
      end
      if x.device == "cuda" then step = lg.compile(step) end
      local losses = {}
      for i = 1, #x do
        optimizer.lr = 0.1 / i
        losses[i] = step(x[i], labels[i])
      end
      return lg.stack(losses, 1), model[1].weight, model[2].running_var
    end
    replaying(5, function() agrees(train, draw({ 9, 4, 1, 8, 8 }), lg.randint(1, 3, { 9, 4 })) end)
  end)

  it("follows set_tf32 after it has been recorded", function()
    local x = lg.full({ 256, 256 }, 1 + 2 ^ -15, { device = "cuda" })
    local identity = lg.eye(256, { device = "cuda" })
    local function f(a)
      return a:matmul(identity):matmul(identity):matmul(identity):matmul(identity):matmul(identity)
    end
    local compiled = lg.compile(f)
    finally(function() lg.cuda.set_tf32(false) end)
    for _, allowed in ipairs({ true, false }) do
      lg.cuda.set_tf32(allowed)
      replaying(1, function()
        for _ = 1, 3 do
          assert.equal(f(x)[1][1]:item(), compiled(x)[1][1]:item())
        end
      end)
    end
  end)

  it("reports a bad index from a replay, and goes on", function()
    local f = lg.compile(function(x, index) return chain(x):index_select(1, index) end)
    local x = lg.ones({ 4, 4 }, { device = "cuda" })
    local function at(index)
      return f(x, lg.tensor({ index }, { dtype = "int64", device = "cuda" })):sum()
    end
    replaying(3, function()
      for index = 1, 4 do
        helper.holds(at(index), 1)
      end
      helper.raises(function() return at(5):item() end, "index_select", "5")
      helper.holds(at(1), 1)
    end)
  end)

  it("launches one by one what cannot be recorded", function()
    local f = lg.compile(
      function(x) return lg.linalg.det(chain(x) + lg.eye(4, { device = x.device })) end
    )
    for _ = 1, 4 do
      agrees(f, draw({ 4, 4 }))
    end
  end)
end)
