-- Sound in files.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local memory = require("luagrad.io.memory")
local sound = require("luagrad.data.sound")

---@class luagrad.data
local data = {}

local OPTIONS = {
  start = function(value, name) check.whole(value, name, 1) end,
  frames = function(value, name) check.whole(value, name, 0) end,
  size = memory.check_size,
}

--- Reads a WAV file of integers or floats as channels x frames, in float32. Integers are scaled to
--- run from -1 to 1. With `start` and `frames`, it reads at most so many frames, from that one on.
--- In place of a path it takes the file's bytes, as `lg.decode` does.
--- ```lua
--- local ok, samples, rate = pcall(lg.data.read_wav, "speech.wav", { frames = 16000 })
--- print(ok and samples:size(2) / rate or samples)
--- ```
---@param path string|luagrad.Bytes
---@param options? { start?: integer, frames?: integer, size?: integer }|integer
---@return luagrad.Tensor samples
---@return integer rate Frames a second
function data.read_wav(path, options)
  options = memory.options(path, options, OPTIONS)
  return memory.with_input(
    path,
    options.size,
    function(source) return sound.read(source, options.start, options.frames) end
  )
end

return define.submodule(data)
