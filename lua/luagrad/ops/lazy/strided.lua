-- Views with any strides.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail

---@class luagrad.Ops
local ops = {}

--- A view of shape `size`, which skips `storage_offset` elements and then takes `stride[d]` for
--- each step along dimension `d`. `x` must be contiguous, and the view must stay within it.
--- ```lua
--- print(lg.range(1, 6):as_strided({ 4, 3 }, { 1, 1 })) -- sliding windows
--- ```
---@param x luagrad.Tensor
---@param size integer[]
---@param stride integer[]
---@param storage_offset? integer Only for an `x` that starts its storage
---@return luagrad.Tensor
function ops.as_strided(x, size, stride, storage_offset)
  check.list(size, "size", check.whole)
  check.list(stride, "stride", check.whole)
  local offset = type(storage_offset) == "nil" and 0
    or check.whole(storage_offset, "storage_offset", 0)
  -- PyTorch counts in the storage, so what would then pick other elements is refused.
  if not engine.is_contiguous(check.tensor(x, "x")) then
    fail("x is not contiguous; give strides for x:contiguous(), or for the tensor that x views")
  end
  if type(storage_offset) ~= "nil" and engine.has_offset(x) then
    fail("x starts inside its storage; give the storage_offset in the tensor that x views")
  end
  return engine.as_strided(x, size, stride, offset)
end

define.ops(ops)
