-- From batch x time ids to a score for each next character, by a causal transformer.
local lg = require("luagrad")
local nn = lg.nn

local Block = nn.module("Block")

---@param width integer
---@param heads integer
function Block:init(width, heads)
  self.norm = nn.LayerNorm(width)
  self.attention = nn.MultiheadAttention(width, heads, { batch_first = true })
  self.mlp = nn.Sequential({
    nn.LayerNorm(width),
    nn.Linear(width, 4 * width),
    nn.GELU(),
    nn.Linear(4 * width, width),
  })
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Block:forward(x)
  x = x + self.attention(self.norm(x), { is_causal = true })
  return x + self.mlp(x)
end

local Model = nn.module("CharacterTransformer")

---@param sizes table<"characters"|"width"|"layers"|"heads"|"length", integer>
function Model:init(sizes)
  self.embedding = nn.Embedding(sizes.characters, sizes.width)
  nn.init.normal_(self.embedding.weight, 0, 0.1)
  self.positions = lg.randn(sizes.length, sizes.width) * 0.1
  self.blocks = nn.Sequential({})
  for i = 1, sizes.layers do
    self.blocks[i] = Block(sizes.width, sizes.heads)
  end
  self.head = nn.Sequential({ nn.LayerNorm(sizes.width), nn.Linear(sizes.width, sizes.characters) })
end

---@param ids luagrad.Tensor
---@return luagrad.Tensor
function Model:forward(ids)
  return self.head(self.blocks(self.embedding(ids) + self.positions:narrow(1, 1, ids:size(2))))
end

return Model
