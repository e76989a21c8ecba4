-- JSON files, such as a published model's settings and vocabulary.
local Source = require("luagrad.io.source")
local define = require("luagrad.internal.define")
local json = require("luagrad.io.json")
local text = require("luagrad.io.text")

---@class luagrad.data
local data = {}

local FORMAT = { name = "a JSON file", max_mib = 64, remedy = "save it as UTF-8" }

--- Reads a JSON file of up to 64 MiB as Lua values. A null becomes nil. The NaN and Infinity
--- that Python writes are read too.
--- ```lua
--- local ok, config = pcall(lg.data.read_json, "config.json")
--- print(ok and config.n_layer or config)
--- ```
---@param path string
---@return any
function data.read_json(path)
  local function read(source) return json.decode(source, text.read(source, FORMAT), "it") end
  return (Source.with_file(path, read))
end

return define.submodule(data)
