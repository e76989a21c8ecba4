local helper = require("spec.helper")
local lg = require("luagrad")
local batches, holds, raises = lg.data.batches, helper.holds, helper.raises

local function listed(source, options)
  local pass, found = batches(source, options), {}
  for x in pass do
    found[#found + 1] = x:totable()
  end
  assert.equal(pass.count, #found)
  return found
end

describe("batches", function()
  local rows = lg.range(1, 5, 1, { device = helper.device })

  it("cuts rows in order, from any batch, with or without the short last one", function()
    assert.same({ { 1, 2 }, { 3, 4 }, { 5 } }, listed({ rows }, { size = 2 }))
    assert.same({ { 3, 4 } }, listed(rows, { size = 2, start = 2, drop_last = true }))
    assert.same({}, listed(rows, { size = 2, start = 9 }))
    assert.same({}, listed(lg.zeros(0, 3), { shuffle = true }))
  end)

  it("shuffles all the tensors alike, and visits each row once", function()
    local ids, seen = lg.range(1, 100), {}
    for batch in batches({ id = ids, double = ids * 2 }, { size = 7, shuffle = true }) do
      holds(batch.double, batch.id * 2)
      seen[#seen + 1] = batch.id
    end
    assert.is_false(lg.equal(lg.cat(seen), ids))
    holds(lg.cat(seen):sort(), ids)
  end)

  it("resumes a seeded order, and leaves the global generator alone", function()
    local ids, before = lg.range(1, 30), lg.get_rng_state()
    local all = listed(ids, { size = 10, shuffle = true, seed = 3 })
    assert.same({ all[3] }, listed(ids, { size = 10, shuffle = true, seed = 3, start = 3 }))
    assert.are_not.same(all, listed(ids, { size = 10, shuffle = true, seed = 4 }))
    assert.is_true(lg.equal(before, lg.get_rng_state()))
    assert.are_not.same(listed(ids, { shuffle = true }), listed(ids, { shuffle = true }))
  end)

  it("resumes the order that follows lg.seed, and no other without a seed", function()
    local ids, resuming = lg.range(1, 30), { size = 10, shuffle = true, start = 3 }
    lg.seed(-5)
    local all = listed(ids, { size = 10, shuffle = true })
    raises(function() batches(ids, resuming) end, "needs a seed")
    lg.seed(-5)
    assert.same({ all[3] }, listed(ids, resuming))
  end)

  it("stacks the samples of a function", function()
    local function sample(i) return lg.full({ 2 }, i / 2), i, "name" .. i end
    local x, y, names = batches(sample, { samples = 3, size = 2 })()
    holds(x, { 0.5, 0.5, 1, 1 })
    assert.same({ "int64", { 1, 2 }, { "name1", "name2" } }, { y.dtype, y:totable(), names })
    assert.same(
      listed(rows, { size = 2, shuffle = true, seed = 1 }),
      listed(function(i) return i end, { samples = 5, size = 2, shuffle = true, seed = 1 })
    )
  end)

  it("gives a function's numbers as float32 from the first fraction on", function()
    local pass = batches(function(i) return i, { i == 1 and 0.5 or i } end, { samples = 3 })
    for label, target in pass do
      assert.same({ "int64", "float32" }, { label.dtype, target[1].dtype })
    end
    assert.same({ { 1 }, { 0.5 } }, listed(function(i) return 1 / i end, { samples = 2 }))
  end)

  it("drops nothing that only some samples hold", function()
    local unlike = { { { 1 }, { 1, 2 } }, { { 1, 2 }, { 1 } }, { {}, { name = "a" } } }
    for _, samples in ipairs(unlike) do
      local pass = batches(function(i) return samples[i] end, { samples = 2, size = 2 })
      raises(function() pass() end, "the samples differ", "nil")
    end
  end)

  it("explains misuse", function()
    raises(function() batches({ rows, lg.zeros(4, 2) }) end, "batches_spec.lua", "{5}", "{4, 2}")
    raises(function() batches(rows, { size = 0 }) end, "size")
    raises(function() batches(rows, { start = 0 }) end, "counting starts at 1")
    raises(function() batches(print) end, "samples")
    raises(function()
      batches(function() end, { samples = 1 })()
    end, "nothing for position 1")
    raises(function() batches(lg.zeros, { samples = 2, size = 2 })() end, "batches", "{1}", "{2}")
  end)
end)
