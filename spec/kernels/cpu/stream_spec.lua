-- Large results in cold memory are streamed, and long formulas run as chains. Each must give the
-- bits that small parts of the same work give, which take neither path.
local lg = require("luagrad")
local support = require("spec.kernels.cpu.support")

local random = support.random

local function same_bits(expected, got) assert(lg.equal(expected, got), "the bits differ") end

-- f's results, from at most `length` positions of `dim` at a time.
local function in_parts(f, dim, length, ...)
  local inputs, parts, size = { ... }, {}, (...):size(dim)
  for first = 1, size, length do
    local cut = {}
    for i, x in ipairs(inputs) do
      cut[i] = x:narrow(dim, first, math.min(length, size - first + 1))
    end
    for i, result in ipairs({ f(unpack(cut)) }) do
      parts[i] = parts[i] or {}
      table.insert(parts[i], result)
    end
  end
  return parts
end

-- With the cache emptied, results go to memory that is new or long unused.
local function agrees_with_parts(f, dim, length, ...)
  lg.empty_cache()
  local results = { f(...) }
  for i, parts in ipairs(in_parts(f, dim, length, ...)) do
    for k, whole in ipairs(results[i]:split(length, dim)) do
      same_bits(parts[k], whole)
    end
  end
end

describe("large results on the CPU", function()
  before_each(function() lg.seed(5) end)

  -- Rows of an odd length start at every alignment.
  for _, dtype in ipairs({ "float32", "float64", "float16", "uint8" }) do
    it("of elementwise ops and copies are those of their parts, in " .. dtype, function()
      local a, b = random({ 611, 1003 }, dtype, 0, 100), random({ 611, 1003 }, dtype, 0, 100)
      for _, f in ipairs({
        function(x, y) return x + y, x:gt(y), x * b[1], x - y:narrow(2, 1, 1) end,
        function(x) return x:clone(), x:flip(2), x:to("int64"), lg.full_like(x, 7) end,
        function(x, y) return lg.cat({ x, y }, 2), x:narrow(2, 2, 1001):square() end,
      }) do
        agrees_with_parts(f, 1, 25, a, b)
      end
    end)
  end

  it("of gathered rows are those of their parts", function()
    local x, positions = random({ 700, 1003 }, "float32"), lg.randint(1, 700, { 900 })
    agrees_with_parts(function(part) return x:index_select(1, part) end, 1, 25, positions)
  end)

  local function scans(dim, reverse)
    return function(a, b, seed)
      a, b = a:clone(), b:clone()
      a.requires_grad, b.requires_grad = true, true
      local product, y = a:cumprod(dim), lg.linear_scan(a, b, dim, { reverse = reverse })
      return b:cumsum(dim),
        product,
        y,
        lg.gradients({ product }, { a }, { seeds = { seed } })[1],
        unpack(lg.gradients({ y }, { a, b }, { seeds = { seed } }))
    end
  end

  for _, dtype in ipairs({ "float32", "float64" }) do
    it("of scans and their gradients are those of their parts, in " .. dtype, function()
      local shape = { 203, 1301 }
      local a, b, seed = random(shape, dtype, 0.9, 1.1), random(shape, dtype), random(shape, dtype)
      for _, reverse in ipairs({ false, true }) do
        agrees_with_parts(scans(1, reverse), 2, 100, a, b, seed)
        agrees_with_parts(scans(2, reverse), 1, 15, a, b, seed)
      end
    end)

    it("of chains of ops are those of single ops, in " .. dtype, function()
      local inputs = {}
      for i = 1, 5 do
        inputs[i] = random({ 9001 }, dtype, 0, 1)
      end
      for _, value in ipairs({
        "drop_below(a * b + c * d, e)",
        "drop_below(a * b + c, d) + e",
        "a - b * (c / (root_of_sum(d) + e))",
        "drop_below(add_square(a * b, c, d), e)",
        "where((round(a) == 0) * isnan(sqrt(b - 0.5)), c, d) + e",
        -- Other steps come between a chain's input and its end, and a product has two readers.
        "drop_below(exp(a) * exp(b) + (sin(c) + cos(d)), e)",
        "a - b * c + (d + b * c) * e",
      }) do
        local f = lg.elementwise({ inputs = { "a", "b", "c", "d", "e" }, value = value })
        agrees_with_parts(f, 1, 1000, unpack(inputs))
      end
    end)
  end

  it("of each optimizer are those of small parameters", function()
    local start, gradient = random({ 9001 }, "float32"), random({ 9001 }, "float32")
    for _, case in ipairs({
      { "SGD", { momentum = 0.9, nesterov = true, weight_decay = 0.1 } },
      { "Adam", { weight_decay = 0.1 } },
      { "AdamW", { amsgrad = true } },
      { "RMSprop", { momentum = 0.5, centered = true } },
      { "Adagrad" },
      { "Adadelta" },
    }) do
      agrees_with_parts(function(p, g)
        p = p:clone()
        p.requires_grad = true
        local optimizer = lg.optim[case[1]]({ p }, case[2])
        for step = 1, 3 do
          p.grad = g / step
          optimizer:step()
        end
        return p
      end, 1, 1001, start, gradient)
    end
  end)
end)
