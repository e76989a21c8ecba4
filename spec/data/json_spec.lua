local lg = require("luagrad")
local support = require("spec.io.support")

describe("read_json", function()
  local folder = support.folder()
  teardown(folder.remove)

  it("gives Lua values", function()
    local path = folder.write("a.json", '\239\187\191{"\\u00e9": [1, 2.5e1, false], "none": null}')
    assert.same({ ["é"] = { 1, 25, false } }, lg.data.read_json(path))
  end)

  it(
    "names the line at fault",
    function() folder.refuses("bad.json", '{\n"a": 1,\n}', "line 3", lg.data.read_json) end
  )
end)
