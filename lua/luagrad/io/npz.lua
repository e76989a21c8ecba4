-- NumPy's .npz: a zip archive of .npy files.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local npy = require("luagrad.io.npy")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")
local text = require("luagrad.io.text")
local tree = require("luagrad.internal.tree")
local zip = require("luagrad.io.zip")

local npz = {}

---@param tensors luagrad.Tree
---@param sink luagrad.Sink
---@param file any
---@param path string
function npz.write(tensors, sink, file, path)
  for name, x in pairs(check.table(tensors, "what a .npz file holds")) do
    if type(name) ~= "string" or not handle.is_tensor(x) then
      fail("a .npz file holds only tensors by name; use .safetensors for %s", check.describe(name))
    end
    if #name > 65531 or not text.is_utf8(check.string(name, "a name")) then
      check.refuse(name, "a name", "UTF-8 text of under 64 KiB")
    end
  end
  local members = {}
  for i, name in ipairs(tree.keys(tensors)) do
    local header, x = npy.header(tensors[name]), raw.on_host(tensors[name])
    members[i] = {
      name = name .. ".npy",
      header = header,
      data = raw.address(x),
      length = raw.length(x),
      held = x,
    }
  end
  zip.write(members, sink, file, path)
  for _, member in ipairs(members) do
    handle.drop(member.held)
  end
end

---@param source luagrad.Source
---@param device? string
---@param reading luagrad.Reading
---@return table<string, luagrad.Tensor>
function npz.read(source, device, reading)
  local start, tensors = source:at_most(32), {}
  if not start:find("^PK") then source:refuse("a .npz file", start) end
  local archive = zip.open(source, reading)
  for _, entry in ipairs(archive.entries) do
    if not entry.name:find("%.npy$") then
      local kind = entry.name:find("%.pkl$") and "a pickle, as in a .pt file" or "not a .npy file"
      source:fail("its member %s is %s", check.describe(entry.name), kind)
    end
  end
  local function read_array(member) return npy.read(member, device) end
  for _, entry in ipairs(archive.entries) do
    tensors[entry.name:sub(1, -5)] = archive:read(entry, read_array)
  end
  return tensors
end

return npz
