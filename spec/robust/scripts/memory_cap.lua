-- luajit spec/robust/scripts/memory_cap.lua WORK MIB
-- Does some work with only so much address space to spare, and again when more has been freed.
local ffi = require("ffi")
local lg = require("luagrad")
local process = require("spec.robust.support.process")

ffi.cdef("void *malloc(size_t bytes); void free(void *block);")

local MIB = 2 ^ 20
local WORK = {
  threads = function() return lg.zeros(2 ^ 21):exp():sum():item() == 2 ^ 21 end,
  matrix = function() return lg.linalg.inv(lg.eye(3) * 2):sum():item() == 1.5 end,
  batch = function()
    return lg.linalg.inv(lg.eye(32):expand({ 64, 32, 32 }) * 2):sum():item() == 1024
  end,
  large = function() return lg.linalg.inv(lg.eye(1024) * 2):sum():item() == 512 end,
}

process.attempt("the work", 60)
lg.set_threads(16)
assert(lg.linalg)
local ballast = ffi.C.malloc(320 * MIB)
process.limit_memory(tonumber(arg[2]) * MIB)
local ok, outcome = pcall(WORK[arg[1]])
assert(outcome == true or not ok and outcome:find("out of memory"), outcome)
ffi.C.free(ballast)
assert(WORK[arg[1]]())
print(ok)
