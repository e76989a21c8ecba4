-- luajit spec/robust/coverage/report.lua BUILD
-- Prints the share of lines that ran, lists the others in BUILD/missed, and fails under 90%.
local process = require("spec.robust.support.process")
local util = require("jit.util")

local MIN_SHARE = 0.9
local build = arg[1]

-- By file and then by number, whether each line that holds code has run.
local lines = setmetatable({}, {
  __index = function(self, path)
    self[path] = {}
    return self[path]
  end,
})

local function add_lines(file, prototype)
  local info = util.funcinfo(prototype)
  -- The last instruction is a return that is added whether or not it can be reached.
  for position = 1, info.bytecodes - 2 do
    file[util.funcinfo(prototype, position).currentline] = false
  end
  for constant = -1, -info.gcconsts, -1 do
    local child = util.funck(prototype, constant)
    if type(child) == "proto" then add_lines(file, child) end
  end
end

for path in process.run("find lua -name '*.lua'"):gmatch("[^\n]+") do
  add_lines(lines[path], assert(loadfile(path)))
end
for path, number in process.read(build .. "/lua_lines"):gmatch("([^\n:]+):(%d+)") do
  if lines[path][tonumber(number)] == false then lines[path][tonumber(number)] = true end
end

local source
local GCOV = "find %s/objects -name '*.gcno' | xargs gcov --stdout 2>/dev/null"
for line in process.run(GCOV:format(process.quote(build))):gmatch("[^\n]+") do
  local count, number = line:match("^ *([%d#=]+)%*?: *(%d+):")
  source = line:match("^ *%-: *0:Source:(.*)") or source
  if count then
    number = tonumber(number)
    lines[source][number] = lines[source][number] or tonumber(count) ~= nil
  end
end

local missed, is_enough = {}, true
for _, folder in ipairs({ "lua/", "src/", "kernels/" }) do
  local ran, total = 0, 0
  for path, file in pairs(lines) do
    for number, has_run in pairs(path:find(folder, 1, true) == 1 and file or {}) do
      ran, total = ran + (has_run and 1 or 0), total + 1
      missed[#missed + 1] = not has_run and ("%s:%4d\n"):format(path, number) or nil
    end
  end
  print(("%-8s %5.1f%%, %d of %d lines"):format(folder, 100 * ran / total, ran, total))
  is_enough = is_enough and ran / total >= MIN_SHARE
end
table.sort(missed)
process.write(build .. "/missed", table.concat(missed))
print(("The lines that did not run are listed in %s/missed."):format(build))
os.exit(is_enough and 0 or 1)
