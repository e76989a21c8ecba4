-- luagrad's side of perplexity.py, which gives it a window of ids on each line.
--   luajit bench/perplexity.lua FOLDER BITS
local Llama = require("examples.llama.model")
local lg = require("luagrad")

local model, bits = Llama.load(arg[1]), tonumber(arg[2])
if bits ~= 32 then lg.nn.quantize(model, { bits = bits }) end
for line in io.lines() do
  local list = {}
  for id in line:gmatch("%d+") do
    list[#list + 1] = id + 1
  end
  local half = #list / 2
  print(lg.scope(lg.no_grad, function()
    local ids = lg.tensor(list, { dtype = "int64" })
    local features = model:features(ids:unsqueeze(1))[1]:narrow(1, half + 1, half - 1)
    return lg.cross_entropy(model:scores(features), ids:narrow(1, half + 2, half - 1)):item()
  end))
end
