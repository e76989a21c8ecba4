-- This process's place among the ranks. Loading this starts nothing.
local engine = require("luagrad.internal.engine")

local DEFAULT_TIMEOUT = 1800

local world = { rank = 1, size = 1, has_joined = false }

--- Joins the launcher's job, if there is one. A later call only changes the timeout.
---@param timeout? number
function world.join(timeout)
  if world.has_joined and not timeout then return end
  engine.world_join(timeout or DEFAULT_TIMEOUT)
  world.rank, world.size, world.has_joined = engine.world_rank(), engine.world_size(), true
end

--- This rank among those that share each batch.
---@return { rank: integer, size: integer }
function world.place() return { rank = world.rank, size = world.size } end

--- A rank's share of a batch. If that is empty it repeats a sample, to keep in step.
---@param first integer
---@param length integer
---@param place { rank: integer, size: integer }
---@return integer first
---@return integer length
---@return number weight The number of its own samples, divided by the mean over the ranks
function world.share(first, length, place)
  local before = math.floor(length * (place.rank - 1) / place.size)
  local own = math.floor(length * place.rank / place.size) - before
  return first + before, math.max(own, 1), own * place.size / length
end

--- Adds a whole number to a signature, which the ranks compare before each exchange.
---@param signature integer
---@param value integer
---@return integer
function world.sign(signature, value) return (signature * 257 + value) % 17592186044399 end

return world
