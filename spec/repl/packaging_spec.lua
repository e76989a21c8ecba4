-- These install the build that is already there. `make test-install` starts from nothing.
local lg = require("luagrad")
local support = require("spec.repl.support")

describe("packaging", function()
  local folder
  setup(function() folder = support.new_folder() end)
  teardown(function() support.remove(folder) end)

  local function must(format, ...)
    local output, status =
      support.shell("unset LUA_PATH LUA_CPATH MAKEFLAGS; " .. format:format(...))
    assert(status == 0, output)
    return output
  end

  it("has two rockspecs that pass lint, and differ only in what they fetch", function()
    local specs = {}
    for i, version in ipairs({ "scm", lg.version }) do
      local path = ("rockspec/luagrad-%s-1.rockspec"):format(version)
      must("luarocks --lua-version=5.1 lint %s", path)
      local fields = {}
      setfenv(assert(loadfile(path)), fields)()
      assert.equal(i == 2, table.concat(fields.dependencies):find("lua-cjson", 1, true) ~= nil)
      fields.version, fields.source, fields.dependencies = nil, nil, nil
      specs[i] = fields
    end
    assert.same(specs[1], specs[2])
  end)

  it("generates its modules with lua5.1, which LuaRocks builds with", function()
    local modules = "{cdef,dtypes,engine,elementwise}.lua"
    must(
      "bash -c 'make -s LUA=lua5.1 BUILD=%s/b %s/b/luagrad/internal/%s'",
      folder,
      folder,
      modules
    )
  end)

  it(
    "installs a rock that runs from another folder, and tells plain Lua that it needs LuaJIT",
    function()
      local rocks = ("luarocks --lua-version=5.1 --tree=%s/tree"):format(folder)
      must("%s make", rocks)
      local doctor =
        must("cd / && ln -s %s/tree/bin/luagrad %s/link && %s/link doctor", folder, folder, folder)
      assert.truthy(doctor:find(folder .. "/tree/share/lua/5.1/luagrad", 1, true))
      assert.matches(
        "^lg.exp%(.*\n6\n$",
        must("cd / && printf '?exp\\nlg.ones(6):sum():item()' | %s/link", folder)
      )
      local plain =
        must([[eval "$(%s path)" && cd / && lua5.1 -e 'print(pcall(require, "luagrad"))']], rocks)
      assert.matches("^false.*needs LuaJIT", plain)
    end
  )

  it("installs a header and a library with which the embedding examples work", function()
    local prefix = folder .. "/prefix"
    must("make --silent install PREFIX=%s", prefix)
    local build = table
      .concat({
        "cd @/share/luagrad/examples/embedding",
        "export PKG_CONFIG_PATH=@/lib/pkgconfig LUA_CPATH='@/lib/lua/5.1/?.so'",
        "export LUA_PATH='@/share/lua/5.1/?.lua;@/share/lua/5.1/?/init.lua;;'",
        "cc -Wall -Wextra -Werror",
      }, " && ")
      :gsub("@", prefix)
    assert.equal(
      "y = 2.00 x + 1.00\n",
      must(
        "%s -std=c99 -pedantic fit.c $(pkg-config --cflags --libs luagrad) -o fit && ./fit",
        build
      )
    )
    local played =
      must("%s game.c $(pkg-config --cflags --libs luajit) -lm -o game && ./game", build)
    assert.is_true(tonumber(played:match("frame 600: off by (%S+)")) < 0.03)
  end)
end)
