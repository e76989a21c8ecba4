-- SmolLM2-135M's sizes with made-up weights, at four widths. A step is a prompt, or one more token.
-- BENCH_LLAMA_CONFIG names the config.json of another model.
local Llama = require("examples.llama.model")
local data = require("bench.data")
local lg = require("luagrad")

local PROMPT, LONG_PROMPT = 128, 2048
local WIDTHS =
  { { "f32", "float32" }, { "bf16", "bfloat16" }, { "q8", "float32", 8 }, { "q4", "float32", 4 } }

--- Weights are whole numbers times 2^-8. Each block of 32 starts with -8 and has a 7 at most, so
--- every width holds them almost exactly.
---@param config table
---@param dtype luagrad.Dtype
---@param bits? integer
---@return Llama
local function make_model(config, dtype, bits)
  local model = Llama(config, { dtype = dtype, device = data.device }):eval():requires_grad_(false)
  for name, weight in model:named_parameters() do
    if weight.ndim == 2 then
      lg.scope(function()
        weight:copy_(data.uniform(name, weight.shape, -7, 7.49):round() / 256)
        weight:reshape(-1, 32):select(2, 1):fill_(-8 / 256)
      end)
    end
  end
  if bits then lg.nn.quantize(model, { bits = bits }) end
  return model
end

---@param width table
---@param cached integer How many tokens come before the step's
---@param fresh integer
---@return function
local function make(width, cached, fresh)
  local config = lg.data.read_json(os.getenv("BENCH_LLAMA_CONFIG") or "bench/cases/llama.json")
  local model = make_model(config, width[2], width[3])
  local text = data.labels("text", { cached + fresh }, config.vocab_size)
  local cache, past =
    model:new_cache(#text), lg.tensor(0, { dtype = "int64", device = data.device })
  for first = 1, cached, PROMPT do
    past = select(2, model:next_scores(text:narrow(1, first, PROMPT), cache, past))
  end
  local ids = text:narrow(1, cached + 1, fresh)
  return function()
    local scores = model:next_scores(ids, cache, past):narrow(1, 1, 64):to("float32")
    return unpack(scores:split(16, 1))
  end
end

local cases = {}
for _, width in ipairs(WIDTHS) do
  for _, work in ipairs({
    { "prompt", 0, PROMPT },
    { "token", PROMPT, 1 },
    { "late", LONG_PROMPT, 1 },
  }) do
    cases[#cases + 1] = {
      name = ("llama_%s_%s"):format(width[1], work[1]),
      make = function() return make(width, work[2], work[3]) end,
      target = { compiled = 1 },
      -- llama.cpp rounds its cache to float16, and a quantized product's input to 8 bits.
      tolerance = 0.03,
    }
  end
end
return cases
