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

--- Adds a whole number to a signature, which the ranks compare before each exchange.
---@param signature integer
---@param value integer
---@return integer
function world.sign(signature, value) return (signature * 257 + value) % 17592186044399 end

return world
