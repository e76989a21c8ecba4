-- A step is a greedy continuation by GPT-2, with made-up weights of the published sizes.
local data = require("bench.data")
local lg = require("luagrad")
local pairs = require("luagrad.internal.pairs")

local PROMPT, TOKENS, WIDTH, LAYERS, VOCABULARY = 8, 32, 768, 12, 50257
local LAYER = {
  ln_1 = { WIDTH },
  ["attn.c_attn"] = { WIDTH, 3 * WIDTH },
  ["attn.c_proj"] = { WIDTH, WIDTH },
  ln_2 = { WIDTH },
  ["mlp.c_fc"] = { WIDTH, 4 * WIDTH },
  ["mlp.c_proj"] = { 4 * WIDTH, WIDTH },
}

---@return function
local function make()
  local weights = {}
  local function add(name, ...) weights[name] = data.uniform(name, ...) end
  local function add_layer(name, shape)
    local centre = #shape == 1 and 1 or 0
    add(name .. ".weight", shape, centre - 0.05, centre + 0.05)
    add(name .. ".bias", { shape[#shape] }, -0.05, 0.05)
  end
  add("wte.weight", { VOCABULARY, WIDTH }, -0.05, 0.05)
  add("wpe.weight", { 1024, WIDTH }, -0.05, 0.05)
  add_layer("ln_f", { WIDTH })
  for layer = 0, LAYERS - 1 do
    for name, shape in pairs(LAYER) do
      add_layer(("h.%d.%s"):format(layer, name), shape)
    end
  end
  local config = { n_layer = LAYERS, n_head = 12, n_embd = WIDTH, layer_norm_epsilon = 1e-5 }
  local model = require("examples.gpt2.model")(config, weights):eval()
  local prompt = data.labels("prompt", { PROMPT }, VOCABULARY)
  local cache = model:new_cache(PROMPT + TOKENS)
  local start = lg.tensor(0, { dtype = "int64", device = data.device })

  return function()
    local ids, past = {}, start
    for i = 1, TOKENS do
      ids[i], past = model:next_id(ids[i - 1] or prompt, cache, past, 0)
    end
    return (lg.cat(ids, 1) - 1):to("float32")
  end
end

return {
  {
    name = "gpt2",
    make = make,
    target = { eager = 1.3, compiled = 1.3 },
    bytes = TOKENS * 4 * WIDTH * (12 * WIDTH * LAYERS + VOCABULARY),
  },
}
