-- The program of a worker, which has a Lua state of its own.
local lg = require("luagrad")

local C = require("luagrad.io.native")
local collate = require("luagrad.data.collate")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local messages = require("luagrad.io.messages")
local samples = require("luagrad.data.samples")
local serialize = require("luagrad.data.workers.serialize")
local world = require("luagrad.distributed.world")

-- Copies of the data sets' functions count on the C declarations of their modules.
assert(lg.data)

---@param sent table
---@return luagrad.Tensor
local function borrow(sent)
  local address = ffi.cast("void *", sent.address)
  return engine.borrow(address, sent.shape, sent.strides, sent.dtype, "cpu", 0)
end

---@param message any
---@param prepared luagrad.Prepared
local function write(message, prepared)
  messages.write(message, prepared, "a sample", function(x)
    if x.device ~= "cpu" then fail("a worker's samples must be on the CPU, not %s", x.device) end
    local alone = collate.made[x] and x or lg.no_grad(lg.clone, x)
    local is_held = C.lg_message_hold(message, alone._pointer)
    handle.drop(alone)
    return is_held
  end)
end

---@param address any
return function(address)
  local workers = ffi.cast("lg_workers *", address)
  local sent = C.lg_workers_job(workers)
  local job = serialize.decode(ffi.string(sent.bytes, sent.length), borrow)
  if job.world then
    world.rank, world.size, world.has_joined = job.world.rank, job.world.size, true
  end
  local function proceeds() return C.lg_workers_proceed(workers) end
  for message in function() return C.lg_workers_claim(workers) end do
    if message == nil then return end
    local ok, prepared = pcall(samples.prepare, job, tonumber(message.task), proceeds)
    if not prepared then return end
    if ok then
      ok, prepared = pcall(write, message, prepared)
    end
    if not ok then write(message, { problem = tostring(prepared) }) end
    C.lg_workers_post(message)
  end
end
