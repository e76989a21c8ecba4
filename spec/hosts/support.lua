-- The hosts that hosts.mk has unpacked, and a copy of examples/hosts to run in them.
local process = require("spec.robust.support.process")

local quote = process.quote
local HOSTS = os.getenv("LUAGRAD_HOSTS") or process.absolute("build/hosts")

local support = {}

function support.root(host) return HOSTS .. "/" .. host end

-- The start of a command that runs one of a host's programs, with its libraries.
function support.command(host, program, variables)
  local root = quote(support.root(host))
  return ("timeout 120 env LD_LIBRARY_PATH=%s/libraries %s %s/%s "):format(
    root,
    variables or "",
    root,
    program
  )
end

function support.paths()
  local path, cpath = process.absolute(package.path), process.absolute(package.cpath)
  return ("LUA_PATH=%s LUA_CPATH=%s "):format(quote("./?.lua;" .. path), quote(cpath))
end

-- A user's machine: no compiler, and nowhere to keep or to build kernels.
support.BARE = "PATH= CC=/dev/null/cc LUAGRAD_CACHE=/dev/null/cache TMPDIR=/dev/null/tmp "

-- Calls `f` with a folder that holds the examples, their weights and their kernels.
function support.with_examples(f)
  process.with_folder(function(folder)
    local ship = "cp examples/hosts/* %s && cd %s && %s %s ship kernels prepare.lua"
    local luagrad = quote(process.absolute("bin/luagrad"))
    process.run(ship:format(quote(folder), quote(folder), support.paths(), luagrad))
    f(folder)
  end)
end

-- What a host prints when it runs in `folder` on a user's machine, with probabilities rounded.
function support.run(host, folder, program, arguments, variables)
  local home = ("HOME=%s "):format(quote(folder))
  local settings = support.paths() .. support.BARE .. home .. (variables or "")
  local command = support.command(host, program, settings) .. arguments
  local output = process.run(("cd %s && %s </dev/null"):format(quote(folder), command))
  return (output:gsub(" 0%.0%d", " 0"):gsub(" 0%.9%d", " 1"):gsub(" 1%.00", " 1"))
end

return support
