-- Runs programs as a user would: from a shell, or on a terminal.
local clock = require("luagrad.internal.clock")
local ffi = require("ffi")
local process = require("spec.robust.support.process")

local support = { quote = process.quote, read = process.read, write = process.write }

--- What a command wrote to both streams, and its status.
function support.shell(command)
  local pipe = assert(io.popen("(" .. command .. '\n) 2>&1; echo "status $?"'))
  local output, status = pipe:read("*a"):match("^(.*)status (%d+)\n$")
  pipe:close()
  return output, tonumber(status)
end

function support.lines(command)
  local lines = {}
  for line in support.shell(command):gmatch("[^\n]+") do
    lines[#lines + 1] = line
  end
  return lines
end

function support.new_folder() return support.lines("mktemp -d")[1] end
function support.remove(folder) os.execute("rm -rf " .. support.quote(folder)) end

support.ROOT = support.lines("pwd")[1]
local JIT = arg and arg[-1] and arg[-1]:find("luajit") and arg[-1] or "luajit"
support.COMMAND = ("env LUAGRAD_LUAJIT=%s %s"):format(
  support.quote(JIT),
  support.quote(support.ROOT .. "/bin/luagrad")
)

--- The command's output and status, with `input` piped in.
function support.luagrad(arguments, input)
  return support.shell(
    ("printf %%s %s | %s %s"):format(support.quote(input or ""), support.COMMAND, arguments)
  )
end

local C = setmetatable(
  {},
  { __index = function(_, name) return ffi.C["terminal_spec_" .. name] end }
)
if not pcall(function() return C.read end) then
  ffi.cdef((([[
    int @posix_openpt(int); int @unlockpt(int); const char *@ptsname(int); int @close(int);
    long @read(int, char *, size_t); long @write(int, const char *, size_t);
    int @poll(void *, unsigned long, int); int @ioctl(int, unsigned long, ...);
  ]]):gsub("@([%w_]+)(%b())", 'terminal_spec_%1%2 __asm__("%1")')))
end
local READ_WRITE_NO_CONTROL_CLOSE_ON_EXEC, SET_WINDOW_SIZE, READABLE = 0x80102, 0x5414, 1
local PATIENCE_SECONDS = 20

local Terminal = {}
Terminal.__index = Terminal

--- The REPL on a new pseudo-terminal, at its first prompt.
function support.terminal(environment)
  local master = C.posix_openpt(READ_WRITE_NO_CONTROL_CLOSE_ON_EXEC)
  assert(master >= 0 and C.unlockpt(master) == 0, "no pseudo-terminal")
  C.ioctl(master, SET_WINDOW_SIZE, ffi.new("unsigned short[4]", 24, 80))
  local name = ffi.string(C.ptsname(master))
  local command = "env -u NO_COLOR TERM=xterm %s setsid --wait --ctty %s <%s >%s 2>&1; echo $?"
  local child = assert(io.popen(command:format(environment, support.COMMAND, name, name)))
  local self = setmetatable({ master = master, child = child, unread = "", all = "" }, Terminal)
  self:expect("lg> ")
  return self
end

--- Waits for text, and gives what came up to its end, without the escape sequences.
function Terminal:expect(text)
  local deadline, buffer = clock() + PATIENCE_SECONDS, ffi.new("char[4096]")
  while true do
    self.unread = self.unread:gsub("\27%[[%d;?]*%a", ""):gsub("\r", "")
    local _, last = self.unread:find(text, 1, true)
    if last then
      local seen = self.unread:sub(1, last)
      self.unread = self.unread:sub(last + 1)
      return seen
    end
    if clock() > deadline then error(("no %q in %q"):format(text, self.unread), 2) end
    if C.poll(ffi.new("int[2]", self.master, READABLE), 1, 100) > 0 then
      local count = tonumber(C.read(self.master, buffer, 4096))
      if count < 0 and self.all ~= "" then deadline = 0 end
      local more = ffi.string(buffer, math.max(0, count))
      self.unread, self.all = self.unread .. more, self.all .. more
    end
  end
end

function Terminal:press(keys) C.write(self.master, keys, #keys) end

--- Presses keys and Enter, and gives what is printed before the next prompt.
function Terminal:enter(keys)
  self:press(keys .. "\r")
  self:expect("\n")
  return self:expect("> "):sub(1, -5)
end

--- Hangs up if the REPL is still there, and gives its status.
function Terminal:close(waits)
  if not waits then C.close(self.master) end
  local status = tonumber(self.child:read("*a"))
  self.child:close()
  if waits then C.close(self.master) end
  self.is_closed = true
  return status
end

return support
