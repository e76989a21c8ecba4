-- Losses over paths, whose references add up every path.
local plain = require "spec.ops.support.plain"

local function each_path(steps, classes, f)
  local shape = {}
  for t = 1, steps do
    shape[t] = classes
  end
  plain.visit(shape, function(...) f({ ... }) end)
end

local function ctc(log_probs, targets, lengths, counts)
  return plain.build({ targets.shape[1] }, function(n)
    local wanted, total = {}, 0
    for i = 1, counts(n) do
      wanted[i] = targets(n, i)
    end
    each_path(lengths(n), log_probs.shape[3], function(path)
      local spelt = {}
      for t, class in ipairs(path) do
        if class ~= 1 and class ~= path[t - 1] then spelt[#spelt + 1] = class end
      end
      if table.concat(spelt) ~= table.concat(wanted) then return end
      total = total + math.exp(plain.sum(#path, function(t) return log_probs(t, n, path[t]) end))
    end)
    return total > 0 and -math.log(total) or 0
  end)
end

local function integers(values) return { values = values, dtype = "int64" } end

-- stylua: ignore
return {
  { "a:ctc_loss(b, c, d, { reduction = 'none', zero_infinity = true })", { 5, 4, 3 },
    integers { { 2, 2, 3 }, { 3, 2, 0 }, { 0, 0, 0 }, { 3, 3, 0 } }, integers { 5, 3, 2, 2 }, integers { 3, 2, 0, 2 }, ref = ctc },
  { "a:ctc_loss(b, nil, c, { blank = 3 })", { 4, 2, 3 }, integers { 2, 2, 1 }, integers { 2, 1 },
    like = "(a:flip(3):ctc_loss({ { 2, 2 }, { 3, 0 } }, nil, c, { reduction = 'none' }) / c):mean()" },
}
