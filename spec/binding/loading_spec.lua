local helper = require("spec.helper")
local library = require("luagrad.internal.library")

describe("loading", function()
  it("says that LuaJIT is needed", function()
    local init = assert(loadfile(package.searchpath("luagrad", package.path)))
    local plain_lua = setmetatable(
      { require = function() error("no such module") end },
      { __index = _G }
    )
    helper.raises(setfenv(init, plain_lua), "needs LuaJIT")
  end)

  it("makes no globals, and leaves the large submodules for later", function()
    local script = [[
      setmetatable(_G, { __newindex = function(_, name) error(name) end })
      local lg = require("luagrad")
      local later = package.loaded["luagrad.nn"] or package.loaded["luagrad.ops.lazy.resample"]
      local double = lg.compile(function(x) return x:interpolate({ 2 }):sum() end)
      print(lg.version, later, double(lg.ones(1, 1, 1)):item())
    ]]
    local paths = ("package.path, package.cpath = %q, %q\n"):format(package.path, package.cpath)
    local name = os.tmpname()
    finally(function() os.remove(name) end)
    local file = assert(io.open(name, "w"))
    file:write(paths, script)
    file:close()
    local child = assert(io.popen("luajit " .. name))
    assert.matches("^%d+%.%d+%.%d+\tnil\t2\n$", child:read("*a"))
    child:close()
  end)

  it("names the package of a missing system library", function()
    local missing =
      library.lazy({ name = "luagrad-none", versions = { "1" }, package = "none1", cdef = "" })
    helper.raises(missing, "libluagrad-none.so.1", "package none1")
    helper.raises(library.lazy({ module = "none", package = "lua-none" }), "lua-none or the rock")
  end)
end)
