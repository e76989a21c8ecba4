-- Matrix products and determinants.
local FLOATS = require("luagrad.internal.check").FLOATS
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

op("MatMul", "a b", function(_, x, y) return x:matmul(y) end)
op("Det", "x", function(_, x) return lg.linalg.det(x) end)
op("Einsum", "first rest* | equation:string!", function(a, first, ...)
  local y = lg.einsum(a.equation, first, ...)
  return FLOATS[first.dtype] and y or y:to(first.dtype)
end)

op("Gemm", "a b c? | alpha=1 beta=1 transA=0 transB=0", function(a, x, w, bias)
  if w.ndim ~= 2 then fail("B must be a matrix, not of shape %s", w.shape) end
  x, w = a.transA ~= 0 and x.ndim > 1 and x:transpose(-2, -1) or x, a.transB ~= 0 and w or w:t()
  local is_float = FLOATS[x.dtype]
  if is_float and a.alpha == 1 and a.beta == 1 and (not bias or bias.ndim == 1 and #bias == #w) then
    return lg.linear(x, w, bias)
  end
  local function times(y, factor)
    if factor == 1 then return y end
    return (is_float and y or y:to("float64")) * factor
  end
  local y = times(x:matmul(w:t()), a.alpha)
  if bias and a.beta ~= 0 then y = y + times(bias, a.beta) end
  return is_float and y or y:to(x.dtype)
end)

op("GroupedMatMul", "x weights groups bias? | transB=0", function(a, x, w, groups, bias)
  local rows, choices = unpack(op.sized(groups.shape, 2, "the shape of the indices"))
  local at = op.positions(groups)
  w = a.transB ~= 0 and w:transpose(2, 3) or w
  -- Shapes must not depend on the indices, so each row meets every group.
  local all = x:matmul(w)
  all = (bias and all + bias:unsqueeze(2) or all):transpose(1, 2)
  return all:gather(2, at:unsqueeze(3):expand(rows, choices, w:size(3)))
end)
