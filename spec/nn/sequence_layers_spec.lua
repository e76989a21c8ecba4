local helper = require("spec.helper")
local lg = require("luagrad")

local holds, nn = helper.holds, lg.nn

describe("a cell", function()
  for _, name in ipairs({ "RNN", "LSTM", "GRU" }) do
    it("takes the steps of " .. name, function()
      local whole, cell, state = nn[name](3, 4), nn[name .. "Cell"](3, 4), {}
      for key, value in pairs(whole:state_dict()) do
        state[key:gsub("_l0", "")] = value
      end
      cell:load_state_dict(state)
      local x = lg.randn(2, 5, 3)
      local h, c = cell(x[1])
      local _, first = whole(x:narrow(1, 1, 1))
      holds(cell(x[2], c and { h, c } or h), (whole(x:narrow(1, 2, 1), first)))
      assert.error_matches(function() cell(x[2], c and { h, c[1] } or h[1]) end, "state must be")
    end)
  end

  it("of a tree LSTM ignores its children's order only if it sums them", function()
    local c, h, x = lg.randn(2, 1, 4):unbind(), lg.randn(2, 1, 4):unbind(), lg.randn(1, 3)
    local function is_symmetric(node)
      return node(c, h, x):allclose((node({ c[2], c[1] }, { h[2], h[1] }, x)), { atol = 1e-6 })
    end
    local summed, binary = nn.ChildSumTreeLSTM(3, 4), nn.NaryTreeLSTM(3, 4)
    assert.same({ true, false }, { is_symmetric(summed), is_symmetric(binary) })
    holds(summed({ c[1], false }, { h[1], false }, x), (summed({ c[1] }, { h[1] }, x)))
    holds(binary({}, {}, x), (binary({ false, false }, { false, false }, x)))
  end)
end)

describe("a Transformer", function()
  local small = { dim_feedforward = 6, dropout = 0 }

  it("puts each norm after its block, or before it", function()
    local x, memory = lg.randn(3, 2, 4), lg.randn(5, 2, 4)
    local m = nn.TransformerDecoderLayer(4, 2, small)
    local y = m.norm1(x + m.self_attn(x, { is_causal = true }))
    y = m.norm2(y + m.multihead_attn(y, memory))
    holds(m(x, memory, { tgt_is_causal = true }), m.norm3(y + m.linear2(m.linear1(y):relu())))
    m = nn.TransformerEncoderLayer(4, 2, 6, 0, "gelu", { norm_first = true })
    y = x + m.self_attn(m.norm1(x))
    holds(m(x), y + m.linear2(m.linear1(m.norm2(y)):gelu()))
  end)

  it("has layers with weights of their own, and hides padding from all of them", function()
    local model = nn.Transformer(4, 2, 2, 2, small)
    assert.equal(2 * 12 + 2 * 18 + 4, #model:parameters())
    assert.same(
      { 12, 4 },
      { unpack(model:state_dict()["decoder.layers.1.multihead_attn.in_proj_weight"].shape) }
    )
    local src, tgt, padding =
      lg.randn(3, 1, 4), lg.randn(2, 1, 4), lg.tensor({ { false, false, true } })
    local masks = { src_key_padding_mask = padding, memory_key_padding_mask = padding }
    holds(model(src, tgt, masks), model(src:narrow(1, 1, 2), tgt))
    assert.error_matches(function() model(src, tgt, { mask = padding }) end, "unknown option")
  end)
end)

describe("a last layer", function()
  it("shares all probability among the leaves of Huffman's tree", function()
    local tree = nn.huffman_tree({ 8, 1, 4, 2 })
    assert.same({ { { 2, 4 }, 3 }, 1 }, tree)
    local softmax, x = nn.BinaryHierarchicalSoftmax(3, tree), lg.randn(4, 3)
    local log_probs = softmax:log_probs(x)
    holds(log_probs:exp():sum(2), { 1, 1, 1, 1 })
    holds(softmax(x, { 1, 2, 3, 4 }, { reduction = "none" }), -log_probs:diagonal())
    assert.error_matches(
      function() nn.BinaryHierarchicalSoftmax(3, { 1, { 2, 4 } }) end,
      "no class 3"
    )
  end)

  it("draws negative samples in proportion to a power of the counts", function()
    lg.seed(1)
    local layer = nn.NegativeSampling(1, { 0, 81, 0, 1, 0 }, 4000, { power = 0.25 })
    layer(lg.ones(1, 1), { 5 }):backward()
    holds(layer.W.grad / 2000, { 0, 0.75, 0, 0.25, 0 }, 0.02)
  end)

  it("never takes a forbidden move of a CRF, and ignores NaN in the padding", function()
    local crf, xs = nn.CRF1d(2), lg.tensor({ { { 1, 0 }, { 0, 3 } }, { { 0, 2 }, { 0 / 0, 0 } } })
    crf:load_state_dict({ cost = lg.tensor({ { 0, -math.huge }, { 0, -math.huge } }) })
    local options = { lengths = { 2, 1 } }
    holds(select(2, crf:argmax(xs, options)), { { 1, 2 }, { 1, 0 } })
    crf(xs, { { 1, 2 }, { 1, 0 } }, options):backward()
    local share = 1 / (1 + math.exp(1)) / 2
    holds(crf.cost.grad, { { -share, 0 }, { share, 0 } })
  end)
end)

describe("ctc_loss", function()
  it("is infinite with no gradient where no path fits, and ignores NaN in the padding", function()
    local x = lg.tensor({ { { -1, -2 }, { -1, -2 } }, { { -3, -4 }, { 0 / 0, 0 / 0 } } })
    x.requires_grad = true
    local losses = lg.ctc_loss(x, { 2, 2, 2 }, { 2, 1 }, { 2, 1 }, { reduction = "none" })
    losses:backward(lg.ones(2))
    holds(losses, { math.huge, 2 })
    holds(x.grad, { 0, 0, 0, -1, 0, 0, 0, 0 })
  end)

  it("refuses labels that count from 0, are the blank or are not whole", function()
    local options = { reduction = "sum" }
    assert.error_matches(function() lg.ctc_loss(lg.zeros(3, 4), { 2.5 }, options) end, "whole")
    for label = 0, 1 do
      assert.error_matches(function() lg.ctc_loss(lg.zeros(3, 4), { 2, label }) end, "count from 1")
    end
  end)
end)

describe("gumbel_softmax", function()
  it("draws one class by its probability when hard, with the soft gradient", function()
    local logits = lg.tensor({ 0.2, 0.8 }):log():expand(4000, 2)
    local function draw(x, hard)
      lg.seed(1)
      return x:gumbel_softmax({ hard = hard })
    end
    local y = draw(logits, true)
    assert.equal(4000, y:eq(1):sum():item())
    holds(y:mean(1), { 0.2, 0.8 }, 0.02)
    local slope = lg.grad(function(x, hard) return draw(x, hard)[1][1] end)
    holds(slope(logits, true)[1], slope(logits, false)[1])
  end)
end)
