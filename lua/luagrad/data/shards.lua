-- Data sets in tar archives, laid out as WebDataset has them.
local Dataset = require("luagrad.data.dataset")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local json = require("luagrad.io.json")
local npy = require("luagrad.io.npy")
local pairs = require("luagrad.internal.pairs")
local paths = require("luagrad.data.paths")
local picture = require("luagrad.data.picture")
local sound = require("luagrad.data.sound")
local strings = require("luagrad.data.strings")
local tar = require("luagrad.data.tar")
local text = require("luagrad.io.text")
local tree = require("luagrad.internal.tree")

---@class luagrad.data
local data = {}

local TEXT = { name = "text", max_mib = 64, remedy = "save it as UTF-8" }

--- By the last part of a field's name.
---@type table<string, fun(source: luagrad.Source, channels: integer): any>
local DECODERS = {
  cls = function(source)
    local digits = text.read(source, TEXT):match("^%s*(%d+)%s*$")
    return tonumber(digits or source:fail("it is not a class number from 0")) + 1
  end,
  json = function(source) return json.decode(source, text.read(source, TEXT), "it") end,
  npy = function(source) return npy.read(source) end,
  txt = function(source) return text.read(source, TEXT) end,
  wav = function(source) return (sound.read(source)) end,
}
for extension in pairs(picture.EXTENSIONS) do
  DECODERS[extension] = function(source, channels) return picture.read(source, channels) end
end

--- The members that share each key, by their fields, and the keys in order.
---@param members luagrad.TarMember[]
---@return table<string, table<string, luagrad.TarMember>>
---@return string[]
local function group(members)
  local groups, keys = {}, {}
  for _, member in ipairs(members) do
    local name = member.path:reverse():match("^[^/]*"):reverse()
    local field = name:match("^[^.]+%.(.+)$")
    if field then
      local key = member.path:sub(1, -#field - 2)
      if not groups[key] then
        groups[key], keys[#keys + 1] = {}, key
      end
      -- Whether the later file replaces the earlier or is another sample, the archive does not say.
      local earlier = groups[key][field:lower()]
      if earlier and earlier.offset ~= member.offset then
        member.problem = "in the archive twice; give each sample a name of its own"
      end
      groups[key][field:lower()] = member
    end
  end
  return groups, keys
end

--- Raises for a file such as "10.30.jpg", which is meant as a sample but has the field "30.jpg".
---@param source luagrad.Source
---@param members table<string, luagrad.TarMember> That have none of `fields`
---@param fields string[]
local function check_is_stray(source, members, fields)
  local wanted = (";%s;"):format(table.concat(fields, ";"):lower())
  for _, field in ipairs(tree.keys(members)) do
    if wanted:find((";%s;"):format(field:match("[^.]*$")), 1, true) then
      local format = "%q has the field %s, since a sample's name ends at its first dot; rename it"
      source:fail(format, members[field].path, field)
    end
  end
end

--- For each sample, an entry for each of `fields`: the member's offset, size and path.
---@param source luagrad.Source
---@param fields string[]
---@return string[]
local function index(source, fields)
  local groups, keys = group(tar.list(source))
  local entries = {}
  for _, key in ipairs(keys) do
    local found, lacking = {}, nil
    for _, choices in ipairs(fields) do
      local member
      for field in choices:lower():gmatch("[^;]+") do
        member = member or groups[key][field]
      end
      if member and member.problem then source:fail("%q is %s", member.path, member.problem) end
      lacking = lacking or not member and choices
      found[#found + 1] = member
        and ("%.0f %.0f %s"):format(member.offset, member.size, member.path)
    end
    if lacking and #found > 0 then source:fail("the sample %q has no %s", key, lacking) end
    if lacking then check_is_stray(source, groups[key], fields) end
    for _, entry in ipairs(found) do
      entries[#entries + 1] = entry
    end
  end
  if #entries == 0 and #keys > 0 then
    local known = table.concat(tree.keys(groups[keys[1]]), ", ")
    source:fail("no sample has the field %s; the first has %s", fields[1], known)
  end
  return entries
end

---@param shard string
---@param fields string[]
---@param channels integer
---@return luagrad.Dataset
local function open(shard, fields, channels)
  local entries = Source.with_file(shard, function(source) return index(source, fields) end)
  local packed, width = strings.pack(entries), #fields
  local function member(i, field)
    local entry = strings.get(packed, (i - 1) * width + field)
    local offset, size, path = entry:match("^(%d+) (%d+) (.*)$")
    return offset + 0, size + 0, path
  end
  local function read(i)
    local values = {}
    Source.with_file(shard, function(file)
      for field = 1, width do
        local offset, size, path = member(i, field)
        file:seek(offset)
        file:need(size, path)
        local source = Source.new(shard .. ": " .. path, size, file.fetch)
        function source.move(position) file:seek(offset + position) end
        local decode = DECODERS[(path:match("%.(%w+)$") or ""):lower()]
        values[field] = decode and decode(source, channels)
        if not decode then values[field] = source:string(source.size, "it") end
      end
    end)
    return unpack(values, 1, width)
  end
  return Dataset._new(
    #entries / width,
    read,
    function(i) return shard .. ": " .. select(3, member(i, 1)) end
  )
end

--- A data set of tar archives, in which the files of a sample share their name up to its first dot:
--- `0017.jpg` and `0017.cls`. A sample has a value for each of `fields`, where `"jpg;png"` takes
--- either. Pictures, `wav` and `npy` are tensors, `cls` is its number plus 1, and `json` is Lua
--- values. Any other is a string. Pictures have 3 `channels` unless given.
--- ```lua
--- local ok, pictures = pcall(lg.data.tar_shards, "train-{000..127}.tar", { "jpg;png", "cls" })
--- print(ok and pictures.count or pictures)
--- ```
---@param path string|string[] `{000..127}` in it stands for each of those numbers
---@param fields string[]
---@param options? { channels?: integer }
---@return luagrad.Dataset
function data.tar_shards(path, fields, options)
  local channels = check.options(options, { channels = picture.check_channels }).channels or 3
  check.whole(#check.list(fields, "fields", check.string), "the number of fields", 1, 1000)
  local shards = {}
  for i, shard in ipairs(paths.expand(path)) do
    shards[i] = open(shard, fields, channels)
  end
  return Dataset._join(shards)
end

return define.submodule(data)
