-- The examples that read users' files, on a GPT-2 small enough to need no download.
local lg = require("luagrad")
local run = require("spec.examples")
local support = require("spec.io.support")

describe("the example", function()
  local folder = support.folder()
  teardown(folder.remove)

  -- "Ġ" spells a space, and "Ã" and "©" the two bytes of "é".
  folder.write(
    "tokenizer.json",
    [[{"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"}, "added_tokens": [{"content": "<|endoftext|>"}],
    "model": {"vocab": {"a":0,"b":1,"Ġ":2,"'":3,"s":4,"Ã":5,"©":6,"ab":7,"Ġab":8,"'s":9},
    "merges": ["a b", "Ġ ab", "' s"]}}]]
  )
  folder.write(
    "config.json",
    [[{"model_type": "gpt2", "n_layer": 1, "n_head": 2, "n_embd": 16,
    "n_positions": 16, "layer_norm_epsilon": 1e-5, "resid_pdrop": 0.1}]]
  )
  lg.seed(1)
  local weights = { ["wte.weight"] = lg.randn(11, 16) / 4, ["wpe.weight"] = lg.zeros(16, 16) }
  for name, sizes in pairs({
    ln_f = { 16 },
    ["h.0.ln_1"] = { 16 },
    ["h.0.ln_2"] = { 16 },
    ["h.0.attn.c_attn"] = { 16, 48 },
    ["h.0.attn.c_proj"] = { 16, 16 },
    ["h.0.mlp.c_fc"] = { 16, 64 },
    ["h.0.mlp.c_proj"] = { 64, 16 },
  }) do
    lg.seed(#name)
    weights[name .. ".weight"] = #sizes == 1 and lg.ones(sizes) or lg.randn(sizes) / 8
    weights[name .. ".bias"] = lg.zeros(sizes[#sizes])
  end
  lg.save(folder.root .. "model.safetensors", weights)

  it("GPT-2 gives the same features with a cache, from one trace for all single tokens", function()
    local model = require("examples.gpt2.model").load(folder.root)
    local ids, cache = lg.randint(1, 11, { 1, 6 }), model:new_cache(8)
    local function features(x, past) return lg.no_grad(model.features, model, x, cache, past) end
    local compiled, runs = require("spec.graph.support").counted(features)
    local function count(past) return lg.tensor(past, { dtype = "int64" }) end
    local parts = { features(ids:narrow(2, 1, 3), count(0)) }
    for past = 3, 5 do
      parts[#parts + 1] = compiled(ids:narrow(2, past + 1, 1), count(past))
    end
    assert.equal(1, runs())
    assert.is_true(lg.allclose(lg.cat(parts, 2), model:features(ids), { atol = 1e-5 }))
  end)

  it("finetune learns a text and resumes exactly, and generate continues it", function()
    -- What follows " ab" depends on what came before it.
    local text = folder.write("text", (" ab's abé"):rep(40))
    local function train(out, steps, start)
      local command =
        "gpt2/finetune.lua --model %s --text %s --out %s --steps %d --length 13 --lr 0.02"
      local output = run(command, folder.root, text, folder.root .. out, steps)
      assert.matches("^" .. start .. ".*step " .. steps .. "  loss %S+\n$", output)
      return support.contents(folder.root .. out .. "/checkpoint.safetensors")
    end
    train("resumed", 8, "step 1 ")
    local resumed = train("resumed", 150, "resuming after step 8\nstep 9 ")
    assert.is_true(train("straight", 150, "step 1 ") == resumed)
    local generate =
      [[gpt2/generate.lua --model %sresumed --prompt " ab's" --temperature 0 --tokens %d]]
    assert.equal(" ab's abé ab's abé\n", run(generate, folder.root, 8))
    assert.matches("over the model's 16", run(generate, folder.root, 16))
  end)

  it("regression finds the line in a spreadsheet's file", function()
    local lines = { "Prices", "name;rooms;age;price", "gap;;1;1" }
    for i = 1, 30 do
      lines[#lines + 1] = ("flat;%d;%d;%.1f")
        :format(i % 4, i, 7 + 3 * (i % 4) - i / 2)
        :gsub("%.", ",")
    end
    local output =
      run("regression.lua --csv %s", folder.write("a.csv", table.concat(lines, "\r\n")))
    assert.matches(
      "30 rows, leaving out 1 with blanks\nprice = 7\n  +3 * rooms\n  -0.5 * age\n",
      output,
      1,
      true
    )
    assert.is_true(tonumber(output:match("held%-out error ([^,]+)")) < 1e-3, output)
  end)
end)
