-- lg.sparse.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local is_sparse = require("luagrad.sparse.tensor").is_sparse

---@class luagrad
---@field sparse luagrad.sparse

--- Products with sparse matrices.
---@class luagrad.sparse
local sparse = {}

--- The product of a sparse matrix and a dense one, in either order.
--- ```lua
--- print(lg.sparse.mm(lg.eye(2):to_sparse(), lg.ones(2, 3)))
--- ```
---@param a luagrad.SparseTensor|luagrad.Tensor
---@param b luagrad.Tensor|luagrad.SparseTensor
---@return luagrad.Tensor
function sparse.mm(a, b)
  if is_sparse(a) then
    return a:matmul(b --[[@as any]])
  end
  if not is_sparse(b) then fail("one of the two must be a sparse matrix") end
  return b:t():matmul(check.tensor(a, "a"):t()):t()
end

return define.submodule(sparse)
