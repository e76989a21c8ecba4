-- Random draws that depend on a key and a number alone, and so not on which thread makes them, nor
-- on what was drawn before.
local bit = require("bit")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local finally = require("luagrad.internal.finally")
local modes = require("luagrad.internal.modes")

local draws = {}

local Bits = ffi.typeof("uint64_t")
local function bits_of(high, low) return Bits(high) * 2 ^ 32 + low end
local STEP = bits_of(0x9e3779b9, 0x7f4a7c15)
local FIRST_FACTOR, SECOND_FACTOR = bits_of(0xbf58476d, 0x1ce4e5b9), bits_of(0x94d049bb, 0x133111eb)
-- LuaJIT keeps the four words of math.random's state in a userdata. A host may have put other
-- functions in their place, whose state cannot be saved, and is then left alone.
local randomseed, LUA_STATE_BYTES = math.randomseed, 32
local lua_state = debug.getinfo(randomseed, "S").what == "C"
  and select(2, debug.getupvalue(randomseed, 1))
if type(lua_state) ~= "userdata" then
  lua_state, randomseed = ffi.new("char[?]", LUA_STATE_BYTES), function(_) end
end

--- Output `number` of SplitMix64 (Steele et al., 2014).
---@param key any A number, or 64 bits
---@param number any
---@return any bits
function draws.hash(key, number)
  local z = Bits(ffi.cast("int64_t", key)) + Bits(ffi.cast("int64_t", number)) * STEP
  z = bit.bxor(z, bit.rshift(z, 30)) * FIRST_FACTOR
  z = bit.bxor(z, bit.rshift(z, 27)) * SECOND_FACTOR
  return bit.bxor(z, bit.rshift(z, 31))
end

--- A key that stands for the state of the global generator, which it leaves alone.
---@return any
function draws.present_key()
  local words = ffi.new("uint64_t[2]")
  engine.random_state(words, words + 1)
  return draws.hash(words[0], words[1] + 1)
end

--- Calls `f(...)` with a generator of its own, or without a seed with the global one.
---@param seed? integer
---@param f function
---@param ... any
---@return any ...
function draws.seeded(seed, f, ...)
  if not seed then return f(...) end
  local bits = ffi.new("int64_t", seed)
  return modes.run(function(context) engine.context_set_generator(context, bits, 0) end, f, ...)
end

--- Calls `f(...)`, in which `draws.restart` may be used, and then puts both generators back.
---@param f function
---@param ... any
---@return any ...
function draws.apart(f, ...)
  local saved = ffi.string(lua_state, LUA_STATE_BYTES)
  local function restore() ffi.copy(lua_state, saved, LUA_STATE_BYTES) end
  return finally(restore, draws.seeded, 0, f, ...)
end

--- Seeds luagrad's generator and math.random.
---@param key any
---@param number integer
function draws.restart(key, number)
  local bits = draws.hash(key, number)
  engine.set_random_state(bits, 0)
  randomseed(tonumber(bit.rshift(bits, 11)) --[[@as integer]])
end

return draws
