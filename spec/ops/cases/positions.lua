-- Ops that take or give positions: gathering, scattering, tensor indices and sorting.
local plain = require "spec.ops.support.plain"

local along, build = plain.along, plain.build

local CUBE, MATRIX = { 2, 3, 4 }, { 3, 4 }
local SIX = { values = { { 1, 2, 3 }, { 4, 5, 6 } } }
local TIES = { values = { 2, -1, 2, 0, -1 } }
local SOME = { values = { { 0, 1, 1 }, { 1, 0, 0 } }, mask = true }
local WHY = "the result's shape depends on values"
local READS = { meta = WHY, vmap = WHY, compile = WHY }

local function positions(values) return { values = values, dtype = "int64" } end

local function order(descending)
  return function(values)
    local sorted = {}
    for i = 1, #values do
      sorted[i] = i
    end
    table.sort(sorted, function(i, j)
      if values[i] == values[j] then return i < j end
      return (values[i] > values[j]) == descending
    end)
    return sorted
  end
end

local function gather(a, index)
  return build(index.shape, function(i, j) return a(i, index(i, j)) end)
end

local function sort(descending, length)
  return function(a)
    local index = along(2, order(descending), length)(a)
    return #a.shape == 0 and a or gather(a, index), index
  end
end

local function scatter(adds)
  return function(a, index, source)
    return build(a.shape, function(i, j)
      local value = a(i, j)
      for k = 1, (i or 1) <= (index.shape[1] or 1) and (index.shape[2] or 1) or 0 do
        if index(i, k) == (j or 1) then
          value = (adds and value or 0) + (source and source(i, k) or 1)
        end
      end
      return value
    end)
  end
end

local function search(sorted, values)
  return build(values.shape, function(i, j)
    return 1
      + plain.sum(sorted.shape[2], function(k) return sorted(i, k) < values(i, j) and 1 or 0 end)
  end)
end

-- stylua: ignore
return {
  integers = "same",
  { "a:index_select(2, b)", CUBE, { 5, positions = 3 }, batched = true,
    ref = function(a, b) return build({ a.shape[1], b.shape[1], a.shape[3] }, function(i, j, k) return a(i, b(j), k) end) end },
  { "a:gather(2, b)", MATRIX, { 3, 6, positions = 4 }, ref = gather, batched = true },
  { "a:gather(2, b)", MATRIX, { 2, 6, positions = 4 }, ref = gather },
  { "a:gather(1, b)", SIX, positions { { -1, 1, -2 } }, want = { { 4, 2, 3 } } },
  { "a:scatter(2, b, c)", MATRIX, { 3, 5, positions = 4 }, { 3, 5 }, ref = scatter(false), batched = true },
  { "a:scatter(2, b, 1)", MATRIX, { 2, 5, positions = 4 }, ref = scatter(false) },
  { "a:scatter_add(2, b, c)", MATRIX, { 3, 5, positions = 4 }, { 3, 5 }, ref = scatter(true), batched = true },
  { "a:scatter_add(2, b, c)", MATRIX, { 2, 5, positions = 4 }, { 3, 6 }, ref = scatter(true) },
  { "a:index_add(2, b, c)", SIX, positions { 3, 3 }, { values = { { 1, 2 }, { 3, 4 } } }, want = { { 1, 2, 6 }, { 4, 5, 13 } } },
  { "a:one_hot(4)", { 2, 3, positions = 4 }, batched = true, skip = { sizes = "the labels follow the classes" },
    ref = function(a) return build({ 2, 3, 4 }, function(i, j, k) return a(i, j) == k end) end },
  { "a:one_hot()", positions { 3, 1 }, want = { { 0, 0, 1 }, { 1, 0, 0 } }, skip = READS },
  { "a:bincount({ minlength = 5 })", positions { 3, 1, 3 }, want = { 1, 0, 2, 0, 0 }, skip = READS },

  { "a[b]", MATRIX, { 2, 5, positions = 3 },
    ref = function(a, b) return build({ b.shape[1], b.shape[2], a.shape[2] }, function(i, j, k) return a(b(i, j), k) end) end },
  { "a[b]", SIX, positions(-1), want = { 4, 5, 6 } },
  { "a[{ {}, b, { 2, -1 } }]", CUBE, { 5, positions = 3 }, batched = true,
    ref = function(a, b) return build({ a.shape[1], b.shape[1], a.shape[3] - 1 }, function(i, j, k) return a(i, b(j), k + 1) end) end },
  { "a[{ {}, b, c }]", CUBE, { 5, 1, positions = 3 }, { 6, positions = 4 }, batched = true,
    ref = function(a, b, c) return build({ a.shape[1], b.shape[1], c.shape[1] }, function(i, j, k) return a(i, b(j, 1), c(k)) end) end },
  { "a[{ b, {}, c }]", CUBE, { 5, positions = 2 }, { 5, positions = 4 },
    ref = function(a, b, c) return build({ b.shape[1], a.shape[2] }, function(i, j) return a(b(i), j, c(i)) end) end },
  { "a[{ b, c }]", SIX, positions { -1, 1 }, positions { -3, -1 }, want = { 4, 3 } },
  { "a[{ 2, b }]", SIX, positions { 3, 3, 1 }, want = { 6, 6, 4 } },
  { "a[b]", SIX, SOME, want = { 2, 3, 4 }, skip = READS },
  { "a[b[{ {}, 1 }]]", SIX, SOME, want = { { 4, 5, 6 } }, skip = READS },
  { "a[{ {}, b[1] }]", SIX, SOME, want = { { 2, 3 }, { 5, 6 } }, skip = READS },
  { "a:masked_select(b[1])", SIX, SOME, want = { 2, 3, 5, 6 }, skip = READS },
  { "a:nonzero()", SOME, want = { { 1, 2 }, { 1, 3 }, { 2, 1 } }, skip = READS },
  { "a:nonzero()", TIES, want = { { 1 }, { 2 }, { 3 }, { 5 } }, skip = READS },
  { "a:repeat_interleave(b, 1)", SIX, positions { 0, 2 }, want = { { 4, 5, 6 }, { 4, 5, 6 } }, skip = READS },

  { "a:sort()", { 3, 7 }, ref = sort(false), batched = true },
  { "a:sort(2, { descending = true })", { 3, 7 }, ref = sort(true), batched = true },
  { "a:argsort(1)", MATRIX, ref = along(1, order(false)), batched = true },
  { "a:argsort({ descending = true })", TIES, want = { 1, 3, 4, 2, 5 } },
  { "a:topk(3)", { 2, 7 }, ref = sort(true, 3), batched = true },
  { "a:topk(2, 2, { largest = false })", { 3, 7 }, ref = sort(false, 2), batched = true },
  { "a:median(2)", { 3, 6 }, like = "a:sort()[{ {}, math.ceil(a:size(2) / 2) }]", batched = true },
  { "a:sort():searchsorted(b)", { 2, 7 }, { 2, 5 }, ref = search, batched = true },
  { "a:sort():searchsorted(b, { right = true })", TIES, { values = { { -3, -1 }, { 1, 2 } } }, want = { { 1, 3 }, { 4, 6 } } },
  { "a:median()", SIX, want = 3 },
  { "a:multinomial(3, { replacement = true })", { values = { { 0, 5, 0 }, { 0, 0, 1 } } }, want = { { 2, 2, 2 }, { 3, 3, 3 } },
    integers = false, random = true },
  { "(a:multinomial(2):sort())", { values = { 1, 0, 2, 0 } }, want = { 1, 3 }, integers = false, random = true },
}
