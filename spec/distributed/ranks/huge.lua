-- Tensors of more than 2^31 elements. Two ranks need 13 GB between them.
local lg = require("luagrad")
local distributed = lg.distributed
local rank, size, length = distributed.rank(), distributed.size(), 2 ^ 31 + 5

local x = lg.full({ length }, rank, { dtype = "uint8" })
x[-1] = 10 * rank
local function check(y, value)
  local rest = y:narrow(1, 1, length - 1)
  assert(y[-1]:item() == 10 * value and rest:min():item() == value and rest:max():item() == value)
end
lg.scope(function() check(distributed.all_reduce(x), size * (size + 1) / 2) end)
lg.scope(function() check(distributed.broadcast(x, size), size) end)
lg.empty_cache()
local rows = distributed.all_gather(x)
for r = 1, size do
  check(rows[r], r)
end
print("all checks passed")
