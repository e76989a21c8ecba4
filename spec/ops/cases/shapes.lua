-- Views, copies, joins and cuts.
local plain = require "spec.ops.support.plain"

local build = plain.build

local CUBE, MATRIX = { 2, 3, 4 }, { 3, 4 }
local SIX, SEVEN = { values = { { 1, 2, 3 }, { 4, 5, 6 } } }, { values = { 1, 2, 3, 4, 5, 6, 7 } }

-- A reference that keeps the elements' order, in the shape that f makes of the sizes.
local function reshaped(f)
  return function(a) return plain.array({ f(unpack(a.shape)) }, a.data) end
end

local function permuted(dims)
  return function(a)
    if #a.shape == 0 then return a end
    local shape = {}
    for i, dim in ipairs(dims) do
      shape[i] = assert(a.shape[dim])
    end
    return build(shape, function(...)
      local position = {}
      for i, dim in ipairs(dims) do
        position[dim] = select(i, ...)
      end
      return a(unpack(position))
    end)
  end
end

local function triangle(keeps)
  return function(a)
    return build(a.shape, function(b, i, j) return keeps(i, j) and a(b, i, j) end)
  end
end

-- stylua: ignore
return {
  integers = "same",
  { "a:clone()", each = tonumber },
  { "a:contiguous()", each = tonumber },
  { "a:reshape(a:size(3), a:size(1) * a:size(2))", CUBE, batched = true, ref = reshaped(function(i, j, k) return k, i * j end) },
  { "a:t():reshape({ -1, 2 })", SIX, want = { { 1, 4 }, { 2, 5 }, { 3, 6 } } },
  { "a:flatten()", CUBE, batched = true, ref = function(a) return plain.array({ #a.data }, a.data) end },
  { "a:flatten(2, 3)", CUBE, batched = true, ref = reshaped(function(i, j, k) return i, j * k end) },
  { "a:unflatten(2, { 2, -1 })", MATRIX, batched = true, ref = reshaped(function(i, j) return i, 2, j / 2 end) },
  { "a:unsqueeze(-2)", MATRIX, batched = true, ref = reshaped(function(i, j) return i, 1, j end) },
  { "a:squeeze()", { values = { { { 1 }, { 2 } } } }, want = { 1, 2 } },
  { "a:squeeze({ 2, -1 })", { values = { { { 1 }, { 2 } } } }, want = { { 1, 2 } } },
  { "a:transpose(1, -1)", CUBE, batched = true, ref = permuted { 3, 2, 1 } },
  { "a:permute({ 3, 1, 2 })", CUBE, batched = true, ref = permuted { 3, 1, 2 } },
  { "a:movedim(1, -1)", CUBE, batched = true, ref = permuted { 2, 3, 1 } },
  { "a:movedim({ 3, 2 }, { 1, 3 })", CUBE, ref = permuted { 3, 1, 2 } },
  { "a:expand({ 2, -1, 2 })", { values = { { 1 }, { 2 } } }, want = { { { 1, 1 }, { 2, 2 } }, { { 1, 1 }, { 2, 2 } } } },
  { "lg.meshgrid({ a, b })", { 2 }, { 3 }, like = "a:unsqueeze(2) + 0 * b, b + 0 * a:unsqueeze(2)" },

  { "a:narrow(2, 2, 2)", MATRIX, batched = true,
    ref = function(a) return build({ a.shape[1], 2 }, function(i, j) return a(i, j + 1) end) end },
  { "a:select(2, -1)", MATRIX, batched = true,
    ref = function(a) return build({ a.shape[1] }, function(i) return a(i, a.shape[2]) end) end },
  { "a[2]", SIX, want = { 4, 5, 6 } },
  { "a[{ {}, { -1, 1, step = -2 } }]", SIX, want = { { 3, 1 }, { 6, 4 } } },
  { "a[{ -1, { 2, 3 } }]", SIX, want = { 5, 6 } },
  { "a:flip({ 1, -1 })", MATRIX, batched = true,
    ref = function(a) return build(a.shape, function(i, j) return a(a.shape[1] + 1 - i, a.shape[2] + 1 - j) end) end },
  { "a:roll(-5, 2)", MATRIX, batched = true,
    ref = function(a) return build(a.shape, function(i, j) return a(i, (j + 4) % a.shape[2] + 1) end) end },
  { "a:roll({ 1, 1 }, { 1, 2 })", SIX, want = { { 6, 4, 5 }, { 3, 1, 2 } } },
  { "a:roll(1)", SIX, want = { { 6, 1, 2 }, { 3, 4, 5 } } },
  { "a:tile({ 2, 1, 3 })", MATRIX, batched = true, ref = function(a)
    return build({ 2, a.shape[1] or 1, 3 * (a.shape[2] or 1) }, function(_, i, j) return a(i, (j - 1) % (a.shape[2] or 1) + 1) end)
  end },
  { "a:tile(2)", SIX, want = { { 1, 2, 3, 1, 2, 3 }, { 4, 5, 6, 4, 5, 6 } } },
  { "a:repeat_interleave(2, 1)", MATRIX, batched = true,
    ref = function(a) return build({ 2 * (a.shape[1] or 1), a.shape[2] }, function(i, j) return a(math.ceil(i / 2), j) end) end },
  { "a:repeat_interleave(2)", SIX, want = { 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6 } },
  { "a:repeat_interleave({ 2, 0, 1 }, 2)", SIX, want = { { 1, 1, 3 }, { 4, 4, 6 } } },
  { "a:diff()", MATRIX, batched = true,
    ref = function(a) return build({ a.shape[1], math.max(a.shape[2] - 1, 0) }, function(i, j) return a(i, j + 1) - a(i, j) end) end },

  { "lg.cat({ a, b, a }, 2)", { 2, 3 }, { 2, 4 }, batched = true, ref = function(a, b)
    local m, n = a.shape[2], b.shape[2]
    return build({ a.shape[1], 2 * m + n }, function(i, j) return j <= m and a(i, j) or j <= m + n and b(i, j - m) or a(i, j - m - n) end)
  end },
  { "lg.cat({ a, a[{ { 2, 2 } }] })", SIX, want = { { 1, 2, 3 }, { 4, 5, 6 }, { 4, 5, 6 } } },
  { "lg.stack({ a, b }, -1)", MATRIX, MATRIX, batched = true, ref = function(a, b)
    if #a.shape == 0 then return { a(), b() } end
    return build({ a.shape[1], a.shape[2], 2 }, function(i, j, k) return (k == 1 and a or b)(i, j) end)
  end },
  { "a:split({ 1, 0, 3 }, 2)", MATRIX, batched = true, like = "a:narrow(2, 1, 1), a:narrow(2, 2, 0), a:narrow(2, 2, 3)" },
  { "a:split(3)", SEVEN, ref = function() return { 1, 2, 3 }, { 4, 5, 6 }, { 7 } end },
  { "a:split(2)[2]", SEVEN, want = { 3, 4 } },
  { "a:chunk(2)", SEVEN, ref = function() return { 1, 2, 3, 4 }, { 5, 6, 7 } end },
  { "a:unbind()", SIX, ref = function() return { 1, 2, 3 }, { 4, 5, 6 } end },
  { "a[2]:unbind()", SIX, ref = function() return 4, 5, 6 end },
  { "a:unbind(2)", SIX, ref = function() return { 1, 4 }, { 2, 5 }, { 3, 6 } end },
  { "a:pad({ { 1, 0 }, { 2, 3 } }, { value = 1 })", MATRIX, batched = true, ref = function(a)
    local m, n = unpack(a.shape)
    return build({ m + 1, n + 5 }, function(i, j) return i > 1 and j > 2 and j <= n + 2 and a(i - 1, j - 2) or 1 end)
  end },
  { "a:pad({ { 0, 0 }, { -1, 2 } })", SIX, want = { { 2, 3, 0, 0 }, { 5, 6, 0, 0 } } },
  { "a:pad({ { 2, 3 } }, { mode = 'reflect' })", SEVEN, want = { 3, 2, 1, 2, 3, 4, 5, 6, 7, 6, 5, 4 } },
  { "a:pad({ { 2, 1 } }, { mode = 'replicate' })", SEVEN, want = { 1, 1, 1, 2, 3, 4, 5, 6, 7, 7 } },
  { "a:pad({ { 2, 1 } }, { mode = 'circular' })", SEVEN, want = { 6, 7, 1, 2, 3, 4, 5, 6, 7, 1 } },
  { "a:pad({ { 2, -3 } }, { mode = 'circular' })", SEVEN, want = { 3, 4, 1, 2, 3, 4 } },
  { "a:pad({ { -5, 3 } }, { mode = 'reflect' })", SEVEN, want = { 6, 7, 6, 5, 4 } },

  { "a:tril(-1)", CUBE, batched = true, ref = triangle(function(i, j) return j < i end) },
  { "a:triu()", CUBE, batched = true, ref = triangle(function(i, j) return j >= i end) },
  { "a:diagonal()", MATRIX, batched = true,
    ref = function(a) return build({ math.min(unpack(a.shape)) }, function(i) return a(i, i) end) end },
  { "a:diagonal(-1, 3, 1)", { 4, 2, 3 }, batched = true, ref = function(a)
    return build({ a.shape[2], math.max(math.min(a.shape[3] - 1, a.shape[1]), 0) }, function(j, i) return a(i, j, i + 1) end)
  end },
  { "a:trace()", SIX, want = 6, integers = "int64" },
  { "a:diag(1)", SIX, want = { 2, 6 } },
  { "a:diag(-1)", { values = { 1, 2 } }, want = { { 0, 0, 0 }, { 1, 0, 0 }, { 0, 2, 0 } } },
  { "a:diag_embed()", MATRIX, batched = true,
    ref = function(a) return build({ a.shape[1], a.shape[2], a.shape[2] }, function(b, i, j) return i == j and a(b, i) end) end },
}
