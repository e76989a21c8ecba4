local process = require("spec.robust.support.process")

local library = package.searchpath("failing.luagrad.libluagrad", package.cpath)
local SCENES = "forward backward step compile compiled safetensors npz load resume convert "
  .. "transforms parts writes ops loops call"

describe("a failed allocation changes nothing, leaks nothing and can be tried again", function()
  for scene in SCENES:gmatch("%S+") do
    it("in the scene " .. scene, function()
      if not library then return pending("`make test` builds the engine whose allocations fail") end
      process.with_folder(function(folder)
        local cpath =
          process.absolute(library:gsub("luagrad/libluagrad", "?") .. ";" .. package.cpath)
        local output = process.script("fail_allocations", { scene }, { LUA_CPATH = cpath }, folder)
        local allocations = assert(tonumber(output), output)
        assert(allocations > 0 or scene == "step", "nothing was allocated")
      end)
    end)
  end
end)
