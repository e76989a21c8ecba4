-- The C compiler and the cache of its work, each case in processes of its own.
local support = require("spec.graph.support")

local SCRIPT = [[
  for _, n in ipairs({ 2, 3 }) do
    print(lg.compile(function(x) return (x * x + 1):sum() end)(lg.ones(n)):item())
  end
]]
local RIGHT = "4\n6\n"

local function shell(command)
  local child = assert(io.popen(command))
  local output = child:read("*a")
  child:close()
  return (output:gsub("\n$", ""))
end

describe("generated code", function()
  local folder
  before_each(function()
    folder = shell("mktemp -d")
    local file = assert(io.open(folder .. "/cc", "wb"))
    file:write(('#!/bin/sh\necho >>%s/runs\nexec cc "$@"\n'):format(folder))
    file:close()
    shell(("cd %s && chmod +x cc && touch runs && mkdir tmp"):format(folder))
  end)
  after_each(function() shell("rm -r " .. folder) end)

  local function start(settings, script)
    local usual = ("LUAGRAD_CACHE=@/cache CC=@/cc TMPDIR=@/tmp " .. (settings or "")):gsub(
      "@",
      folder
    )
    return support.start(script or SCRIPT, usual)
  end
  local function compiler_runs() return tonumber(shell(("wc -l <%s/runs"):format(folder))) end

  it("is built once for all sizes and later processes, and leaves nothing behind", function()
    assert.equal(RIGHT, start()())
    assert.equal(RIGHT, start()())
    assert.equal(1, compiler_runs())
    -- Wine keeps a folder of its own there.
    if jit.os == "Windows" then shell(("rm -r %s/tmp/wine-*"):format(folder)) end
    assert.equal("", shell(("ls %s/tmp"):format(folder)))
  end)

  it("is built with no PATH, as in nginx's workers", function()
    for i, setting in ipairs({ "PATH=", "-u PATH" }) do
      local command = "env %s CC= LUAGRAD_CACHE=%s/cache%d $(command -v luajit)"
      assert.equal(RIGHT, support.start(SCRIPT, nil, command:format(setting, folder, i))())
    end
  end)

  it("is not built again for a new batch size or length, whatever that changes", function()
    local script = [[
      local w = lg.randn(5, 10)
      local function f(x, scale)
        local y = (x:matmul(w):transpose(2, 3) * scale + 1):tanh()
        local wave = (y:to("float64"):sin() * 3):clamp(0, #x)
        return y * y, y * scale, (y + 2):max(3), wave
      end
      local compiled = lg.compile(f)
      local all = { { 4, 32 }, { 3, 32 }, { 1, 32 }, { 4, 1 }, { 2, 7 }, { 40, 3 }, { 9, 67 } }
      for _, sizes in ipairs(all) do
        local x, scale = lg.randn(sizes[1], sizes[2], 5), lg.randn(sizes[1], 10, 1)
        local expected = { f(x, scale) }
        for i, y in ipairs({ compiled(x, scale) }) do
          assert(lg.allclose(y, expected[i], { atol = 1e-4 }))
        end
      end]]
    assert.equal("", start(nil, script)())
    assert.equal(1, compiler_runs())
  end)

  it("is built for a new size that lacks a kernel, once that would repay its time", function()
    local script = [[
      local f = lg.compile(function(x) return (x:clamp(0, #x) + 1):relu():pow(#x) - x end)
      f(lg.ones(2, 4))
      local x = lg.ones(1):expand({ 3, 2 ^ 20 })
      for _ = 1, tonumber(os.getenv("CALLS")) do
        assert(f(x):sum():item() == 21 * 2 ^ 20)
      end]]
    assert.equal("", start("CALLS=2", script)())
    assert.equal(1, compiler_runs())
    assert.equal("", start("CALLS=25", script)())
    assert.equal(2, compiler_runs())
  end)

  it("is built at once for a sum, whose bits must not depend on what has run before", function()
    local script = [[
      local f = lg.compile(function(x) return (x:clamp(0, #x) * x + 1):sum(2) end)
      if os.getenv("OTHER_FIRST") then f(lg.ones({ 2, 50 }, { dtype = "float64" })) end
      lg.seed(1)
      for _, sum in ipairs(f(lg.randn({ 9, 333 }, { dtype = "float64" })):totable()) do
        print(("%a"):format(sum))
      end]]
    assert.equal(start("OTHER_FIRST=1", script)(), start(nil, script)())
  end)

  it("is not built again for a training step of another batch size", function()
    local script = [[
      local model = lg.nn.Sequential({ lg.nn.Linear(2, 16), lg.nn.Tanh(), lg.nn.Linear(16, 1) })
      local step = lg.compile(function(x, y)
        model:zero_grad()
        lg.mse_loss(model(x), y):backward()
      end)
      for _, size in ipairs({ 32, 31, 7, 1, 500 }) do
        step(lg.randn(size, 2), lg.randn(size, 1))
      end]]
    assert.equal("", start(nil, script)())
    assert.equal(1, compiler_runs())
  end)

  it("is safe when several processes fill the cache at once", function()
    for _, wait in ipairs({ start(), start(), start(), start() }) do
      assert.equal(RIGHT, wait())
    end
    local runs = compiler_runs()
    assert.equal(RIGHT, start()())
    assert.equal(runs, compiler_runs())
    assert.equal("1", shell(("find %s/cache -type f | wc -l"):format(folder)))
  end)

  it("is built again when its entry is damaged", function()
    start()()
    for runs, damage in ipairs({ "truncate -s 900 {}", "sed -i s/lg_tile/lg_tilt/ {}" }) do
      shell(("find %s/cache -type f -exec %s ';'"):format(folder, damage))
      assert.equal(RIGHT, start()())
      assert.equal(runs + 1, compiler_runs())
    end
  end)

  -- No permission stops root, but nobody can make a folder inside a file.
  it(
    "runs with a cache that cannot be written",
    function() assert.equal(RIGHT, start("LUAGRAD_CACHE=@/runs/cache")()) end
  )

  describe("in a cache that is full", function()
    local function compile(op, settings)
      local script = ("lg.compile(function(x) return x:%s() + x end)(lg.ones(2))"):format(op)
      return start(settings, script)
    end
    local function bytes()
      return tonumber(shell(("cat %s/cache/v1/[0-9a-f]* | wc -c"):format(folder)))
    end

    it("replaces what was used longest ago, and leaves other files alone", function()
      compile("neg")()
      local limit = ("LUAGRAD_CACHE_MIB=%f"):format(2.5 * bytes() / 2 ^ 20)
      shell(("cd %s/cache/v1 && touch -d 2001-01-01 notes"):format(folder))
      for _, op in ipairs({ "abs", "neg", "square", "neg", "square" }) do
        assert.equal("", compile(op, limit)())
      end
      assert.equal(3, compiler_runs())
      compile("abs", limit)()
      assert.equal(4, compiler_runs())
      assert.equal("3", shell(("ls %s/cache/v1 | wc -l"):format(folder)))
    end)

    it("stays within the bound when several processes add to it at once", function()
      compile("neg")()
      local most = 1.5 * bytes()
      local limit, waits = ("LUAGRAD_CACHE_MIB=%f"):format(most / 2 ^ 20), {}
      for i, op in ipairs({ "abs", "neg", "square", "sign" }) do
        waits[i] = compile(op, limit)
      end
      for _, wait in ipairs(waits) do
        assert.equal("", wait())
      end
      assert(bytes() > 0 and bytes() <= most)
    end)
  end)

  it("gives way to unfused kernels, with one warning that has the cause", function()
    for settings, cause in pairs({
      ["CC=@/missing"] = "missing cannot be started: No such file or directory; install the",
      ["CC=false"] = "false failed with status 1 and no message",
      ["CC='cc -include absent.h'"] = "absent.h",
      ["TMPDIR=@/runs"] = "runs: Not a directory",
    }) do
      local output = start("LC_ALL=C " .. settings)()
      assert.matches("^[^\n]*warning: compile: graphs run unfused, because .*\n4\n6\n$", output)
      assert.equal(1, select(2, output:gsub("warning: compile", "")))
      assert(output:find(cause, 1, true), output)
      assert.equal(cause:find("install") ~= nil, output:find("install") ~= nil)
    end
  end)
end)
