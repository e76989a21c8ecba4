-- busted under Wine. The specs set their scenes with shell commands, and those go to Linux's shell,
-- where `luajit` is the Windows one.
local lfs = require("lfs")
local shell = require("spec.ports.shell")
require("luagrad")

-- busted's own C modules.
local now = require("luagrad.internal.clock")
package.loaded["system.core"] = { gettime = now, monotime = now, sleep = shell.sleep }
package.loaded["term.core"] = { isatty = function() return false end }

-- luacheck: push ignore 122
function os.execute(command)
  local output, status = shell.start(command)()
  io.write(output)
  return status * 256
end

function io.popen(command)
  local wait, name, file = shell.start(command), os.tmpname(), nil
  local function ended()
    if file then return file end
    file = assert(io.open(name, "w+b"))
    assert(file:write((wait())) and file:seek("set"))
    return file
  end
  return {
    read = function(_, ...) return ended():read(...) end,
    lines = function() return ended():lines() end,
    close = function() return ended():close() and os.remove(name) end,
  }
end

-- A name that both Windows and Linux's shell take.
local folder, count = shell.start("mktemp -d")():gsub("\n", ""), 0
function os.tmpname()
  count = count + 1
  local name = folder .. "/" .. count
  assert(io.open(name, "wb")):close()
  return name
end
local exit = os.exit
function os.exit(status)
  os.execute("rm -rf " .. folder)
  exit(status)
end
-- luacheck: pop

-- Windows cannot fork, so what would run in a child runs here, and a crash ends the whole run.
local process = require("spec.robust.support.process")
function process.attempt() end
function process.isolated(f)
  process.with_folder(function(place)
    local root = lfs.currentdir()
    assert(lfs.chdir(place))
    local ok, problem = xpcall(f, debug.traceback)
    assert(lfs.chdir(root))
    if not ok then error(problem, 0) end
  end)
end

rawset(arg, -1, "luajit")
-- Errors tell the package's lines from the user's by its folder, so that must keep one spelling.
local modules = "--lpath=" .. package.path
for _, option in ipairs({ "--output=spec/ports/skips.lua", "--ignore-lua", modules }) do
  table.insert(arg, option)
end
require("busted.runner")({ standalone = false })
os.exit(0)
