-- What the other ranks hold that differs from rank 1's: a buffer that the model writes itself, an
-- extension's state. Rank 1 writes it in the checkpoint for them.
local collectives = require("luagrad.distributed.collectives")
local ffi = require("ffi")
local lg = require("luagrad.internal.api")
local members = require("luagrad.nn.members")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")
local zlib = require("luagrad.io.zlib")

local ranks = {}

--- Every rank's value, in a list; or nothing if they are all alike.
---@param value any
---@return any[]?
local function gather_if_unlike(value)
  local bytes = lg.encode({ value })
  local checksum = tonumber(zlib().crc32_z(0, bytes, #bytes))
  local marks = collectives.all_gather(lg.tensor({ #bytes, checksum }, { dtype = "int64" }))
  if marks:eq(marks[1]):all():item() then return nil end
  local lengths = marks:select(2, 1)
  local padded, values = lg.zeros({ lengths:max():item() }, { dtype = "uint8" }), {}
  ffi.copy(raw.address(padded), bytes, #bytes)
  local all = collectives.all_gather(padded)
  for rank, length in ipairs(lengths:totable()) do
    values[rank] = lg.decode(ffi.string(raw.address(all[rank]), length))[1]
  end
  return values
end

--- What a checkpoint needs besides rank 1's own fields. Every rank must call it.
---@param run luagrad.Run
---@param parts table<string, any> The state_dict of each
---@return table?
function ranks.gather(run, parts)
  if world.size == 1 then return nil end
  local own = { size = world.size, state = gather_if_unlike(run.state), parts = {}, model = {} }
  for _, name in ipairs(tree.keys(parts)) do
    own.parts[name] = gather_if_unlike(parts[name])
  end
  for _, member in ipairs(members.persistent(run.model)) do
    if members.is_buffer(member) then own.model[member.name] = gather_if_unlike(member.value) end
  end
  return own
end

--- Makes a checkpoint this rank's own. With another number of ranks, all take rank 1's.
---@param saved table
function ranks.choose(saved)
  local own = saved.ranks
  if not own or own.size ~= world.size then return end
  saved.state = own.state and own.state[world.rank] or saved.state
  for _, field in ipairs({ "parts", "model" }) do
    for name, values in pairs(own[field]) do
      saved[field][name] = values[world.rank]
    end
  end
end

return ranks
