-- From batch x time ids to a score for each next character, by an LSTM.
local nn = require("luagrad").nn

local Model = nn.module("CharacterLSTM")

---@param sizes { characters: integer, width: integer, layers: integer }
function Model:init(sizes)
  self.embedding = nn.Embedding(sizes.characters, sizes.width)
  self.lstm = nn.LSTM(sizes.width, sizes.width, { num_layers = sizes.layers })
  self.head = nn.Linear(sizes.width, sizes.characters)
end

---@param ids luagrad.Tensor
---@return luagrad.Tensor
function Model:forward(ids)
  local outputs = self.lstm(self.embedding(ids:t()))
  return self.head(outputs):transpose(1, 2)
end

return Model
