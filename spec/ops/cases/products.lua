-- Matrix products and contractions.
local plain = require "spec.ops.support.plain"

local build, sum = plain.build, plain.sum

-- A reference from labels, one string an input and then the result's: a sum over all positions.
local function contraction(...)
  local labels = { ... }
  local kept = table.remove(labels)
  return function(...)
    local arrays, sizes, summed = { ... }, {}, ""
    for k, own in ipairs(labels) do
      for dim, label in own:gmatch "()(.)" do
        if not sizes[label] and not kept:find(label) then summed = summed .. label end
        if (sizes[label] or 1) == 1 then sizes[label] = arrays[k].shape[dim] end
      end
    end
    local function shape_of(text)
      local shape = {}
      for dim, label in text:gmatch "()(.)" do
        shape[dim] = sizes[label]
      end
      return shape
    end
    return build(shape_of(kept), function(...)
      local outer, total = { ... }, 0
      plain.visit(shape_of(summed), function(...)
        local inner, term = { ... }, 1
        for k, own in ipairs(labels) do
          local position = {}
          for dim, label in own:gmatch "()(.)" do
            position[dim] =
              math.min(outer[kept:find(label)] or inner[summed:find(label)], arrays[k].shape[dim])
          end
          term = term * arrays[k](unpack(position))
        end
        total = total + term
      end)
      return total
    end)
  end
end

local function linear(x, weight, bias)
  return build({ x.shape[1], x.shape[2], weight.shape[1] }, function(b, i, j)
    return (bias and bias(j) or 0)
      + sum(x.shape[3], function(k) return x(b, i, k) * weight(j, k) end)
  end)
end

-- stylua: ignore
return {
  batched = true,
  integers = "same",
  { "a:matmul(b)", { 3, 4 }, { 4, 2 }, ref = contraction("ik", "kj", "ij") },
  { "a:matmul(b)", { 4 }, { 4 }, ref = contraction("k", "k", "") },
  { "a:matmul(b)", { 4 }, { 2, 4, 3 }, ref = contraction("k", "bkj", "bj") },
  { "a:matmul(b)", { 2, 3, 4 }, { 4 }, ref = contraction("bik", "k", "bi") },
  { "a:matmul(b)", { 2, 3, 4 }, { 4, 5 }, ref = contraction("bik", "kj", "bij") },
  { "a:matmul(b)", { 5, 1, 3, 4 }, { 2, 4, 3 }, ref = contraction("abik", "bkj", "abij") },
  { "a:matmul(b)", { 5, 6 }, { 3, 6, 1 }, ref = contraction("ik", "bkj", "bij") },
  { "a:matmul(b)", { 2, 3, 1, 1, 6 }, { 1, 2, 6, 5 }, ref = contraction("abcik", "bckj", "abcij") },
  { "lg.linear(a, b, c)", { 2, 3, 4 }, { 5, 4 }, { 5 }, ref = linear, integers = false },
  { "lg.linear(a, b)", { 2, 3, 4 }, { 5, 4 }, ref = linear, integers = false },

  { "lg.outer(a, b)", { 3 }, { 4 }, ref = contraction("i", "j", "ij") },
  { "lg.dot(a, b)", { 5 }, { 5 }, ref = contraction("i", "i", "") },
  { "lg.kron(a, b)", { values = { { 1, 2 } } }, { values = { { 1, 3 }, { 5, 7 } } }, want = { { 1, 3, 2, 6 }, { 5, 7, 10, 14 } } },
  { "lg.cross(a, b)", { values = { { 1, 2, 3 }, { 0, 1, 0 } } }, { values = { 4, 5, 7 } }, want = { { -1, 5, -3 }, { 7, 0, -4 } } },
  { "lg.tensordot(a, b, 2)", { 2, 3, 4 }, { 3, 4, 5 }, ref = contraction("ijk", "jkl", "il") },
  { "lg.tensordot(a, b, 0)", { 2, 3 }, { 4 }, like = "(b.ndim > 0 and a:unsqueeze(-1) or a) * b" },
  { "lg.tensordot(a, b, { { 3, 1 }, { 1, -1 } })", { 2, 3, 4 }, { 4, 5, 2 }, ref = contraction("ijk", "kli", "jl") },
  { "lg.einsum('bij,bkj->bik', a, b)", { 2, 3, 4 }, { 2, 5, 4 }, ref = contraction("bij", "bkj", "bik") },
  { "lg.einsum('ijk,jil->lk', a, b)", { 2, 3, 4 }, { 3, 2, 5 }, ref = contraction("ijk", "jil", "lk") },
  { "lg.einsum('ij,ij->j', a, b)", { 3, 4 }, { 1, 4 }, ref = contraction("ij", "ij", "j"), integers = "int64" },
  { "lg.einsum('ab, cd -> ca', a, b)", { 2, 3 }, { 4, 5 }, ref = contraction("ab", "cd", "ca"), integers = "int64" },
  { "lg.einsum('kj,jA', a, b)", { 2, 3 }, { 3, 4 }, ref = contraction("kj", "jA", "Ak") },
  { "lg.einsum('ii', a)", { 3, 3 }, ref = contraction("ii", ""), integers = "int64" },
  { "lg.einsum('iji->ji', a)", { 3, 2, 3 }, ref = contraction("iji", "ji") },
  { "lg.einsum(',i->i', a, b)", {}, { 3 }, ref = contraction("", "i", "i") },
  { "lg.einsum('...i,ij,...j', a, b, c)", { 5, 2, 3 }, { 3, 4 }, { 2, 4 }, ref = contraction("abi", "ij", "bj", "ab") },
  { "lg.einsum('i...->...', a)", { 2, 3, 4 }, ref = contraction("iab", "ab"), integers = "int64" },
  { "lg.einsum('ij,jk,kl,l->i', { a, b, c, d })", { 2, 3 }, { 3, 4 }, { 4, 5 }, { 5 }, ref = contraction("ij", "jk", "kl", "l", "i") },
}
