local Llama = require("examples.llama.model")
local lg = require("luagrad")
local run = require("spec.examples")
local support = require("spec.io.support")

local CONFIG = {
  model_type = "llama",
  hidden_size = 48,
  intermediate_size = 40,
  num_attention_heads = 6,
  num_key_value_heads = 2,
  num_hidden_layers = 2,
  rms_norm_eps = 1e-5,
  vocab_size = 30,
  tie_word_embeddings = true,
}

describe("the Llama example", function()
  it("continues a text from its cache as it scores the whole, compiled and quantized", function()
    lg.seed(1)
    local model = Llama(CONFIG)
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

  it("learns its answers with an adapter over quantized weights, and chats", function()
    local folder, json, vocab = support.folder(), require("luagrad.io.json"), {}
    finally(folder.remove)
    for i, letter in ("usertaniym\n"):gmatch("()(.)") do
      vocab[letter] = i - 1
    end
    local added =
      { { content = "<|im_start|>", special = true }, { content = "<|im_end|>", special = true } }
    local model = { type = "BPE", vocab = vocab, merges = {} }
    folder.write(
      "tokenizer.json",
      json.encode({ model = model, added_tokens = added, decoder = { type = "Fuse" } })
    )
    folder.write("tokenizer_config.json", '{"chat_template": "<|im_start|>"}')
    folder.write("config.json", json.encode(CONFIG))
    lg.seed(1)
    local state = Llama(CONFIG):state_dict()
    state["lm_head.weight"]:div_(4)
    lg.save(folder.root .. "model.safetensors", state)

    local messages = {}
    for i, content in ipairs({ "a", "yes", "a", "maim" }) do
      messages[i] = { role = i % 2 == 1 and "user" or "assistant", content = content }
    end
    local line = json.encode({ messages = messages }) .. "\r\n"
    local common = ("--model %s --bits 8 "):format(folder.root)
    local train = "llama/finetune.lua " .. common .. "--data %s --out %s --epochs 80 --lr 0.01"
    local out = folder.root .. "tuned"
    assert.matches("epoch 80  loss 0%.0%d+\n$", run(train, folder.write("data", line), out))
    local chat = "llama/chat.lua " .. common .. "--adapter %s --temperature 0 --context 48 <%s"
    -- The second answer starts after 45 tokens.
    assert.equal("> yes\n> mai\n> ", run(chat, out, folder.write("typed", "a\na\n")))
    local cut = folder.write("cut", line .. "\n" .. line:sub(1, 30))
    assert.matches("cut, line 3: ", run(train, cut, out))
  end)
end)
