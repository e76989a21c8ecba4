local helper = require("spec.helper")
local lg = require("luagrad")
local holds, raises = helper.holds, helper.raises

local path
before_each(function() path = os.tmpname() end)
after_each(function() os.remove(path) end)

local function written() return assert(io.open(path)):read("*a") end

describe("accuracy", function()
  it("counts the best or the top few, ties as argmax does, and NaN as wrong", function()
    local scores = lg.tensor({ { 1, 3, 2 }, { 1, 3, 2 }, { 5, 5, 5 }, { 0, 0 / 0, 1 } })
    local labels = lg.tensor({ 2, 3, 2, 2 }, { dtype = "int64" })
    holds(lg.accuracy(scores, labels), 0.25)
    holds(lg.accuracy(scores, labels, { top = 2 }), 0.75)
    raises(function() lg.accuracy(scores, labels - 2) end, "accuracy", "counting starts at 1")
    raises(function() lg.accuracy(scores, -labels) end, "accuracy", "counting starts at 1")
    raises(function() lg.accuracy(scores, labels:unsqueeze(2)) end, "{4}", "{4, 1}")
  end)

  it("takes probabilities for their likeliest class, and refuses several labels at once", function()
    local scores = lg.tensor({ { 1, 3 }, { 5, 2 } })
    holds(lg.accuracy(scores, lg.tensor({ { 0.3, 0.7 }, { 0, 1 } })), 0.5)
    raises(function() lg.accuracy(scores, lg.ones(2, 2)) end, "add up to 1")
    raises(function() lg.accuracy(lg.ones(2, 1), lg.ones(2, 1)) end, "{2}", "{2, 1}")
  end)
end)

describe("progress", function()
  it("writes one plain line to a log file", function()
    local bar = lg.progress(1000, { label = "epoch 1", file = io.open(path, "w") })
    for step = 1, 1000 do
      bar:update({ loss = lg.tensor(1 / step), phase = "warm" })
    end
    bar:finish()
    assert.matches("^epoch 1  1000/1000  [%d.]+/s  0:%d%d  loss 0.001  phase warm\n$", written())
  end)

  it("ends with the latest metrics when a loop is left early", function()
    local bar = lg.progress(nil, { file = io.open(path, "w") })
    for step = 1, 3 do
      lg.scope(function() bar:update({ loss = lg.tensor(step), note = "a\nb" }) end)
    end
    raises(function() bar.finish() end, "helpers_spec.lua", "colon")
    bar:finish()
    assert.matches("^3  .*  loss 3  note a b\n$", written())
  end)

  it("redraws a bar with the time left on a terminal", function()
    local program =
      "local bar = require([[luagrad]]).progress(4) bar:update({ loss = 2 }) bar:finish()"
    assert.equal(
      0,
      os.execute(
        ("TERM=xterm script -qec \"%s -e '%s'\" /dev/null </dev/null >%s"):format(
          arg[-1],
          program,
          path
        )
      )
    )
    assert.matches("%[#####%.+%]  1/4  %S+/s  %d+:%d%d left  loss 2", written())
  end)
end)

describe("metrics_log", function()
  it("writes CSV, and resumes it with the same columns", function()
    local log = lg.metrics_log(path, { columns = { "step", 'a "b", c', "loss" } })
    log:write({ step = 1, loss = lg.tensor(0.3), ['a "b", c'] = "x,y" })
    raises(function() log:write({ lost = 1 }) end, "helpers_spec.lua", 'no column "lost"')
    raises(function() log:write({ loss = lg.zeros(2) }) end, "loss", "{2}")
    log:close()
    lg.metrics_log(path, { append = true }):write({ loss = 0.1, ['a "b", c'] = true })
    assert.equal('step,"a ""b"", c",loss\n1,"x,y",0.3\n,true,0.1\n', written())
  end)

  it("names a file that it cannot write", function()
    raises(function() lg.metrics_log(path .. "/inside") end, path)
    raises(function() lg.metrics_log("/dev/full"):write({ a = 1 }) end, "cannot write /dev/full")
  end)
end)
