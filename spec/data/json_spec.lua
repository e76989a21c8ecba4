local lg = require("luagrad")
local support = require("spec.io.support")

describe("read_json", function()
  local folder = support.folder()
  teardown(folder.remove)

  it("gives Lua values", function()
    local path = folder.write("a.json", '\239\187\191{"\\u00e9": [1, 2.5e1, false], "none": null}')
    assert.same({ ["é"] = { 1, 25, false } }, lg.data.read_json(path))
  end)

  it("reads all that Python writes", function()
    local text = '[NaN, Infinity, -Infinity, 1000000000000000019884624838656, {"\\u0000a": 1}]'
    local values = lg.data.read_json(folder.write("a.json", text))
    assert.is_true(values[1] ~= values[1])
    assert.same({ math.huge, -math.huge, 1e30, { ["\0a"] = 1 } }, { unpack(values, 2) })
  end)

  it("reads UTF-16 after its mark", function()
    local path = folder.write("a.json", "\255\254[\0001\0]\0")
    assert.same({ 1 }, lg.data.read_json(path))
  end)

  it("names the line at fault", function()
    for _, text in ipairs({
      '{\n"a": 1,\n}',
      '[\r\n1,\r\n"\233"]',
      '\n\n"\237\160\128"',
      "[]\n\n\0[]",
    }) do
      folder.refuses("bad.json", text, "line 3", lg.data.read_json)
    end
  end)
end)
