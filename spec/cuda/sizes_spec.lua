-- Real sizes on real cards, as the stand-in's books have them. Nothing runs.
local lg = require("luagrad")
local support = require("spec.cuda.support")
local on_standin = support.standin_describer(describe, pending)

on_standin("the memory of a real card #once", function()
  for _, card in ipairs({ "h100", "rtx4090" }) do
    it("serves GPT-2 at changing lengths with no wait or release, on an " .. card, function()
      support.on_card(card, function()
        local parameters, blocks = {}, {}
        local function new(...)
          parameters[#parameters + 1] = lg.zeros({ ... }, { device = "cuda", requires_grad = true })
          return parameters[#parameters]
        end
        local embedding, gain = new(50257, 768), new(768)
        for i = 1, 12 do
          blocks[i] = { new(3 * 768, 768), new(768, 768), new(3072, 768), new(768, 3072) }
        end
        local function loss(ids)
          local x = lg.embedding(ids, embedding)
          for _, w in ipairs(blocks) do
            local heads = lg.linear(lg.layer_norm(x, gain, gain), w[1]):reshape(16, -1, 3, 12, 64)
            heads = heads:permute(3, 1, 4, 2, 5)
            local mixed = lg.attention(heads[1], heads[2], heads[3], { causal = true })
            x = x + lg.linear(mixed:transpose(2, 3):flatten(3, 4), w[2], gain)
            x = x + lg.linear(lg.linear(lg.layer_norm(x, gain, gain), w[3]):gelu(), w[4], gain)
          end
          return lg.cross_entropy(lg.linear(x, embedding):flatten(1, 2), ids:flatten())
        end
        local optimizer = lg.optim.AdamW(parameters)
        local function train(lengths)
          for _, length in ipairs(lengths) do
            optimizer:zero_grad()
            local ids = lg.ones({ 16, length }, { device = "cuda", dtype = "int64" })
            lg.autocast("bfloat16", loss, ids):backward()
            optimizer:step()
          end
          lg.cuda.synchronize()
        end
        train({ 1024, 256, 700 })
        local calls = support.calls(
          function() train({ 913, 301, 1000, 512, 777, 260, 1024, 650 }) end
        )
        assert.equal(1, #calls:with("waits", true))
        assert.equal(0, #calls:with("call", "release") + #calls:with("call", "cuMemAlloc_v2"))
        local held = tonumber(support.standin.standin_peak_held) / lg.memory("cuda").peak
        assert(held > 1 and held <= 1.25, held)
      end)
    end)
  end

  it("counts what its pools keep, and gives that back", function()
    support.on_card("h100", function()
      lg.zeros({ 2 ^ 30 }, { device = "cuda" })
      lg.reset_peak_memory("cuda")
      lg.cuda.synchronize()
      assert.is_true(lg.memory("cuda").cached >= 2 ^ 32)
      local calls = support.calls(function() lg.empty_cache("cuda") end)
      assert.is_true(calls:with("call", "release"):total("bytes") >= 2 ^ 32)
      assert.equal(0, lg.memory("cuda").cached)
    end)
  end)

  it("records a CUDA graph whose scratch memory comes from the pools", function()
    support.on_card("h100", function()
      local x = lg.zeros({ 2 ^ 18 }, { device = "cuda" })
      local f = lg.compile(function(a)
        for _ = 1, 4 do
          a = (a:sort() * 2):exp()
        end
        return a
      end)
      local calls = support.calls(function()
        for _ = 1, 4 do
          f(x)
        end
      end)
      assert.is_true(#calls:with("call", "cuGraphLaunch") >= 2)
    end)
  end)

  it("takes a write of a few elements with no copy", function()
    support.on_card("h100", function()
      local x = lg.zeros({ 2 ^ 28 }, { device = "cuda" })
      local index = lg.tensor({ 5, 9, 2 ^ 27 }, { device = "cuda", dtype = "int64" })
      local calls = support.calls(function()
        assert.is_true(support.extra_bytes(function() x[index] = 1 end) < 4096)
      end)
      assert.is_true(calls:with("call", "cuMemsetD8Async"):total("bytes") < 4096)
      assert.is_true(calls:total("blocks") < 16)
    end)
  end)

  it("finds the top few of long rows in little memory, with every processor", function()
    support.on_card("h100", function()
      for _, shape in ipairs({ { 1, 2 ^ 27 }, { 4096, 50257 } }) do
        local x = lg.zeros(shape, { device = "cuda" })
        local calls = support.calls(function()
          assert.is_true(support.extra_bytes(function() x:topk(5, 2) end) < 2 ^ 20)
        end)
        assert.equal(0, #calls:with("kernel", "merge"))
        assert.is_true(calls:with("kernel")[1].blocks >= 132)
      end
    end)
  end)
end)

on_standin("a large convolution of halves #once", function()
  -- The tensor cores' engine needs 0.2 GB of workspace, beside 0.82 GB for each of two results.
  local function convolve(room, tensor_cores, nhwc)
    local options = { device = "cuda", dtype = "bfloat16", requires_grad = true }
    local x, weight = lg.zeros({ 128, 224, 224, 64 }, options), lg.zeros({ 64, 64, 3, 3 }, options)
    local seed = lg.zeros(x.shape, { device = "cuda", dtype = "bfloat16" }):movedim(4, 2)
    local function passes()
      lg.gradients(
        { lg.conv2d(x:movedim(4, 2), weight, nil, { padding = 1 }) },
        { x, weight },
        { seeds = { seed } }
      )
    end
    passes()
    lg.empty_cache("cuda")
    local ballast =
      { lg.zeros({ (79 * 2 ^ 30 - room - lg.memory("cuda").live) / 4 }, { device = "cuda" }) }
    local calls = support.calls(passes):with("call", "cudnnBackendExecute")
    assert.equal(3, #calls)
    assert.equal(tensor_cores, #calls:with("tensor_cores", true))
    assert.equal(nhwc, #calls:with("nhwc", true))
    table.remove(ballast)
    lg.empty_cache("cuda")
    assert.equal(3, #support.calls(passes):with("tensor_cores", true))
  end

  it(
    "runs each pass in NHWC on the tensor cores",
    function() support.on_card("h100", convolve, 40e9, 3, 3) end
  )
  it(
    "takes other engines only while memory is short",
    function() support.on_card("h100", convolve, 1.75e9, 1, 3) end
  )
end)

on_standin("the work on a real card #once", function()
  for _, card in ipairs({ "h100", "rtx4090", "rtx5090" }) do
    it("keeps eight warps of attention on each processor of an " .. card, function()
      support.on_card(card, function()
        for _, case in ipairs({ { 64, "bfloat16" }, { 128, "bfloat16" }, { 64, "float32" } }) do
          local options = { device = "cuda", dtype = case[2], requires_grad = true }
          local x = lg.zeros({ 16, 12, 1024, case[1] }, options)
          local calls = support.calls(function() lg.attention(x, x, x):sum():backward() end)
          calls = calls:with("kernel", "attention")
          assert.equal(3, #calls)
          for _, call in ipairs(calls) do
            assert.is_true(call.warps >= 8)
          end
        end
      end)
    end)
  end

  it("spreads a few queries' keys, and one long row's softmax, over every processor", function()
    support.on_card("h100", function()
      local options = { device = "cuda", dtype = "bfloat16" }
      local cache = lg.zeros({ 12, 32768, 64 }, options)
      for _, queries in ipairs({ 1, 16 }) do
        local q = lg.zeros({ 12, queries, 64 }, options)
        local calls = support.calls(function() lg.attention(q, cache, cache) end)
        assert.is_true(calls:with("kernel", "attention")[1].blocks >= 2 * 132)
      end
      local row = lg.zeros({ 1, 2 ^ 24 }, { device = "cuda", requires_grad = true })
      local label = lg.ones({ 1 }, { device = "cuda", dtype = "int64" })
      local calls = support.calls(function() lg.cross_entropy(row:softmax(2), label):backward() end)
      for _, kernel in ipairs({
        "softmax",
        "softmax_gradient",
        "cross_entropy",
        "cross_entropy_gradient",
      }) do
        assert.is_true(calls:with("kernel", kernel)[1].blocks >= 2 * 132)
      end
    end)
  end)

  it("leaves float64 out of scans where that is slow", function()
    local function scan(extended)
      local x = lg.zeros({ 8192, 8192 }, { device = "cuda" })
      local builds = support.calls(function() return x:cumsum(2), lg.linear_scan(x, x, 2) end)
      assert.equal(2, #builds:with("source"))
      for _, build in ipairs(builds:with("source")) do
        assert.matches("EXTENDED " .. extended, build.source)
      end
    end
    support.on_card("rtx4090", scan, 1)
    support.on_card("h100", scan, 0)
  end)

  it("factorises a batch in a few calls", function()
    support.on_card("h100", function()
      for _, size in ipairs({ 8, 64, 128 }) do
        local a = lg.zeros({ 1000, size, size }, { device = "cuda" })
        for _, name in ipairs({ "qr", "svd", "eigh" }) do
          local calls = support.calls(function() lg.linalg[name](a) end)
          assert(#calls:with("library", "solver") <= 2 and #calls:with("kernel") < 30, name)
        end
      end
    end)
  end)

  it("takes a product and a cell for each step of an LSTM, each way", function()
    support.on_card("h100", function()
      local lstm = lg.nn.LSTM(512, 512):to("cuda")
      local x = lg.zeros({ 100, 64, 512 }, { device = "cuda" })
      local calls = support.calls(function() lstm(x):sum():backward() end)
      assert.is_true(#calls:with("kernel") + #calls:with("call", "gemm") < 4 * 100 + 40)
    end)
  end)
end)
