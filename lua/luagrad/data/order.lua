-- The order in which a pass visits its samples. A *slot* is a place in that order, from 1.
local bit = require("bit")
local check = require("luagrad.internal.check")
local draws = require("luagrad.data.draws")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local lg = require("luagrad.internal.api")
local raw = require("luagrad.io.raw")

local order = {}

--- With neither `positions` nor `key`, each slot has the position of its own number.
---@class luagrad.Order
---@field count integer
---@field positions? luagrad.Tensor A dense int64 vector on the CPU
---@field key? luagrad.Tensor For a shuffle that is computed slot by slot

-- A longer shuffle of a data set is not held in memory.
local MAX_LISTED = 2 ^ 20
local FEISTEL_ROUNDS = 6
-- Samples are sorted by length within runs of this many batches.
local BATCHES_A_POOL = 100

--- A Feistel network, applied until the result is in range (Black and Rogaway, 2002).
---@param key integer
---@param count integer
---@param index integer From 0
---@return integer
local function permute(key, count, index)
  local side = math.ceil(math.sqrt(count))
  repeat
    local left, right = math.floor(index / side), index % side
    for round = 1, FEISTEL_ROUNDS do
      local noise = tonumber(bit.rshift(draws.hash(key + round, right), 12))
      left, right = right, (left + noise) % side
    end
    index = left * side + right
  until index < count
  return index
end

---@param self luagrad.Order
---@param slot integer
---@return integer
function order.position(self, slot)
  if self.key then return permute(self.key:item(), self.count, slot - 1) + 1 end
  if not self.positions then return slot end
  return tonumber(ffi.cast("int64_t *", raw.address(self.positions))[slot - 1]) --[[@as integer]]
end

---@param count integer
---@param may_be_unlisted boolean
---@return luagrad.Order
function order.shuffled(count, may_be_unlisted)
  if may_be_unlisted and count > MAX_LISTED then
    return { count = count, key = lg.randint(0, 2 ^ 52, { 1 }) }
  end
  return { count = count, positions = lg.randperm(count) }
end

--- A vector on the CPU with a value for each sample, from a tensor or a list.
---@param values any
---@param name string
---@param count integer
---@return luagrad.Tensor
function order.vector(values, name, count)
  if not lg.is_tensor(values) then
    values = lg.tensor(check.list(values, name, check.number), { dtype = "float64" })
  end
  if values.ndim ~= 1 or #values ~= count then
    fail("%s must have a value for each of the %d samples, not shape %s", name, count, values.shape)
  end
  return values:detach():to("cpu"):to("float64")
end

--- Weights that give each label the same total.
---@param labels luagrad.Tensor
---@return number[]
function order.balance(labels)
  local list, counts = labels:totable(), {}
  for _, label in ipairs(list) do
    counts[label] = (counts[label] or 0) + 1
  end
  for i, label in ipairs(list) do
    list[i] = 1 / counts[label]
  end
  return list
end

--- `count` draws with replacement.
---@param weights luagrad.Tensor
---@param count integer
---@return luagrad.Order
function order.weighted(weights, count)
  if count == 0 then return { count = 0 } end
  if #weights == 0 or weights:eq(0):all():item() then fail("no sample has a weight above 0") end
  return { count = count, positions = lg.multinomial(weights, count, { replacement = true }) }
end

--- Puts samples of like lengths in the same batch. A random order stays random: it is sorted only
--- within pools, and then its whole batches are shuffled.
---@param self luagrad.Order
---@param lengths luagrad.Tensor
---@param size integer
---@return luagrad.Order
function order.by_length(self, lengths, size)
  local count = self.count
  if not self.positions then
    return { count = count, positions = lengths:narrow(1, 1, count):argsort() }
  end
  local positions, whole = self.positions:narrow(1, 1, count), count - count % size
  if whole == 0 then return self end
  -- The short batch keeps its random members, or it would always hold the longest samples.
  local pools = positions:narrow(1, 1, whole):split(math.min(size * BATCHES_A_POOL, whole))
  for i, pool in ipairs(pools) do
    pools[i] = pool[lengths[pool]:argsort()]
  end
  local batches = lg.cat(pools):reshape(-1, size)
  local shuffled = batches[lg.randperm(#batches)]:flatten()
  local rest = count > whole and positions:narrow(1, whole + 1, count - whole) or nil
  return { count = count, positions = lg.cat({ shuffled, rest }) }
end

return order
