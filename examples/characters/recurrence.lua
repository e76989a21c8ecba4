-- From batch x time ids to a score for each next character, by gated linear recurrences. The gates
-- depend only on the input, so one linear_scan covers the whole sequence.
local lg = require("luagrad")
local nn = lg.nn

local Block = nn.module("Block")

---@param width integer
function Block:init(width)
  self.gates = nn.Sequential({ nn.RMSNorm(width), nn.Linear(width, 3 * width) })
  self.output = nn.Linear(width, width)
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
function Block:forward(x)
  local forget, candidate, gate = unpack(self.gates(x):chunk(3, -1))
  local kept = forget:sigmoid()
  local memory = lg.linear_scan(kept, (1 - kept) * candidate, 2)
  return x + self.output(memory * gate:silu())
end

---@param sizes { characters: integer, width: integer, layers: integer }
---@return luagrad.Module
return function(sizes)
  local layers = { nn.Embedding(sizes.characters, sizes.width) } ---@type any[]
  for i = 1, sizes.layers do
    layers[i + 1] = Block(sizes.width)
  end
  layers[#layers + 1] = nn.RMSNorm(sizes.width)
  layers[#layers + 1] = nn.Linear(sizes.width, sizes.characters)
  return nn.Sequential(layers)
end
