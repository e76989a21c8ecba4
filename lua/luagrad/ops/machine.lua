-- Threads, devices and memory.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local collector = require("luagrad.internal.collector")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")

---@class luagrad
local lg = require("luagrad.internal.api")
---@class luagrad.Functions
local functions = {}
--- NVIDIA's GPUs. `to("cuda")` moves a tensor or a model to one.
---@class luagrad.cuda
local cuda = {}

--- The release, as "major.minor.patch".
---@type string
lg.version = engine.version()

--- Sets how many threads the CPU's kernels use. No result depends on it.
--- ```lua
--- lg.set_threads(lg.get_threads())
--- ```
---@param threads integer
function functions.set_threads(threads) engine.set_threads(check.whole(threads, "threads", 1)) end

--- How many threads the CPU's kernels use.
--- ```lua
--- print(lg.get_threads())
--- ```
---@return integer
function functions.get_threads() return engine.threads() end

--- Takes fused kernels from a folder that `luagrad ship` has filled, so that compiled functions
--- need no C compiler. It serves the whole process. If the folder has none from this version for
--- this machine, it warns and gives false, and the program runs as it would without them.
--- ```lua
--- if os.getenv("MY_KERNELS") then lg.use_kernels(os.getenv("MY_KERNELS")) end
--- ```
---@param folder string
---@return boolean
function functions.use_kernels(folder)
  check.string(folder, "the folder")
  -- `luagrad ship` is about to replace them.
  if engine.is_collecting_kernels() or C.lg_use_kernels(folder) then return true end
  local cause = ffi.string(C.lg_error_message())
  io.stderr:write((errors.blame()), "warning: use_kernels: ", cause, "\n")
  return false
end

--- A device's memory in bytes: `live` in tensors, the `peak` of that, and `cached` for reuse.
--- Tensors that Lua has yet to collect count as live.
--- ```lua
--- print(lg.memory("cpu").live)
--- ```
---@param device? string The CPU unless given
---@return { live: integer, peak: integer, cached: integer }
function functions.memory(device)
  local use = ffi.new("lg_memory_use") --[[@as table]]
  engine.memory(device, use)
  return { live = tonumber(use.live), peak = tonumber(use.peak), cached = tonumber(use.cached) }
end

--- Collects garbage, and starts the peak of `lg.memory` again from what is still live.
--- ```lua
--- lg.reset_peak_memory("cpu")
--- ```
---@param device? string The CPU unless given
function functions.reset_peak_memory(device)
  collector.collect()
  engine.reset_peak_memory(device)
end

--- Collects garbage, and gives a device's cached memory back to the system.
--- ```lua
--- lg.empty_cache("cpu")
--- ```
---@param device? string The CPU unless given
function functions.empty_cache(device)
  collector.collect()
  engine.empty_cache(device)
end

--- Whether there is a GPU that luagrad can use. Asking for the device "cuda" says why not.
--- ```lua
--- print(lg.cuda.is_available() and "cuda" or "cpu")
--- ```
---@return boolean
function cuda.is_available() return C.lg_find_device("cuda") ~= nil end

--- Waits for a GPU to finish what it was given, and raises any error that it met.
--- ```lua
--- if lg.cuda.is_available() then lg.cuda.synchronize() end
--- ```
---@param device? string "cuda" unless given
function cuda.synchronize(device) engine.synchronize(type(device) == "nil" and "cuda" or device) end

--- Synchronises a GPU, and gives the time in seconds, by its own clock, when its work was done.
--- ```lua
--- if lg.cuda.is_available() then print(lg.cuda.clock()) end
--- ```
---@param device? string "cuda" unless given
---@return number
function cuda.clock(device)
  local seconds = ffi.new("double[1]")
  engine.read_clock(type(device) == "nil" and "cuda" or device, seconds)
  return seconds[0]
end

--- Lets float32 matrix products and convolutions round their inputs to TF32, which has 11 bits of
--- precision, to run on the tensor cores. Off at first.
--- ```lua
--- lg.cuda.set_tf32(false)
--- ```
---@param allowed boolean
function cuda.set_tf32(allowed) engine.set_tf32(check.boolean(allowed, "allowed")) end

define.functions(functions)
lg.cuda = define.submodule(cuda)
