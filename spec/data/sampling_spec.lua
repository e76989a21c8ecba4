local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.data.support")
local data, holds, raises, visited = lg.data, helper.holds, helper.raises, support.visited

local function numbers(count)
  return data.dataset(function(i) return i end, count)
end
local function all(dataset) return visited(dataset, { size = 1000 }) end

describe("data sets", function()
  it("are mapped, picked from and joined, and keep their samples' names", function()
    local named = data.dataset(function(i) return i, -i end, 3, function(i) return "n" .. i end)
    local rows = data.dataset({ lg.range(4, 5), lg.zeros(2) })
    local sums = data.concat({ named, numbers(0), rows }):subset({ 5, 2, 3 })
    sums = sums:map(function(a, b) return a + 2 * b end)
    assert.same({ 3, 5, -2, -3 }, { sums.count, sums:get(1):item(), sums:get(2), sums:get(3) })
    assert.same({ nil, "n2" }, { sums:name(1), sums:name(2) })
    raises(function() named:get(4) end, "no sample 4")
    raises(function() named:subset({ 0 }) end, "no sample 0")
  end)

  it("are split into parts that cover them, the same way in every run", function()
    local a, b, c = data.split(numbers(21), { 0.5, 0.3, 0.2 })
    assert.same({ 11, 6, 4 }, { a.count, b.count, c.count })
    holds(lg.cat({ all(a), all(b), all(c) }):sort(), lg.range(1, 21))
    local ids = lg.range(1, 21)
    local first = data.split({ id = ids, double = 2 * ids }, { 11, 10 })
    holds(first.id, all(a))
    holds(first.double, 2 * first.id)
    assert.is_false(lg.equal(first.id, (data.split(ids, { 11, 10 }, { seed = 1 }))))
    holds(select(2, data.split(ids, { 19, 2 }, { shuffle = false })), { 20, 21 })
    raises(function() data.split(ids, { 0.8, 0.1 }) end, "add up to 1", "21")
    raises(function() data.split(ids, { 0.999, 0.001 }) end, "part 2 would be empty")
  end)

  it("give folds that validate on each sample once, with each label's share", function()
    local ids, seen = lg.range(1, 40), {}
    for train, valid in data.folds(numbers(40), 4, { stratify = ids:le(8) }) do
      seen[#seen + 1] = all(valid)
      assert.equal(2, all(valid):le(8):sum():item())
      holds(lg.cat({ all(train), all(valid) }):sort(), ids)
    end
    holds(lg.cat(seen):sort(), ids)
    raises(function() data.folds(lg.ones(2), 3) end, "3 folds of 2")
  end)

  it("are shuffled and split at any size, with no list of positions", function()
    local before, huge = lg.memory().live, data.split(numbers(2 ^ 40), { 0.5, 0.5 })
    local batch = data.batches(huge, { size = 200, shuffle = true, seed = 1, start = 2 ^ 30 })()
    assert.is_true(lg.memory().live < before + 2 ^ 16)
    assert.near(0.5, batch:to("float64"):mean():item() / 2 ^ 40, 0.1)
    local order, seen = require("luagrad.data.order"), {}
    for slot = 1, 300 do
      seen[slot] = order.position({ count = 300, key = lg.tensor({ 5 }) }, slot)
    end
    holds(lg.tensor(seen):sort(), lg.range(1, 300))
  end)
end)

describe("batches", function()
  it("draw in proportion to weights, and resume", function()
    local options = { size = 1000, weights = { 1, 0, 3 }, draws = 4000, seed = 1 }
    local drawn = visited(lg.range(1, 3), options)
    assert.same({ 4000, 0 }, { #drawn, drawn:eq(2):sum():item() })
    assert.near(3000, drawn:eq(3):sum():item(), 120)
    options.start = 4
    holds(visited(numbers(3), options), drawn:narrow(1, 3001, 1000))
    raises(function() data.batches(numbers(2), { weights = { 1 } }) end, "each of the 2 samples")
    raises(function() data.batches(numbers(2), { weights = { 1, -1 } }) end, "negative")
    raises(
      function() data.batches(numbers(2), { weights = { 0, 0 } }) end,
      "no sample has a weight"
    )
  end)

  it("pad each value with its own number, and to a multiple", function()
    local function sample(i) return lg.range(1, i), lg.ones(3 - i, i), i end
    local x, y, lengths = data.batches(sample, { samples = 2, size = 2, pad = { 0, -1 } })()
    assert.same({ { 1, 0 }, { 1, 2 } }, x:totable())
    assert.same({ { { 1, -1 }, { 1, -1 } }, { { 1, 1 }, { -1, -1 } } }, y:totable())
    holds(lengths, { 1, 2 })
    local named = numbers(2):map(function(i) return { ids = lg.ones(i) } end)
    local options = { size = 2, pad = { ids = 7 }, pad_multiple = 3, workers = 1 }
    assert.same({ { 1, 7, 7 }, { 1, 1, 7 } }, data.batches(named, options)().ids:totable())
    raises(function() data.batches(named, { size = 2 })() end, "sample 2 holds shape {2}", "pad")
  end)

  it("put like lengths together, in a random order that leaves no sample out", function()
    local lengths = lg.range(1, 203) * 37 % 203
    local options, starts, spread =
      { size = 10, shuffle = true, seed = 2, lengths = lengths }, {}, 0
    for x in data.batches(lengths, options) do
      starts[#starts + 1] = x:min():item()
      spread = math.max(spread, #x == 10 and (x:max() - x:min()):item() or 0)
    end
    assert.is_true(spread <= 12)
    assert.is_false(lg.equal(lg.tensor(starts), (lg.tensor(starts):sort())))
    holds(visited(numbers(203), options):sort(), lg.range(1, 203))
    holds(visited(lengths, { size = 10, lengths = lengths }), lg.range(0, 202))
  end)
end)
