-- What the op table cannot say about the composite ops: edges, sharing of memory and errors.
local helper = require("spec.helper")
local lg = require("luagrad")

local holds, raises, inf, nan = helper.holds, helper.raises, math.huge, 0 / 0

local function T(data, dtype) return lg.tensor(data, { dtype = dtype, device = helper.device }) end
local function ones(...) return lg.ones({ ... }, { device = helper.device }) end

local function gradient(f, values)
  return lg.grad(function(x) return f(x):sum() end)(T(values))
end

describe("statistics", function()
  it("have a gradient of 0 at their kinks", function()
    holds(gradient(lg.std, { 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1 }), { 0, 0, 0, 0, 0, 0, 0 }, 0)
    for _, p in ipairs({ 0.5, 1, 2, 3, inf }) do
      holds(gradient(function(x) return x:norm({ p = p }) end, { 0, 0 }), { 0, 0 }, 0)
    end
    holds(gradient(function(x) return x:norm({ p = 0.5 }) end, { 0, 4 }), { 0, 1 })
  end)

  it("keep their accuracy far from zero and in half precision", function()
    holds(T({ 1e7, 1e7 + 1, 1e7 + 2 }):var(), 1)
    holds(T({ 3000, 4000 }, "float16"):norm(), 5000)
    holds(T({ -300, 0, 300 }, "float16"):std(), 300)
  end)

  it("take infinities and NaN in logsumexp", function()
    local rows = { { -inf, -inf }, { -inf, 2 }, { 1000, 1000 }, { inf, 0 }, { nan, 0 } }
    holds(T(rows):logsumexp(2), { -inf, 2, 1000 + math.log(2), inf, nan })
    local slopes = gradient(function(x) return x:logsumexp(2) end, { unpack(rows, 1, 3) })
    holds(slopes, { 0, 0, 0, 1, 0.5, 0.5 })
  end)

  it("take a masked start in logcumsumexp", function()
    holds(T({ -inf, -inf, 1, 1 }):logcumsumexp(), { -inf, -inf, 1, 1 + math.log(2) })
    holds(gradient(lg.logcumsumexp, { -inf, -inf, 1, 1 }), { 0, 0, 1.5, 0.5 })
  end)
end)

describe("sorting", function()
  it("puts NaN last", function()
    holds(T({ 2, nan, -inf, 1 }):sort(), { -inf, 1, 2, nan })
    holds(T({ 2, nan, 1 }):topk(2), { nan, 2 })
    holds(T({ 2, nan, 1 }):median(), nan)
  end)

  it("searches lists of every length", function()
    for size = 0, 9 do
      local wanted = lg.range(1, size + 1):to(helper.device)
      holds(wanted:narrow(1, 1, size):searchsorted(wanted), wanted)
    end
  end)
end)

describe("multinomial", function()
  local weights = { 1, 0, 3, 6 }
  local function shares(draws) return draws:flatten():bincount() / draws:numel() end

  it("draws in proportion to the weights", function()
    lg.seed(3)
    local rows, expected = T(weights):expand(20000, 4), { 0.1, 0, 0.3, 0.6 }
    holds(shares(T(weights):multinomial(20000, { replacement = true })), expected, 0.015)
    holds(shares(rows:multinomial(1)), expected, 0.015)
    local first, second = unpack(rows:multinomial(2):unbind(2))
    holds(shares(first), expected, 0.015)
    holds(shares(second), { 0.3 / 7 + 0.6 / 4, 0, 0.1 / 3 + 0.6 * 0.75, 0.2 / 3 + 1.8 / 7 }, 0.015)
    holds(first:eq(second):any(), false)
  end)

  it("refuses weights that are no distribution", function()
    for _, bad in ipairs({ { 1, -0.5 }, { 1, nan }, { 1, inf }, { 0, 0 } }) do
      raises(function() T(bad):multinomial(1):totable() end, "multinomial", "weight")
    end
    raises(function() T(weights):multinomial(4):totable() end, "too few weights")
  end)
end)

describe("memory", function()
  it("is shared by views, whatever the strides", function()
    local x = T({ { 1, 2, 3 }, { 4, 5, 6 } })
    x:t():diagonal(-1):fill_(0)
    x:unbind(2)[1]:mul_(10)
    x:flatten():split(5)[2]:add_(7)
    holds(x, { { 10, 0, 3 }, { 40, 5, 7 } })
  end)

  it("is never shared by copies, even when nothing moves", function()
    local x = T({ { 7 } })
    -- stylua: ignore
    local copies = {
      x:flip(1), x:roll(0), x:tile(1), x:repeat_interleave(1), x:pad({ { 0, 0 }, { 0, 0 } }),
      x:tril(), x:diag(), x[1]:diag(), lg.cat({ x }), lg.stack({ x }), x[T(1, "int64")], (x:sort()),
    }
    for _, copy in ipairs(copies) do
      copy:fill_(0)
      holds(x, 7)
    end
  end)
end)

describe("einsum", function()
  it("multiplies the cheapest pair first", function()
    local wide = ones(1):to("meta"):expand(2 ^ 40)
    -- From the left, this would need 2 ^ 80 elements.
    assert.same({ 2 ^ 40 }, lg.einsum("i,j,j->i", wide, wide, wide).shape)
    assert.same({ 2 ^ 40 }, lg.einsum("ik,kj,j", wide:unsqueeze(2), wide:unsqueeze(1), wide).shape)
  end)
end)

describe("an error names the op and the cause in", function()
  -- stylua: ignore
  local ERRORS = {
    { "lg.einsum('ij,j$', x, x)", 'einsum: unexpected "$", at character 5 of "ij,j$"' },
    { "lg.einsum('i..j', x)", 'unexpected ".", at character 2' },
    { "lg.einsum('...i...', x)", 'unexpected "...", at character 5' },
    { "lg.einsum('ij->i,j', x)", 'unexpected ",", at character 6' },
    { "lg.einsum('ij->ii', x)", '"i" is in the result twice, at character 6' },
    { "lg.einsum('ij->k', x)", '"k" is in no operand, at character 5' },
    { "lg.einsum('ij,jk', x)", "is for 2 operands, not 1" },
    { "lg.einsum('i', x)", "has 1 letters, but shape {2, 3}" },
    { "lg.einsum('ij,jk', x, x)", '"j" has size 3, but 2 in operand 2' },
    { "lg.einsum('ii', x)", '"i" has size 2, but 3 in operand 1' },
    { "lg.tensordot(x, x, 1)", "tensordot: cannot multiply {2, 3} by {2, 3}: 3 ~= 2" },
    { "lg.outer(x, x)", "outer: a must have 1 dimension, not shape {2, 3}" },
    { "lg.stack({ x, x:t() })", "stack: tensor 2 has shape {3, 2}, but the first", "{2, 3}" },
    { "lg.cat({})", "cat: the list of tensors is empty" },
    { "lg.cat({ x, x:t() })", "cat:", "{2, 3}", "{3, 2}" },
    { "x:split({ 1, 1 }, 2)", "split:" },
    { "x:flip(0)", "flip:", "counting starts at 1" },
    { "x:flip({ 1, -2 })", "flip: dimension 1 is listed twice" },
    { "x:pad({ { 1, 1 } })", "pad: needs one { before, after } a dimension of shape {2, 3}" },
    { "x:pad({ { 2, 0 }, { 0, 0 } }, { mode = 'reflect' })", "too short for reflect padding of 2" },
    { "x:topk(4)", "topk: cannot take 4 values along dimension 2 of shape {2, 3}" },
    { "x:sort(1, { decending = true })", 'sort: unknown option "decending"' },
    { "x:to('int32'):var()", "var: needs a floating-point tensor, not int32" },
    { "(x - 1):to('int64'):one_hot(2):totable()", "one_hot:", "counting starts at 1" },
    { "(x + 2):to('int64'):one_hot(2):totable()", "3", "out of range" },
    { "x:repeat_interleave({ 1, 2 }, 2)", "2 counts do not fit dimension 2 of shape {2, 3}" },
    { "lg.vmap(lg.nonzero)(x)", "nonzero:", "vmap" },
  }
  for _, case in ipairs(ERRORS) do
    it(case[1], function()
      local f = assert(loadstring("local lg, x = ... return " .. case[1]))
      raises(function() f(lg, ones(2, 3)) end, unpack(case, 2))
    end)
  end
end)
