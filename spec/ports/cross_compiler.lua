-- Stands for gcc.exe under Wine, by passing its arguments to a compiler on Linux.
local shell = dofile((arg[0]:gsub("[^/]*$", "shell.lua", 1)))

local words = { os.getenv("LINUX_CC") }
for _, word in ipairs(arg) do
  words[#words + 1] = shell.quote(word:find("^%a:") and shell.path(word) or word)
end
local output, status = shell.start(table.concat(words, " ") .. " 2>&1")()
io.write(output)
os.exit(status)
