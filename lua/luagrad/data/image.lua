-- Pictures in files.
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local picture = require("luagrad.data.picture")

---@class luagrad.data
local data = {}

local OPTIONS = { channels = picture.check_channels }

--- Reads a PNG or JPEG file upright, as channels x height x width, from 0 to 255. It is uint8, or
--- float32 for a 16-bit PNG, whose stored values are 257 times these. The channels are the file's
--- own, unless `channels` asks for 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA).
--- ```lua
--- local ok, image = pcall(lg.data.read_image, "photo.jpg", { channels = 3 })
--- print(ok and (image / 255):mean() or image)
--- ```
---@param path string
---@param options? { channels?: integer }
---@return luagrad.Tensor
function data.read_image(path, options)
  local channels = check.options(options, OPTIONS).channels
  local function read(source) return picture.read(source, channels) end
  return Source.with_file(path, read):contiguous()
end

return define.submodule(data)
