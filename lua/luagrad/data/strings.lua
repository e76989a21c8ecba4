-- A long list of strings in two tensors, which workers share and Lua's collector need not walk.
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local raw = require("luagrad.io.raw")
local scope = require("luagrad.internal.scope")

local strings = {}

---@alias luagrad.Strings { bytes: luagrad.Tensor, ends: luagrad.Tensor }

---@param list string[]
---@return luagrad.Strings
function strings.pack(list)
  local text, ends = table.concat(list), ffi.new("int64_t[?]", #list + 1)
  for i, item in ipairs(list) do
    ends[i] = ends[i - 1] + #item
  end
  return scope.keep({
    bytes = engine.from_host(text .. "\0", { #text + 1 }, "uint8"),
    ends = engine.from_host(ends, { #list + 1 }, "int64"),
  })
end

---@param packed luagrad.Strings
---@param i integer
---@return string
function strings.get(packed, i)
  local ends = ffi.cast("int64_t *", raw.address(packed.ends))
  local bytes = ffi.cast("char *", raw.address(packed.bytes))
  return ffi.string(bytes + ends[i - 1], ends[i] - ends[i - 1])
end

return strings
