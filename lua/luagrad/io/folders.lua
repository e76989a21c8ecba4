-- What a folder holds.
local C = require("luagrad.internal.native")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")

local folders = {}

--- The names of its files and folders, in the order of their bytes, and the set of the folders.
---@param path string
---@return string[] names
---@return table<string, true?> is_folder
function folders.list(path)
  local size, names, is_folder = ffi.new("size_t[1]"), {}, {}
  local entries = C.lg_list_folder(path, size)
  if entries == nil then fail("cannot list %s: %s", path, ffi.string(C.lg_error_message())) end
  ffi.gc(entries --[[@as any]], C.lg_free)
  for kind, name in ffi.string(entries, size[0]):gmatch("(.)(%Z*)%z") do
    names[#names + 1], is_folder[name] = name, kind == "d" or nil
  end
  table.sort(names)
  return names, is_folder
end

return folders
