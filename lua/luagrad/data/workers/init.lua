-- Threads that prepare the batches of a pass ahead of it. thread.lua is their side.
local C = require("luagrad.io.native")
local collector = require("luagrad.internal.collector")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local messages = require("luagrad.io.messages")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")
local serialize = require("luagrad.data.workers.serialize")

ffi.cdef([[
void *luagrad_newstate(void) asm("luaL_newstate");
void luagrad_openlibs(void *) asm("luaL_openlibs");
int luagrad_cpcall(void *, void *, void *) asm("lua_cpcall");
int luagrad_loadstring(void *, const char *) asm("luaL_loadstring");
int luagrad_pcall(void *, int, int, int) asm("lua_pcall");
const char *luagrad_tolstring(void *, int, size_t *) asm("lua_tolstring");
void luagrad_close(void *) asm("lua_close");
]])

local workers = {}
local expect = messages.expect

-- A Lua state that is closing can no longer look it up.
local close_threads = C.lg_workers_close

local BATCHES_AHEAD_A_THREAD = 2
local CLOSING_SECONDS = 2
-- Roughly what a thread and its Lua state take. It makes abandoned passes due for collection.
local BYTES_A_THREAD = 12 * 2 ^ 20
local PROGRAM = [[package.path, package.cpath = %q, %q
require("luagrad.internal.errors").claim_folder(%q)
return require("luagrad.data.workers.thread")(%s)]]

-- Workers that were in the middle of a long sample when they were closed.
local lingering = {}

-- Ctrl-C interrupts only code that is not the package's, so a wait passes through some.
local allow_interrupt = assert(loadstring("return", "=lg.data.batches"))

---@return any
local function find_lua()
  local api = ffi.new("lg_lua_api")
  for name in ("newstate openlibs cpcall loadstring pcall tolstring close"):gmatch("%S+") do
    local is_found = pcall(function() api[name] = ffi.C["luagrad_" .. name] end)
    if not is_found then fail("workers need a host that exports LuaJIT's functions") end
  end
  return api
end

--- The threads read the tensors of the job where they lie.
---@param job luagrad.Job
---@param message any
local function send(job, message)
  local bytes = serialize.encode(job, "the data set", function(x, variable)
    if x.device ~= "cpu" then
      fail("workers cannot be given %s, which holds a tensor on %s", variable, x.device)
    end
    local plain, strides = x:detach(), {}
    for i = 1, x.ndim do
      strides[i] = tonumber(engine.strides(plain)[i - 1])
    end
    local address = ffi.cast("int64_t", raw.address(plain))
    expect(C.lg_message_hold(message, plain._pointer))
    handle.drop(plain)
    return { address = address, shape = { unpack(x.shape) }, strides = strides, dtype = x.dtype }
  end)
  expect(C.lg_message_write(message, bytes, #bytes))
end

--- Ends the threads, and frees what they had prepared.
---@param threads any
function workers.close(threads)
  if not close_threads(ffi.gc(threads, nil), CLOSING_SECONDS) then lingering[threads] = true end
end

--- Starts `count` threads on the batches from `first` on. Lua's collector closes them, if nothing
--- else does.
---@param job luagrad.Job
---@param first integer
---@param count integer
---@return any threads
function workers.start(job, first, count)
  for threads in pairs(lingering) do
    lingering[threads] = nil
    lingering[threads] = not close_threads(threads, 0) or nil
  end
  count = math.min(count, job.last - first + 1)
  collector.borrow(count * BYTES_A_THREAD)
  local threads = C.lg_workers_new(find_lua(), first, job.last, count * BATCHES_AHEAD_A_THREAD)
  expect(threads ~= nil)
  send(job, C.lg_workers_job(ffi.gc(threads, workers.close)))
  local source, address = debug.getinfo(fail, "S").source, tostring(ffi.cast("int64_t", threads))
  local program = PROGRAM:format(package.path, package.cpath, source, address)
  expect(C.lg_workers_start(threads, count, program))
  return threads
end

--- Waits for what samples.prepare gave for the next batch.
---@param threads any
---@return luagrad.Prepared
function workers.take(threads)
  local message = C.lg_workers_wait(threads)
  while message == nil do
    local failure = C.lg_workers_failure(threads)
    if failure ~= nil then fail("a worker failed: %s", ffi.string(failure)) end
    allow_interrupt()
    message = C.lg_workers_wait(threads)
  end
  local prepared = messages.read(message)
  C.lg_workers_advance(threads)
  return prepared
end
-- A compiled loop would not see the hook that Ctrl-C sets.
jit.off(workers.take)

--- Whether this process is a fork of the one that has the threads.
---@param threads any
---@return boolean
function workers.are_lost(threads) return C.lg_workers_are_lost(threads) end

return workers
