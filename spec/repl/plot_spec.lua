local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.repl.support")
local terminal = require("luagrad.internal.terminal")

describe("lg.plot", function()
  local has_color = terminal.has_color
  setup(function()
    terminal.has_color = function() return false end
  end)
  teardown(function() terminal.has_color = has_color end)

  it("draws lines with axes and a legend", function()
    local figure = lg.plot(
      { up = { 0, 1, 2 }, flat = lg.ones(3) },
      { width = 9, height = 3, title = "t" }
    )
    local lines = {
      "       t",
      "2 ┤      ooo",
      "1 ┤***ooo***",
      "0 ┤ooo",
      "  └┬───┬───┬",
      "   1   2   3",
      "   * flat   o up",
    }
    assert.equal(table.concat(lines, "\n"), tostring(figure))
  end)

  it("counts a histogram's elements, the highest too, and leaves out NaN", function()
    local figure = lg.plot.histogram(
      { 0, 0.1, 0.2, 0.9, 2, 0 / 0 },
      { bins = 4, width = 4, height = 3 }
    )
    assert.equal("  │█\n2 ┤█\n0 ┤██ █\n  └┬─┬─\n   0 1", tostring(figure))
  end)

  it("gives each bin equally many whole numbers", function()
    for _, last in ipairs({ 9, 39, 255 }) do
      local svg, heights = lg.plot.histogram(lg.range(0, last)):svg(), {}
      for height in svg:gmatch('<rect x=[^>]* height="([%d.]+)"') do
        heights[#heights + 1] = height
      end
      assert.is_true(#heights >= 10 and #heights <= 30)
      assert.equal(heights[1]:rep(#heights - 1), table.concat(heights, "", 1, #heights - 1))
    end
  end)

  it("shows the size of a small constant, and takes a single row for a line", function()
    assert.matches("1.0+e%-6 ┤⠤", tostring(lg.plot({ 1e-6, 1e-6 })))
    assert.equal(
      tostring(lg.plot(lg.range(1, 20))),
      tostring(lg.plot(lg.range(1, 20):unsqueeze(1)))
    )
  end)

  it("leaves room in SVG for long and wide labels", function()
    local function width(data, options)
      return tonumber(lg.plot(data, options):svg():match('width="(%d+)"'))
    end
    assert.is_true(width({ 1, 2 }, { title = ("m"):rep(100) }) >= 1000)
    assert.equal(width({ abcd = { 1, 2 } }), width({ ["損失"] = { 1, 2 } }))
    local _, labels = lg.plot({ 1, 2 }, { x = { 1.7e9, 1.7e9 + 120 } }):svg():gsub("e9</text>", "")
    assert.is_true(labels >= 2 and labels <= 5)
  end)

  it("draws an image the right way up, and a batch as a grid", function()
    local svg = lg.plot.image(lg.tensor({ { 0, 0 }, { 0 / 0, 4 } })):svg()
    assert.matches('x="0" y="0" width="2" height="1" fill="#000000"', svg, 1, true)
    assert.matches('<rect x="1" y="1" width="1" height="1" fill="#ffffff"/>\n</g>', svg, 1, true)
    local red = lg.tensor({ 200, 0, 0 }, { dtype = "uint8" })
      :reshape(1, 3, 1, 1)
      :expand({ 5, 3, 1, 1 })
    assert.equal(5, select(2, lg.plot.image(red):svg():gsub("#c80000", "")))
  end)

  it("keeps one spike among many points, and breaks a line at NaN", function()
    local y = lg.zeros(100000)
    y[54321], y[100] = 1, 0 / 0
    local path = lg.plot(y):svg():match('<path d="([^"]*)" fill="none" stroke="#1668b8"')
    assert.matches("L30[34]%.%d 0%.0L", path)
    assert.equal(2, select(2, path:gsub("M", "")))
    assert.is_true(#path < 40000)
  end)

  it("draws any values", function()
    for _, data in ipairs({
      {},
      { 5 },
      { 0, 0 },
      { 0 / 0 },
      { 1 / 0, 1 },
      { -1.7e308, 1.7e308 },
      { 1.7e308 },
      { 5e-324, 1e-323 },
      { 1e15, 1e15 + 1 },
      { lg.tensor(1), lg.tensor(2) },
    }) do
      for _, figure in ipairs({
        lg.plot(data),
        lg.plot(data, { log = true }),
        lg.plot(data, { x = data, points = true }),
        lg.plot.histogram(data),
      }) do
        local drawn = tostring(figure) .. figure:svg()
        assert.is_nil(drawn:match("nan") or drawn:match("inf"), drawn)
      end
    end
  end)

  it("keeps users' text as text", function()
    local text = "</text><x>&\27[2J\255é"
    local figure = lg.plot({ [text] = { 1, 2 } }, { title = text, xlabel = text, ylabel = text })
    assert.equal(4, select(2, figure:svg():gsub(">&lt;/text&gt;&lt;x&gt;&amp; %[2J%?é<", "")))
    assert.is_nil(tostring(figure):find("\27"))
  end)

  it("saves SVG, and refuses what it cannot draw", function()
    local folder, figure = support.new_folder(), lg.plot({ 1, 2 })
    finally(function() support.remove(folder) end)
    figure:save(folder .. "/a.svg")
    assert.equal(figure:svg(), support.read(folder .. "/a.svg"))
    helper.raises(function() figure:save(folder .. "/a.png") end, "plot_spec.lua", ".svg")
    helper.raises(function() lg.plot(lg.ones(3, 40)) end, "plot: {3, 40} has too many columns")
    helper.raises(function() lg.plot({ 1, 2 }, { x = { 1 } }) end, "x has 1 values")
    helper.raises(function() lg.plot({ 1, 2 }, { 3, 4 }) end, "lg.plot(y, { x = x })")
    helper.raises(function() lg.plot.image(lg.ones(5, 5, 3)) end, "not {5, 5, 3}")
  end)
end)
