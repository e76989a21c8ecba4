local handle = require("luagrad.internal.handle")
local scope = require("luagrad.internal.scope")

--- `x = step(x, i)` for `i` from 1 to `count`, inside an op. Each round's temporaries, and the
--- result of the round before, are dropped at once, so memory does not grow with the rounds.
---@param x luagrad.Tensor? It stays the caller's
---@param count integer
---@param step fun(x: luagrad.Tensor, i: integer): luagrad.Tensor
---@return luagrad.Tensor
return function(x, count, step)
  local first = x
  for i = 1, count do
    local y = scope.drop_temporaries(handle.temporary_count, step(x --[[@as any]], i))
    if not rawequal(x, first) and not rawequal(x, y) then handle.drop(x) end
    x = y
  end
  return x --[[@as luagrad.Tensor]]
end
