-- Sound in files.
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local sound = require("luagrad.data.sound")

---@class luagrad.data
local data = {}

local OPTIONS = {
  start = function(value, name) check.whole(value, name, 1) end,
  frames = function(value, name) check.whole(value, name, 0) end,
}

--- Reads a WAV file of integers or floats as channels x frames, in float32. Integers are scaled to
--- run from -1 to 1. With `start` and `frames`, it reads at most so many frames, from that one on.
--- ```lua
--- local ok, samples, rate = pcall(lg.data.read_wav, "speech.wav", { frames = 16000 })
--- print(ok and samples:size(2) / rate or samples)
--- ```
---@param path string
---@param options? { start?: integer, frames?: integer }
---@return luagrad.Tensor samples
---@return integer rate Frames a second
function data.read_wav(path, options)
  options = check.options(options, OPTIONS)
  return Source.with_file(
    path,
    function(source) return sound.read(source, options.start, options.frames) end
  )
end

return define.submodule(data)
