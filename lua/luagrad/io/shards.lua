-- Weights in several files, by the JSON index that gives the file of each name.
local Reading = require("luagrad.io.reading")
local check = require("luagrad.internal.check")
local handle = require("luagrad.internal.handle")
local json = require("luagrad.io.json")
local pairs = require("luagrad.internal.pairs")
local stored = require("luagrad.internal.stored")
local system = require("luagrad.internal.system")
local text = require("luagrad.io.text")
local tree = require("luagrad.internal.tree")

local shards = {}

local FORMAT = { name = "an index of shards", max_mib = 64, remedy = "save it as UTF-8" }
local SHARD_FORMATS = { safetensors = true, pytorch = true }

---@param source luagrad.Source
---@return table<string, string> map The file of each name
---@return string[] files
local function read_index(source)
  local index, files = json.decode(source, text.read(source, FORMAT), "it", false), {}
  local map = type(index) == "table" and index.weight_map or nil
  if type(map) ~= "table" or #map > 0 then
    source:fail("it has no weight_map, as an index of shards does; lg.data.read_json reads JSON")
  end
  ---@cast map -nil
  for _, file in pairs(map) do
    local is_beside = type(file) == "string" and not file:find("[/\\:%z]")
    if not (is_beside and SHARD_FORMATS[Reading.format_of(file)]) then
      source:fail("its shard %s is not a file of weights beside it", check.describe(file))
    end
    files[file] = true
  end
  return map, tree.keys(files)
end

---@param source luagrad.Source
---@param _ any
---@param reading luagrad.Reading
---@return table<string, luagrad.Tensor>
function shards.read(source, _, reading)
  local map, files = read_index(source)
  local folder, tensors = source.name:match("^.*[/\\]") or "", {}
  for _, file in ipairs(files) do
    local probe, problem = system.open(folder .. file, "rb")
    if not (probe and probe:close()) then source:fail("cannot open its shard %s", problem) end
    local shard = reading:load(folder .. file)
    for name, x in pairs(type(shard) == "table" and not stored.is(shard) and shard or { false }) do
      if type(name) ~= "string" or not (handle.is_tensor(x) or stored.is(x)) then
        source:fail("its shard %s holds more than tensors by name", file)
      end
      if map[name] == file or not (map[name] or tensors[name]) then tensors[name] = x end
    end
  end
  for _, name in ipairs(tree.keys(map)) do
    if not tensors[name] then source:fail("%s lacks %s", map[name], check.describe(name)) end
  end
  return tensors
end

return shards
