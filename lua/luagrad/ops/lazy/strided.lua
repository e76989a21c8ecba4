-- Views with any strides.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")

---@class luagrad.Ops
local ops = {}

--- A view of shape `size`, which skips `storage_offset` elements and then takes `stride[d]` for
--- each step along dimension `d`. Both count the elements of `x` in row-major order, and the view
--- must stay within them. Like `reshape`, it is a copy if the layout of `x` allows no such view.
--- ```lua
--- print(lg.range(1, 6):as_strided({ 4, 3 }, { 1, 1 })) -- sliding windows
--- ```
---@param x luagrad.Tensor
---@param size integer[]
---@param stride integer[]
---@param storage_offset? integer 0 unless given
---@return luagrad.Tensor
function ops.as_strided(x, size, stride, storage_offset)
  check.list(size, "size", check.whole)
  check.list(stride, "stride", check.whole)
  local offset = type(storage_offset) == "nil" and 0
    or check.whole(storage_offset, "storage_offset", 0)
  return engine.as_strided(x, size, stride, offset)
end

define.ops(ops)
