-- `luagrad ship` and lg.use_kernels, each run in a process of its own.
local engine = require("luagrad.internal.engine")
local process = require("spec.robust.support.process")

local quote = process.quote
local OWN = engine.own_target_name()
local BARE = require("spec.hosts.support").BARE

-- Its second size fuses differently, and is too small to be compiled for its own sake.
local PROGRAM = [[
  lg.use_kernels("kernels")
  local f = lg.compile(function(x) return (x:clamp(0, #x) * 2):exp() - x end)
  local g = lg.compile(function(x) return (x * x + 1):sum(2) end)
  lg.seed(1)
  for _, x in ipairs({ lg.randn(2, tonumber(arg[1] or 40)), lg.randn(1, 1):expand({ 3, 64 }) }) do
    assert(lg.equal(f(x), (x:clamp(0, #x) * 2):exp() - x))
    assert(lg.allclose(g(x), (x * x + 1):sum(2)))
  end
  if arg[2] then lg.trace(f, lg.ones(1):expand({ 3, 64 }))(lg.ones(1):expand({ 3, 64 })) end
  os.exit(0)]]

describe("shipped kernels #compiled", function()
  local folder, library

  -- What the command prints, and its status if it fails.
  local function luagrad(arguments, variables)
    local paths = ("LUA_PATH=%s LUA_CPATH=%s"):format(
      quote(process.absolute(package.path)),
      quote(process.absolute(package.cpath))
    )
    local main = quote('os.exit(require("luagrad.repl.command")(arg))')
    local command = "cd %s && env %s %s $(command -v luajit) -e %s -- luagrad %s || echo status $?"
    return process.run(command:format(quote(folder), paths, variables or "", main, arguments))
  end
  local function shell(command) return process.run("cd " .. quote(folder) .. " && " .. command) end
  local function ignores(cause)
    assert.matches(
      "^program.lua:1: warning: use_kernels: [^\n]*" .. cause .. ".*run unfused",
      luagrad("program.lua", BARE)
    )
  end

  lazy_setup(function()
    folder = process.run("mktemp -d"):gsub("\n", "")
    process.write(folder .. "/program.lua", PROGRAM)
    local output = luagrad(("ship --target %s built program.lua"):format(OWN))
    assert.equal(("Built the kernels for %s in built\n"):format(OWN), output)
    library = shell("ls built"):gsub("\n", "")
  end)
  before_each(function() shell("rm -rf kernels && cp -r built kernels") end)
  lazy_teardown(function() process.run("rm -r " .. quote(folder)) end)

  it("run fused at any size, with no compiler and nothing writable", function()
    assert.equal("", luagrad("program.lua 5 traced", BARE))
    shell("rm kernels/*")
    ignores("kernels has none for " .. OWN:gsub("%-", "%%-"))
    shell("rmdir kernels")
    ignores("kernels: ")
  end)

  it("are not loaded when they are damaged", function()
    shell("truncate -s 5000 kernels/*")
    ignores("it is damaged")
  end)

  it("are not taken from another target or version, whatever their file is called", function()
    local other = OWN:find("^x86_64")
      and OWN:gsub("%w+$", function(isa) return isa == "baseline" and "avx2" or "baseline" end)
    if other then
      shell("rm kernels/*")
      luagrad(("ship --target %s kernels program.lua"):format(other))
      ignores("has none")
      shell(("cd kernels && mv * %s$(ls | grep -oE -- '-[0-9a-f]{32}.*')"):format(OWN))
      ignores("another target")
      shell("rm kernels/*")
    end
    -- This compiler gives a whole library, with the stamp of some other engine.
    process.write(
      folder .. "/cc",
      [[for word; do
        case $word in *.c) sed -i 's/lg_stamp_./lg_stamp_x/' "$word" ;; esac
      done; exec cc "$@"]]
    )
    luagrad(("ship --target %s --cc 'sh cc' kernels program.lua"):format(OWN))
    ignores("another version")
  end)

  it("replace those of the same target, and leave other files", function()
    process.write(
      folder .. "/other.lua",
      "lg.compile(function(x) return x * x + x end)(lg.ones(2))"
    )
    shell("touch kernels/notes kernels/" .. OWN .. "-notes.so")
    luagrad(("ship --target %s kernels other.lua"):format(OWN))
    local files = shell("ls kernels")
    assert.same({ 3, nil }, { select(2, files:gsub("\n", "")), files:find(library, 1, true) })
    assert.matches("^[^\n]*run unfused", luagrad("program.lua", BARE))
  end)

  it("stay as they were when shipping fails, which says why", function()
    process.write(folder .. "/empty.lua", "")
    process.write(folder .. "/fails.lua", "os.exit(3)")
    for arguments, cause in pairs({
      ["--target vax kernels program.lua"] = "there is no target vax, but there are x86_64-linux-",
      ["--target x86_64-macos --cc cc kernels program.lua"] = "compiler is not for x86_64-macos",
      ["--cc ./absent kernels program.lua"] = "./absent cannot be started",
      ["kernels empty.lua"] = "no compiled function ran",
      ["kernels fails.lua"] = "status 3",
      ["kernels"] = "needs a folder and a script",
    }) do
      local output = luagrad("ship " .. arguments)
      assert(output:find(cause, 1, true) and output:find("status %d\n$"), output)
    end
    assert.equal(library .. "\n", shell("ls -A kernels"))
  end)
end)
