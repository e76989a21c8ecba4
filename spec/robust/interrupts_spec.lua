local process = require("spec.robust.support.process")

describe("an interrupt leaves no mode on and no memory held #slow", function()
  for work in ("op modes transforms checkpoint compiled tracing"):gmatch("%S+") do
    for _, manner in ipairs({ "once", "stubborn" }) do
      it(("in %s, %s"):format(work, manner), function()
        local leaked = tonumber(process.script("interrupt", { work, manner }):match("^(%d+) bytes"))
        assert.equal(0, leaked)
      end)
    end
  end
end)
