-- Pictures in files.
local define = require("luagrad.internal.define")
local memory = require("luagrad.io.memory")
local picture = require("luagrad.data.picture")

---@class luagrad.data
local data = {}

local OPTIONS = { channels = picture.check_channels, size = memory.check_size }

--- Reads a PNG or JPEG file upright, as channels x height x width, from 0 to 255. It is uint8, or
--- float32 for a 16-bit PNG, whose stored values are 257 times these. The channels are the file's
--- own, unless `channels` asks for 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA). In place of a
--- path it takes the file's bytes, as `lg.decode` does.
--- ```lua
--- local ok, image = pcall(lg.data.read_image, "photo.jpg", { channels = 3 })
--- print(ok and (image / 255):mean() or image)
--- ```
---@param path string|luagrad.Bytes
---@param options? { channels?: integer, size?: integer }|integer
---@return luagrad.Tensor
function data.read_image(path, options)
  options = memory.options(path, options, OPTIONS)
  local function read(source) return picture.read(source, options.channels) end
  return memory.with_input(path, options.size, read):contiguous()
end

return define.submodule(data)
