-- Reductions and scans.
local plain = require "spec.ops.support.plain"

local along, fold, prefixes, reduce, total =
  plain.along, plain.fold, plain.prefixes, plain.reduce, plain.total

local CUBE, MASK = { 2, 3, 4 }, { 3, 2, mask = true }
local ZEROS = { values = { { 3, 0, 5, 2 }, { 0, 2, 0, 1 }, { 0, 0, 0, 2 } } }

local product = fold(function(a, b) return a * b end, 1)
local largest, smallest = fold(math.max, -math.huge), fold(math.min, math.huge)

local function mean(values) return total(values) / #values end

local function total_of(f, values)
  return plain.sum(#values, function(i) return f(values[i]) end)
end

local function variance(correction, power)
  return function(values)
    local squares = total_of(function(value) return (value - mean(values)) ^ 2 end, values)
    return (squares / math.max(#values - correction, 0)) ^ power
  end
end

local function norm(p)
  return function(values)
    return total_of(function(value) return math.abs(value) ^ p end, values) ^ (1 / p)
  end
end

local function logsumexp(values) return math.log(total_of(math.exp, values)) end

local function position_of(extreme)
  return function(values)
    for i, value in ipairs(values) do
      if value == extreme(values) then return i end
    end
  end
end

local function recurrence(reverse)
  return function(a, b)
    local y, step = {}, reverse and -1 or 1
    for i = reverse and #b or 1, reverse and 1 or #b, step do
      y[i] = a[i] * (y[i - step] or 0) + b[i]
    end
    return y
  end
end

local function flat(a) return plain.array({ #a.data }, a.data) end

-- stylua: ignore
return {
  batched = true,
  { "a:sum()", CUBE, ref = reduce(total), integers = "int64" },
  { "a:sum(2)", CUBE, ref = reduce(total, { 2 }), integers = "int64" },
  { "a:sum({ 1, -1 }, { keepdim = true })", CUBE, ref = reduce(total, { 1, 3 }, true), integers = "int64" },
  { "a:mean()", CUBE, ref = reduce(mean) },
  { "a:mean({ 2, 3 })", CUBE, ref = reduce(mean, { 2, 3 }) },
  { "a:prod(2)", CUBE, ref = reduce(product, { 2 }), integers = "int64" },
  { "a:prod({ 1, 3 }, { keepdim = true })", CUBE, ref = reduce(product, { 1, 3 }, true), integers = "int64" },
  { "a:prod(-1)", ZEROS, want = { 0, 0, 0 }, integers = "int64" },
  { "a:max()", CUBE, ref = reduce(largest), integers = "same", batched = false },
  { "a:max(2)", CUBE, ref = reduce(largest, { 2 }), integers = "same" },
  { "a:min({ 2, 3 }, { keepdim = true })", CUBE, ref = reduce(smallest, { 2, 3 }, true), integers = "same" },
  { "a:argmax()", CUBE, ref = reduce(position_of(largest)), integers = "int64", batched = false },
  { "a:argmax(2)", CUBE, ref = reduce(position_of(largest), { 2 }), integers = "int64" },
  { "a:argmin(-1, { keepdim = true })", CUBE, ref = reduce(position_of(smallest), { 3 }, true), integers = "int64" },

  { "a:cumsum(2)", CUBE, ref = along(2, prefixes(total)), integers = "int64" },
  { "a:cumsum()", { 2, 3 }, ref = function(a) return along(1, prefixes(total))(flat(a)) end, integers = "int64" },
  { "a:cumprod(1)", { 4, 3 }, ref = along(1, prefixes(product)), integers = "int64" },
  { "a:cumprod(-1)", CUBE, ref = along(3, prefixes(product)), integers = "int64" },
  { "a:cumprod(2)", ZEROS, want = { { 3, 0, 0, 0 }, { 0, 0, 0, 0 }, { 0, 0, 0, 0 } } },
  { "a:cumprod()", { 2, 3 }, ref = function(a) return along(1, prefixes(product))(flat(a)) end },
  { "lg.linear_scan(a, b, 2)", CUBE, CUBE, ref = along(2, recurrence(false)) },
  { "lg.linear_scan(a, b, 1, { reverse = true })", { 5, 2 }, { 5, 2 }, ref = along(1, recurrence(true)) },
  { "a:logcumsumexp(2)", CUBE, ref = along(2, prefixes(logsumexp)) },

  { "a:var()", CUBE, ref = reduce(variance(1, 1)) },
  { "a:var({ 2, 3 }, { correction = 0, keepdim = true })", CUBE, ref = reduce(variance(0, 1), { 2, 3 }, true) },
  { "a:std(-1)", CUBE, ref = reduce(variance(1, 0.5), { 3 }) },
  { "a:norm()", CUBE, ref = reduce(norm(2)) },
  { "a:norm(2, { p = 1 })", CUBE, ref = reduce(norm(1), { 2 }) },
  { "a:norm({ 1, 3 }, { p = 3, keepdim = true })", CUBE, ref = reduce(norm(3), { 1, 3 }, true) },
  { "a:norm(2, { p = math.huge })", CUBE, like = "a:abs():max(2)" },
  { "a:norm(2, { p = -math.huge })", CUBE, like = "a:abs():min(2)" },
  { "a:norm(2, { p = 0 })", ZEROS, want = { 3, 2, 1 }, skip = { gradient = "a jump", second = "a jump", jvp = "a jump" } },
  { "a:logsumexp()", CUBE, ref = reduce(logsumexp), integers = "float32" },
  { "a:logsumexp(2, { keepdim = true })", CUBE, ref = reduce(logsumexp, { 2 }, true), integers = "float32" },
  { "a:any(2)", MASK, ref = reduce(fold(math.max, 0), { 2 }) },
  { "a:all(2)", MASK, ref = reduce(fold(math.min, 1), { 2 }) },
  { "a:any()", ZEROS, want = true, integers = "bool" },
  { "a:all(1, { keepdim = true })", ZEROS, want = { { 0, 0, 0, 1 } }, integers = "bool" },
  { "a:count_nonzero(2)", ZEROS, want = { 3, 2, 1 }, integers = "int64" },
}
