-- Sparse tensors, and embeddings with sparse gradients.
local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.graph.support")

local holds, raises, nn = helper.holds, helper.raises, lg.nn
local PLACE = { device = helper.device }

local function ids(list) return lg.tensor(list, { dtype = "int64", device = helper.device }) end

describe("a sparse tensor", function()
  it("is made from coordinates, rows or a dense tensor", function()
    local dense = { { 0, 0, 5 }, { 0, 0, 0 }, { 7, 8, 0 } }
    local coo = lg.sparse_coo_tensor({ { 3, 1, 3, 1 }, { 2, 3, 1, 3 } }, { 8, 2, 7, 3 }, nil, PLACE)
    holds(coo:to_dense(), dense)
    holds(coo:coalesce():indices(), { { 1, 3, 3 }, { 3, 1, 2 } })
    holds(coo:coalesce():values(), { 5, 7, 8 })
    holds(
      lg.sparse_csr_tensor({ 1, 2, 2, 4 }, { 3, 1, 2 }, { 5, 7, 8 }, nil, PLACE):to_dense(),
      dense
    )
    holds(support.tensor(dense):to_sparse():t():matmul(support.tensor({ 1, 1, 2 })), { 14, 16, 5 })
    holds(lg.zeros({ 2, 3 }, PLACE):to_sparse():matmul(lg.ones({ 3 }, PLACE)), { 0, 0 })
  end)

  it("refuses parts that do not fit", function()
    raises(function() lg.sparse_coo_tensor({ { 0 } }, { 1 }, { 2 }) end, "counting starts at 1")
    raises(function() lg.sparse_coo_tensor({ { 1, 2 } }, { 1 }, { 2 }) end, "{1, 2}", "{1}")
    raises(function() lg.sparse_csr_tensor({ 0, 1 }, { 1 }, { 1 }) end, "ascend from 1")
    local a = lg.eye(2):to_sparse()
    raises(function() a:matmul(lg.ones(3, 2)) end, "{2, 2}", "{3, 2}")
    a:indices()[{ 2, 1 }] = 9
    raises(function() a:matmul(lg.ones(2, 2)) end, "9")
  end)
end)

describe("a sparse embedding", function()
  local BATCHES = { { 4, 2, 4 }, { 2, 4, 2 }, { 4, 4, 2 } }

  local function embedding(count, sparse)
    lg.seed(1)
    return nn.Embedding(count, 3, { sparse = sparse, device = helper.device })
  end

  --- Two lookups a step, with clipping.
  local function stepper(layer, optimizer, forward)
    return function(batch)
      optimizer:zero_grad()
      local loss = ((forward or layer)(batch):sin() * layer(batch[1])):sum()
      loss:backward()
      local norm = lg.optim.clip_grad_norm(layer:parameters(), 1.5)
      lg.optim.clip_grad_value(layer:parameters(), 0.8)
      optimizer:step()
      return norm
    end
  end

  local function train(step)
    local norms = {}
    for i, batch in ipairs(BATCHES) do
      norms[i] = step(ids(batch))
    end
    return lg.stack(norms, 1)
  end

  it("has a gradient of the rows that it looked up, which accumulates", function()
    local layer = nn.Embedding(6, 2, { sparse = true, padding_idx = 1, device = helper.device })
    layer(ids({ { 5, 1 }, { 5, 3 } })):sum():backward()
    layer(ids({ 3, 6 })):sum():backward()
    local grad = layer.weight.grad
    holds(grad:indices(), { 1, 3, 5, 6 })
    holds(grad:values(), { 0, 0, 2, 2, 2, 2, 1, 1 })
    assert.equal("float32", grad:values().dtype)
    layer:to("float64")
    layer.weight:sum():backward()
    holds(layer.weight.grad, grad:to_dense() + 1)
    layer.weight.grad = grad
    holds(layer.weight.grad:to_dense(), grad:to_dense())
    layer:zero_grad()
    layer(ids({ 1 }):narrow(1, 1, 0)):sum():backward()
    lg.optim.Adam(layer):step()
    assert.equal(0, #layer.weight.grad:values())
  end)

  for _, name in ipairs({ "SGD", "Adam", "SparseAdam", "Adagrad", "RMSprop", "LAMB" }) do
    it("trains as a dense one does on the same rows, with " .. name, function()
      local results = {}
      for i, sparse in ipairs({ false, true }) do
        local layer = embedding(5, sparse)
        local optimizer =
          lg.optim[name](layer, { lr = 0.1, momentum = name == "SGD" and 0.9 or nil })
        results[i] = { train(stepper(layer, optimizer)), layer.weight }
      end
      support.same(results[2], results[1])
    end)
  end

  it("leaves the other rows alone, whatever their momentum and decay", function()
    local layer = embedding(5, true)
    local step = stepper(layer, lg.optim.AdamW(layer, { lr = 0.1, weight_decay = 0.5 }))
    step(ids({ 1, 3, 3 }))
    local before = layer.weight:clone()
    train(step)
    holds(layer.weight:eq(before):all(2), { true, false, true, false, true })
  end)

  it("costs its rows, eager, compiled whole or compiled alone", function()
    local results = {}
    for _, way in ipairs({ "eager", "whole", "alone" }) do
      local layer = embedding(20000, true)
      local model = way == "alone" and lg.compile(function(x) return layer(x) * 2 * 0.5 end)
      local step, graphs = stepper(layer, lg.optim.Adam(layer, { lr = 0.1 }), model), nil
      if way == "whole" then
        step, graphs = support.counted(step)
      end
      results[way] = { train(step), layer.weight:narrow(1, 1, 5):clone() }
      local before = helper.settled_bytes()
      train(step)
      assert.is_true(lg.memory(helper.device).peak - before < 20000, way)
      assert.equal(1, graphs and graphs() or 1)
      support.same(results[way], results.eager)
    end
  end)

  it("follows a loss scale, and skips a step that overflows", function()
    local layer, scaler = embedding(5, true), lg.optim.GradScaler(PLACE)
    local before, optimizer = layer.weight:clone(), lg.optim.SGD(layer, { lr = 1 })
    for _, factor in ipairs({ math.huge, 1 }) do
      optimizer:zero_grad()
      scaler:scale(layer(ids({ 2, 2 })):sum() * factor):backward()
      scaler:step(optimizer)
      scaler:update()
    end
    holds((before - layer.weight):mean(2), { 0, 2, 0, 0, 0 })
  end)
end)
