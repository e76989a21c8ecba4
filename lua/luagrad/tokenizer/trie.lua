-- A trie of bytes, in two flat tables, so that a large vocabulary is few objects to collect.

--- A node is a number, and the root is 0. `edges[node + byte]` is the node after one more byte.
---@class luagrad.tokenizer.Trie
---@field edges table<integer, integer>
---@field values table<integer, any> By node
---@field last integer The newest node
local Trie = {}
Trie.__index = Trie

---@return luagrad.tokenizer.Trie
function Trie.new() return setmetatable({ edges = {}, values = {}, last = 0 }, Trie) end

--- The node that a key leads to, made if need be.
---@param key string
---@return integer
function Trie:node(key)
  local edges, node = self.edges, 0
  for i = 1, #key do
    local edge = node + key:byte(i)
    if not edges[edge] then
      self.last = self.last + 256
      edges[edge] = self.last
    end
    node = edges[edge]
  end
  return node
end

---@param key string
---@param value any
function Trie:add(key, value) self.values[self:node(key)] = value end

--- The longest key that goes on from `node` with the text at the offset `at`.
---@param text string
---@param at integer
---@param node integer
---@return any value
---@return integer ending
function Trie:longest(text, at, node)
  local edges, values, value, ending = self.edges, self.values, nil, at
  for i = at + 1, #text do
    node = edges[node + text:byte(i)]
    if not node then break end
    if values[node] then
      value, ending = values[node], i
    end
  end
  return value, ending
end

return Trie
