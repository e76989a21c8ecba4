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
    local file = assert(io.open(folder .. "/cc", "w"))
    file:write(('#!/bin/sh\necho >>%s/runs\nexec cc "$@"\n'):format(folder))
    file:close()
    shell(("cd %s && chmod +x cc && touch runs && mkdir tmp"):format(folder))
  end)
  after_each(function() shell("rm -r " .. folder) end)

  local function start(settings)
    local usual = ("LUAGRAD_CACHE=@/cache CC=@/cc TMPDIR=@/tmp " .. (settings or "")):gsub(
      "@",
      folder
    )
    return support.start(SCRIPT, usual)
  end
  local function compiler_runs() return tonumber(shell(("wc -l <%s/runs"):format(folder))) end

  it("is built once for all sizes and later processes, and leaves nothing behind", function()
    assert.equal(RIGHT, start()())
    assert.equal(RIGHT, start()())
    assert.equal(1, compiler_runs())
    assert.equal("", shell(("ls %s/tmp"):format(folder)))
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

  it("gives way to unfused kernels, with one warning, when no compiler works", function()
    for _, compiler in ipairs({ "@/missing", "false" }) do
      local output = start("CC=" .. compiler)()
      assert.matches(
        "^[^\n]*warning: compile: [^\n]*C compiler[^\n]*unfused[^\n]*\n4\n6\n$",
        output
      )
    end
  end)
end)
