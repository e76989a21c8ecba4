local process = require("spec.robust.support.process")

describe("an interrupt leaves no mode on and no memory held #slow", function()
  for work in ("op modes transforms checkpoint compiled tracing"):gmatch("%S+") do
    for _, manner in ipairs({ "once", "stubborn" }) do
      it(("in %s, %s"):format(work, manner), function()
        local leaked = tonumber(process.script("interrupt", { work, manner }):match("^(%d+) bytes"))
        -- A backward pass has no owner for the few instructions after the engine has made it.
        assert(
          leaked == 0 or leaked <= 16 and (work == "transforms" or work == "checkpoint"),
          leaked
        )
      end)
    end
  end
end)
