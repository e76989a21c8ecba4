-- The seed that a program gave, as opposed to one from the system.
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")

local seeding = {}
local given

---@param seed integer
function seeding.restart(seed)
  given = ffi.new("int64_t", seed)
  engine.set_random_state(given, 0)
end

--- The latest argument of `lg.seed`.
---@return integer?
function seeding.given() return tonumber(given) end

--- Whether the next draw depends on that seed alone.
---@return boolean
function seeding.is_just_seeded()
  local words = ffi.new("uint64_t[2]")
  engine.random_state(words, words + 1)
  return words[0] == given and words[1] == 0
end

return seeding
