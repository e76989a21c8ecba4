-- For tokenizer.py: the seconds to encode a text whole, twice, and then line by line.
local tokenizer = require("luagrad").tokenizer.load(arg[1])
local text, lines = require("examples.files").read(arg[2]), {}
for line in text:gmatch("[^\n]+") do
  lines[#lines + 1] = line
end
for _, texts in ipairs({ { text }, { text }, lines }) do
  collectgarbage()
  local start = os.clock()
  for _, one in ipairs(texts) do
    tokenizer:encode(one)
  end
  print(os.clock() - start)
end
