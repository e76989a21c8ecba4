-- One token's work on a long cache, of which little is filled.
local data = require("bench.data")
local lg = require("luagrad")

local HEADS, CAPACITY, WIDTH, FILLED = 4, 32768, 64, 256

---@param value integer
---@return luagrad.Tensor
local function whole(value) return lg.tensor(value, { dtype = "int64", device = data.device }) end

---@param name string
---@param length integer
---@return luagrad.Tensor
local function rows(name, length) return data.uniform(name, { HEADS, length, WIDTH }, -1, 1) end

---@return function, luagrad.Tensor, luagrad.Tensor
local function cache_write()
  local cache = rows("k", CAPACITY)
  local written = cache[{ {}, FILLED }]
  return function(position, row)
    cache[{ {}, position }] = row
    return written
  end,
    whole(FILLED),
    data.uniform("row", { HEADS, WIDTH }, -1, 1)
end

---@return function, luagrad.Tensor, luagrad.Tensor
local function cache_attention()
  local keys, values = rows("k", CAPACITY), rows("v", CAPACITY)
  return function(position, x)
    keys:narrow(2, position, 1):copy_(x)
    values:narrow(2, position, 1):copy_(x)
    return lg.attention(x, keys, values, { key_lengths = position })
  end,
    whole(FILLED),
    rows("x", 1)
end

return {
  { name = "cache_write", make = cache_write, target = { compiled = 1 } },
  { name = "cache_attention", make = cache_attention, target = { eager = 1, compiled = 1 } },
}
