-- JSON files, such as a published model's settings and vocabulary.
local Source = require("luagrad.io.source")
local define = require("luagrad.internal.define")
local json = require("luagrad.io.json")

---@class luagrad.data
local data = {}

local MAX_MIB = 64

--- Reads a JSON file of up to 64 MiB as Lua values. A null becomes nil.
--- ```lua
--- local ok, config = pcall(lg.data.read_json, "config.json")
--- print(ok and config.n_layer or config)
--- ```
---@param path string
---@return any
function data.read_json(path)
  return (
    Source.with_file(path, function(source)
      if source.size > MAX_MIB * 2 ^ 20 then
        source:fail("it is over the limit of %d MiB", MAX_MIB)
      end
      return json.decode(source, (source:at_most(source.size):gsub("^\239\187\191", "")), "it")
    end)
  )
end

return define.submodule(data)
