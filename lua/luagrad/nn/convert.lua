-- Moves a module's tensors to another dtype or device: all of them, or none.
local casts = require("luagrad.internal.casts")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local members = require("luagrad.nn.members")

---@param member luagrad.Member
---@param problem string
local function refuse(member, problem) fail("%s %s; nothing is changed", member.name, problem) end

--- Converts tensors that have one storage, so that they go on sharing it.
---@param group luagrad.Member[]
---@param dtype luagrad.Dtype
---@param device string
---@return luagrad.Tensor[]
local function convert_group(group, dtype, device)
  for _, member in ipairs(group) do
    local op = engine.made_by(member.value)
    if op then refuse(member, ("is the result of %s, not a leaf: detach it"):format(op)) end
    if member.value.device == "meta" and device ~= "meta" then
      refuse(member, "is on meta, with no values")
    end
  end
  local values = #group > 1 and engine.copy_together(members.values(group), dtype, device)
    or { group[1].value:detach():to(dtype):to(device) }
  for i, member in ipairs(group) do
    local loss = casts.loss(member.value, values[i], members.is_buffer(member))
    if loss then refuse(member, loss) end
  end
  return values
end
convert_group = define.op("to", convert_group)

---@param module luagrad.Module
---@param dtype? luagrad.Dtype For the float tensors
---@param device? string By its full name
return define.op("to", function(module, dtype, device)
  local leaves, values, found = {}, {}, members.find(module)
  for _, group in ipairs(members.by_storage(found)) do
    local x = group[1].value
    local wanted, place = check.FLOATS[x.dtype] and dtype or x.dtype, device or x.device
    if dtype and check.is_complex(x) then
      wanted = dtype == "float64" and "complex128" or "complex64"
    end
    -- A module names in `_statistics` the tensors that are too delicate for a half type.
    local statistics = rawget(group[1].owner, "_statistics")
    if dtype and statistics and statistics[group[1].own_name] and dtype ~= "float64" then
      wanted = "float32"
    end
    if group[1].owner._quantized then wanted = x.dtype end
    if wanted ~= x.dtype or place ~= x.device then
      for i, value in ipairs(convert_group(group, wanted, place)) do
        leaves[#leaves + 1], values[#values + 1] = group[i].value, value
      end
    end
  end
  engine.replace_values(leaves, values)
  -- A quantized weight keeps its blocks, and only stands for another dtype.
  for _, member in ipairs(found) do
    if dtype and member.owner._quantized then member.owner.dtype = dtype end
  end
end)
