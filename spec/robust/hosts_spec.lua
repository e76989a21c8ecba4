-- Whatever its host does, a guest must get the same results, bit for bit.
local process = require("spec.robust.support.process")

local quote = process.quote

describe("a host", function()
  local folder, expected

  local function play(scene, variables, path)
    variables.LUAGRAD_CACHE = variables.LUAGRAD_CACHE or folder .. "/cache"
    variables.OMP_NUM_THREADS = "2"
    local output =
      process.script("host", { scene, path or "results.safetensors" }, variables, folder)
    -- The leak checker remarks on the threads that a fork has left behind.
    return (output:gsub("==%d+==Running thread[^\n]*\n", ""))
  end

  local function cached(cache) return process.run(("cd %s && cksum v1/*"):format(quote(cache))) end

  lazy_setup(function()
    folder = process.run("mktemp -d"):gsub("\n", "")
    expected = play("plain", {})
    assert(tonumber(expected), expected)
  end)
  lazy_teardown(function() process.run("rm -r " .. quote(folder)) end)

  it(
    "may train in two states on two threads",
    function() assert.equal(expected, play("threads", {})) end
  )

  it(
    "may open and close a state 100 times #slow",
    function() assert.equal(expected, play("reopening", {})) end
  )

  it(
    "may fork, and go on in both processes",
    function() assert.equal(expected, play("fork", {})) end
  )

  it(
    "may let states take turns on a thread, each with its modes and its generator",
    function() assert.equal(expected, play("turns", {})) end
  )

  it("may reload its modules", function() assert.equal(expected, play("reloading", {})) end)

  it(
    "keeps its floating-point mode, signals, globals and files",
    function() assert.equal(expected, play("manners", {}, "rounded.safetensors")) end
  )

  it("may have a decimal comma, which reaches neither kernels nor files", function()
    process.run(("localedef -i de_DE -f ISO-8859-1 %s/comma"):format(quote(folder)))
    local variables = { LOCPATH = folder, LC_ALL = "comma", LUAGRAD_CACHE = folder .. "/other" }
    assert.equal(expected, play("locale", variables, "comma.safetensors"))
    process.run(("cd %s && cmp comma.safetensors results.safetensors"):format(quote(folder)))
    local all = cached(folder .. "/cache")
    for name in cached(folder .. "/other"):gmatch("v1/%x+") do
      assert(all:find(name, 1, true), "a kernel's source differs")
    end
  end)

  it("may have spaces, quotes and dollars in its paths", function()
    local odd = folder .. [[/it's "a" $(path) `x` %s é]]
    process.run(("mkdir %s && cp -r lua %s"):format(quote(odd), quote(odd)))
    local path = ("%s/lua/?.lua;%s/lua/?/init.lua;"):format(odd, odd)
      .. process.absolute(package.path)
    local variables = { TMPDIR = odd, LUAGRAD_CACHE = odd .. "/cache", LUA_PATH = path }
    assert.equal(expected, play("plain", variables, odd .. "/a 'file'.safetensors"))
    assert.matches("v1/", cached(odd .. "/cache"))
  end)

  it("gets a damaged kernel cache rebuilt", function()
    local cache = folder .. "/cache"
    local before, count = cached(cache), 0
    for name in before:gmatch("v1/%x+") do
      local bytes = process.read(cache .. "/" .. name)
      count = count + 1
      process.write(cache .. "/" .. name, count % 2 == 0 and bytes:sub(1, 1000) or bytes:reverse())
    end
    assert(count > 0)
    assert.equal(expected, play("plain", {}))
    assert.equal(before, cached(cache))
  end)
end)
