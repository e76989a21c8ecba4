-- Writing through tensor indices, and their errors. The op table has the reads.
local helper = require("spec.helper")
local lg = require("luagrad")

local holds, raises = helper.holds, helper.raises

local function T(data, dtype) return lg.tensor(data, { dtype = dtype, device = helper.device }) end
local function I(values) return T(values, "int64") end

describe("a tensor index", function()
  local x
  before_each(function() x = T({ { 1, 2, 3 }, { 4, 5, 6 } }) end)

  it("writes numbers, lists and tensors, which broadcast", function()
    x[I({ -1 })] = 0
    holds(x, { { 1, 2, 3 }, { 0, 0, 0 } })
    x[{ {}, I({ 3, 1 }) }] = { 7, 8 }
    holds(x, { { 8, 2, 7 }, { 8, 0, 7 } })
    x[{ I({ 1, 2 }), I({ 2, -1 }) }] = I({ 10, 20 })
    holds(x, { { 8, 10, 7 }, { 8, 0, 20 } })
  end)

  it("keeps the last value at a repeated position", function()
    x[{ 1, I({ 2, 2 }) }] = T({ 8, 9 })
    holds(x, { { 1, 9, 3 }, { 4, 5, 6 } })
    local long, turns =
      lg.zeros({ 4000 }, { device = x.device }), lg.range(1, 300, { device = x.device })
    local backwards = long[{ { 4000, 1, step = -1 } }]
    backwards[(turns - 1) % 100 * 32 + 1] = turns
    holds(backwards[{ { 1, 3200, step = 32 } }], turns[{ { 201, 300 } }], 0)
    assert.equal(100, long:count_nonzero():item())
  end)

  it("writes through views, from a source that overlaps", function()
    x:t()[I({ 3, 2, 1 })] = x:t()
    holds(x, { { 3, 2, 1 }, { 6, 5, 4 } })
    x:t()[{ I({ 1, 3 }), I({ 2, 1 }) }] = 0
    holds(x, { { 3, 2, 0 }, { 0, 5, 4 } })
  end)

  it("reads and writes a few elements of any view as it would those of a copy", function()
    local i, j = I({ 3, -1, 1, 3 }), I({ 2, 1, -2, 2 })
    for _, dtype in ipairs({ "uint8", "float16", "float32", "float64" }) do
      for _, entries in ipairs({ { i, j }, { {}, j, i }, { i, {}, i }, { i, j, i } }) do
        local base = lg.range(1, 240, { dtype = dtype, device = helper.device }):reshape(4, 10, 6)
        local view = base:permute({ 3, 2, 1 })[{ { 2, 6 }, { 9, 1, step = -3 } }]
        local copy = view:contiguous()
        holds(view[entries], copy[entries], 0)
        view[entries], copy[entries] = 0, 0
        holds(view, copy, 0)
        assert.equal(copy:eq(0):sum():item(), base:eq(0):sum():item())
      end
    end
    local function corners(m) return (m:t()[{ I({ 3, 1 }), I({ 1, 2 }) }] ^ 2):sum() end
    holds(lg.compile(lg.grad(corners))(x), { { 0, 0, 6 }, { 8, 0, 0 } })
    holds(lg.vmap(corners)(lg.stack({ x, x * 2 })), { 25, 100 })
  end)

  it("writes where its tensors are apart", function()
    local cube = x:unsqueeze(3):tile(2)
    cube[{ I({ 2 }), { 2, 3 }, I({ 1 }) }] = T({ { -1, -2 } })
    holds(cube[2], { { 4, 4 }, { -1, 5 }, { -2, 6 } })
  end)

  it("writes a value that has extra leading sizes of 1", function()
    local target = lg.zeros(2, 2)
    target[1] = lg.tensor({ { 1, 2 } })
    target[lg.range(2, 2)] = lg.tensor({ { { 3, 4 } } })
    assert.same({ { 1, 2 }, { 3, 4 } }, target:totable())
  end)

  it("places a single position as it would a number", function()
    local block, two, list = lg.rand(2, 3, 4, 5), lg.tensor(2, { dtype = "int64" }), lg.range(1, 2)
    local function picks(i)
      return {
        block[{ i, {}, list }],
        block[{ {}, list, {}, i }],
        block[{ i, {}, list, list }],
        block[{ i, {}, i }],
      }
    end
    assert.same(lg.tree_map(lg.totable, picks(2)), lg.tree_map(lg.totable, picks(two)))
  end)

  it("writes through masks", function()
    x[x:gt(4)] = 0
    holds(x, { { 1, 2, 3 }, { 4, 0, 0 } })
    x[x:lt(2)] = T({ 7, 8, 9 })
    holds(x, { { 7, 2, 3 }, { 4, 8, 9 } })
    x[T({ true, false }, "bool")] = T({ 1, 2, 3 })
    x[{ {}, T({ false, false, true }, "bool") }] = T({ { -1 }, { -2 } })
    holds(x, { { 1, 2, -1 }, { 4, 8, -2 } })
  end)

  it("leaves the other elements of an int64 tensor exact", function()
    local large = I({ 2 ^ 53, 0 }) + 1
    large[large:eq(1)] = T(5)
    holds(large - I({ 2 ^ 53, 0 }), { 1, 5 }, 0)
  end)

  it("picks nothing, and takes 0-d masks", function()
    x[x:lt(0)] = T({})
    x[I({})] = 9
    holds(x, { { 1, 2, 3 }, { 4, 5, 6 } })
    assert.same({ 0 }, x[x:lt(0)].shape)
    assert.same({ 1, 2, 3 }, x[T(true, "bool")].shape)
    assert.same({ 0, 2, 3 }, x[T(false, "bool")].shape)
  end)

  it("does not write to a leaf", function()
    local leaf = lg.tensor({ 1, 2, 3 }, { requires_grad = true, device = helper.device })
    raises(function() leaf[I({ 1 })] = 0 end, "leaf")
    raises(function() leaf[leaf:gt(1)] = 0 end, "leaf")
    lg.no_grad(function() leaf[I({ 1 })] = 0 end)
    holds(leaf, { 0, 2, 3 })
  end)

  it("invalidates what a backward pass saved", function()
    local leaf = lg.tensor(2, { requires_grad = true, device = helper.device })
    local loss = (leaf * x):sum()
    x[I({ 1 })] = 0
    raises(function() loss:backward() end)
  end)

  it("names what is wrong, and changes nothing", function()
    raises(function() return x[I({ 0 })]:totable() end, "counting starts at 1")
    raises(function() return x[{ I({ 1 }), I({ 4 }) }]:totable() end, "4", "out of range")
    raises(function() return x[T({ 1 })] end, "integers or bools, not float32")
    raises(function() return x[x:t():gt(0)] end, "{3, 2}", "{2, 3}")
    raises(function() return x[{ I({ 1, 2 }), I({ 1, 2, 3 }) }] end, "{2}", "{3}")
    raises(function() return x[{ 1, 1, I({ 1 }) }] end, "too many")
    raises(function() x[x:gt(4)] = T({ 1, 2, 3 }) end, "{3}", "{2}")
    raises(function() x[1]:expand(2, 3)[I({ 1 })] = 0 end, "expand")
    holds(x, { { 1, 2, 3 }, { 4, 5, 6 } })
  end)

  it("writes nothing if a position is out of range", function()
    local host = lg.tensor({ 1, 2 })
    raises(function() host[lg.tensor({ 1, 3 }, { dtype = "int64" })] = 0 end, "3", "out of range")
    holds(host, { 1, 2 })
  end)
end)

describe("a write at positions", function()
  local function positions(list) return lg.tensor(list, { dtype = "int32" }) end

  it("takes no memory for the rest of the tensor", function()
    local x, rows = lg.zeros({ 1000, 100 }, { device = helper.device }), I({ 3, -1 })
    local before = helper.settled_bytes()
    x[rows] = 2
    assert.is_true(lg.memory(x.device).peak - before < 10000)
    helper.holds(x:sum(), 400)
  end)

  it("reads a source or an index that overlaps the target first", function()
    local x, order = lg.range(1, 4), lg.tensor({ 2, 3, 1 }, { dtype = "int64" })
    x[positions({ 2, 3, 4 })] = x:narrow(1, 1, 3)
    helper.holds(x, { 1, 1, 2, 3 })
    order[order] = { 7, 8, 9 }
    helper.holds(order, { 9, 7, 8 })
  end)

  it("changes nothing if a position is bad, and is noticed by backward", function()
    local x, w = lg.zeros(3), lg.ones({ 3 }, { requires_grad = true })
    local product = (x * w):sum()
    helper.raises(function() x[positions({ 1, 4 })] = 5 end, "4")
    helper.raises(function() x[positions({ 4 })] = w[1] end, "4")
    assert.is_false(x.requires_grad)
    helper.raises(function() x:expand(2, 3)[positions({ 1 })] = 5 end, "expanded")
    helper.holds(x, { 0, 0, 0 })
    x[positions({ 1 })] = 5
    helper.raises(function() product:backward() end, "overwritten")
  end)

  it("happens at each call of a compiled function", function()
    local x = lg.zeros(3)
    local bump = lg.compile(function(i) x[i] = x[i] + 1 end)
    for _, i in ipairs({ 1, 3, 3 }) do
      bump(positions({ i }))
    end
    helper.holds(x, { 1, 0, 2 })
  end)
end)
