local Llama = require("examples.llama.model")
local lg = require("luagrad")

describe("the Llama example", function()
  it("continues a text from its cache as it scores the whole, compiled and quantized", function()
    lg.seed(1)
    local model = Llama({
      hidden_size = 48,
      intermediate_size = 40,
      num_attention_heads = 6,
      num_key_value_heads = 2,
      num_hidden_layers = 2,
      rms_norm_eps = 1e-5,
      vocab_size = 30,
      tie_word_embeddings = true,
    })
    local ids = lg.randint(1, 30, { 14 })
    for _ = 1, 2 do
      local expected = lg.no_grad(model, ids:unsqueeze(1))[1]
      local cache, step = model:new_cache(16), lg.compile(model.next_scores)
      local scores, past =
        model:next_scores(ids:narrow(1, 1, 11), cache, lg.tensor(0, { dtype = "int64" }))
      assert(lg.allclose(scores, expected[11], { atol = 2e-3 }))
      for i = 12, 14 do
        scores, past = step(model, ids:narrow(1, i, 1), cache, past)
        assert(lg.allclose(scores, expected[i], { atol = 2e-3 }))
      end
      lg.nn.quantize(model, { bits = 4 })
    end
  end)
end)
